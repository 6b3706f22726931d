"""Reads the files and folders that `--intel` names."""

import json
import logging
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

import polars as pl

from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.intel.cache import Cache
from tocsin.intel.documents import read_bundle, read_document
from tocsin.intel.entries import entries
from tocsin.intel.index import Index, Intel
from tocsin.intel.indicators import NOT_AN_INDICATOR, indicators
from tocsin.intel.lists import COMMENT, read_list
from tocsin.intel.tables import read_table
from tocsin.parallel import all_in_parallel
from tocsin.records.wording import counted
from tocsin.sources.format import Reading, Stream
from tocsin.sources.inputs import files_named
from tocsin.sources.opening.streams import StreamOpener

MAX_FEED_BYTES = 1 << 30  # Of one file, unpacked.
_ENTRIES_AT_ONCE = 1 << 17
_MIN_CACHED_BYTES = 1 << 19
_MAX_DESCRIPTION_LENGTH = 200
_JSON = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\{|\[\s*[{\]])")
_NO_FEED = re.compile(r"(?i)(?:readme|licen[cs]e|copying)(?:\..*)?")
_MISP_INDEXES = {"manifest.json", "hashes.csv"}

Version = list[tuple[str, int, int, int]]

_log = logging.getLogger(__name__)
_latest: dict[Path, tuple[Version, Intel]] = {}  # A sensor plans anew for each model.


def read_intel(paths: File | Iterable[File]) -> Intel:
    """Logs what was read and skipped, unless this process has read the same files before."""
    intel = Intel()
    for path in map(Path, [paths] if isinstance(paths, str | PathLike) else paths):
        current = _version(path)
        if path not in _latest or _latest[path][0] != current:
            _latest[path] = current, _read_path(path, current)
        intel |= _latest[path][1]
    return intel


def is_outdated(intel: Intel) -> bool:
    try:
        return any(_version(path) != read for path, read in intel.versions)
    except (TocsinError, OSError):
        return True


def _version(path: Path) -> Version:
    """The name, size and times of each feed file at a path."""
    statuses = ((file, file.stat()) for file in _files(path))
    return [(str(f.absolute()), it.st_size, it.st_mtime_ns, it.st_ctime_ns) for f, it in statuses]


def _files(path: Path) -> list[Path]:
    """The feed files at a path, without a folder's README, licence and MISP indexes."""
    files = files_named(path)
    if not path.is_dir():
        return files
    of_misp = {file.parent for file in files if file.name == "manifest.json"}
    return [
        file
        for file in files
        if not _NO_FEED.fullmatch(file.name)
        and not (file.name in _MISP_INDEXES and file.parent in of_misp)
    ]


def _read_path(path: Path, current: Version) -> Intel:
    is_large = sum(size for _, size, *_ in current) >= _MIN_CACHED_BYTES
    cache = Cache(path, current) if is_large else None
    if not (loaded := cache and cache.load()):
        loaded = _parsed(path)
        if cache:
            cache.save(*loaded)
    index, (read, *warnings) = loaded
    _log.info(read)
    for sentence in warnings:
        _log.warning(sentence)
    return Intel((index,) if index.table.height else (), ((path, current),))


def _parsed(path: Path) -> tuple[Index, list[str]]:
    reading, parts = Reading(), []
    for file in _files(path):
        for stream in StreamOpener(reading).streams(file):
            feed = stream.name.removeprefix(f"{path if path.is_dir() else file.parent}/")
            parts.append(_entries(stream).with_columns(feed=pl.lit(feed)))
    none = entries(pl.DataFrame({"text": []})).with_columns(feed=pl.lit(""))
    slices = [*pl.concat([none, *parts]).iter_slices(_ENTRIES_AT_ONCE)] or [none]
    found = pl.concat(all_in_parallel(indicators, slices, pl.thread_pool_size()))
    description = pl.col("description").str.strip_chars().str.slice(0, _MAX_DESCRIPTION_LENGTH)
    usable = found.filter(pl.col("skipped").is_null()).with_columns(description)
    warnings = [*reading.tally.warnings, *_skips(found)]
    if usable.is_empty():
        if (found["skipped"] == NOT_AN_INDICATOR).any():
            raise TocsinError(f"{path} holds no indicator. {warnings[-1]}")
        warnings.append(f"{path} holds no indicator that traffic could match.")
    return Index.of(usable), [f"Read {counted(len(usable), 'indicator')} from {path}.", *warnings]


def _entries(stream: Stream) -> pl.DataFrame:
    with stream.open() as file:
        content = file.read(MAX_FEED_BYTES + 1)
    if len(content) > MAX_FEED_BYTES:
        raise TocsinError(f"{stream.name} is over {MAX_FEED_BYTES >> 30} GiB. Split it.")
    if stream.table is not None or b"\0" in stream.head:
        raise TocsinError(f"{stream.name} is not text in UTF-8, as a feed must be.")
    if _JSON.match(content):
        bundle = read_bundle(content.removeprefix(BOM_UTF8))
        return _document_entries(content, stream.name) if bundle is None else bundle
    lines = pl.read_csv(
        content or b"\n",
        has_header=False,
        schema={"text": pl.String},
        separator="\0",
        quote_char=None,
        eol_char="\n" if b"\n" in content or b"\r" not in content else "\r",
        encoding="utf8-lossy",
        truncate_ragged_lines=True,
    )
    lines = lines.with_columns(pl.col("text").str.strip_chars(" \r\n")).with_row_index("line", 1)
    lines = lines.filter(pl.col("text").str.contains(r"\S"))
    is_comment = lines["text"].str.contains(COMMENT)
    lines, comments = lines.filter(~is_comment), lines.filter(is_comment)
    above = comments.filter(pl.col("line") < (lines["line"].min() or 0))["text"].tail(20).to_list()
    table = read_table(lines, above)
    return (
        read_list(lines.with_columns(pl.col("text").str.strip_chars())) if table is None else table
    )


def _document_entries(content: bytes, name: str) -> pl.DataFrame:
    try:
        document = json.loads(content.decode("utf-8-sig", "replace"))
        found = read_document(document)
    except (ValueError, RecursionError) as error:
        raise TocsinError(f"{name} is not one whole JSON document: {error}.") from error
    is_known = isinstance(document, dict) and document.keys() & {"objects", "response", "Event"}
    if found.is_empty() and document and not is_known:
        raise TocsinError(f"{name} is JSON, but neither STIX 2.1 nor an export of MISP.")
    return found


def _skips(found: pl.DataFrame) -> Iterator[str]:
    """One sentence, if anything was skipped."""
    skips = (
        found.drop_nulls("skipped")
        .sort("feed", "line")
        .group_by("skipped")
        .agg(pl.len(), pl.first("feed", "line"))
        .sort("skipped")
    )
    if skips.height:
        reasons = "; ".join(
            f"{reason}: {count:,} (first in {feed}, entry {line:,})"
            if feed.endswith(".json")
            else f"{reason}: {count:,} (first at {feed}, line {line:,})"
            for reason, count, feed, line in skips.rows()
        )
        yield f"Skipped {counted(int(skips['len'].sum()), 'entry')} of the feeds: {reasons}."
