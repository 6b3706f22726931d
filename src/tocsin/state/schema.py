"""The tables of the state directory, and the steps that bring an older one up to date."""

from collections.abc import Callable

from tocsin.errors import TocsinError
from tocsin.state.database import Database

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


def _create(database: Database) -> None:
    for statement in _FIRST_TABLES.split(";"):
        database.rows(statement)


def _to_version_2(database: Database) -> None:
    for statement in _DELIVERIES.split(";"):
        database.rows(statement)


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
