"""Stored incidents, and the queue that an analyst filters."""

import json
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from tocsin.records.address import parse_networks, to_number
from tocsin.records.incident import Incident, with_id
from tocsin.state.database import Database
from tocsin.state.reach import covered_by, reach
from tocsin.triage.allow_list import Allowance

# An incident is withdrawn when later traffic explains it, or shows it to be part of another.
Status = Literal["open", "closed", "withdrawn"]
Order = Literal["worst", "newest"]
ORDERS = {"worst": "score DESC, start, id", "newest": '"end" DESC, id'}
_VERDICTS = {"true": "verdict = 1", "false": "verdict = 0", "none": "verdict IS NULL"}
_STANDING = "incident = incidents.id AND undone IS NULL ORDER BY number DESC LIMIT 1"


@dataclass(frozen=True)
class Entry(Incident):
    """An incident, with what has become of it."""

    status: Status = "closed"
    verdict: bool | None = None  # Whether an analyst took it for a real attack.
    allowed_by: int | None = None  # The number of the exception that hides it.
    revision: int = 0  # Rises whenever the incident or its status changes.

    @property
    def incident(self) -> Incident:
        return Incident(**{name: getattr(self, name) for name in Incident.__dataclass_fields__})

    @property
    def standing(self) -> list[str]:
        """What has become of it, in a word or two."""
        words = {True: ["true"], False: ["false"], None: []}[self.verdict]
        words += ["allowed"] * (self.allowed_by is not None)
        return words + {"open": ["ongoing"], "withdrawn": ["withdrawn"], "closed": []}[self.status]


@dataclass(frozen=True)
class Filter:
    """Conditions that must all hold. An empty one sets none."""

    kinds: tuple[str, ...] = ()
    severities: tuple[str, ...] = ()
    statuses: tuple[Status, ...] = ("open", "closed")
    host: str | None = None  # An address or a network, on either side.
    since: datetime | None = None
    until: datetime | None = None
    verdict: Literal["true", "false", "none"] | None = None
    allowed: bool | None = False
    text: str = ""  # Part of the summary or the id.
    allowance: Allowance | None = None  # Only those that it covers.

    def sql(self) -> tuple[str, list[Any]]:
        terms: dict[str, Iterable[Any]] = {}
        lists = {"kind": self.kinds, "severity": self.severities, "status": self.statuses}
        for column, wanted in lists.items():
            if wanted:  # The plus keeps SQLite on the index that gives the order.
                terms[f"+{column} IN ({', '.join('?' * len(wanted))})"] = wanted
        if self.host:
            (network,) = parse_networks([self.host])
            hosts = "number IN (SELECT number FROM hosts WHERE address BETWEEN ? AND ?)"
            terms[hosts] = [_key(str(network[end])) for end in (0, -1)]
        if self.since:
            terms['+"end" >= ?'] = [self.since.timestamp()]
        if self.until:
            terms["start <= ?"] = [self.until.timestamp()]
        if self.verdict:
            terms[_VERDICTS[self.verdict]] = []
        if self.allowed is not None:
            terms["(allowed_by IS NOT NULL) = ?"] = [self.allowed]
        if self.text:
            terms["instr(lower(summary || ' ' || id), lower(?))"] = [self.text]
        if self.allowance:
            covered, values = covered_by(self.allowance)
            terms[covered] = values
        return " AND ".join(terms) or "1", [value for some in terms.values() for value in some]


QUEUE = Filter()
EVERYTHING = Filter(statuses=(), allowed=None)


class Incidents:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, id: str) -> Entry | None:
        return next(iter(self.where("id = ?", id)), None)

    def __getitem__(self, id: str) -> Entry:
        """The first characters of an id will do, if no other starts with them."""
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
        """For any number: one at a time, and without the charts, which are most of their size."""
        document = "document" if charts else "json_replace(document, '$.chart', NULL)"
        return self._entries(document, *_paged(wanted, order, 0, limit))

    def following(self, entry: Entry, wanted: Filter) -> Entry | None:
        """Of those wanted, the one ranked next below it, or else the worst."""
        condition, values = wanted.sql()
        below = "score <= ? AND (score < ? OR (start, id) > (?, ?))"
        place = entry.score, entry.score, entry.start.timestamp(), entry.id
        query = f"{condition} AND {below} ORDER BY {ORDERS['worst']} LIMIT 1"
        found = self.where(query, *values, *place) or self.page(wanted, limit=1)
        return next((it for it in found if it.id != entry.id), None)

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

    def kinds(self) -> list[str]:
        return [kind for (kind,) in self._database.rows("SELECT DISTINCT kind FROM incidents")]

    @property
    def changes(self) -> int:
        """A counter that rises with every change to an incident, verdict or exception."""
        return int(self._database.value("SELECT count FROM changes"))

    def told_since(self, changes: int) -> list[Entry]:
        """Those in the queue that have been stored or revised since then, worst first."""
        condition, values = QUEUE.sql()
        return self.where(
            f"{condition} AND revision > ? ORDER BY {ORDERS['worst']}", *values, changes
        )

    def stored_at(self, id: str) -> float:
        """When an incident last changed, by the machine's clock."""
        return float(self._database.value("SELECT stored FROM incidents WHERE id = ?", id))

    def put(self, incidents: Iterable[Incident], status: Status = "closed") -> None:
        """Store incidents, each in place of any with its id. One that is no different is left."""
        with self._database.transaction():
            allowances = standing_allowances(self._database).items()
            for incident in incidents:
                document = json.dumps(incident.to_dict(), allow_nan=False)
                same = "SELECT 1 FROM incidents JOIN documents USING (number) WHERE id = ?"
                same += " AND status = ? AND document = ?"
                if not self._database.value(same, incident.id, status, document):
                    covering = (number for number, rule in allowances if rule.covers(incident))
                    self._write(incident, document, status, next(covering, None))
                    self._reopen_if_worse(incident)

    def where(self, condition: str, *values: Any) -> list[Entry]:
        """The entries that meet a condition in SQL."""
        return list(self._entries("document", condition, *values))

    def take_verdict(self, id: str) -> None:
        """Note on an incident the latest of its verdicts that stands."""
        latest = f"(SELECT is_attack FROM verdicts WHERE {_STANDING})"
        self._database.rows(f"UPDATE incidents SET verdict = {latest} WHERE id = ?", id)
        self.count_change()

    def expire(self, before: float) -> None:
        """Those with a verdict stay, since they are what models learn from and are tested on."""
        old = "DELETE FROM incidents WHERE stored < ? AND status != 'open' AND verdict IS NULL"
        with self._database.transaction():
            if self._database.rows(f"{old} RETURNING 1", before):
                self.count_change()

    def count_change(self) -> int:
        return int(self._database.value("UPDATE changes SET count = count + 1 RETURNING count"))

    def _entries(self, document: str, condition: str, *values: Any) -> Iterator[Entry]:
        columns = f"{document}, status, verdict, allowed_by, revision"
        query = f"SELECT {columns} FROM incidents JOIN documents USING (number) WHERE {condition}"
        return (_entry(*row) for row in self._database.each(query, *values))

    def _reopen_if_worse(self, incident: Incident) -> None:
        """Whoever called it a false alarm saw less than there now is."""
        outgrown = "incident = ? AND level < ? AND NOT is_attack AND undone IS NULL"
        undo = f"UPDATE verdicts SET undone = ? WHERE {outgrown} RETURNING 1"
        if self._database.rows(undo, time.time(), incident.id, incident.level):
            self.take_verdict(incident.id)

    def _write(
        self, incident: Incident, document: str, status: Status, allowed_by: int | None
    ) -> None:
        copied = ("id", "kind", "subject", "severity", "score", "summary")
        row = {name: getattr(incident, name) for name in copied} | {
            "start": incident.start.timestamp(),
            '"end"': incident.end.timestamp(),
            "status": status,
            "allowed_by": allowed_by,
            "revision": self.count_change(),
            "stored": time.time(),
            **reach(incident),
        }
        number = self._database.value(
            f"INSERT INTO incidents ({', '.join(row)}) VALUES ({', '.join('?' * len(row))}) "
            f"ON CONFLICT (id) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in row)} "
            "RETURNING number",
            *row.values(),
        )
        self._database.rows("REPLACE INTO documents VALUES (?, ?)", number, document)
        self._database.rows("DELETE FROM hosts WHERE number = ?", number)
        hosts = [(_key(host), number) for host in {*incident.sources, *incident.targets}]
        self._database.for_each("INSERT OR IGNORE INTO hosts VALUES (?, ?)", hosts)


def standing_allowances(database: Database) -> dict[int, Allowance]:
    rows = database.rows("SELECT number, allowance FROM exceptions WHERE undone IS NULL")
    return {number: Allowance(**json.loads(allowance)) for number, allowance in rows}


def combined(stored: Incident, found: Incident) -> Incident:
    """One story from two views of it, each of which may lack a part of it."""
    if found.start <= stored.start and stored.end <= found.end and stored.flows <= found.flows:
        return replace(found, id=stored.id)
    apart = stored.end < found.start or found.end < stored.start
    return replace(
        max(stored, found, key=lambda view: (view.score, view.end, view.flows)),
        id=stored.id,
        start=min(stored.start, found.start),
        end=max(stored.end, found.end),
        flows=stored.flows + found.flows if apart else max(stored.flows, found.flows),
    )


def _paged(wanted: Filter, order: Order, offset: int, limit: int | None) -> tuple[Any, ...]:
    """A condition and its values. The page is chosen first, so that only its documents are read."""
    condition, values = wanted.sql()
    # Where few may match, a scan and a sort beat a walk along the index. The plus asks for it.
    ordered = f"ORDER BY {'+' * bool(wanted.allowance or wanted.text)}{ORDERS[order]}"
    numbers = f"SELECT number FROM incidents WHERE {condition} {ordered} LIMIT ? OFFSET ?"
    return f"number IN ({numbers}) {ordered}", *values, -1 if limit is None else limit, offset


def _key(address: str) -> bytes:
    return to_number(address).to_bytes(16)


def _entry(
    document: str, status: Status, verdict: int | None, allowed_by: int | None, revision: int
) -> Entry:
    judged = None if verdict is None else bool(verdict)
    fate = {"status": status, "verdict": judged, "allowed_by": allowed_by, "revision": revision}
    return Entry.from_dict(json.loads(document) | fate)
