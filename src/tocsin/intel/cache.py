"""Keeps the index of a large feed in the user's cache folder, so that it is parsed only once."""

import json
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

import platformdirs
import polars as pl

from tocsin.errors import TocsinError
from tocsin.files import whole_file
from tocsin.intel.index import Index

_MAX_FEEDS = 16


class Cache:
    """A cache that cannot be read or written is simply not used."""

    def __init__(self, feed: Path, version: object) -> None:
        """`version` must change whenever the feed's files do."""
        self._folder = Path(platformdirs.user_cache_dir("tocsin"), "intel")
        self._prefix = _digest(feed.absolute())
        # Polars' hashes, and how this package reads a feed, may change with any upgrade.
        sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
        readers = pl.__version__, pl.Series(["tocsin"]).hash().item(), sources
        self._stem = self._folder / f"{self._prefix}-{_digest((version, readers))}"

    def load(self) -> tuple[Index, list[str]] | None:
        """The index and its load messages, or None on a cache miss."""
        with suppress(OSError, ValueError, pl.exceptions.PolarsError):
            account = json.loads(self._stem.with_suffix(".json").read_bytes())
            return Index(pl.read_ipc(self._stem.with_suffix(".arrow")).rechunk()), account
        return None

    def save(self, index: Index, account: list[str]) -> None:
        with suppress(OSError, TocsinError):
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            kept = sorted(self._folder.glob("*.json"), key=lambda path: -path.stat().st_mtime)
            for path in {*kept[_MAX_FEEDS:], *self._folder.glob(f"{self._prefix}-*.json")}:
                path.with_suffix(".arrow").unlink(missing_ok=True)
                path.unlink()
            with whole_file(self._stem.with_suffix(".arrow"), private=True) as draft:
                index.table.write_ipc(draft)
            with whole_file(self._stem.with_suffix(".json"), private=True) as draft:
                draft.write_text(json.dumps(account), encoding="utf-8")


def _digest(value: object) -> str:
    return sha256(ascii(value).encode()).hexdigest()[:16]
