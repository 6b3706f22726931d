"""The result of `tocsin.detect`."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import polars as pl

from tocsin.records.incident import Incident
from tocsin.records.incident_table import as_frame, as_html
from tocsin.records.story import Story
from tocsin.records.tally import Tally
from tocsin.records.wording import counted, duration_text


@dataclass(frozen=True)
class Detection(Sequence[Incident]):
    """A sequence of incidents, worst first, with the context needed to interpret them."""

    incidents: list[Incident]
    home: str  # The networks taken as home, and why.
    unjudged: dict[str, str]  # Detectors that lacked what they need, each with the reason.
    start: datetime | None
    end: datetime | None
    observed_seconds: float  # Long silences are left out.
    allowed: int = 0  # Incidents that the allow-list hid.
    tally: Tally = field(default_factory=Tally)
    hidden: list[Incident] = field(default_factory=list)  # Those that `allowed` counts.
    stories: list[Story] = field(default_factory=list, repr=False)  # The source of both lists.

    def __getitem__(self, index: Any) -> Any:
        return self.incidents[index]

    def __len__(self) -> int:
        return len(self.incidents)

    def to_frame(self) -> pl.DataFrame:
        """One row for each incident, worst first."""
        return as_frame(self.incidents)

    def _repr_html_(self) -> str:
        count = counted(len(self), "incident")
        remarks = [
            f"{count} in {duration_text(self.observed_seconds)} of traffic. Home is {self.home}."
        ]
        remarks += [f"Warning: {warning}" for warning in self.tally.warnings]
        remarks += [f"Could not judge {name}: {why}." for name, why in self.unjudged.items()]
        return as_html(self.incidents, remarks)
