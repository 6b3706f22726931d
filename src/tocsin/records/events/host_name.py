"""The `host_name` event."""

import polars as pl

from tocsin.records.address import ADDRESS
from tocsin.records.events.event_type import EventType
from tocsin.records.flow import TIME
from tocsin.records.schema import Column

HOST_NAME = EventType(
    "host_name",
    "A name that an address was given. It has no connection.",
    Column("time", TIME, "When the name was given."),
    Column("address", ADDRESS, "The host."),
    Column("name", pl.String(), "Its name, in lower case."),
    Column("origin", pl.Enum(["dhcp", "dns"]), "A DHCP host name, or a query that resolved to it."),
    noun="",
    identity=(),
    hosts=("address",),
    is_traffic=False,
)
