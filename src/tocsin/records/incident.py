"""The incident: what an analyst is shown, with the fields of the JSON-lines output."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Self, TypeVar

from tocsin.errors import TocsinError
from tocsin.records.finding import ACCOUNT, Chart, Evidence, Severity
from tocsin.records.intrusion import Hop, Intrusion
from tocsin.records.selector import Selector
from tocsin.records.wording import iso_time


@dataclass(frozen=True)
class Incident:
    """One or more related findings, ranked. `sources` are the accused."""

    id: str
    kind: str
    severity: str
    start: datetime
    end: datetime
    sources: list[str]
    source_count: int
    targets: list[str]
    target_count: int
    flows: int
    summary: str
    evidence: list[Evidence]
    techniques: list[str]
    subject: str
    score: float  # The rank: the severity's number, from 1 to 4, and a fraction within it.
    selector: Selector
    chart: Chart | None = field(default=None, repr=False)
    names: dict[str, str] = field(default_factory=dict)  # Of hosts, from DHCP and DNS.
    packets: int | None = None  # Sent by the accused, for volumetric attacks.
    probe_flags: int | None = None  # The TCP flags of a scan's probes.
    log_odds: float | None = None  # Of a scorecard's verdict,
    signals: dict[str, float] = field(default_factory=dict)  # with the level of each signal.
    users: dict[str, list[str]] = field(default_factory=dict)  # Who logs in from its hosts.
    intrusion: Intrusion | None = field(default=None, repr=False)  # The one that it is part of.
    hops: list[Hop] = field(default_factory=list, repr=False)  # If it groups one host's hops.

    @property
    def level(self) -> Severity:
        return Severity[self.severity.upper()]

    @property
    def all_sources(self) -> Sequence[str]:
        """The sources or, if the list was cut, the prefix that holds them all."""
        return self.sources if len(self.sources) == self.source_count else self.selector.sources

    @property
    def all_targets(self) -> Sequence[str]:
        return self.targets if len(self.targets) == self.target_count else self.selector.targets

    @property
    def accounts(self) -> list[str]:
        """The accounts that the accused used."""
        return [str(item.value) for item in self.evidence if item.name == ACCOUNT]

    @property
    def port(self) -> int | None:
        """Its port, if it has just one."""
        return self.selector.ports[0] if len(self.selector.ports) == 1 else None

    @property
    def domains(self) -> Sequence[str]:
        """Its domains, or else its targets' names, with "" for each target that has none."""
        return self.selector.domains or [self.names.get(host, "") for host in self.targets]

    @property
    def whole_seconds(self) -> tuple[int, int]:
        """The period in which its packets lie, in seconds since 1970, rounded outwards."""
        return math.floor(self.start.timestamp()), math.floor(self.end.timestamp()) + 1

    @property
    def filter(self) -> str:
        """A Wireshark display filter for the incident's packets."""
        since, until = self.whole_seconds
        period = f"frame.time_epoch >= {since} && frame.time_epoch <= {until}"
        return f"{self.selector.wireshark()} && {period}"

    def to_dict(self) -> dict[str, Any]:
        """Plain values, ready for JSON. `asdict` would spend most of its time copying charts."""
        return vars(self) | {
            "start": iso_time(self.start),
            "end": iso_time(self.end),
            "evidence": [{**vars(item)} for item in self.evidence],
            "selector": {**vars(self.selector)},
            "chart": self.chart and {**vars(self.chart)},
            "intrusion": self.intrusion and self.intrusion.to_dict(),
            "hops": [hop.to_dict() for hop in self.hops],
            "filter": self.filter,
        }

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        values = {name: stored[name] for name in cls.__dataclass_fields__ if name in stored}
        values["start"] = datetime.fromisoformat(stored["start"])
        values["end"] = datetime.fromisoformat(stored["end"])
        values["evidence"] = [Evidence(**item) for item in stored["evidence"]]
        values["selector"] = Selector(**_with_tuples(stored["selector"]))
        values["hops"] = [Hop.from_dict(hop) for hop in stored.get("hops", ())]
        if chart := stored["chart"]:
            values["chart"] = Chart(**chart | {"points": tuple(map(tuple, chart["points"]))})
        if isinstance(intrusion := stored.get("intrusion"), dict):
            values["intrusion"] = Intrusion.from_dict(intrusion)
        return cls(**values)


_IncidentType = TypeVar("_IncidentType", bound=Incident)


def with_id(incidents: Iterable[_IncidentType], id: str, where: str) -> _IncidentType:
    """The one incident whose id starts with `id`. `where` ends the error message."""
    found = [incident for incident in incidents if incident.id.startswith(id.strip().lower())]
    if len(found) != 1:
        how_many = "Several incidents have" if found else "No incident has"
        raise TocsinError(f'{how_many} an id that starts with "{id}" {where}.')
    return found[0]


def _with_tuples(values: dict[str, Any]) -> dict[str, Any]:
    return {name: tuple(it) if isinstance(it, list) else it for name, it in values.items()}
