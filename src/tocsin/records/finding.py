"""What a detector reports."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import IntEnum
from typing import Literal

from tocsin.records import address_sets
from tocsin.records.address import Prefix
from tocsin.records.selector import Selector

ACCOUNT = "account"  # The name of the evidence that gives an account which the accused used.
MAX_HOSTS_LISTED = 100
MAX_HOSTS = 1 << 20  # The searchable addresses on one side of a finding.


class Severity(IntEnum):
    LOW = 1  # Worth knowing.
    MEDIUM = 2  # Needs a look today.
    HIGH = 3  # A likely compromise or outage.
    CRITICAL = 4  # Several stages of an attack on one host.

    def __str__(self) -> str:
        return self.name.lower()


@dataclass(frozen=True)
class Evidence:
    """One measured quantity, beside what is usual where that is known."""

    name: str
    value: float | str
    unit: str = ""
    usual: float | str | None = None
    weight: float | None = None  # For a signal: the log-odds that it added to the verdict.


@dataclass(frozen=True)
class Chart:
    """A picture of the evidence, small enough to keep after the flows are gone."""

    title: str
    x_label: str  # "time" means seconds since 1970.
    y_label: str
    points: tuple[tuple[float, float], ...]
    style: Literal["dots", "bars"] = "dots"
    usual: float | None = None  # A level of y to compare with.
    bar_width: float = 1  # In units of x.


@dataclass(frozen=True)
class Hosts:
    """One side of a finding: up to MAX_HOSTS_LISTED addresses, busiest first, and a count."""

    addresses: tuple[str, ...] = ()
    count: int = 0
    whole: bytes = field(default=b"", repr=False)  # If the list was cut, up to MAX_HOSTS, packed.

    @classmethod
    def of(cls, *addresses: str) -> "Hosts":
        whole = address_sets.pack(addresses) if len(addresses) > MAX_HOSTS_LISTED else b""
        return cls(addresses[:MAX_HOSTS_LISTED], len(addresses), whole)

    @classmethod
    def joined(cls, sides: "Sequence[Hosts]") -> "Hosts":
        """The union. If some addresses are not known, the count is a lower bound."""
        listed = tuple(dict.fromkeys(host for side in sides for host in side.addresses))
        known = address_sets.union(side.packed for side in sides)
        count = max(address_sets.size(known), *(side.count for side in sides))
        whole = known[: address_sets.ADDRESS_BYTES * MAX_HOSTS] if count > MAX_HOSTS_LISTED else b""
        return cls(listed[:MAX_HOSTS_LISTED], count, whole)

    @property
    def packed(self) -> bytes:
        """All known addresses, as an `address_sets` set."""
        return self.whole or address_sets.pack(self.addresses)

    def has_any_in(self, network: Prefix) -> bool:
        return address_sets.has_any_between(self.packed, *address_sets.bounds(network))

    def __str__(self) -> str:
        """`10.0.0.5`, or `254 hosts`."""
        return self.addresses[0] if self.count == 1 else f"{self.count:,} hosts"

    @property
    def complete(self) -> tuple[str, ...]:
        """All the addresses, or none if the list was cut."""
        return self.addresses if self.count == len(self.addresses) else ()


@dataclass(frozen=True)
class Finding:
    """A detector's alert, before triage makes it an incident or suppresses it."""

    kind: str
    subject: str  # Who or what it is about. Part of the id, so stable as the finding grows.
    severity: Severity
    strength: float  # From 0 to 1. Orders findings of one severity.
    start: datetime
    end: datetime
    sources: Hosts  # The accused.
    targets: Hosts
    flows: int
    summary: str
    evidence: tuple[Evidence, ...]
    techniques: tuple[str, ...]
    selector: Selector
    chart: Chart | None = None
    packets: int | None = None  # Sent by the accused, for volumetric attacks.
    probe_flags: int | None = None  # The TCP flags of a scan's probes.
    log_odds: float | None = None  # Of a scorecard's verdict,
    signals: tuple[tuple[str, float], ...] = ()  # with the level of each signal that holds.
    contacts: bytes = field(default=b"", repr=False)  # The `contact_keys` behind `flows`.
    is_traced: bool = False  # Whether `flows` counts contacts, and not messages.
    arp_requests: int = 0  # Among its `flows`. They are contacts, but make no Flow rows.
