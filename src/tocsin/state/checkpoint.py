"""The checkpoint that a later run resumes from: summaries, and the position in the input."""

import json
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import polars as pl

from tocsin.state.database import Database

Tables = dict[str, pl.DataFrame]

# The columns of each summary that earlier versions stored under other names.
_OUTCOMES = {"unasked": "unsolicited", "futile": "no_exchange"}
_RENAMED_COLUMNS = {
    **dict.fromkeys(("contacts", "pressure", "disguised", "disguised_pressure"), _OUTCOMES),
    "coverage": {"fates": "with_state"},
    "blocks": {
        "src_least": "src_min",
        "dst_least": "dst_min",
        "src_most": "src_max",
        "dst_most": "dst_max",
    },
}


@dataclass(frozen=True)
class Piece:
    """The summaries of some traffic that arrived together."""

    number: int
    rows: int
    minutes: frozenset[int]  # The minutes of traffic that no earlier piece touches.
    stored: float | None = None  # Seconds since 1970. None while it is a draft.


class Checkpoint:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pieces(self, drafts: bool = False) -> list[Piece]:
        """In order of arrival. A run's drafts count only once it has committed them."""
        query = "SELECT * FROM pieces WHERE (stored IS NULL) = ? ORDER BY number"
        return [
            Piece(number, size, frozenset(json.loads(text)), stored)
            for number, size, text, stored in self._database.rows(query, drafts)
        ]

    def tables(self, piece: Piece) -> Tables:
        query = "SELECT name, content FROM summaries WHERE piece = ?"
        return _unpacked(self._database.rows(query, piece.number))

    def layout(self, piece: Piece) -> dict[str, pl.Schema]:
        rows = self._database.each(
            "SELECT name, content FROM summaries WHERE piece = ?", piece.number
        )
        return {name: _read(name, content, n_rows=0).schema for name, content in rows}

    def period(self, piece: Piece) -> tuple[int, int]:
        """Its first and last second."""
        query = "SELECT first, last FROM fingerprints WHERE piece = ?"
        seconds = [second for row in self._database.rows(query, piece.number) for second in row]
        seconds += [60 * minute for minute in piece.minutes]
        return min(seconds, default=0), max(seconds, default=0)

    def add(
        self,
        tables: Tables,
        minutes: Iterable[int],
        in_place_of: Iterable[Piece] = (),
        is_draft: bool = False,
    ) -> int:
        """Return the piece's number. It inherits the fingerprints of those that it replaces."""
        values = sum(map(len, tables.values())), json.dumps(sorted(minutes))
        rows, replaced = _packed(tables), list(in_place_of)
        with self._database.transaction():
            insert = "INSERT INTO pieces VALUES (NULL, ?, ?, ?) RETURNING number"
            number = int(self._database.value(insert, *values, None if is_draft else time.time()))
            self._database.for_each(
                "INSERT INTO summaries VALUES (?, ?, ?)", [(number, *row) for row in rows]
            )
            self._database.for_each(
                "UPDATE fingerprints SET piece = ? WHERE piece = ?",
                [(number, piece.number) for piece in replaced],
            )
            self.remove(replaced)
        return number

    def commit_drafts(self) -> None:
        self._database.rows("UPDATE pieces SET stored = ? WHERE stored IS NULL", time.time())

    def remove(self, pieces: Iterable[Piece]) -> None:
        numbers = [[piece.number] for piece in pieces]
        self._database.for_each("DELETE FROM pieces WHERE number = ?", numbers)

    def add_fingerprints(self, piece: int, scheme: str, prints: pl.DataFrame) -> None:
        """Note which records a piece holds. Each row has the `second` of its record."""
        if prints.height:
            period = prints.select(first=pl.min("second"), last=pl.max("second")).row(0)
            ((_, content),) = _packed({"": prints.drop("second")})
            insert = "INSERT INTO fingerprints VALUES (NULL, ?, ?, ?, ?, ?)"
            self._database.rows(insert, piece, scheme, *period, content)

    def fingerprinted(self, scheme: str) -> list[tuple[int, int, int, int]]:
        """Each table of fingerprints: its number, its piece, and its first and last second."""
        query = "SELECT number, piece, first, last FROM fingerprints WHERE scheme = ?"
        return [tuple(row) for row in self._database.rows(query, scheme)]

    def fingerprints(self, numbers: Iterable[int]) -> Iterator[pl.DataFrame]:
        """The rows of those fingerprint tables that still exist."""
        for number in numbers:
            query = "SELECT content FROM fingerprints WHERE number = ?"
            if content := self._database.value(query, number):
                yield pl.read_ipc_stream(content)

    def bookmark(self) -> Tables:
        return _unpacked(self._database.rows("SELECT * FROM bookmark"))

    def move_bookmark(self, tables: Mapping[str, pl.DataFrame]) -> None:
        """Tables that are not named stay as they are."""
        self._database.for_each("REPLACE INTO bookmark VALUES (?, ?)", _packed(tables))


def _packed(tables: Mapping[str, pl.DataFrame]) -> list[tuple[str, bytes]]:
    return [
        (name, table.write_ipc_stream(None, compression="lz4").getvalue())
        for name, table in tables.items()
    ]


def _unpacked(rows: Iterable[tuple[str, bytes]]) -> Tables:
    return {name: _read(name, content) for name, content in rows}


def _read(name: str, content: bytes, n_rows: int | None = None) -> pl.DataFrame:
    table = pl.read_ipc_stream(content, n_rows=n_rows)
    return table.rename(_RENAMED_COLUMNS.get(name, {}), strict=False)
