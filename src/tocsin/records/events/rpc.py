"""The `rpc` event."""

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column

RPC = EventType(
    "rpc",
    "A DCE-RPC call, over TCP or a named pipe.",
    Column("interface", pl.String(), "Its usual name, such as `svcctl`, or else its UUID."),
    Column("operation", pl.String(), "Its usual name, such as `CreateServiceW`, or its number."),
    Column("pipe", pl.String(), "The named pipe that carried it."),
    Column("auth_level", pl.UInt8(), "1 is none at this layer, 2 connect, 5 signed, 6 encrypted."),
    Column("anomaly", pl.String(), "`weak_challenge`: a Netlogon challenge of one repeated byte."),
    noun="remote calls",
)
