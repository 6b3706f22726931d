"""What an analyst was looking at, so that a verdict or an exception covers no more than that."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Self

from tocsin.records import address_sets
from tocsin.records.finding import MAX_HOSTS_LISTED, Hosts
from tocsin.records.story import Story
from tocsin.triage.allow_list import Allowance

# A verdict lasts while its story goes on for as long again as it had, and at least for this.
MIN_GRACE_SECONDS = 30 * 60


@dataclass(frozen=True)
class Side:
    known: bytes  # Packed addresses.
    count: int

    @classmethod
    def of(cls, hosts: Hosts) -> Self:
        return cls(hosts.packed, hosts.count)

    def holds(self, other: "Side") -> bool:
        if (
            address_sets.size(self.known) < self.count
        ):  # Then only the very same crowd is recognised.
            return other.count == self.count and address_sets.is_subset(self.known, other.known)
        return other.count <= self.count and address_sets.is_subset(other.known, self.known)


@dataclass(frozen=True)
class Extent:
    """The hosts, services, period and severity of one story."""

    kind: str
    level: int
    start: float  # Seconds since 1970, as is `end`.
    end: float
    sources: Side
    targets: Side
    protocols: Sequence[str]  # With none, any. So too for the next two.
    ports: Sequence[int]
    domains: Sequence[str]

    @classmethod
    def of(cls, story: Story) -> Self:
        it, selector = story.incident, story.incident.selector
        sides = Side.of(story.sources), Side.of(story.targets)
        times = it.start.timestamp(), it.end.timestamp()
        return cls(
            it.kind,
            int(it.level),
            *times,
            *sides,
            selector.protocols,
            selector.ports,
            selector.domains,
        )

    def is_repeated_by(self, other: "Extent") -> bool:
        """The same deed between the same hosts, at any time, and no more severe."""
        return (
            other.kind == self.kind
            and other.level <= self.level
            and _within(other.protocols, self.protocols)
            and _within(other.ports, self.ports)
            and self.sources.holds(other.sources)
            and self._has_targets_of(other)
        )

    def bears_out(self, is_attack: bool, now: "Extent") -> bool:
        """Whether a verdict on this extent holds for what the story is now.

        An attack that goes on or gets worse is still one, as is a crowd's whose members change.
        """
        if is_attack:
            is_crowd = self.sources.count > MAX_HOSTS_LISTED
            return (is_crowd or self.sources.holds(now.sources)) and self._has_targets_of(now)
        grace = max(self.end - self.start, MIN_GRACE_SECONDS)
        in_period = self.start - grace <= now.start and now.end <= self.end + grace
        return in_period and self.is_repeated_by(now)

    def to_dict(self) -> dict[str, Any]:
        values = asdict(self)
        for side in ("sources", "targets"):
            values[side]["known"] = b64encode(values[side]["known"]).decode("ascii")
        return values

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        sides: dict[str, Any] = {
            side: Side(b64decode(values[side]["known"]), values[side]["count"])
            for side in ("sources", "targets")
        }
        return cls(**values | sides)

    def _has_targets_of(self, other: "Extent") -> bool:
        if self.domains:  # A name outlasts the addresses behind it.
            return _within(other.domains, self.domains)
        return self.targets.holds(other.targets)


@dataclass(frozen=True)
class Exemption:
    """An exception in force. One that was made from an incident covers only that and repeats."""

    allowance: Allowance
    incident: str | None = None
    extents: Sequence[Extent] = ()  # Of that incident's stories.

    def covers(self, story: Story) -> bool:
        if not self.allowance.covers(story.incident):
            return False
        if not self.extents:
            return True
        extent = Extent.of(story)
        own = extent.sources.known
        # A folded incident may have thousands of extents, and most have one source.
        near = (*self._by_lone_source.get(own, ()), *self._by_lone_source.get(None, ()))
        return any(it.is_repeated_by(extent) for it in (near if own else self.extents))

    @cached_property
    def _by_lone_source(self) -> dict[bytes | None, list[Extent]]:
        index: dict[bytes | None, list[Extent]] = {}
        for it in self.extents:
            is_lone = it.sources.count == address_sets.size(it.sources.known) == 1
            index.setdefault(it.sources.known if is_lone else None, []).append(it)
        return index


def _within(inner: Sequence[object], outer: Iterable[object]) -> bool:
    return not outer or (bool(inner) and set(inner) <= set(outer))
