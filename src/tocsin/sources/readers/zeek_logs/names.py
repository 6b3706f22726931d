"""dns.log and dhcp.log."""

import polars as pl

from tocsin.records.address_text import parse_addresses
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.sources import derived, event_columns
from tocsin.sources.readers.zeek_logs.log import LIST, has, text, zeek_log
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import SERVER_NAMES
from tocsin.sources.tabular.layout import Field, Records

_ANSWERED_BY_ANYONE = {5355: "llmnr", 5353: "mdns", 137: "nbns"}


def _queries(rows: pl.DataFrame) -> Records:
    rows = rows.with_columns(name=derived.domain(pl.col("name")))
    if (rows["query_type"] != 1).any():  # Zeek puts a length before each string of a TXT record.
        bare = pl.element().str.replace_all(r"TXT \d+ ", "")
        rows = rows.with_columns(pl.col("answers").list.eval(bare))
    names = derived.resolved_names(rows)
    return Records(
        events={
            DNS: rows.with_columns(derived.answer_bytes(), derived.joined_answers()),
            HOST_NAME: names,
            ANNOUNCEMENT: _answers_of_neighbours(rows),
        },
        notes={SERVER_NAMES: rows.with_columns(server_name="name")},
    )


def _answers_of_neighbours(rows: pl.DataFrame) -> pl.DataFrame:
    """The answer to a multicast query is logged as a connection that its sender opened."""
    answers = rows.filter(
        pl.col("src_port").is_in(list(_ANSWERED_BY_ANYONE)), pl.col("query_type").is_null()
    ).explode("answers", empty_as_null=False)
    return answers.with_columns(
        protocol=pl.col("src_port").replace_strict(_ANSWERED_BY_ANYONE, return_dtype=pl.String),
        message=pl.lit("answer"),
        address=parse_addresses(answers["answers"]),
    ).drop_nulls("address")


def _leases(rows: pl.DataFrame) -> Records:
    """A row is a whole exchange. Zeek before 2.6 logged only the ack, with its connection."""
    rows = rows.with_columns(name=derived.domain(pl.col("name")))
    names = rows.select(
        "time", "name", address=pl.coalesce("assigned", "client"), origin=pl.lit("dhcp")
    )
    said = pl.col("messages").list.eval(pl.element().str.to_lowercase())
    server = pl.coalesce("server", "dst_ip")
    announcements = (
        rows.with_columns(
            message=said.fill_null(["ack"]).list.unique(maintain_order=True),
            src_ip=server,
            src_port=67,
            dst_ip=pl.coalesce("client", "assigned"),
            dst_port=68,
            transport=event_columns.UDP,
            protocol=pl.lit("dhcp"),
            address="assigned",
            server=server,
            mac=event_columns.mac_number(pl.col("mac")),
            lifetime=pl.col("lifetime").cast(pl.UInt32, strict=False),
        )
        .explode("message", empty_as_null=False)
        .filter(pl.col("message").is_in(["offer", "ack"]), pl.col("src_ip").is_not_null())
    )
    return Records(events={HOST_NAME: names.drop_nulls(), ANNOUNCEMENT: announcements})


DNS_LOG = zeek_log(
    "dns",
    {
        "transport": Field(values.PROTOCOL, "proto"),
        "transaction": Field(None, "trans_id"),
        "name": text("query"),
        "query_type": Field(values.CODE, "qtype"),
        "response_code": Field(values.CODE, "rcode"),
        "answers": Field(LIST, "answers"),
    },
    marks=("transaction", "query_type"),
    where=has("name"),
    convert=_queries,
)
DHCP_LOG = zeek_log(
    "dhcp",
    {
        "name": text("host_name"),
        "assigned": Field(values.ADDRESS, "assigned_addr", "assigned_ip"),
        "client": Field(values.ADDRESS, "client_addr"),
        "server": Field(values.ADDRESS, "server_addr"),
        "mac": text("mac"),
        "lifetime": Field(values.NUMBER, "lease_time"),
        "messages": Field(LIST, "msg_types"),
    },
    marks=("assigned", "client", "messages"),
    required=("start",),
    convert=_leases,
)
