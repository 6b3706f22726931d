"""What one row of a log knows about another: a flow's name, a handshake's certificate, and so on.

A row offers a *note*: a `link`, a time `start`, and values. A flow or an event that has the same
link in the join's `column` gets those values where its own are null.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol

import polars as pl

from tocsin.records.rpc_names import operation_name
from tocsin.sources.event_columns import covers

MINUTE, HOUR, DAY = 60, 3600, 86_400


class JoinStore(Protocol):
    """Where notes are kept. They have a `key`, and matter from microsecond `first` to `last`."""

    def __bool__(self) -> bool: ...

    def add(self, rows: pl.DataFrame) -> object: ...

    def matching(self, wanted: pl.DataFrame) -> list[pl.DataFrame]: ...


@dataclass(frozen=True)
class Join:
    name: str
    values: tuple[str, ...] = field(compare=False)
    reach: int = field(compare=False)  # Seconds by which a note may be earlier or later.
    takes_first: bool = field(default=False, compare=False)  # Else the latest before the row.
    afterwards: Callable[[pl.DataFrame], pl.DataFrame] | None = field(default=None, compare=False)
    looks_ahead: bool = field(default=True, compare=False)  # If no note is before the row.

    @property
    def column(self) -> str:
        return f"link_{self.name}"

    def keyed(self, notes: pl.DataFrame) -> pl.DataFrame:
        """The notes as `JoinStore` takes them."""
        time = pl.col("start").to_physical()
        return notes.select(*self.values, key=pl.col("link").hash(), first=time, last=time)

    def fill(
        self, rows: pl.DataFrame, notes: JoinStore, start: pl.Expr, end: pl.Expr
    ) -> pl.DataFrame:
        """Give the rows, which last from `start` to `end`, what the notes know of them."""
        absent = [name for name in self.values if name not in rows]
        rows = rows.with_columns(pl.lit(None).alias(name) for name in absent)
        if notes:
            link, reach = pl.col(self.column), self.reach * 10**6
            wanted = rows.select(
                key=link.hash(),
                first=start.to_physical() - reach,
                last=end.to_physical() + reach,
                at=start.to_physical(),
            )
            if found := notes.matching(wanted):
                chosen = self._choose_values(wanted, pl.concat(found, how="diagonal_relaxed"))
                rows = rows.with_columns(pl.coalesce(name, chosen[name]) for name in self.values)
        return (self.afterwards(rows) if self.afterwards else rows).drop(self.column)

    def _choose_values(self, wanted: pl.DataFrame, notes: pl.DataFrame) -> pl.DataFrame:
        notes = notes.sort("first", maintain_order=True).select("key", *self.values, at="first")
        first = notes.unique("key", keep="first").drop("at")
        earliest = wanted.join(first, on="key", how="left", maintain_order="left")
        if self.takes_first:
            return earliest
        in_time = wanted.with_row_index("row").sort("at")
        latest = in_time.join_asof(notes, on="at", by="key", check_sortedness=False).sort("row")
        if not self.looks_ahead:
            return latest
        return latest.with_columns(pl.coalesce(name, earliest[name]) for name in self.values)


def _with_name_check(handshakes: pl.DataFrame) -> pl.DataFrame:
    is_listed = covers(pl.col("certified_names").cast(pl.String), pl.col("server_name"))
    return handshakes.with_columns(pl.col("covers_name").fill_null(is_listed))


def _with_usual_transport(events: pl.DataFrame) -> pl.DataFrame:
    return events.with_columns(pl.coalesce("transport", "^usual_transport$"))


def _with_operation_names(calls: pl.DataFrame) -> pl.DataFrame:
    """Suricata does not log the interface that an ALTER_CONTEXT adds, so after one it is unknown.

    One that has its bind's call ID only goes on with the authentication.
    """
    was_altered = pl.col("altering_call").cast(pl.String) != pl.col("binding_call").cast(pl.String)
    interface = pl.when(~was_altered.fill_null(False)).then(pl.col("interface").cast(pl.String))
    operation = operation_name(interface, pl.col("operation"))
    return calls.with_columns(interface=interface, operation=operation)


def _first_commands(logins: pl.DataFrame) -> pl.DataFrame:
    """Only the first command of a session stands for its login."""
    link = pl.col(SESSION_STARTS.column)
    is_first = (pl.col("time") == pl.col("session_start")) & link.is_first_distinct()
    return logins.filter(link.is_null() | is_first.fill_null(True))


# Suricata may log a name when its flow times out.
SERVER_NAMES = Join("names", ("server_name",), HOUR, takes_first=True)
TRANSPORTS = Join("transports", ("transport",), DAY, True, _with_usual_transport)
# Zeek logs a certificate again only after a day.
CERTIFICATES = Join(
    "certificates",
    ("subject", "issuer", "not_before", "not_after", "self_signed", "certified_names"),
    7 * DAY,
    takes_first=True,
    afterwards=_with_name_check,
)
REQUEST_BODIES = Join("request_bodies", ("request_content", "request_bytes"), HOUR, True)
RESPONSE_BODIES = Join("response_bodies", ("response_content",), HOUR, takes_first=True)
WRITTEN_FILES = Join("written_files", ("content",), HOUR, takes_first=True)
SHARES = Join("shares", ("share", "src_port", "dst_port"), DAY)
ALTERATIONS = Join("alterations", ("altering_call",), DAY, looks_ahead=False)
INTERFACES = Join(
    "interfaces", ("interface", "binding_call"), DAY, afterwards=_with_operation_names
)
ACCOUNTS = Join("accounts", ("user", "domain"), 10 * MINUTE)
SESSION_STARTS = Join("sessions", ("session_start",), DAY, True, _first_commands)

JOINS = (
    SERVER_NAMES, TRANSPORTS, CERTIFICATES, REQUEST_BODIES, RESPONSE_BODIES, WRITTEN_FILES, SHARES,
    ALTERATIONS, INTERFACES, ACCOUNTS, SESSION_STARTS,
)  # fmt: skip
