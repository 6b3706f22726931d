"""A story: a finding as stored, with all its hosts, before merging, correlation and exceptions."""

from dataclasses import dataclass, field

from tocsin.records.finding import Hosts
from tocsin.records.incident import Incident


@dataclass(frozen=True)
class Story:
    incident: Incident
    # As in `Hosts.whole` and `Finding.contacts`.
    whole_sources: bytes = field(default=b"", repr=False)
    whole_targets: bytes = field(default=b"", repr=False)
    contacts: bytes = field(default=b"", repr=False)

    @property
    def sources(self) -> Hosts:
        incident = self.incident
        return Hosts(tuple(incident.sources), incident.source_count, self.whole_sources)

    @property
    def targets(self) -> Hosts:
        incident = self.incident
        return Hosts(tuple(incident.targets), incident.target_count, self.whole_targets)
