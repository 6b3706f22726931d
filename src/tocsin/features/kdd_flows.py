"""KDD's 9 basic and 19 traffic features, from real flows. Its other 13 need the packets' content.

The traffic features look back over two seconds, and over the last 255 connections. Flows are
taken ten minutes at a time, and neither window reaches back past the start of those.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.features.flow_view import ORDER, FeatureMeaning, FlowView, flow_rows
from tocsin.features.home import Home
from tocsin.features.outcomes import is_icmp, is_tcp, is_udp, packets
from tocsin.features.summary import Summary, minute_of
from tocsin.records.batch import Batch
from tocsin.stored import Array, Doubles

# Flows do not count these, so new models leave them out. Older models get 0, their usual value.
UNCOUNTED = ("wrong_fragment", "urgent")
_BLOCK_MINUTES = 10
_RECENT_MICROSECONDS, _RECENT_CONNECTIONS = 2_000_000, 255
_TCP_HEADERS, _OTHER_HEADERS = 40, 28
_TCP_SERVICES = {
    5: "rje", 7: "echo", 9: "discard", 11: "systat", 13: "daytime", 15: "netstat", 20: "ftp_data",
    21: "ftp", 22: "ssh", 23: "telnet", 25: "smtp", 37: "time", 42: "name", 43: "whois",
    53: "domain", 57: "mtp", 70: "gopher", 71: "remote_job", 79: "finger", 80: "http", 84: "ctf",
    87: "link", 95: "supdup", 101: "hostnames", 102: "iso_tsap", 105: "csnet_ns", 109: "pop_2",
    110: "pop_3", 111: "sunrpc", 113: "auth", 117: "uucp_path", 119: "nntp", 137: "netbios_ns",
    138: "netbios_dgm", 139: "netbios_ssn", 143: "imap4", 150: "sql_net", 175: "vmnet", 179: "bgp",
    210: "z39_50", 389: "ldap", 433: "nnsp", 443: "http_443", 512: "exec", 513: "login",
    514: "shell", 515: "printer", 520: "efs", 530: "courier", 540: "uucp", 543: "klogin",
    544: "kshell", 2784: "http_2784", 5190: "aol", 6000: "x11", 6667: "irc", 8001: "http_8001",
}  # fmt: skip
_UDP_SERVICES = {53: "domain_u", 69: "tftp_u", 123: "ntp_u"}
_ICMP_SERVICES = {0: "ecr_i", 3: "urp_i", 5: "red_i", 8: "eco_i", 11: "tim_i"}

_HOST, _SERVICE = "connections to this server", "connections to this service"
_MEANINGS = {
    "duration": FeatureMeaning("duration", "s"),
    "protocol_type": FeatureMeaning("protocol"),
    "service": FeatureMeaning("service"),
    "flag": FeatureMeaning("connection state"),
    "src_bytes": FeatureMeaning("payload sent", "bytes"),
    "dst_bytes": FeatureMeaning("payload received", "bytes"),
    "land": FeatureMeaning("same address and port at both ends"),
    "wrong_fragment": FeatureMeaning("wrong fragments"),
    "urgent": FeatureMeaning("urgent packets"),
    "dst_host_same_src_port_rate": FeatureMeaning(f"recent {_HOST}: share from the same port"),
    **{
        prefix + name: meaning
        for prefix, when in (("", "in the last 2 s"), ("dst_host_", "among the last 255"))
        for name, meaning in {
            "count": FeatureMeaning(f"{_HOST} {when}"),
            "srv_count": FeatureMeaning(f"{_SERVICE} {when}"),
            "serror_rate": FeatureMeaning(f"{_HOST} {when}: share left half open"),
            "srv_serror_rate": FeatureMeaning(f"{_SERVICE} {when}: share left half open"),
            "rerror_rate": FeatureMeaning(f"{_HOST} {when}: share refused"),
            "srv_rerror_rate": FeatureMeaning(f"{_SERVICE} {when}: share refused"),
            "same_srv_rate": FeatureMeaning(f"{_HOST} {when}: share for the same service"),
            "diff_srv_rate": FeatureMeaning(f"{_HOST} {when}: share that changed service"),
            "srv_diff_host_rate": FeatureMeaning(f"{_SERVICE} {when}: share that changed server"),
        }.items()
    },
}


def _rows(batch: Batch) -> pl.LazyFrame:
    headers = pl.when(is_tcp).then(_TCP_HEADERS).otherwise(_OTHER_HEADERS)
    return flow_rows(
        batch,
        block=minute_of(pl.col("start")) // _BLOCK_MINUTES,
        src_payload=pl.coalesce("src_payload", pl.col("src_bytes") - headers * packets("src")),
        dst_payload=pl.coalesce("dst_payload", pl.col("dst_bytes") - headers * packets("dst")),
    )


def _with_features(rows: pl.DataFrame, home: Home) -> pl.DataFrame:
    rows = rows.sort(*ORDER, "src_payload", "dst_payload").with_columns(**_basic())
    place, time = np.arange(rows.height), rows["start"].dt.epoch("us").to_numpy()
    block = rows["block"].to_numpy()
    firsts = {
        "": np.searchsorted(time, time - _RECENT_MICROSECONDS),
        "dst_host_": place - _RECENT_CONNECTIONS + 1,
    }
    host, service = _Peers.of(rows, "dst_ip"), _Peers.of(rows, "service")
    both, same_port = _Peers.of(rows, "dst_ip", "service"), _Peers.of(rows, "dst_ip", "src_port")
    half_open = rows["flag"].is_in(["S0", "S1", "S2", "S3"]).fill_null(False).to_numpy()
    refused = rows["flag"].eq_missing("REJ").to_numpy()
    features: dict[str, Array] = {}
    for prefix, wanted in firsts.items():
        first = np.maximum(wanted, np.searchsorted(block, block))
        to_host, to_service = host.since(first), service.since(first)
        found = {
            "count": to_host.count,
            "srv_count": to_service.count,
            "serror_rate": to_host.share(half_open),
            "srv_serror_rate": to_service.share(half_open),
            "rerror_rate": to_host.share(refused),
            "srv_rerror_rate": to_service.share(refused),
            "same_srv_rate": both.since(first).count / to_host.count,
            "diff_srv_rate": to_host.changes(service.group),
            "srv_diff_host_rate": to_service.changes(host.group),
        }
        if prefix:
            found["same_src_port_rate"] = same_port.since(first).count / to_host.count
        features |= {prefix + name: values.round(2) for name, values in found.items()}
    return rows.with_columns(**features)


def _basic() -> dict[str, pl.Expr]:
    port = pl.col("port")
    unnamed = pl.when(port < 1024).then(pl.lit("private")).otherwise(pl.lit("other"))
    return {
        "duration": pl.col("duration").floor(),
        "protocol_type": pl.when(is_icmp)
        .then(pl.lit("icmp"))
        .otherwise(pl.col("protocol").cast(pl.String)),
        "service": pl.when(is_tcp)
        .then(port.replace_strict(_TCP_SERVICES, default=unnamed))
        .when(is_udp)
        .then(port.replace_strict(_UDP_SERVICES, default=unnamed))
        .when(is_icmp)
        .then(port.replace_strict(_ICMP_SERVICES, default="urh_i"))
        .otherwise(pl.lit("other")),
        "flag": pl.when(is_tcp).then(pl.col("state").cast(pl.String)).otherwise(pl.lit("SF")),
        "src_bytes": pl.col("src_payload").clip(0),
        "dst_bytes": pl.col("dst_payload").clip(0),
        "land": (pl.col("src_ip") == pl.col("dst_ip")) & (pl.col("src_port") == port),
        **dict.fromkeys(UNCOUNTED, pl.lit(0)),
    }


@dataclass(frozen=True)
class _Peers:
    """Rows in order of time, regrouped so that those alike in some columns are neighbours."""

    group: Array  # For each row, a number that it shares with those like it.
    order: Array  # The rows, by group and then by time.

    @classmethod
    def of(cls, rows: pl.DataFrame, *columns: str) -> "_Peers":
        group = rows.select(pl.struct(columns).hash().rank("dense")).to_series().to_numpy()
        return cls(group.astype(np.int64), group.argsort(kind="stable"))

    def since(self, first: Array) -> "_Window":
        """For each row, those like it from row `first` up to itself."""
        base = self.group[self.order] * len(self.order)
        starts, ends = np.empty_like(self.order), np.empty_like(self.order)
        starts[self.order] = np.searchsorted(base + self.order, base + first[self.order])
        ends[self.order] = np.arange(1, len(self.order) + 1)
        return _Window(self.order, starts, ends)


@dataclass(frozen=True)
class _Window:
    order: Array
    starts: Array  # For each row, a range of `order`.
    ends: Array

    @property
    def count(self) -> Array:
        return np.asarray(self.ends - self.starts)

    def share(self, marked: Array) -> Doubles:
        running = np.append(0, marked[self.order].cumsum())
        return np.asarray((running[self.ends] - running[self.starts]) / self.count)

    def changes(self, values: Array) -> Doubles:
        """The share whose value differs from that of the one before it in the window."""
        running = np.append(0, (np.diff(values[self.order]) != 0).cumsum())
        return np.asarray((running[self.ends - 1] - running[self.starts]) / self.count)


KDD = FlowView(
    Summary("flows_by_time", _rows, keys=("minute",), values={}, shard_by="block"),
    _MEANINGS,
    _with_features,
)
