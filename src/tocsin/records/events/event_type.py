"""What every type of event has."""

import polars as pl

from tocsin.records.address import ADDRESS
from tocsin.records.flow import PROTOCOL, TIME
from tocsin.records.schema import Column, Record

CONNECTION = (
    Column("time", TIME, "When it was said, UTC. For an exchange, the time of the request."),
    Column("src_ip", ADDRESS, "The client."),
    Column("src_port", pl.UInt16(), "Its port."),
    Column("dst_ip", ADDRESS, "The server."),
    Column("dst_port", pl.UInt16(), "Its port."),
    Column("transport", PROTOCOL, "The connection's IP protocol: `tcp` or `udp`."),
)


class EventType(Record):
    """A record that begins with its connection. What a source cannot know is null."""

    def __init__(self, name: str, meaning: str, *columns: Column) -> None:
        super().__init__(*CONNECTION, *columns)
        self.name, self.meaning = name, meaning

    # By name, so that a copy in another process is the same type.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, EventType) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"EventType({self.name!r})"
