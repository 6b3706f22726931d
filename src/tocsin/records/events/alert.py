"""The `alert` event."""

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column

ALERT = EventType(
    "alert",
    "Another tool's alarm: a Suricata alert or a Zeek notice.",
    Column("tool", pl.String(), "`suricata` or `zeek`."),
    Column("signature", pl.String(), "The rule's message, or the notice's type."),
    Column("signature_id", pl.Int64(), "The rule's number."),
    Column("severity", pl.UInt8(), "As Suricata has it: 1 is the highest."),
    Column("category", pl.String(), "The rule's class, in words."),
)
