"""The pool of models, and which of them is active.

A model's file is whole before any row names it, and a promotion is one row. So a process killed
at any moment leaves one whole model active.
"""

import hashlib
import time
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from tocsin.errors import TocsinError
from tocsin.state.database import Database
from tocsin.state.file_store import FileStore

if TYPE_CHECKING:
    from tocsin.learning.model import Model

_SUFFIX = ".model"
_STANDING = "FROM promotions WHERE undone IS NULL ORDER BY number DESC LIMIT 1"


@dataclass(frozen=True)
class StoredModel:
    name: str  # From its content.
    note: str
    made: float  # Seconds since 1970.


@dataclass(frozen=True)
class Promotion:
    number: int
    model: str
    reason: str
    made: float
    undone: float | None


class Models:
    def __init__(self, database: Database, folder: Path) -> None:
        self._database = database
        self._shelf = FileStore(folder, _SUFFIX)

    def add(self, model: "Model", note: str = "") -> str:
        """Put a model in the pool, without making it active, and return its name."""
        with TemporaryDirectory(prefix="tocsin-") as folder:
            model.save(draft := Path(folder, "draft"))
            content = draft.read_bytes()
        name = hashlib.sha256(content).hexdigest()[:12]
        with self._database.transaction():
            add = "INSERT OR IGNORE INTO models VALUES (?, ?, ?) RETURNING 1"
            if self._database.rows(add, name, note, time.time()):
                self._shelf.put(content, name)
        return name

    def pool(self) -> list[StoredModel]:
        """Oldest first."""
        return [
            StoredModel(*row) for row in self._database.rows("SELECT * FROM models ORDER BY made")
        ]

    def path(self, name: str) -> Path:
        if not self._database.value("SELECT 1 FROM models WHERE name = ?", name):
            raise TocsinError(f'No model in {self._shelf.folder} is named "{name}".')
        return self._shelf.folder / (name + _SUFFIX)

    def load(self, name: str) -> "Model":
        from tocsin.learning import archive
        from tocsin.learning.model import Model

        return archive.read(self.path(name), Model)

    @property
    def active(self) -> str | None:
        name: str | None = self._database.value(f"SELECT model {_STANDING}")
        return name

    def promote(self, name: str, reason: str = "") -> None:
        """A running sensor changes over before its next round."""
        with self._database.transaction():
            self.path(name)
            if name != self.active:
                promote = "INSERT INTO promotions VALUES (NULL, ?, ?, ?, NULL)"
                self._database.rows(promote, name, reason, time.time())

    def roll_back(self) -> str | None:
        """Undo the latest promotion that stands, and return the model that is then active."""
        undo = f"UPDATE promotions SET undone = ? WHERE number = (SELECT number {_STANDING})"
        with self._database.transaction():
            if not self._database.rows(f"{undo} RETURNING 1", time.time()):
                raise TocsinError("No model is active, so there is nothing to roll back.")
            return self.active

    def history(self) -> list[Promotion]:
        """Oldest first, with those that were undone."""
        rows = self._database.rows("SELECT * FROM promotions ORDER BY number")
        return [Promotion(*row) for row in rows]

    def remove(self, name: str) -> None:
        """Delete a model that is not active. A rollback then passes over it."""
        with self._database.transaction():
            path = self.path(name)
            if name == self.active:
                raise TocsinError(f"Model {name} is active. Promote another one first.")
            self._database.rows("DELETE FROM models WHERE name = ?", name)
            undo = "UPDATE promotions SET undone = ? WHERE model = ? AND undone IS NULL"
            self._database.rows(undo, time.time(), name)
        path.unlink(missing_ok=True)
