"""Stored stories: the detectors' findings, from which `incident_sync` makes the incidents."""

import json
import time
from dataclasses import dataclass
from typing import Any, Literal

from tocsin.records.incident import Incident
from tocsin.records.story import Story
from tocsin.state.database import Database
from tocsin.state.exception_columns import reach
from tocsin.triage.ranking import fold_pool, lone_source

# A story is withdrawn when later traffic explains it, or shows it to be part of another.
Status = Literal["open", "closed", "withdrawn"]


@dataclass(frozen=True)
class StoredStory:
    story: Story
    status: Status
    told_as: str | None  # The id of the incident that stands for it.
    revision: int
    stored: float  # When it last changed, by the machine's clock.

    @property
    def incident(self) -> Incident:
        return self.story.incident


class StoryTable:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id: str) -> StoredStory | None:
        return next(iter(self.where("id = ?", id)), None)

    def where(
        self, condition: str, *values: Any, contacts: bool = True, charts: bool = True
    ) -> list[StoredStory]:
        """Those that meet a condition in SQL. Their `contacts` may be megabytes each."""
        document = "document" if charts else "json_replace(document, '$.chart', NULL)"
        columns = f"status, told_as, revision, stored, {document}, sources, targets"
        columns += ", contacts" * contacts
        query = f"SELECT {columns} FROM stories JOIN details USING (number) WHERE {condition}"
        return [
            StoredStory(Story(Incident.from_dict(json.loads(row[4])), *row[5:]), *row[:4])
            for row in self._database.rows(query, *values)
        ]

    def told_as(self, id: str, contacts: bool = False) -> list[Story]:
        """The stories that an incident consists of, without their charts."""
        return [it.story for it in self.where("told_as = ?", id, contacts=contacts, charts=False)]

    def write(self, story: Story, status: Status, revision: int) -> None:
        incident = story.incident
        row = {name: getattr(incident, name) for name in ("id", "kind", "subject")} | {
            "start": incident.start.timestamp(),
            '"end"': incident.end.timestamp(),
            "day": incident.start.date().toordinal(),
            "host": lone_source(incident),
            "level": int(incident.level),
            "pool": fold_pool(incident),
            "is_cut": bool(story.whole_sources or story.whole_targets),
            "status": status,
            "revision": revision,
            "stored": time.time(),
            **reach(incident),
        }
        number = self._database.upsert("stories", "id", row)
        document = json.dumps(incident.to_dict(), allow_nan=False)
        details = document, story.whole_sources, story.whole_targets, story.contacts
        self._database.rows("REPLACE INTO details VALUES (?, ?, ?, ?, ?)", number, *details)
