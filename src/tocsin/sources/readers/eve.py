"""Suricata's EVE log: flows, one-way flows and DNS here, and the other types in `eve_events`."""

import re

import polars as pl

from tocsin.records.address_text import format_addresses, parse_addresses
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.flow import END_REASON, TcpFlag
from tocsin.sources import derived
from tocsin.sources.readers.eve_events import all_events
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.joins import SERVER_NAMES
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

_SERVICES = {"tls": "ssl", "krb5": "krb", "dcerpc": "dce_rpc", "failed": None, "unknown": None}
_END_REASONS = {"timeout": "idle", "forced": "evicted", "shutdown": "end_of_input"}
_GROUPS = ("CNAME", "A", "AAAA", "NS", "MX", "PTR", "TXT", "NULL")  # Those whose data is text.
_GROUPED = pl.Struct(dict.fromkeys(_GROUPS, pl.List(pl.String)))
_RESOURCES = pl.List(pl.Struct(dict.fromkeys(("rrname", "rrtype", "rdata"), pl.String())))


def _hexadecimal(word: str) -> int | None:
    return int(word, 16) if re.fullmatch("[0-9a-fA-F]{1,2}", word) else None


def _of_type(*events: str) -> pl.Expr:
    return pl.col("event").is_in(events)


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    if (is_flow := rows["event"] == "flow").all():
        return Records(_flows(rows))
    messages = _dns(rows.filter(_of_type("dns")))
    return Records(
        flows=_flows(rows.filter(is_flow)),
        one_way=_one_way(rows.filter(_of_type("netflow"))),
        dns_messages=messages.with_columns(derived.joined_answers()),
        events={HOST_NAME: derived.resolved_names(messages)},
        notes={SERVER_NAMES: messages.select("link", start="time", server_name="name")},
    )


def _ip_bytes(side: str) -> pl.Expr:
    size, packets = pl.col(f"{side}_bytes"), pl.col(f"{side}_packets")
    return (size - packets * derived.ETHERNET_HEADER).clip(0)


def _flows(rows: pl.DataFrame) -> pl.DataFrame:
    # Suricata has flags only for the sessions that it tracks, as a rule from their SYN.
    seen = pl.col("src_flags") | pl.col("dst_flags")
    spoke, answered = (pl.col(f"{side}_packets") > 0 for side in derived.SIDES)
    flows = rows.lazy().with_columns(
        derived.real_ports(),
        derived.total_packets(),
        *map(_ip_bytes, derived.SIDES),
        pl.when(seen > 0).then(pl.col("src_flags", "dst_flags")),
        duration=derived.seconds_until("end"),
        direction_known=~derived.protocol_is("tcp") | (seen & TcpFlag.SYN > 0).fill_null(False),
        end_reason=pl.when("closed").then(pl.lit("closed", END_REASON)).otherwise("end_reason"),
    )
    of_tcp = derived.state_from_flags().fill_null(derived.state("OTH"))
    return (
        derived.oriented(flows).with_columns(derived.zeek_state(of_tcp, spoke, answered)).collect()
    )


def _one_way(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.select(
        "start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "src_packets",
        "icmp_type", "icmp_code", "service", "sensor", _ip_bytes("src"),
        src_flags=pl.when(pl.col("flags") > 0).then("flags"),
        duration=derived.seconds_until("end"),
    )  # fmt: skip


def _dns(rows: pl.DataFrame) -> pl.DataFrame:
    """Version 3 has the question in a list. A response may be addressed either way round."""
    question = pl.col("questions").list.first().struct
    is_response = pl.col("dns_kind").is_in(["answer", "response"])
    from_server = is_response & (pl.col("src_port") == 53) & (pl.col("dst_port") != 53)
    # The oldest logs have no flow_id. This is the same both ways.
    ends = pl.col("src_ip").hash() ^ pl.col("dst_ip").hash()
    data = pl.col("resources").list.eval(pl.element().struct.field("rdata"))
    groups = (pl.col("grouped").struct.field(name).fill_null([]) for name in _GROUPS)
    grouped = pl.concat_list(*groups, "resource") if rows["grouped"].count() else None
    messages = rows.select(
        "link",
        "origin",
        pl.when(is_response).then("response_code"),
        time="start",
        exchange=pl.col("link").hash(1) ^ pl.col("dns_id").hash(2) ^ ends,
        is_response=is_response.fill_null(False),
        src_ip=pl.when(from_server).then("dst_ip").otherwise("src_ip"),
        dst_ip=pl.when(from_server).then("src_ip").otherwise("dst_ip"),
        transport="protocol",
        src_port=pl.when(from_server).then("dst_port").otherwise("src_port"),
        dst_port=pl.when(from_server).then("src_port").otherwise("dst_port"),
        name=derived.domain(pl.coalesce("query", question.field("rrname"))),
        query_type=pl.coalesce("query_type", question.field("rrtype")),
        answers=pl.coalesce(data, grouped, pl.concat_list("resource")).list.drop_nulls(),
    ).drop_nulls("name")
    types = values.translate(
        messages["query_type"], DNS.column("query_type").number_of, pl.UInt16()
    )
    return messages.with_columns(types, _compress_ipv6(messages["answers"])).with_columns(
        derived.answer_bytes()
    )


def _compress_ipv6(answers: pl.Series) -> pl.Series:
    """Suricata writes IPv6 addresses with all their zeros."""
    each = answers.explode(empty_as_null=False)
    long = each.filter(each.str.contains("^(?:[0-9a-f]{4}:){7}[0-9a-f]{4}$")).unique()
    if long.is_empty():
        return answers
    return answers.list.eval(pl.element().replace(long, format_addresses(parse_addresses(long))))


def _either(name: str, *others: str) -> pl.Expr:
    return pl.coalesce(name, *others).alias(name)


_FLAGS = values.words(_hexadecimal, pl.UInt8(), "TCP flags in hexadecimal")
_EVENTS = ("flow", "netflow", "dns")
_ANY_EVENT = "^[a-z][-a-z0-9_]*$"  # Others are for the parts. Anything else is damage.
# Only records of flows have an end, so they are known whatever their type says.
_EVENT = (
    pl.when(pl.col("end").is_not_null() & pl.col("end_reason").is_not_null())
    .then(pl.lit("flow"))
    .when(pl.col("one_way_end").is_not_null())
    .then(pl.lit("netflow"))
    .otherwise(pl.col("event").cast(pl.String).str.strip_chars(" .").str.to_lowercase())
)

LAYOUT = Layout(
    name="Suricata EVE",
    fields={
        "event": Field(values.one_of(pl.Enum(_EVENTS), "a type of event"), "event_type"),
        "time": Field(None, "timestamp"),
        "link": Field(values.TEXT, "flow_id"),
        "src_ip": Field(values.ADDRESS, "src_ip"),
        "src_port": Field(values.PORT, "src_port"),
        "dst_ip": Field(values.ADDRESS, "dest_ip"),
        "dst_port": Field(values.PORT, "dest_port"),
        "protocol": Field(values.PROTOCOL, "proto"),
        "icmp_type": Field(values.BYTE, "icmp_type"),
        "icmp_code": Field(values.BYTE, "icmp_code"),
        "service": Field(
            values.words(
                lambda word: _SERVICES.get(word, word), pl.Categorical(), may_be_null=True
            ),
            "app_proto",
        ),
        "community_id": Field(values.TEXT, "community_id"),
        "sensor": Field(values.WORD, "host"),
        "label": Field(values.WORD, "label"),
        "start": Field(DATE, "flow/start"),
        "end": Field(DATE, "flow/end"),
        "src_packets": Field(values.COUNT, "flow/pkts_toserver"),
        "dst_packets": Field(values.COUNT, "flow/pkts_toclient"),
        "src_bytes": Field(values.COUNT, "flow/bytes_toserver"),
        "dst_bytes": Field(values.COUNT, "flow/bytes_toclient"),
        "closed": Field(values.words("closed".__eq__, pl.Boolean()), "flow/state"),
        "end_reason": Field(
            values.words(_END_REASONS.get, END_REASON, may_be_null=True), "flow/reason"
        ),
        "flags": Field(_FLAGS, "tcp/tcp_flags"),
        "src_flags": Field(_FLAGS, "tcp/tcp_flags_ts"),
        "dst_flags": Field(_FLAGS, "tcp/tcp_flags_tc"),
        "one_way_start": Field(None, "netflow/start"),
        "one_way_end": Field(None, "netflow/end"),
        "one_way_packets": Field(values.COUNT, "netflow/pkts"),
        "one_way_bytes": Field(values.COUNT, "netflow/bytes"),
        "dns_kind": Field(values.TEXT, "dns/type"),
        "dns_id": Field(values.TEXT, "dns/id"),
        "query": Field(values.TEXT, "dns/rrname"),
        "query_type": Field(values.TEXT, "dns/rrtype"),
        "response_code": Field(
            values.words(DNS.column("response_code").number_of, pl.UInt16(), may_be_null=True),
            "dns/rcode",
        ),
        "questions": Field(values.nested(_RESOURCES), "dns/queries"),
        "resources": Field(values.nested(_RESOURCES), "dns/answers"),
        "grouped": Field(values.nested(_GROUPED), "dns/grouped"),
        "resource": Field(values.TEXT, "dns/rdata"),
    },
    marks=("event", "time"),
    wrapper="event",
    merged=(
        _EVENT.alias("event"),
        _either("start", "one_way_start", "time"),
        _either("end", "one_way_end"),
        _either("src_packets", "one_way_packets"),
        _either("src_bytes", "one_way_bytes"),
    ),
    required=("event", "start", "src_ip", "dst_ip", "protocol"),
    wanted=_of_type(*_EVENTS) | ~pl.col("event").str.contains(_ANY_EVENT).fill_null(False),
    parts=all_events,
    repeats_itself=True,
    convert=_convert,
)
