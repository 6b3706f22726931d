"""`dhcp`. Unless it is extended, the log has only the acks."""

import polars as pl

from tocsin.records.address import literal, to_number
from tocsin.records.address_text import parse_addresses
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.host_name import HOST_NAME
from tocsin.sources import derived, event_columns
from tocsin.sources.readers.eve_events.event import TEXTS, eve_event, reverse_where, text
from tocsin.sources.tabular import values
from tocsin.sources.tabular.layout import Field, Records


def _messages(rows: pl.DataFrame) -> Records:
    addresses = pl.col("address", "client", "requested")
    rows = rows.with_columns(
        pl.when(addresses != literal(to_number("0.0.0.0"))).then(addresses),
        derived.domain(pl.col("name")),
        event_columns.mac_number(pl.col("mac")),
        *(parse_addresses(rows[it].list.first()).alias(it) for it in ("router", "resolver")),
    )
    names = rows.filter(pl.col("message").is_in(["request", "inform", "ack"])).select(
        "time", "name", address=pl.coalesce("address", "client", "requested"), origin=pl.lit("dhcp")
    )
    replies = reverse_where(
        rows.filter(pl.col("message").is_in(["offer", "ack"])), pl.col("src_port") == 68
    )
    announcements = replies.with_columns(protocol=pl.lit("dhcp"))
    return Records(events={HOST_NAME: names.drop_nulls(), ANNOUNCEMENT: announcements})


DHCP_EVENT = eve_event(
    "dhcp",
    {
        "message": text("dhcp/dhcp_type"),
        "name": text("dhcp/hostname"),
        "mac": text("dhcp/client_mac"),
        "address": Field(values.ADDRESS, "dhcp/assigned_ip"),
        "client": Field(values.ADDRESS, "dhcp/client_ip"),
        "requested": Field(values.ADDRESS, "dhcp/requested_ip"),
        "router": Field(TEXTS, "dhcp/routers"),
        "resolver": Field(TEXTS, "dhcp/dns_servers"),
        "lifetime": Field(values.whole_number(0xFFFFFFFF, pl.UInt32()), "dhcp/lease_time"),
    },
    convert=_messages,
)
