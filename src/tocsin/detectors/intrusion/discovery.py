"""Discovery: listing a domain's accounts, groups, sessions, shares and services."""

import polars as pl

from tocsin.detectors.intrusion.acts import (
    Act,
    calls,
    is_nameless_login,
    on_admin_share,
    scorecard,
    searches,
)
from tocsin.detectors.intrusion.detector import ActDetector
from tocsin.detectors.intrusion.rows import actions, may_show_acts, with_flows
from tocsin.features import roles
from tocsin.features.actions import account, action, detail, name
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.verdict.scorecard import Signal
from tocsin.verdict.tuning import Tuning

_DIRECTORY = [389, 636, 3268, 3269, 9389]
_MIN_DUMP = 2_000_000  # Bytes. A logon and its policies take a few dozen kB.
# An LDAP filter term that selects by type or by the presence of an attribute, not by name.
_BROAD_TERM = (
    r"(?i)\((objectclass|objectcategory|samaccounttype|useraccountcontrol|grouptype|primarygroupid)"
    r"[^()]*\)|\([^()=]*=\*\)|\(!\([^()]*\)\)"
)
_PRINCIPALS = (
    r"(?i)\((objectclass|objectcategory)=(cn=)?"
    r"(user|person|computer|group|trusteddomain|organizationalunit|posixaccount|inetorgperson)[,)]"
    r"|samaccounttype=|useraccountcontrol|^\((objectclass|objectcategory|cn|samaccountname)=\*\)$"
)
_WHOLE_DOMAIN = r"^(cn=users,|cn=computers,)?\s*(dc=[^,\n]*,?\s*)*\n"


def _is_listing(tuning: Tuning) -> pl.Expr:
    return (
        (action == "search")
        & name.str.contains(_PRINCIPALS)
        & ~name.str.replace_all(_BROAD_TERM, "").str.contains("=")
        & detail.str.contains(_WHOLE_DOMAIN)
        & ~searches("roasting_filters")(tuning)  # A credential attack.
    )


def _is_enumeration(tuning: Tuning) -> pl.Expr:
    """Enumeration of a host's shares, sessions or admins, or a check for admin access."""
    lists = ("share_list_calls", "session_list_calls", "member_list_calls", "access_check_calls")
    return pl.any_horizontal(calls(it)(tuning) for it in lists) | (
        (action == "connect") & on_admin_share
    )


# fmt: off
ACTS = (
    Act("users", 4.5, calls("user_list_calls"), "listed the accounts", "T1087.002"),
    Act("groups", 4.5, calls("group_list_calls"), "listed the groups", "T1069.002"),
    Act("group_members", 4, calls("member_list_calls"), "listed a group's members", "T1069.002"),
    Act("sessions", 4.5, calls("session_list_calls"), "listed who is logged on", "T1033"),
    Act("endpoints", 4.5, calls("endpoint_list_calls"), "listed the RPC services", "T1046"),
    Act("directory", 4.5, _is_listing, "searched the whole directory for {name}", "T1087.002"),
    Act("privileged", 4.5, searches("privilege_filters"),
        "searched for privileged or delegated accounts", "T1087.002"),
    Act("dump", 3, (action == "flow") & (pl.col("received") >= _MIN_DUMP),
        "downloaded megabytes of the directory", "T1087.002"),
    Act("many_hosts", 4.5, _is_enumeration, "asked {n} hosts for their shares, sessions or admins",
        "T1135", amount="hosts", between=(3, 9)),
    Act("many_pipes", 4.5, action == "pipe", "tried {n} named pipes", "T1046",
        amount="names", between=(10, 20)),
    Act("sid_cycling", 3, calls("sid_list_calls"), "looked up SIDs in {n} batches", "T1087.002",
        amount="busiest_minute", between=(1, 4)),
    Act("rights", 2.5, calls("right_list_calls"), "listed who holds which rights", "T1069"),
    Act("services", 4, calls("service_list_calls"), "listed the services or tasks", "T1007"),
    Act("registry", 3, calls("registry_read_calls"), "read the registry", "T1012"),
    Act("wmi_query", 3, calls("wmi_query_calls"), "queried WMI", "T1047"),
    Act("shares", 1, calls("share_list_calls"), "listed the shares", "T1135", "context"),
    Act("null_session", 0.5, (action == "login") & (account == "") & (detail == "ntlm"),
        "logged in anonymously", nature="context"),
    Act("nameless_login", 1, is_nameless_login,
        "logged in without a computer's name, as attack tools do", nature="context"),
)
# fmt: on
DISCOVERY = scorecard(
    "discovery",
    ACTS,
    Signal("controller", -3, pl.col("is_controller"), "domain controllers list one another"),
)


class Discovery(ActDetector):
    name = "discovery"
    acts, scorecard = ACTS, DISCOVERY
    context = ("is_controller",)

    def rows(self, shard: Shard, site: Site) -> pl.DataFrame:
        rows = with_flows(actions(shard), shard, site, _DIRECTORY)
        return rows if may_show_acts(rows) else rows.clear()

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        controllers = roles.holders(store, site, suspects["src_ip"], [roles.CONTROLLER])
        return suspects.with_columns(is_controller=pl.col("src_ip").is_in(controllers.implode()))
