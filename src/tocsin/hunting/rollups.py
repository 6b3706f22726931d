"""Pre-aggregations of each segment of flows and events. None depends on the home network."""

from collections.abc import Callable
from functools import partial, reduce
from operator import xor

import polars as pl

from tocsin.features.domains import with_domains
from tocsin.features.home import is_group
from tocsin.features.names import IS_HOST_NAME
from tocsin.features.outcomes import is_tcp, is_udp, spoke, with_outcomes
from tocsin.records import flow
from tocsin.records.address import PRIVATE, within
from tocsin.records.events.alert import ALERT
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.arp import ARP
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.events.tls import TLS
from tocsin.records.selector import under
from tocsin.state.host_order import place
from tocsin.state.leading_flows import LEADING
from tocsin.state.rollups import Rollup
from tocsin.verdict.tuning import Tuning

MAX_CLIENTS = 4  # Of one destination, fingerprint or service: the earliest are told apart.
MAX_LONG = 2_000  # Connections kept of a segment.
MIN_UPLOAD = 1_000  # Bytes in one flow.
ACCESS_PORTS = (22, 23, 135, 139, 445, 3389, 5900, 5985, 5986)
DOWNLOADS = ("program", "script", "archive", "document", "binary")  # Most telling first.
_MIN_BINARY = 1_000  # Bytes, of a body of unknown type.
_MAX_TEXT = 300
# Calls that run something on another host, or that take its secrets.
_NOTABLE_CALLS = (
    r"^(R?(Create|Start)Service|R?ChangeServiceConfig|SchRpc(Register|Run)|NetrJobAdd|ExecMethod|"
    r"RemoteCreateInstance|DRSGetNCChanges|BaseRegS(etValue|aveKey)|NetrServerPasswordSet)"
)
_FOR_OUTCOMES = pl.col(r"^(src_|dst_)?(packets|bytes|payload|flags)$"), pl.col("state")

ENDS = ("src_ip", "dst_ip", "protocol", "dst_port")
SPAN = pl.min("first_seen"), pl.max("last_seen")
BYTES = ("src_bytes", "dst_bytes")
_first, _name, _time = pl.col("first_seen"), pl.col("name"), pl.col("time")
_TIMES = {"first_seen": _time.min(), "last_seen": _time.max()}
_COUNT = pl.len().cast(pl.Int64)


def total(*names: str) -> list[pl.Expr]:
    """Sums that stay null where the source knows none of the values."""
    return [pl.when(pl.count(name) > 0).then(pl.sum(name)).alias(name) for name in names]


def _common_columns(flows: pl.LazyFrame, *more: str | pl.Expr) -> pl.LazyFrame:
    # Other datagrams than QUIC's name what they ask about, not their server.
    name = pl.when(is_tcp | (pl.col("dst_port") == 443)).then("server_name")
    return flows.select(
        *ENDS,
        *BYTES,
        *more,
        name=pl.when(~name.str.contains(r"^[\d.]*$|:")).then(name.str.head(_MAX_TEXT)),
        first_seen="start",
        last_seen=flow.end,
        flows=pl.lit(1, pl.Int64),
    )


def _with_outcomes(flows: pl.LazyFrame, *more: pl.Expr) -> pl.LazyFrame:
    needed = "start", "duration", "server_name", *ENDS, *_FOR_OUTCOMES
    return _common_columns(
        with_outcomes(flows.select(needed).collect()).lazy(), "failed", "dialogue", *more
    )


def _with_domain(rows: pl.LazyFrame) -> pl.LazyFrame:
    """A registered domain is one destination on all its names and addresses."""
    table, domain = rows.collect(), pl.col("domain")
    named = (
        with_domains(table.select(_name.drop_nulls().unique()))
        .filter("is_public")
        .select("name", domain, is_vendor=under(domain, Tuning().known("vendor_domains")))
    )
    return (
        table.lazy()
        .join(named.lazy(), on="name", how="left", maintain_order="left")
        .with_columns(pl.col("is_vendor").fill_null(False), is_by_name=domain.is_not_null())
    )


def hashed(*keys: str | pl.Expr) -> pl.Expr:
    """A 64-bit hash of the keys, which groups several times as fast as addresses or text."""
    columns = (pl.col(it) if isinstance(it, str) else it for it in keys)
    return reduce(xor, (it.hash(seed) for seed, it in enumerate(columns)))


def _sightings(rows: pl.LazyFrame, keys: list[str | pl.Expr], sums: list[str]) -> pl.LazyFrame:
    """A row for each of a `key`'s earliest clients, and one without `src_ip` for all the later.

    The other columns are those of the row's first sighting.
    """
    table = rows.with_columns(key=hashed(*keys)).collect()
    key, index, is_early = pl.col("key"), pl.col("index"), pl.col("is_early")

    def merged(rows: pl.DataFrame, *by: str | pl.Expr) -> pl.DataFrame:
        groups = rows.group_by(by, maintain_order=True)
        return groups.agg(pl.first("index"), pl.first("key"), *SPAN, *total(*sums))

    pair = (key ^ pl.col("src_ip").hash(len(keys))).alias("pair")
    narrow = table.select(key, pair, "first_seen", "last_seen", *sums).with_row_index()
    pairs = merged(narrow.sort("first_seen", maintain_order=True), "pair")
    pairs = pairs.with_columns(is_early=index.cum_count().over(key) <= MAX_CLIENTS)
    found = merged(pairs, pl.when(is_early).then("pair").otherwise(key).alias("pair")).sort(key)
    examples = table.drop(found.columns, strict=False)[found["index"]].hstack(found)
    own = pl.when(pl.col("pair") != key).then("src_ip")
    return examples.with_columns(src_ip=own).drop("pair", "index").lazy()


def _both_ways(rows: pl.LazyFrame, *kept: str) -> pl.LazyFrame:
    """Each row under both of its hosts."""
    return pl.concat(
        rows.select(
            *kept,
            "first_seen",
            "last_seen",
            "flows",
            address=f"{own}_ip",
            peer=f"{other}_ip",
            opened=own == "src",
            sent=f"{own}_bytes",
            received=f"{other}_bytes",
        )
        for own, other in (("src", "dst"), ("dst", "src"))
    )


def _totals(flows: pl.LazyFrame) -> pl.LazyFrame:
    # An address that was only called, and never answered, may not exist.
    heard = (spoke(side).fill_null(side == "src").alias(side) for side in ("src", "dst"))
    opened, failed = pl.col("opened"), pl.col("failed")
    return _by_place(
        _both_ways(_with_outcomes(flows, *heard), "failed", "dialogue", "src", "dst")
        .select(
            "address",
            "first_seen",
            "last_seen",
            "sent",
            "received",
            exists=pl.when(opened).then("src").otherwise(pl.col("dst") | pl.col("dialogue")),
            flows_opened=opened.cast(pl.Int64),
            flows_failed=(opened & failed).cast(pl.Int64),
            flows_received=(~opened).cast(pl.Int64),
            flows_served=(~opened & pl.col("dialogue")).cast(pl.Int64),
        )
        .group_by("address")
        .agg(*SPAN, *total("sent", "received"), pl.max("exists"), pl.sum("^flows_.*$"))
    )


def _peers(flows: pl.LazyFrame) -> pl.LazyFrame:
    links = (
        _common_columns(flows).group_by(ENDS).agg(*SPAN, *total("flows", *BYTES), pl.min("name"))
    )
    # Times would be most of the file, and only those of remote access are shown.
    is_access = pl.col("dst_port").is_in(ACCESS_PORTS)
    links = links.with_columns(pl.when(is_access).then(pl.col("first_seen", "last_seen")))
    return _by_place(_both_ways(links.collect().lazy(), "protocol", "dst_port", "name"))


def _by_place(rows: pl.LazyFrame) -> pl.LazyFrame:
    """In order of `address`, so that one host's rows are in a row group or two."""
    return rows.with_columns(place=place(pl.col("address"))).sort("place")


def _destinations(flows: pl.LazyFrame) -> pl.LazyFrame:
    rows = _with_domain(_common_columns(flows).filter(~is_group(pl.col("dst_ip"))))
    keys: list[str | pl.Expr] = ["domain", pl.when(~pl.col("is_by_name")).then("dst_ip")]
    return _sightings(rows.drop("protocol"), keys, ["flows", *BYTES])


def _services(flows: pl.LazyFrame) -> pl.LazyFrame:
    # Two high UDP ports are a call between peers, not a service.
    is_service = is_tcp | (is_udp & (pl.col("dst_port") < 1024))
    served = _with_outcomes(flows).filter("dialogue", is_service).drop("failed", "dialogue", "name")
    return _sightings(served, ["dst_ip", "protocol", "dst_port"], ["flows", *BYTES])


def _uploads(flows: pl.LazyFrame) -> pl.LazyFrame:
    sent = pl.col("src_bytes")
    rows = _common_columns(
        flows.filter(sent >= MIN_UPLOAD, sent > pl.col("dst_bytes").fill_null(0))
    )
    grouped = rows.group_by(*ENDS, "name")
    return grouped.agg(*SPAN, *total("flows", *BYTES))


def _long(flows: pl.LazyFrame) -> pl.LazyFrame:
    """The longest flows. Internal ones are ranked apart, so that they crowd out no others."""
    rows = _common_columns(flows.filter(pl.col("duration") >= 1), "src_port", "duration")
    is_inner = pl.all_horizontal(_is_private(pl.col(side)) for side in ("src_ip", "dst_ip"))
    return rows.filter(
        pl.col("duration").rank("ordinal", descending=True).over(is_inner) <= MAX_LONG
    )


def _is_private(address: pl.Expr) -> pl.Expr:
    return within(address, PRIVATE)


def _access(flows: pl.LazyFrame) -> pl.LazyFrame:
    rows = _with_outcomes(flows.filter(is_tcp, pl.col("dst_port").is_in(ACCESS_PORTS)))
    return rows.filter(~pl.col("failed")).group_by(ENDS).agg(*SPAN, *total("flows", *BYTES))


def _clients(column: str, name: str) -> Callable[[pl.LazyFrame], pl.LazyFrame]:
    def make(events: pl.LazyFrame) -> pl.LazyFrame:
        rows = events.filter(pl.col(column).is_not_null()).select(
            pl.col(column).str.head(_MAX_TEXT),
            "src_ip",
            "dst_ip",
            "dst_port",
            name=pl.col(name).str.head(_MAX_TEXT),
            first_seen="time",
            last_seen="time",
            count=pl.lit(1, pl.Int64),
        )
        return _sightings(rows, [column], ["count"])

    return make


def _fingerprints(handshakes: pl.LazyFrame) -> pl.LazyFrame:
    known = handshakes.with_columns(fingerprint=pl.coalesce("ja4", "ja3"))
    return _clients("fingerprint", "server_name")(known)


def _downloads(requests: pl.LazyFrame) -> pl.LazyFrame:
    content, size = pl.col("response_content"), pl.col("response_bytes")
    return (
        requests.filter(content.is_in(DOWNLOADS), (content != "binary") | (size >= _MIN_BINARY))
        .group_by(
            "src_ip",
            "dst_ip",
            "dst_port",
            name=pl.col("host").str.head(_MAX_TEXT),
            uri=pl.col("uri").str.head(_MAX_TEXT),
            content=content.cast(pl.String),
        )
        .agg(**_TIMES, count=_COUNT, bytes=size.max(), declared=pl.min("response_type"))
    )


def _logins(logins: pl.LazyFrame) -> pl.LazyFrame:
    success = pl.col("success")
    # Kerberos asks for proof, and an SSH client offers its keys in turn.
    is_step = pl.col("error").eq_missing("KDC_ERR_PREAUTH_REQUIRED") | pl.col("method").eq_missing(
        "publickey"
    )
    names = pl.col("user", "workstation", "server").str.head(_MAX_TEXT).str.to_lowercase()
    return logins.group_by("src_ip", "dst_ip", "dst_port", "protocol", "carrier", names).agg(
        **_TIMES,
        count=_COUNT,
        succeeded=success.sum().cast(pl.Int64),
        failed=(~success & ~is_step).sum().cast(pl.Int64),
    )


def _notable(events: pl.LazyFrame, kept: pl.Expr, what: pl.Expr) -> pl.LazyFrame:
    keys = "src_ip", "dst_ip", "dst_port", what.str.head(_MAX_TEXT).alias("what")
    return events.filter(kept).group_by(keys).agg(**_TIMES, count=_COUNT)


_anomaly, _share = pl.col("anomaly"), pl.col("share")
_is_drop = (pl.col("action") == "write") & (
    pl.col("content").is_in(["program", "script"]) | _share.str.contains(r"(?i)^(ADMIN|[A-Z])\$$")
)
_file_action = (
    pl.when(_anomaly.is_not_null())
    .then("sent an SMB anomaly: " + _anomaly)
    .otherwise("wrote " + pl.concat_str(_share, "path", separator="\\", ignore_nulls=True))
)
_call = "called " + pl.concat_str("interface", "operation", separator=".", ignore_nulls=True)


def _names(names: pl.LazyFrame) -> pl.LazyFrame:
    rows = names.filter(IS_HOST_NAME).group_by("address", "name", pl.col("origin").cast(pl.String))
    return _by_place(rows.agg(**_TIMES, count=_COUNT))


def _announced(announcements: pl.LazyFrame) -> pl.LazyFrame:
    """Hosts' claims about themselves. Answers can be spoofed, and offers may be declined."""
    is_own = pl.col("message").is_in(["request", "ack", "registration", "status"])
    rows = announcements.filter(is_own, ~is_group(pl.col("address")))
    return rows.group_by("address", "name", "mac", origin="protocol").agg(**_TIMES, count=_COUNT)


def _claims(arp: pl.LazyFrame) -> pl.LazyFrame:
    rows = arp.filter(~is_group(pl.col("sender_ip")))
    return rows.group_by("is_reply", address="sender_ip", mac="sender_mac").agg(
        **_TIMES, count=_COUNT
    )


TOTALS = Rollup("totals", None, _totals)
PEERS = Rollup("peers", None, _peers)
DESTINATIONS = Rollup("destinations", None, _destinations)
SERVICES = Rollup("services", None, _services)
UPLOADS = Rollup("uploads", None, _uploads)
LONG = Rollup("long", None, _long)
ACCESS = Rollup("access", None, _access)
FINGERPRINTS = Rollup("fingerprints", TLS, _fingerprints)
AGENTS = Rollup("agents", HTTP, _clients("user_agent", "host"))
FETCHES = Rollup("downloads", HTTP, _downloads)
LOGINS = Rollup("logins", LOGIN, _logins)
NAMES = Rollup("names", HOST_NAME, _names)
ANNOUNCED = Rollup("announced", ANNOUNCEMENT, _announced)
CLAIMS = Rollup("claims", ARP, _claims)
FILE_ACTIONS = Rollup(
    "notable", SMB, partial(_notable, kept=_is_drop | _anomaly.is_not_null(), what=_file_action)
)
CALLS = Rollup(
    "notable",
    RPC,
    partial(
        _notable,
        kept=pl.col("operation").str.contains(_NOTABLE_CALLS) | _anomaly.is_not_null(),
        what=_call,
    ),
)
ALARMS = Rollup(
    "notable",
    ALERT,
    partial(
        _notable, kept=pl.lit(True), what="set off " + pl.col("signature").fill_null("an alert")
    ),
)
ALL = (
    TOTALS, PEERS, DESTINATIONS, SERVICES, UPLOADS, LONG, ACCESS, FINGERPRINTS, AGENTS, FETCHES,
    LOGINS, NAMES, ANNOUNCED, CLAIMS, FILE_ACTIONS, CALLS, ALARMS, LEADING,
)  # fmt: skip
