"""The `alert` event."""

import polars as pl

from tocsin.records.events.event_type import ENDPOINTS, EventType
from tocsin.records.schema import Column

ALERT = EventType(
    "alert",
    "Another tool's alarm: a Suricata alert or a Zeek notice.",
    Column("tool", pl.String(), "`suricata` or `zeek`."),
    Column("signature", pl.String(), "The rule's message, or the notice's type."),
    Column("signature_id", pl.Int64(), "The rule's number."),
    Column("severity", pl.UInt8(), "As Suricata has it: 1 is the highest."),
    Column("category", pl.String(), "The rule's class, in words."),
    Column("from_client", pl.Boolean(), "The packet that matched was the client's."),
    Column("signature_severity", pl.String(), "From the rule: `informational` to `critical`."),
    Column("confidence", pl.String(), "From the rule: `low`, `medium` or `high`."),
    Column("technique", pl.String(), "From the rule: the MITRE ATT&CK id."),
    Column("blocked", pl.Boolean(), "The tool dropped the packet."),
    noun="alerts",
    identity=(*ENDPOINTS, "tool", "signature_id", "signature"),
)
