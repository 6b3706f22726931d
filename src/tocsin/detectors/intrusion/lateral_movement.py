"""Lateral movement: remote execution on another host, by admin tools or by an exploit."""

import polars as pl

from tocsin.detectors.intrusion.acts import (
    Act,
    calls,
    is_nameless_login,
    mentions,
    on_admin_share,
    scorecard,
)
from tocsin.detectors.intrusion.baselined import entry
from tocsin.detectors.intrusion.detector import ActDetector
from tocsin.detectors.intrusion.rows import PAIR, actions, may_show_acts, with_flows
from tocsin.features import roles
from tocsin.features.actions import STARTUP_FOLDER, action, detail, name
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.verdict.scorecard import Signal
from tocsin.verdict.tuning import Tuning

_SMB, _RPC, _WINRM = [139, 445], [135], [5985, 5986]
_SSH, _DESKTOP = [22], [3389, 5900]
_MIN_SESSION_BYTES = 7_000  # More than a handshake and a failed login.
_MIN_UPLOAD = 50_000
_MIN_PEERS = 3  # In training, of an administrator's host or of a server that people log in to.
_MIN_COLLECTED = 5  # Clients of a WinRM server that collects their events.
_SYSTEM_FOLDER = r"(?i)^(windows|winnt|programdata|perflogs|temp|users\\public)\\"
_SESSION = pl.lit("session")

_port, _sent, _received = pl.col("port"), pl.col("sent"), pl.col("received")
_is_flow, _is_file = action == "flow", action.is_in(["write", "program"])
_has_session_bytes = _is_flow & (_sent + _received >= _MIN_SESSION_BYTES * pl.col("count"))
_is_session = _port.is_in(_SSH + _DESKTOP) & (_has_session_bytes | (action == "login"))
_is_upload = _is_flow & _port.is_in(_SMB) & (_sent >= _MIN_UPLOAD) & (_sent > 4 * _received)
_is_new_session = _is_session & pl.col("is_new_pair")
_is_in_system = (detail == "ADMIN$") | (on_admin_share & name.str.contains(_SYSTEM_FOLDER))
# Impacket's tools encrypt all that follows the login, wherever the server can. Linux, which may
# give no computer's name either, names no target.
_is_encrypted_smb = (
    is_nameless_login
    & _port.is_in(_SMB)
    & pl.col("has_target")
    & ~(action == "connect").any().over(PAIR)
)
_is_server = pl.col("to_server")


def _is_tool_pipe(tuning: Tuning) -> pl.Expr:
    return (action == "pipe") & mentions(name, "remote_shell_pipes", tuning)


def _is_unknown_pipe(tuning: Tuning) -> pl.Expr:
    is_usual = mentions(name, "ordinary_pipes", tuning) | (name == "")
    return (action == "pipe") & (detail == "IPC$") & ~is_usual & ~_is_tool_pipe(tuning)


def _anomalies(*names: str) -> pl.Expr:
    return (action == "anomaly") & name.is_in(names)


# fmt: off
ACTS = (
    Act("service", 5, calls("service_install_calls"), "created or changed a service", "T1569.002"),
    Act("service_control", 4, calls("service_control_calls"), "started or stopped a service",
        "T1569.002"),
    Act("task", 5, calls("task_calls"), "scheduled or ran a task", "T1053.005"),
    Act("wmi", 5, calls("wmi_action_calls"), "ran a WMI method", "T1047"),
    Act("dcom", 4.5, calls("dcom_script_calls"), "scripted a DCOM object", "T1021.003"),
    Act("winrm", 4.5, _has_session_bytes & _port.is_in(_WINRM), "used WinRM", "T1021.006",
        unless=pl.col("to_collector")),
    Act("shell_pipe", 5, _is_tool_pipe, "opened a remote shell's pipe ({name})", "T1021.002"),
    Act("odd_pipe", 2, _is_unknown_pipe, "opened a pipe that Windows does not have ({name})"),
    Act("program", 5, (action == "program") & on_admin_share,
        "wrote a program to an admin share ({name})", "T1570"),
    Act("file", 2.5, (action == "write") & on_admin_share,
        "wrote a file to an admin share ({name})", "T1570"),
    Act("startup", 5, _is_file & name.str.contains(STARTUP_FOLDER),
        "wrote a file that Windows runs by itself ({name})", "T1570"),
    Act("traces", 2, (action == "delete") & _is_in_system,
        "deleted a file from a system folder ({name})", "T1021.002"),
    Act("admin_share", 2, on_admin_share, "used an admin share", "T1021.002"),
    Act("hidden_session", 3.5, _is_encrypted_smb, "hid its SMB session from view", "T1021.002"),
    Act("registry", 4.5, calls("registry_write_calls"), "changed the registry", "T1112"),
    Act("group", 4.5, calls("group_change_calls"), "added an account to a group", "T1098"),
    Act("logs", 5, calls("log_clearing_calls"), "cleared an event log", "T1070.001"),
    Act("driver", 5, calls("printer_driver_calls"),
        "installed code in the print spooler, as PrintNightmare does", "T1210"),
    Act("first_desktop", 4.5, _is_new_session & _port.is_in(_DESKTOP),
        "opened its first remote desktop", "T1021.001", unless=_is_server),
    Act("first_ssh", 4.5, _is_new_session & _port.is_in(_SSH),
        "opened its first SSH session", "T1021.004", unless=_is_server),
    Act("smb_exploit", 8, _anomalies("mixed_transaction", "oversized_transaction"),
        "sent malformed SMB transactions, as EternalBlue does", "T1210", "attack"),
    Act("smb_probe", 4.5, _anomalies("pipe_probe"), "tested for EternalBlue", "T1210", "attack"),
    Act("implant_probe", 2.5, _anomalies("reserved_subcommand"),
        "tested for the DoublePulsar implant", "T1210", "attack"),
    Act("implant", 5, _anomalies("reserved_subcommand"),
        "sent {n} commands to DoublePulsar", "T1210", "attack", "busiest_minute", (2, 6)),
    Act("path_exploit", 4.5, calls("path_exploit_calls"),
        "made the call that MS08-067 exploits", "T1210"),
    Act("zerologon", 8, (action == "call") & (detail == "weak_challenge"),
        "sent Zerologon's Netlogon challenge", "T1210", "attack"),
    Act("netlogon_retries", 8, calls("netlogon_login_calls"),
        "tried {n} Netlogon logins in a minute, as Zerologon does", "T1210", "attack",
        "busiest_minute", (15, 45)),
    Act("program_opened", 1.5, action == "open", "opened a program ({name})", nature="context"),
    Act("program_copied", 1.5, (action == "program") & ~on_admin_share.fill_null(False),
        "copied a program ({name})", "T1570", "context"),
    Act("control_pipe", 1, (action == "pipe") & name.str.contains("(?i)^(svcctl|atsvc)$"),
        "opened the pipe {name}", nature="context"),
    Act("activation", 1, calls("dcom_activation_calls"), "created a DCOM object", nature="context"),
    Act("new_account", 1.5, calls("account_creation_calls"), "created an account", "T1136",
        "context"),
    Act("nameless_login", 1, is_nameless_login,
        "logged in without a computer's name, as attack tools do", "T1550.002", "context"),
    Act("upload", 1, _is_upload, "sent files over SMB", "T1021.002", "context",
        unless=_is_server),
)
# fmt: on
LATERAL_MOVEMENT = scorecard(
    "lateral_movement",
    ACTS,
    Signal(
        "internet_probe",
        -2.5,
        pl.col("inbound") & (pl.col("smb_probe") > 0),
        "the Internet tests every SMB server that it can reach",
    ),
)


class LateralMovement(ActDetector):
    name = "lateral_movement"
    acts, scorecard = ACTS, LATERAL_MOVEMENT
    subject = PAIR
    context = ("to_server", "to_collector", "inbound")

    def lacks(self, site: Site) -> str | None:
        """Flows alone show WinRM and first sessions."""
        return None if site.flows else super().lacks(site)

    def rows(self, shard: Shard, site: Site) -> pl.DataFrame:
        # Without a baseline, no session is known to be the first.
        has_baseline = self.routine is not None
        rows = with_flows(actions(shard), shard, site, _WINRM + (_SSH + _DESKTOP) * has_baseline)
        if rows.is_empty() or not (has_baseline or may_show_acts(rows)):
            return rows.clear()
        is_usual = (
            self.remembers("src_ip", _SESSION, "dst_ip")
            | self.remembers("src_ip", _SESSION)
            | self.remembers(_SESSION, "dst_ip")
        )
        is_new = pl.all_horizontal(has_baseline, ~is_usual, *map(site.home.holds, PAIR))
        return with_flows(rows, shard, site, _SMB).with_columns(is_new_pair=is_new)

    def learned_sessions(self, store: Store, site: Site) -> pl.DataFrame:
        """Baseline entries for SSH and remote desktop: each pair, and hosts with several peers."""

        def pairs(shard: Shard) -> pl.DataFrame:
            rows = with_flows(actions(shard), shard, site, _SSH + _DESKTOP)
            return rows.filter(_is_session, *map(site.home.holds, PAIR)).select(PAIR).unique()

        seen = pl.concat(store.map(pairs))
        clients, servers = (seen.filter(pl.len().over(it) >= _MIN_PEERS) for it in PAIR)
        entries = (
            seen.select("src_ip", entry("src_ip", _SESSION, "dst_ip")),
            clients.select("src_ip", entry("src_ip", _SESSION)),
            servers.select("src_ip", entry(_SESSION, "dst_ip")),
        )
        return pl.concat(entries)

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        target = pl.col("dst_ip")
        servers = roles.holders(store, site, suspects["dst_ip"], roles.SERVERS)
        called = roles.clients(store, suspects.drop_nulls("winrm")["dst_ip"], _WINRM)
        collectors = called.filter(pl.col("clients") >= _MIN_COLLECTED)["dst_ip"]
        return suspects.with_columns(
            to_server=target.is_in(servers.implode()),
            to_collector=target.is_in(collectors.implode()),
            inbound=~site.home.holds("src_ip"),
        )
