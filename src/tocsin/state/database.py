"""SQLite, shared by threads and processes."""

import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tocsin.errors import TocsinError
from tocsin.records.address_sets import has_any_between

LISTED = "(SELECT value FROM json_each(?))"  # Of a JSON array, which may have any length.
_BUSY_TIMEOUT = 60  # Seconds to wait for another process's transaction.


class StorageError(TocsinError):
    """The state could not be read or written, as on a full disk. What was stored is intact."""


class Database:
    """Each thread gets a connection of its own. Readers never wait for a writer."""

    def __init__(self, path: Path) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StorageError(
                "A state directory needs SQLite 3.35 or later, "
                f"and this Python has {sqlite3.sqlite_version}."
            )
        self.path = path
        self._threads = threading.local()

    def rows(self, sql: str, *values: Any) -> list[Any]:
        """Run one statement."""
        with self._explained():
            return self._connection().execute(sql, values).fetchall()

    def each(self, sql: str, *values: Any) -> Iterator[Any]:
        """The rows of a query, read as they are asked for."""
        with self._explained():
            yield from self._connection().execute(sql, values)

    def value(self, sql: str, *values: Any) -> Any:
        """The first column of the first row, or None without one."""
        rows = self.rows(sql, *values)
        return rows[0][0] if rows else None

    def upsert(self, table: str, key: str, row: dict[str, Any]) -> int:
        """Insert a row, or update the one with its `key`. Return its `number`."""
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        insert = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
        query = f"{insert} ON CONFLICT ({key}) DO UPDATE SET {updates} RETURNING number"
        return int(self.value(query, *row.values()))

    def for_each(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self._explained():
            self._connection().executemany(sql, rows)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block's changes last, or none. An inner block is part of the outer one."""
        with self._explained():
            connection = self._connection()
            if connection.in_transaction:
                yield
                return
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """The block only reads, and sees nothing that is committed meanwhile."""
        self.rows("BEGIN")
        with self._connection():
            yield

    def close(self) -> None:
        if connection := vars(self._threads).pop("connection", None):
            connection.close()

    def _connection(self) -> sqlite3.Connection:
        if not hasattr(self._threads, "connection"):
            opened = sqlite3.connect(self.path, timeout=_BUSY_TIMEOUT, isolation_level=None)
            opened.row_factory = sqlite3.Row
            opened.execute("PRAGMA foreign_keys = ON")
            opened.execute("PRAGMA synchronous = FULL")
            opened.create_function("has_any_between", 3, has_any_between, deterministic=True)
            opened.create_function("casefold", 1, str.casefold, deterministic=True)
            self._threads.connection = opened
        connection: sqlite3.Connection = self._threads.connection
        return connection

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.ProgrammingError, sqlite3.IntegrityError):
            raise
        except (sqlite3.DatabaseError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise StorageError(f"Cannot use the state in {self.path.parent}: {cause}.") from error


def count_change(database: Database) -> int:
    return int(database.value("UPDATE changes SET count = count + 1 RETURNING count"))
