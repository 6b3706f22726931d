"""The tables of the state directory, and the steps that bring an older one up to date."""

import json
from collections.abc import Callable, Iterator

from tocsin.errors import TocsinError
from tocsin.records.incident import Incident
from tocsin.state.database import Database
from tocsin.state.incident_sync import derived_columns, write_extents
from tocsin.state.intrusions import Intrusions
from tocsin.state.stories import StoryTable
from tocsin.triage.extent import Extent
from tocsin.triage.ranking import fold_pool

# Times are seconds since 1970. `stored` and `made` are by the machine's clock, not the traffic's.
_FIRST_TABLES = """
CREATE TABLE changes (count INTEGER NOT NULL);
INSERT INTO changes VALUES (0);

CREATE TABLE incidents (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, subject TEXT NOT NULL,
    severity TEXT NOT NULL, score REAL NOT NULL, start REAL NOT NULL, "end" REAL NOT NULL,
    summary TEXT NOT NULL, status TEXT NOT NULL, verdict INTEGER, allowed_by INTEGER,
    revision INTEGER NOT NULL, stored REAL NOT NULL, port INTEGER, name_ending TEXT NOT NULL,
    least_source BLOB, most_source BLOB, least_target BLOB, most_target BLOB
);
CREATE INDEX incidents_by_score ON incidents (score DESC, start, id);
CREATE INDEX incidents_by_end ON incidents ("end" DESC, id);
CREATE INDEX incidents_by_subject ON incidents (kind, subject);
CREATE INDEX incidents_by_revision ON incidents (revision);

-- Apart, so that filters run over narrow rows.
CREATE TABLE documents (
    number INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, document TEXT NOT NULL
);
CREATE TABLE hosts (
    address BLOB, number INTEGER REFERENCES incidents ON DELETE CASCADE,
    PRIMARY KEY (address, number)
) WITHOUT ROWID;
CREATE INDEX hosts_by_incident ON hosts (number);

CREATE TABLE verdicts (
    number INTEGER PRIMARY KEY, incident TEXT NOT NULL, is_attack INTEGER NOT NULL,
    level INTEGER NOT NULL, label TEXT NOT NULL, note TEXT NOT NULL, made REAL NOT NULL, undone REAL
);
CREATE INDEX verdicts_by_incident ON verdicts (incident);
CREATE TABLE exceptions (
    number INTEGER PRIMARY KEY, allowance TEXT NOT NULL, made REAL NOT NULL, undone REAL
);
CREATE TABLE outbox (destination TEXT PRIMARY KEY, delivered INTEGER NOT NULL);
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE runs (
    number INTEGER PRIMARY KEY AUTOINCREMENT, command TEXT NOT NULL, account TEXT NOT NULL,
    stored REAL NOT NULL
);
CREATE TABLE segments (
    file TEXT PRIMARY KEY, first REAL NOT NULL, newest REAL NOT NULL, last REAL NOT NULL,
    flows INTEGER NOT NULL, bytes INTEGER NOT NULL, stored REAL NOT NULL
);
CREATE TABLE pieces (
    number INTEGER PRIMARY KEY AUTOINCREMENT, rows INTEGER NOT NULL, minutes TEXT NOT NULL
);
CREATE TABLE summaries (
    piece INTEGER REFERENCES pieces ON DELETE CASCADE, name TEXT, content BLOB NOT NULL,
    PRIMARY KEY (piece, name)
);
CREATE TABLE bookmark (name TEXT PRIMARY KEY, content BLOB NOT NULL);
CREATE TABLE models (name TEXT PRIMARY KEY, note TEXT NOT NULL, made REAL NOT NULL);
CREATE TABLE promotions (
    number INTEGER PRIMARY KEY, model TEXT NOT NULL, reason TEXT NOT NULL, made REAL NOT NULL,
    undone REAL
)
"""

# `level` is the worst severity that a destination has been sent, or 0. `deferred` orders retries.
_DELIVERIES = """
CREATE TABLE deliveries (
    incident TEXT REFERENCES incidents (id) ON DELETE CASCADE, destination TEXT,
    level INTEGER NOT NULL DEFAULT 0, deferred INTEGER, PRIMARY KEY (incident, destination)
) WITHOUT ROWID;
CREATE INDEX deferred_deliveries ON deliveries (destination, deferred) WHERE deferred IS NOT NULL;
INSERT INTO deliveries (incident, destination, level)
    SELECT id, destination, min(CAST(score AS INTEGER), 4)
    FROM incidents JOIN outbox ON revision <= delivered
"""

# `state.incident_sync` makes the incidents from the stories. For `extents` see `triage.extent`.
_STORIES = """
CREATE TABLE stories (
    number INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, kind TEXT NOT NULL, subject TEXT NOT NULL,
    start REAL NOT NULL, "end" REAL NOT NULL, day INTEGER NOT NULL, host TEXT,
    is_cut INTEGER NOT NULL, status TEXT NOT NULL, told_as TEXT, allowed_by INTEGER,
    revision INTEGER NOT NULL, stored REAL NOT NULL, port INTEGER, name_ending TEXT NOT NULL,
    least_source BLOB, most_source BLOB, least_target BLOB, most_target BLOB
);
CREATE INDEX stories_by_subject ON stories (kind, subject);
CREATE INDEX stories_by_host ON stories (host);
CREATE INDEX stories_by_incident ON stories (told_as);
CREATE INDEX stories_by_revision ON stories (revision);
CREATE INDEX allowed_stories ON stories (allowed_by) WHERE allowed_by IS NOT NULL;
CREATE INDEX cut_stories ON stories (number) WHERE is_cut;
CREATE TABLE details (
    number INTEGER PRIMARY KEY REFERENCES stories ON DELETE CASCADE, document TEXT NOT NULL,
    sources BLOB NOT NULL, targets BLOB NOT NULL, contacts BLOB NOT NULL
);
INSERT INTO stories SELECT
    number, id, kind, subject, start, "end",
    CAST(julianday(start, 'unixepoch') - 1721424.5 AS INTEGER),
    iif(json_extract(document, '$.source_count') = 1, json_extract(document, '$.sources[0]'), NULL),
    0, status, iif(status = 'withdrawn', NULL, id), iif(status = 'withdrawn', NULL, allowed_by),
    revision, stored, port, name_ending, least_source, most_source, least_target, most_target
    FROM incidents JOIN documents USING (number);
INSERT INTO details SELECT number, document, x'', x'', x'' FROM documents;
UPDATE incidents SET allowed_by = NULL WHERE status = 'withdrawn';
CREATE INDEX allowed_incidents ON incidents (allowed_by) WHERE allowed_by IS NOT NULL;
DROP INDEX incidents_by_subject;
ALTER TABLE incidents DROP COLUMN port;
ALTER TABLE incidents DROP COLUMN name_ending;
ALTER TABLE incidents DROP COLUMN least_source;
ALTER TABLE incidents DROP COLUMN most_source;
ALTER TABLE incidents DROP COLUMN least_target;
ALTER TABLE incidents DROP COLUMN most_target;
ALTER TABLE incidents ADD COLUMN verdict_number INTEGER;
UPDATE incidents SET verdict_number = (
    SELECT max(number) FROM verdicts WHERE incident = id AND undone IS NULL
);
ALTER TABLE verdicts ADD COLUMN extents TEXT NOT NULL DEFAULT '[]';
ALTER TABLE exceptions ADD COLUMN incident TEXT;
ALTER TABLE exceptions ADD COLUMN extents TEXT NOT NULL DEFAULT '[]';

ALTER TABLE pieces ADD COLUMN stored REAL;
UPDATE pieces SET stored = strftime('%s', 'now');
CREATE TABLE fingerprints (
    number INTEGER PRIMARY KEY AUTOINCREMENT, piece INTEGER REFERENCES pieces ON DELETE CASCADE,
    scheme TEXT NOT NULL, first INTEGER NOT NULL, last INTEGER NOT NULL, content BLOB NOT NULL
);
CREATE INDEX fingerprints_by_piece ON fingerprints (piece)
"""

_EVENTS = """
CREATE TABLE event_segments (
    file TEXT PRIMARY KEY, type TEXT NOT NULL, first REAL NOT NULL, last REAL NOT NULL,
    events INTEGER NOT NULL, bytes INTEGER NOT NULL, stored REAL NOT NULL
)
"""

# `source` is the accused of an incident that may be part of an intrusion. `size` counts those.
_INTRUSIONS = """
ALTER TABLE incidents ADD COLUMN words TEXT NOT NULL DEFAULT '';
ALTER TABLE incidents ADD COLUMN source TEXT;
ALTER TABLE incidents ADD COLUMN intrusion TEXT;
CREATE INDEX incidents_by_source ON incidents (source);
CREATE INDEX incidents_by_intrusion ON incidents (intrusion, score) WHERE intrusion IS NOT NULL;
CREATE TABLE intrusions (id TEXT PRIMARY KEY, size INTEGER NOT NULL, body TEXT NOT NULL)
"""

_POOLS = """
ALTER TABLE stories ADD COLUMN level INTEGER NOT NULL DEFAULT 0;
ALTER TABLE stories ADD COLUMN pool TEXT NOT NULL DEFAULT '';
CREATE INDEX stories_by_pool ON stories (kind, day, pool)
"""


def _create(database: Database) -> None:
    for statement in _FIRST_TABLES.split(";"):
        database.rows(statement)


def _to_version_2(database: Database) -> None:
    for statement in (*_DELIVERIES.split(";"), *_STORIES.split(";"), _EVENTS):
        database.rows(statement)
    # Version 1 did not note what a verdict was given for, so it is taken to be what there is now.
    stories = StoryTable(database)
    for (id,) in database.rows("SELECT DISTINCT incident FROM verdicts"):
        extents = write_extents(map(Extent.of, stories.told_as(id)))
        database.rows("UPDATE verdicts SET extents = ? WHERE incident = ?", extents, id)
    _add_pools(database)
    _add_intrusions(database)


def _add_pools(database: Database) -> None:
    for statement in _POOLS.split(";"):
        database.rows(statement)
    rows = [(int(it.level), fold_pool(it), it.id) for it in _incidents_in("details", database)]
    database.for_each("UPDATE stories SET level = ?, pool = ? WHERE id = ?", rows)


def _add_intrusions(database: Database) -> None:
    for statement in _INTRUSIONS.split(";"):
        database.rows(statement)
    rows = [(*derived_columns(it).values(), it.id) for it in _incidents_in("documents", database)]
    database.for_each("UPDATE incidents SET source = ?, words = ? WHERE id = ?", rows)
    Intrusions(database).update(id for (id,) in database.rows("SELECT id FROM incidents"))


def _incidents_in(table: str, database: Database) -> Iterator[Incident]:
    documents = database.each(f"SELECT document FROM {table}")
    return (Incident.from_dict(json.loads(document)) for (document,) in documents)


# Step n takes a directory from version n to n + 1. Add steps; never edit one that was released.
MIGRATIONS: list[Callable[[Database], None]] = [_create, _to_version_2]


def pending_migrations(database: Database) -> range:
    version = database.value("PRAGMA user_version")
    if version > len(MIGRATIONS):
        raise TocsinError(
            f"{database.path.parent} is a state directory of version {version}, and this Tocsin "
            f"reads up to {len(MIGRATIONS)}. Upgrade Tocsin, or name another directory."
        )
    return range(version, len(MIGRATIONS))


def migrate(database: Database) -> None:
    for version in pending_migrations(database):
        database.rows("PRAGMA journal_mode = WAL")
        with database.transaction():
            MIGRATIONS[version](database)
            database.rows(f"PRAGMA user_version = {version + 1}")
