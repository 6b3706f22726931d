"""Stored incidents, and the queue that an analyst filters."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal
from zlib import crc32

from tocsin.records import address_sets
from tocsin.records.address import parse_networks
from tocsin.records.incident import Incident, with_id
from tocsin.records.story import Story
from tocsin.state.database import LISTED, Database, count_change
from tocsin.state.incident_sync import IncidentSync
from tocsin.state.intrusions import Intrusions, read_intrusion
from tocsin.state.stories import Status, StoryTable

Order = Literal["worst", "newest"]
ORDERS = {"worst": "score DESC, start, id", "newest": '"end" DESC, id'}
_VERDICTS = {"true": "verdict = 1", "false": "verdict = 0", "none": "verdict IS NULL"}
_NAMES_HOST = """number IN (
    SELECT number FROM hosts WHERE address BETWEEN ? AND ? UNION ALL
    SELECT (SELECT number FROM incidents WHERE id = told_as)
    FROM stories JOIN details USING (number)
    WHERE is_cut AND (has_any_between(sources, ?, ?) OR has_any_between(targets, ?, ?))
)"""
_INTRUSION = "(SELECT body FROM intrusions WHERE intrusions.id = intrusion)"
_HAS_TEXT = """(
    instr(words, ?)
    OR id IN (
        SELECT incident FROM verdicts
        WHERE undone IS NULL AND instr(casefold(label || char(10) || note), ?)
    )
    OR allowed_by IN (
        SELECT number FROM exceptions WHERE instr(casefold(json_extract(allowance, '$.reason')), ?)
    )
)"""
_REVIEW_COLUMNS = ("status", "verdict", "allowed_by", "revision", "verdict_number")


@dataclass(frozen=True)
class Entry(Incident):
    """An incident with its status, verdict and exception."""

    status: Status = "closed"
    verdict: bool | None = None  # Whether an analyst took it for a real attack.
    allowed_by: int | None = None  # The number of the exception that hides it.
    revision: int = 0  # Rises whenever the incident or its status changes.
    verdict_number: int | None = None  # Of the verdict in force.

    @property
    def incident(self) -> Incident:
        return Incident(**{name: getattr(self, name) for name in Incident.__dataclass_fields__})

    @property
    def version(self) -> str:
        """An ETag. It changes with the severity, hosts, services or review, but not with counts."""
        reach = self.source_count, self.target_count, self.selector.ports, self.selector.domains
        review = self.verdict_number, self.allowed_by, self.status == "withdrawn"
        return f"{crc32(repr((self.severity, reach, review)).encode()):08x}"

    @property
    def standing(self) -> list[str]:
        """Its status and review, as labels."""
        words = {True: ["true"], False: ["false"], None: []}[self.verdict]
        words += ["allowed"] * (self.allowed_by is not None)
        return words + {"open": ["ongoing"], "withdrawn": ["withdrawn"], "closed": []}[self.status]


@dataclass(frozen=True)
class Filter:
    """Conditions that must all hold. An empty one sets none."""

    kinds: tuple[str, ...] = ()
    severities: tuple[str, ...] = ()
    statuses: tuple[Status, ...] = ("open", "closed")
    host: str | Sequence[str] | None = None  # Any of these addresses or networks, on either side.
    since: datetime | None = None
    until: datetime | None = None
    verdict: Literal["true", "false", "none"] | None = None
    allowed: bool | None = False
    text: str = ""  # Part of the summary, id or kind, or of a host's name, a user or a note.
    exception: int | None = None  # The number of the one that hides them.
    intrusion: str | None = None

    def sql(self) -> tuple[str, list[Any]]:
        terms: dict[str, Iterable[Any]] = {}
        lists = {"kind": self.kinds, "severity": self.severities, "status": self.statuses}
        for column, wanted in lists.items():
            if wanted:  # The plus keeps SQLite on the index that gives the order.
                terms[f"+{column} IN ({', '.join('?' * len(wanted))})"] = wanted
        if self.host:
            networks = parse_networks([self.host] if isinstance(self.host, str) else self.host)
            bounds = [bound for network in networks for bound in 3 * address_sets.bounds(network)]
            terms[f"({' OR '.join([_NAMES_HOST] * len(networks))})"] = bounds
        if self.since:
            terms['+"end" >= ?'] = [self.since.timestamp()]
        if self.until:
            terms["start <= ?"] = [self.until.timestamp()]
        if self.verdict:
            terms[_VERDICTS[self.verdict]] = []
        if self.allowed is not None:
            terms["(allowed_by IS NOT NULL) = ?"] = [self.allowed]
        if self.text:
            terms[_HAS_TEXT] = 3 * [self.text.casefold()]
        if self.exception is not None:
            terms["allowed_by = ?"] = [self.exception]
        if self.intrusion:
            terms["intrusion = ?"] = [self.intrusion]
        return " AND ".join(terms) or "1", [value for some in terms.values() for value in some]


QUEUE = Filter()
EVERYTHING = Filter(statuses=(), allowed=None)


class Incidents:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.stories = StoryTable(database)
        self.sync = IncidentSync(database, self.stories)

    def get(self, id: str) -> Entry | None:
        return next(iter(self.where("id = ?", id)), None)

    def __getitem__(self, id: str) -> Entry:
        """Look an incident up by its id, or by a unique prefix of it."""
        start = id.strip().lower()
        near = self.where("id BETWEEN ? AND ? LIMIT 2", start, f"{start}~") if start else []
        return with_id(near, id, f"in {self._database.path.parent}")

    def page(
        self,
        wanted: Filter = QUEUE,
        order: Order = "worst",
        offset: int = 0,
        limit: int | None = None,
    ) -> list[Entry]:
        return self.where(*_paged(wanted, order, offset, limit))

    def each(
        self, wanted: Filter, order: Order = "worst", limit: int | None = None, charts: bool = False
    ) -> Iterator[Entry]:
        """Like `page`, but streamed, and by default without the bulky charts."""
        document = "document" if charts else "json_replace(document, '$.chart', NULL)"
        return self._entries(document, *_paged(wanted, order, 0, limit))

    def following(self, entry: Entry, wanted: Filter, order: Order = "worst") -> Entry | None:
        """The next wanted incident after `entry`, wrapping round to the first."""
        condition, values = wanted.sql()
        below = "score <= ? AND (score < ? OR (start, id) > (?, ?))"
        place = [entry.score, entry.score, entry.start.timestamp(), entry.id]
        if order == "newest":
            below = '"end" <= ? AND ("end" < ? OR id > ?)'
            place = [entry.end.timestamp(), entry.end.timestamp(), entry.id]
        query = f"{condition} AND {below} ORDER BY {ORDERS[order]} LIMIT 1"
        found = self.where(query, *values, *place) or self.page(wanted, order, limit=1)
        return next((it for it in found if it.id != entry.id), None)

    def notes(self, entries: Iterable[Entry]) -> dict[str, str]:
        """By id, what was written with the verdict or the exception in force."""
        query = (
            "SELECT id, coalesce(nullif(note, ''), json_extract(allowance, '$.reason')) "
            "FROM incidents LEFT JOIN verdicts ON verdicts.number = verdict_number "
            f"LEFT JOIN exceptions ON exceptions.number = allowed_by WHERE id IN {LISTED}"
        )
        rows = self._database.rows(query, json.dumps([it.id for it in entries]))
        return {id: note for id, note in rows if note}

    def count(self, wanted: Filter = QUEUE) -> int:
        condition, values = wanted.sql()
        return int(
            self._database.value(f"SELECT count(*) FROM incidents WHERE {condition}", *values)
        )

    def counts(
        self, by: Literal["kind", "severity", "status"], wanted: Filter = QUEUE
    ) -> dict[str, int]:
        condition, values = wanted.sql()
        query = f"SELECT {by}, count(*) FROM incidents WHERE {condition} GROUP BY +{by}"
        return dict(self._database.rows(query, *values))

    def addresses_named(self, name: str) -> set[str]:
        query = (
            "SELECT key FROM incidents JOIN documents USING (number), "
            "json_each(document, '$.names') WHERE instr(words, ?) AND value = ?"
        )
        return {address for (address,) in self._database.rows(query, name, name)}

    def kinds(self) -> list[str]:
        return [kind for (kind,) in self._database.rows("SELECT DISTINCT kind FROM incidents")]

    @property
    def changes(self) -> int:
        """A counter that rises with every change to an incident, verdict or exception."""
        return int(self._database.value("SELECT count FROM changes"))

    def changed_since(self, changes: int) -> list[Entry]:
        """Those in the queue that have been stored or revised since then, worst first."""
        condition, values = QUEUE.sql()
        return self.where(
            f"{condition} AND revision > ? ORDER BY {ORDERS['worst']}", *values, changes
        )

    def put(self, incidents: Iterable[Incident], status: Status = "closed") -> None:
        """Store incidents as stories, each in place of any with its id."""
        stories = (Story(replace(it, intrusion=None)) for it in incidents)
        self.put_stories(((story, status) for story in stories), keep_withdrawn=True)

    def put_stories(self, stories: Iterable[tuple[Story, Status]], keep_withdrawn: bool) -> None:
        """Store the stories that have changed. For `keep_withdrawn`, see `IncidentSync.rerank`."""
        with self._database.transaction():
            changed = {}
            for story, status in stories:
                old = self.stories.get(id := story.incident.id)
                if id in changed or not old or (old.story, old.status) != (story, status):
                    changed[id] = story, status
            if changed:
                before, revision = self.sync.dependents(changed), count_change(self._database)
                for story, status in changed.values():
                    self.stories.write(story, status, revision)
                self.sync.rerank([*changed], keep_withdrawn, also=before)

    def where(self, condition: str, *values: Any) -> list[Entry]:
        """The entries that meet a condition in SQL."""
        return list(self._entries("document", condition, *values))

    def expire(self, before: float) -> None:
        """Delete old closed incidents. Those with a verdict stay, as training and test data."""
        old = (
            "DELETE FROM incidents WHERE stored < ? AND status != 'open' "
            "AND id NOT IN (SELECT incident FROM verdicts WHERE undone IS NULL) RETURNING id"
        )
        with self._database.transaction():
            if gone := self._database.rows(old, before):
                self._database.for_each("DELETE FROM stories WHERE told_as = ?", gone)
                count_change(self._database)
                Intrusions(self._database).update()
            self._database.rows("DELETE FROM stories WHERE told_as IS NULL AND stored < ?", before)

    def _entries(self, document: str, condition: str, *values: Any) -> Iterator[Entry]:
        columns = ", ".join([document, _INTRUSION, *_REVIEW_COLUMNS])
        query = f"SELECT {columns} FROM incidents JOIN documents USING (number) WHERE {condition}"
        return (_entry(*row) for row in self._database.each(query, *values))


def _paged(wanted: Filter, order: Order, offset: int, limit: int | None) -> tuple[Any, ...]:
    """A condition and its values. The page is chosen first, so that only its documents are read."""
    condition, values = wanted.sql()
    # Where few may match, a scan and a sort beat a walk along the index. The plus asks for it.
    ordered = f"ORDER BY {'+' * bool(wanted.text)}{ORDERS[order]}"
    numbers = f"SELECT number FROM incidents WHERE {condition} {ordered} LIMIT ? OFFSET ?"
    return f"number IN ({numbers}) {ordered}", *values, -1 if limit is None else limit, offset


def _entry(document: str, intrusion: str | None, *values: Any) -> Entry:
    fate = dict(zip(_REVIEW_COLUMNS, values, strict=True))
    fate["verdict"] = None if fate["verdict"] is None else bool(fate["verdict"])
    return Entry.from_dict(json.loads(document) | fate | {"intrusion": read_intrusion(intrusion)})
