"""Zeek's logs, as TSV, JSON or CSV: conn.log here, and the others in `zeek_logs`."""

from collections.abc import Iterator
from functools import cache

import polars as pl

from tocsin.records.flow import PROTOCOL as PROTOCOL_TYPE
from tocsin.records.flow import TcpFlag
from tocsin.sources import derived
from tocsin.sources.format import HEAD_BYTES, Stream
from tocsin.sources.readers import zeek_bytes
from tocsin.sources.readers.zeek_logs import all_logs
from tocsin.sources.readers.zeek_logs.log import BLANKS, CONNECTION, has
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.joins import TRANSPORTS
from tocsin.sources.tabular.layout import Field, Layout, Records

_FLAGS_OF_EVENT = {
    "s": TcpFlag.SYN,
    "h": TcpFlag.SYN | TcpFlag.ACK,
    "a": TcpFlag.ACK,
    "d": TcpFlag.PSH | TcpFlag.ACK,
    "f": TcpFlag.FIN,
    "r": TcpFlag.RST,
    "i": TcpFlag.FIN | TcpFlag.RST,
    "q": TcpFlag.SYN | TcpFlag.FIN,
}
_CUES = ("state", "src_packets", "src_bytes")
# quic.log has a `history` too.
_IS_CONN = has(*_CUES) | (has("history") & has("protocol"))
_RUNNING_TOTALS = ["open_conn", "conn_long"]  # The logs of two widely used add-ons.
_OVER_TCP_OR_UDP = [88, 389]  # Kerberos and LDAP, whose own logs do not say which.
_FLIPPED = 1 << 16
_CHUNK_BYTES, _SEARCHED_CHUNKS, _LAST_LINES_BYTES = 1 << 17, 4, 1 << 12
# For these ICMP types the responder's "port" is the type of the answer, not the code.
_PAIRED_ICMP = {
    "icmp": [0, 8, 9, 10, 13, 14, 15, 16, 17, 18],
    "icmp6": [128, 129, 130, 131, 133, 134, 135, 136, 139, 140, 144, 145],
}


def _history(events: str) -> int:
    """The originator's flags in the low byte, the responder's in the next, then _FLIPPED."""
    packed = _FLIPPED if "^" in events else 0
    for event in events:
        packed |= _FLAGS_OF_EVENT.get(event.lower(), 0) << (0 if event.isupper() else 8)
    return packed


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    flows = _flows(rows)
    warnings = (zeek_bytes.DISAGREEMENT,) if flows["counts_disagree"].any() else ()
    either_way = flows.filter(pl.col("dst_port").is_in(_OVER_TCP_OR_UDP))
    notes = {TRANSPORTS: either_way.with_columns(transport="protocol")} if either_way.height else {}
    if (is_open := _is_running_total(flows, header)).any():
        flows, totals = flows.filter(~is_open), flows.filter(is_open)
        return Records(flows, running_totals=totals, notes=notes, warnings=warnings)
    return Records(flows, notes=notes, warnings=warnings)


def _is_running_total(flows: pl.DataFrame, header: Header) -> pl.Series:
    """Where no path says so, it shows in a connection that is logged again at a greater length."""
    if header.path:
        return pl.repeat(header.path in _RUNNING_TOTALS, flows.height, eager=True)
    if flows["path"].count():
        return flows["path"].is_in(_RUNNING_TOTALS).fill_null(False)
    is_logged_again = derived.is_shared(flows["link"].hash()) & flows["link"].is_not_null()
    if not is_logged_again.any():
        return is_logged_again
    has_grown = pl.col("duration").n_unique().over("link", "start", "src_port", "origin") > 1
    return flows.select(has_grown & is_logged_again).to_series()


def _flows(rows: pl.DataFrame) -> pl.DataFrame:
    flows = rows.lazy()
    for step in _steps():
        flows = flows.with_columns(step)
    return flows.collect(engine="in-memory")


@cache  # Building them holds the GIL for longer than a block takes to go through them.
def _steps() -> list[list[pl.Expr]]:
    history, is_tcp = pl.col("history"), derived.protocol_is("tcp")
    is_icmp = derived.protocol_is("icmp", "icmp6")
    is_paired = pl.any_horizontal(
        derived.protocol_is(name) & pl.col("src_port").is_in(types)
        for name, types in _PAIRED_ICMP.items()
    )
    saw_syn = (history & (TcpFlag.SYN * 0x101)) != 0
    direction_known = pl.when(is_tcp).then(saw_syn).otherwise(history.fill_null(0) < _FLIPPED)
    icmp_type = pl.when(is_icmp).then("src_port")
    icmp_code = pl.when(is_icmp & ~is_paired).then("dst_port")
    return [
        [pl.coalesce(pl.col("ip_protocol").cast(PROTOCOL_TYPE), "protocol").alias("protocol")],
        [
            derived.protocol_by_family(),
            derived.total_packets(),
            (derived.ip_header() + pl.when(is_tcp).then(20).otherwise(8)).alias("headers"),
            pl.when(is_tcp).then(history & 0xFF).alias("src_flags"),
            pl.when(is_tcp).then(history // 0x100 & 0xFF).alias("dst_flags"),
            direction_known.alias("direction_known"),
        ],
        [
            *map(zeek_bytes.ip_bytes, derived.SIDES),
            pl.any_horizontal(map(zeek_bytes.disagrees, derived.SIDES)).alias("counts_disagree"),
        ],
        [
            derived.real_ports(),
            *map(_payload, derived.SIDES),
            # Zeek leaves the duration out where it is zero.
            pl.coalesce("duration", pl.when(pl.col("packets") <= 1).then(0.0)),
            icmp_type.cast(pl.UInt8, strict=False).alias("icmp_type"),
            icmp_code.cast(pl.UInt8, strict=False).alias("icmp_code"),
        ],
    ]


def _payload(side: str) -> pl.Expr:
    """Zeek takes TCP's payload from sequence numbers, which can claim more than was ever sent."""
    stated = pl.col(f"{side}_payload")
    room = (pl.col(f"{side}_bytes") - pl.col(f"{side}_packets") * pl.col("headers")).clip(0)
    sent_no_data = (pl.col(f"{side}_flags") & int(TcpFlag.PSH)) == 0
    return (
        pl.when(stated.is_not_null())
        .then(pl.min_horizontal(stated.clip(0, 1 << 48).cast(pl.Int64, strict=False), room))
        .when(derived.protocol_is("udp", "icmp", "icmp6"))
        .then(room)
        .when(sent_no_data)
        .then(0)
        .alias(f"{side}_payload")
    )


def _is_zeek(header: Header) -> bool:
    """Any of its logs, also those that say nothing of flows."""
    return header.syntax == "zeek" or (
        header.syntax == "json" and "ts" in header.names and not _OTHERS.isdisjoint(header.names)
    )


def _is_joined(stream: Stream) -> bool:
    """Whether it holds flows and also names, as when logs are joined with `cat`."""
    has_flows = has_names = False
    for text in [stream.head] if stream.is_small else _samples(stream):
        has_flows = has_flows or b"conn_state" in text
        has_names = has_names or any(
            word in text for word in (b"server_name", b"trans_", b"open_conn")
        )
        if has_flows and has_names:
            return True
    return False


def _samples(stream: Stream) -> Iterator[bytes]:
    """The first chunks, those with a comment such as a header, and the last lines of the others."""
    with stream.open() as file:
        for number, chunk in enumerate(iter(lambda: file.read(_CHUNK_BYTES), b"")):
            is_searched = number < _SEARCHED_CHUNKS or b"#" in chunk
            yield chunk[0 if is_searched else -_LAST_LINES_BYTES :] + file.readline(HEAD_BYTES)


_OTHERS = frozenset(
    ["uid", "uids", "fuid", "_path", "peer", "host", "fingerprint", "level", "note"]
)

LAYOUT = Layout(
    name="Zeek",
    fields={
        **CONNECTION,
        "path": Field(values.TEXT, "_path", "@stream"),
        "protocol": Field(values.PROTOCOL, "proto"),
        "ip_protocol": Field(values.PROTOCOL, "ip_proto"),
        "service": Field(
            values.words(
                lambda text: text.strip("[]").replace('"', "").replace(" ", "").lower(),
                pl.Categorical(),
            ),
            "service",
        ),
        "duration": Field(values.SECONDS, "duration"),
        "src_payload": Field(values.NUMBER, "orig_bytes"),
        "dst_payload": Field(values.NUMBER, "resp_bytes"),
        "missed_bytes": Field(values.NUMBER, "missed_bytes"),
        "state": Field(values.STATE, "conn_state"),
        "src_local": Field(values.BOOLEAN, "local_orig"),
        "dst_local": Field(values.BOOLEAN, "local_resp"),
        "history": Field(values.words(_history, pl.UInt32()), "history"),
        "src_packets": Field(values.COUNT, "orig_pkts"),
        "src_bytes": Field(values.COUNT, "orig_ip_bytes"),
        "dst_packets": Field(values.COUNT, "resp_pkts"),
        "dst_bytes": Field(values.COUNT, "resp_ip_bytes"),
        "community_id": Field(values.TEXT, "community_id"),
        "sensor": Field(values.WORD, "_system_name", "@system"),
        "label": Field(values.WORD, "label"),
    },
    marks=("start", "src_ip", "dst_ip"),
    claims=_is_zeek,
    is_joined=_is_joined,
    wanted=_IS_CONN,
    cues=_CUES,
    parts=all_logs,
    blanks=BLANKS,
    convert=_convert,
)
