"""What every type of event has."""

from collections.abc import Sequence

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
ENDPOINTS = ("src_ip", "src_port", "dst_ip", "dst_port")


class EventType(Record):
    """A record that begins with its connection. What a source cannot know is null.

    Args:
        name: What `tocsin events --type` takes.
        meaning: One sentence for the manual.
        columns: Those that follow the connection's.
        noun: The plural under which a run counts what it read. If empty, it is not counted.
        identity: Columns or expressions on which all tools agree. Two inputs' events are the same
            if these are equal and their times are close. If empty, none is a duplicate.
        tolerance: Seconds by which two tools may differ on the time. Suricata logs a request
            when its response ends, or when its connection times out.
        duplicates_as: The reason under which duplicates are counted.
        hosts: For a type that is not said on a connection, the columns of its addresses. It then
            declares all its columns, `time` first.
        is_traffic: False for facts that hold at any time, which `--since` and `--host` keep.
    """

    def __init__(
        self,
        name: str,
        meaning: str,
        *columns: Column,
        noun: str | None = None,
        identity: Sequence[str | pl.Expr] = ENDPOINTS,
        tolerance: float = 600,
        duplicates_as: str = "",
        hosts: tuple[str, ...] = (),
        is_traffic: bool = True,
    ) -> None:
        super().__init__(*(() if hosts else CONNECTION), *columns)
        self.name, self.meaning = name, meaning
        self.noun = f"{name} events" if noun is None else noun
        self.identity, self.tolerance = tuple(identity), tolerance
        self.duplicates_as = duplicates_as or f"repeated_{name}"
        self.has_connection, self.hosts = not hosts, hosts or ("src_ip", "dst_ip")
        self.is_traffic = is_traffic
        if identity and "origin" in self.schema:
            raise ValueError(f'{name}: "origin" is reserved for the input that an event came from.')

    @property
    def key(self) -> pl.Expr:
        """A hash of the identity. It is not stable between versions of Polars, so is not stored."""
        parts = (pl.col(part) if isinstance(part, str) else part for part in self.identity)
        return pl.struct(part.alias(str(n)) for n, part in enumerate(parts)).hash()

    # By name, so that a copy in another process is the same type.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, EventType) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"EventType({self.name!r})"
