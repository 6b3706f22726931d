"""The `announcement` event."""

import polars as pl

from tocsin.records.address import ADDRESS
from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column

ANNOUNCEMENT = EventType(
    "announcement",
    "A host's word on who is who. Here `src_ip` is the host that says it.",
    Column("protocol", pl.String(), "`dhcp`, `dhcpv6`, `nbns`, `llmnr`, `mdns` or `ndp`."),
    Column(
        "message",
        pl.String(),
        "`request`, `offer`, `ack`, `answer` or `router`. NetBIOS also has `registration` and "
        "`status` for the host's own name, and `group` for any other that it registers.",
    ),
    Column("name", pl.String(), "The name that it answers for or has, in lower case."),
    Column("address", ADDRESS, "The address that it gives for that name, or leases."),
    Column("mac", pl.UInt64(), "The hardware address that goes with `address`."),
    Column("router", ADDRESS, "The router that it names."),
    Column("resolver", ADDRESS, "The first DNS server that it names."),
    Column("server", ADDRESS, "The DHCP server's identifier, which a relay passes on."),
    Column("lifetime", pl.UInt32(), "Seconds for which it holds. A router with 0 offers no route."),
    noun="announcements",
    identity=("protocol", "message", "address"),
    tolerance=5,
)
