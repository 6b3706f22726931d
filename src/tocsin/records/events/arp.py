"""The `arp` event."""

import polars as pl

from tocsin.records.address import ADDRESS
from tocsin.records.events.event_type import EventType
from tocsin.records.flow import TIME
from tocsin.records.schema import Column

ARP = EventType(
    "arp",
    "An ARP request or reply. It has no connection.",
    Column("time", TIME, "When the message was sent."),
    Column("is_reply", pl.Boolean(), "A reply rather than a request."),
    Column("sender_ip", ADDRESS, "The address that the sender claims."),
    Column("sender_mac", pl.UInt64(), "The hardware address that it claims it for."),
    Column("target_ip", ADDRESS, "The address asked for, or answered to."),
    noun="",
    identity=("sender_ip", "sender_mac", "target_ip", "is_reply"),
    tolerance=1,
    hosts=("sender_ip", "target_ip"),
)
