"""Opening a state directory."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout

from tocsin.errors import TocsinError
from tocsin.files import DATABASE, LOCK, WRITER
from tocsin.state.checkpoint import Checkpoint
from tocsin.state.database import Database
from tocsin.state.events import Events
from tocsin.state.exceptions import Exceptions
from tocsin.state.flows import Flows
from tocsin.state.incidents import Incidents
from tocsin.state.intrusions import Intrusions
from tocsin.state.models import Models
from tocsin.state.notes import Notes, Runs
from tocsin.state.outbox import Outbox
from tocsin.state.rollups import Rollups
from tocsin.state.schema import migrate, pending_migrations
from tocsin.state.verdicts import Verdicts


@dataclass(frozen=True)
class Retention:
    """Age counts from when a thing was stored, so that old captures can be studied too."""

    days: float = 30  # Of flows, events and runs, and of closed incidents without a verdict.
    gigabytes: float = 10  # Of flows and events. The oldest go first.

    def __post_init__(self) -> None:
        if not (self.days > 0 and self.gigabytes >= 0):
            raise TocsinError("Retention must be more than 0 days, and at least 0 gigabytes.")

    @property
    def cutoff(self) -> float:
        """What was stored before this time is too old."""
        return time.time() - self.days * 86_400


class State:
    """Any number of processes and threads may read, and record verdicts, exceptions and models.

    Incidents and flows are added by one process at a time, which opens it with `writing`.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        if not self.exists(path):
            raise TocsinError(
                f"{path} is not a state directory. "
                "`tocsin detect --state` or `tocsin watch --state` makes one."
            )
        self.database = Database(self.path / DATABASE)
        if pending_migrations(self.database):
            with _locked(self.path):
                migrate(self.database)
        self.incidents = Incidents(self.database)
        self.intrusions = Intrusions(self.database)
        self.verdicts = Verdicts(self.database, self.incidents)
        self.exceptions = Exceptions(self.database, self.incidents)
        self.outbox = Outbox(self.database, self.incidents)
        self.notes = Notes(self.database)
        self.runs = Runs(self.database)
        self.checkpoint = Checkpoint(self.database)
        self.flows = Flows(self.database, self.path / "flows")
        self.events = Events(self.database, self.path / "events")
        self.rollups = Rollups(self.flows, self.events, self.path / "rollups")
        self.models = Models(self.database, self.path / "models")

    @staticmethod
    def exists(path: str | os.PathLike[str]) -> bool:
        return Path(path, DATABASE).exists()

    @classmethod
    @contextmanager
    def writing(cls, path: str | os.PathLike[str]) -> Iterator[Self]:
        """Open it as the only writer, and create it if it is missing."""
        folder = Path(path)
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if not any(folder.iterdir()):
                folder.chmod(0o700)
            (folder / WRITER).touch(0o600)
        except OSError as error:
            raise TocsinError(
                f"Cannot keep state in {path}: {error.strerror}. Name a folder that you may write."
            ) from error
        with _locked(folder):
            if not (folder / DATABASE).exists():
                (folder / DATABASE).touch(0o600)
            with closing(Database(folder / DATABASE)) as database:
                migrate(database)
            with cls(folder) as state:
                state.checkpoint.remove(state.checkpoint.pieces(drafts=True))  # Of a failed run.
                yield state

    @property
    def retention(self) -> Retention:
        return Retention(**self.notes.get("retention", {}))

    @retention.setter
    def retention(self, retention: Retention) -> None:
        self.notes.put("retention", asdict(retention))

    def expire(self) -> None:
        """Delete what is past retention. For the writer."""
        retention = self.retention
        before = retention.cutoff
        size_cutoff = self._size_cutoff(retention.gigabytes * 1e9)
        self.flows.expire(max(before, size_cutoff))
        self.events.expire(max(before, size_cutoff))
        self.incidents.expire(before)
        self.runs.expire(before)

    def compact(self) -> None:
        """Merge small files. For the writer."""
        self.flows.compact()
        self.events.compact()

    def _size_cutoff(self, max_bytes: float) -> float:
        """The earliest storage time from which flows and events fit in `max_bytes`."""
        rollups = self.rollups.sizes()
        sizes = [(it.stored, it.bytes + rollups[it.file]) for it in self.flows.segments()]
        sizes += [(it.stored, it.bytes + rollups[it.file]) for it in self.events.segments()]
        total = 0
        for stored, size in sorted(sizes, reverse=True):
            if (total := total + size) > max_bytes:
                return math.nextafter(stored, math.inf)
        return 0

    def close(self) -> None:
        self.database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """An exclusive file lock, which the system releases when the process ends."""
    lock, writer = FileLock(folder / LOCK, mode=0o600, thread_local=False), folder / WRITER
    try:
        held = lock.acquire(blocking=False)
    except Timeout:
        raise TocsinError(
            f"Another Tocsin (process {writer.read_text('ascii')}) is writing to {folder}. "
            "Stop it, or name another directory."
        ) from None
    with held:
        with suppress(OSError):  # A full disk must not keep a sensor from starting.
            writer.write_text(str(os.getpid()), "ascii")
        yield
