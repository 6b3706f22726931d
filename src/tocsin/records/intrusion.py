"""An intrusion: related incidents on several hosts, in time order."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Self

from tocsin.records.wording import iso_time


@dataclass(frozen=True)
class Party:
    address: str
    name: str | None
    users: list[str]

    def __str__(self) -> str:
        """`10.0.0.5 (desk-5, used by alice)`."""
        known = [self.name, self.users and f"used by {', '.join(self.users)}"]
        about = ", ".join(it for it in known if it)
        return f"{self.address} ({about})" if about else self.address


@dataclass(frozen=True)
class Hop:
    """When, and as whom, the source of a grouped incident got at one of its targets."""

    target: str
    start: datetime
    end: datetime
    accounts: list[str]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"start": iso_time(self.start), "end": iso_time(self.end)}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        start, end = (datetime.fromisoformat(stored[name]) for name in ("start", "end"))
        return cls(stored["target"], start, end, stored["accounts"])


@dataclass(frozen=True)
class IntrusionStep:
    """One incident of an intrusion or, for a hop, the part of it with one target."""

    time: datetime
    incident: str
    kind: str
    severity: str
    source: str
    target: str  # An address, a domain, or how many there were.
    accounts: list[str]


@dataclass(frozen=True)
class Intrusion:
    """A chain of lateral movement with its incidents. Lists are in time order, cut at 100."""

    id: str
    severity: str  # That of its worst incident.
    summary: str
    first: str  # The address of the host that made the first hop.
    hosts: list[Party]
    host_count: int
    hops: list[IntrusionStep]
    exfiltration: list[IntrusionStep]
    timeline: list[IntrusionStep]
    incident_count: int

    def to_dict(self) -> dict[str, Any]:
        steps = {
            name: [vars(it) | {"time": iso_time(it.time)} for it in getattr(self, name)]
            for name in _STEPS
        }
        return vars(self) | steps | {"hosts": [{**vars(it)} for it in self.hosts]}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        parts: dict[str, Any] = {
            name: [
                IntrusionStep(**it | {"time": datetime.fromisoformat(it["time"])})
                for it in stored[name]
            ]
            for name in _STEPS
        }
        parts["hosts"] = [Party(**it) for it in stored["hosts"]]
        return cls(**stored | parts)


_STEPS = ("hops", "exfiltration", "timeline")
