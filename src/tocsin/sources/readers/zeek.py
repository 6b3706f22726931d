"""Zeek's logs, as TSV, JSON or CSV. A row's fields say which log it is from."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.flow import PROTOCOL as PROTOCOL_TYPE
from tocsin.records.flow import TcpFlag
from tocsin.sources import derived
from tocsin.sources.format import HEAD_BYTES, Stream
from tocsin.sources.readers import zeek_bytes
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import EPOCH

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


def _has(*fields: str) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).is_not_null() for name in fields)


_IS_CONN = _has("state", "history", "src_packets", "src_bytes")
_IS_DNS = _has("query") & _has("transaction", "query_type")
_IS_NAMED = _has("server_name") | (_has("host") & _has("depth"))
_IS_DHCP = _has("host_name") & _has("assigned", "client")


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    if (is_conn := rows.select(_IS_CONN).to_series()).all():
        return _with_warnings(Records(_flows(rows)))
    flows, others = rows.filter(is_conn), rows.filter(~is_conn)
    others = others.with_columns(time="start", name=derived.domain(pl.col("query")))
    queries = _queries(others.filter(_IS_DNS))
    leases = others.filter(_IS_DHCP).select(
        "time",
        name=derived.domain(pl.col("host_name")),
        address=pl.coalesce("assigned", "client"),
        origin=pl.lit("dhcp"),
    )
    name = pl.coalesce(
        derived.domain(pl.col("server_name")), derived.host_of(pl.col("host")), "name"
    )
    records = Records(
        flows=_flows(flows) if flows.height else None,
        events={
            DNS: queries.with_columns(derived.joined_answers(), transport="protocol"),
            HOST_NAME: pl.concat([derived.resolved_names(queries), leases]),
        },
        server_names=others.select("link", "start", "src_ip", "dst_ip", server_name=name),
    )
    return _with_warnings(records)


def _with_warnings(records: Records) -> Records:
    disagrees = records.flows is not None and records.flows["counts_disagree"].any()
    return replace(records, warnings=(zeek_bytes.DISAGREEMENT,)) if disagrees else records


def _flows(rows: pl.DataFrame) -> pl.DataFrame:
    history, is_tcp = pl.col("history"), derived.protocol_is("tcp")
    is_icmp = derived.protocol_is("icmp", "icmp6")
    is_paired = pl.any_horizontal(
        derived.protocol_is(name) & pl.col("src_port").is_in(types)
        for name, types in _PAIRED_ICMP.items()
    )
    saw_syn = (history & (TcpFlag.SYN * 0x101)) != 0
    return (
        rows.lazy()
        .with_columns(protocol=pl.coalesce(pl.col("ip_protocol").cast(PROTOCOL_TYPE), "protocol"))
        .with_columns(
            derived.protocol_by_family(),
            derived.total_packets(),
            headers=derived.ip_header() + pl.when(is_tcp).then(20).otherwise(8),
            src_flags=pl.when(is_tcp).then(history & 0xFF),
            dst_flags=pl.when(is_tcp).then(history // 0x100 & 0xFF),
            direction_known=pl.when(is_tcp)
            .then(saw_syn)
            .otherwise(history.fill_null(0) < _FLIPPED),
        )
        .with_columns(
            *map(zeek_bytes.ip_bytes, derived.SIDES),
            counts_disagree=pl.any_horizontal(map(zeek_bytes.disagrees, derived.SIDES)),
        )
        .with_columns(
            derived.real_ports(),
            *map(_payload, derived.SIDES),
            # Zeek leaves the duration out where it is zero.
            duration=pl.coalesce("duration", pl.when(pl.col("packets") <= 1).then(0.0)),
            icmp_type=pl.when(is_icmp).then("src_port").cast(pl.UInt8, strict=False),
            icmp_code=pl.when(is_icmp & ~is_paired).then("dst_port").cast(pl.UInt8, strict=False),
        )
        .collect()
    )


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


def _queries(rows: pl.DataFrame) -> pl.DataFrame:
    listed = pl.col("answers").str.strip_chars("[]").str.replace_many(['", "', '"'], [",", ""])
    # Zeek puts a length before each string of a TXT record.
    answers = listed.str.replace_all(r"TXT \d+ ", "").str.split(",")
    queries = rows.drop_nulls(["src_ip", "dst_ip"]).with_columns(answers=answers)
    return queries.with_columns(derived.answer_bytes())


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
        has_names = has_names or b"server_name" in text or b"trans_" in text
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
        "start": Field(EPOCH, "ts"),
        "link": Field(values.TEXT, "uid"),
        "src_ip": Field(values.ADDRESS, "id.orig_h", unless=_IS_DHCP),
        "src_port": Field(values.PORT, "id.orig_p"),
        "dst_ip": Field(values.ADDRESS, "id.resp_h", unless=_IS_DHCP),
        "dst_port": Field(values.PORT, "id.resp_p"),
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
        # dns.log
        "query": Field(values.TEXT, "query"),
        "transaction": Field(values.TEXT, "trans_id"),
        "query_type": Field(values.CODE, "qtype"),
        "response_code": Field(values.CODE, "rcode"),
        "answers": Field(values.TEXT, "answers"),
        # ssl.log, quic.log and http.log
        "server_name": Field(values.TEXT, "server_name"),
        "host": Field(values.TEXT, "host"),
        "depth": Field(values.TEXT, "trans_depth"),
        # dhcp.log
        "host_name": Field(values.TEXT, "host_name"),
        "assigned": Field(values.ADDRESS, "assigned_addr"),
        "client": Field(values.ADDRESS, "client_addr"),
    },
    marks=("start", "src_ip", "dst_ip"),
    claims=_is_zeek,
    is_joined=_is_joined,
    wanted=_IS_CONN | _IS_DNS | _IS_NAMED | _IS_DHCP,
    blanks=("-", "(empty)"),
    convert=_convert,
)
