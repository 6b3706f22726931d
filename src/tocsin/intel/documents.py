"""Feeds in JSON: STIX 2.1 bundles, and MISP's events and attributes."""

from collections.abc import Iterator
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import polars as pl

from tocsin.intel.entries import ENTRY, NOT_FOR_DETECTION, OTHER_TYPE, entries
from tocsin.parallel import all_in_parallel

Node = dict[str, Any]

_WRAPPERS = ("objects", "response", "Event", "Attribute", "Object")
_QUOTED = r"'(?:[^'\\]|\\.)*'"
_STIX_PATH = (
    r"(?:(?:ipv[46]-addr|domain-name|url|(?:x-opencti-)?hostname):value"
    r"|network-traffic:(?:src|dst)_ref\.value|domain-name:resolves_to_refs\[[^\]]*\]\.value"
    r"|[a-z0-9-]+:[a-zA-Z0-9_.'-]*(?:ja|JA)[34][a-zA-Z0-9_'-]*|[a-z-]*ja[34][a-z-]*:(?:value|hash))"
)
_STIX_OPERATOR = r"\s*(?:=|ISSUBSET|IN)\s*"
_STIX_COMPARISON = rf"{_STIX_PATH}{_STIX_OPERATOR}(?:{_QUOTED}|\((?:\s*{_QUOTED}\s*,?)+\s*\))"
# Most patterns are one comparison without escapes, whose value a split finds much faster.
_SIMPLE_PATTERN = r"^\[(?:ipv[46]-addr|domain-name|url):value ?= ?'[^'\\]*'\]$"
_OBJECTS_AT_ONCE = 1 << 15  # So that each pass over them stays in the processor's cache.
_BENIGN = ["benign"]
_STIX_TEXTS = ("pattern", "pattern_type", "name", "description", "valid_until")
_MISP_TYPES = {
    "ip", "ip-src", "ip-dst", "domain", "hostname", "url",
    "ja3-fingerprint-md5", "ja4-fingerprint",
}  # fmt: skip


class _StixObject(msgspec.Struct, gc=False):
    """The properties that are used."""

    type: str | None = None
    pattern: str | None = None
    pattern_type: str | None = None
    name: str | None = None
    description: str | None = None
    valid_until: str | None = None
    revoked: Any = None
    indicator_types: Any = None


class _StixBundle(msgspec.Struct):
    objects: list[_StixObject]


def read_bundle(content: bytes) -> pl.DataFrame | None:
    """None unless it is a plain STIX bundle. No dictionaries are built, which is much faster."""
    with suppress(ValueError, RecursionError):
        objects = msgspec.json.decode(content, type=_StixBundle).objects
        if indicators := [it for it in objects if it.type == "indicator"]:
            return _stix(indicators)
    return None


def read_document(document: Any) -> pl.DataFrame:
    stix: list[_StixObject] = []
    misp: list[tuple[Node, str]] = []
    _collect(document, "", stix, misp)
    of_misp = [(n, *entry) for n, it in enumerate(misp, len(stix) + 1) for entry in _misp(*it)]
    schema = {name: ENTRY[name] for name in ("line", "text", "description", "skipped")}
    return pl.concat(map(entries, (_stix(stix), pl.DataFrame(of_misp, schema, orient="row"))))


def _collect(node: Any, event: str, stix: list[_StixObject], misp: list[tuple[Node, str]]) -> None:
    """Exports wrap the same objects in many ways. `event` describes the MISP event around."""
    for item in node if isinstance(node, list) else [node]:
        if not isinstance(item, dict):
            continue
        if item.get("type") == "indicator":
            stix.append(_stix_object(item))
        elif "to_ids" in item or {"category", "type", "value"} <= item.keys():
            misp.append((item, event))
        elif not item.get("deleted"):
            for key in filter(item.__contains__, _WRAPPERS):
                _collect(item[key], _joined(item.get("info") or event), stix, misp)


def _stix_object(item: Node) -> _StixObject:
    """A text property of another type counts as missing."""
    kept = {key: it for key, it in item.items() if key not in _STIX_TEXTS or isinstance(it, str)}
    return msgspec.convert(kept, _StixObject)


def _stix(indicators: list[_StixObject]) -> pl.DataFrame:
    def read(first: int) -> pl.DataFrame:
        return entries(_stix_entries(indicators[first : first + _OBJECTS_AT_ONCE], first + 1))

    firsts = range(0, len(indicators) or 1, _OBJECTS_AT_ONCE)
    return pl.concat(all_in_parallel(read, firsts, pl.thread_pool_size()))


def _stix_entries(indicators: list[_StixObject], first_number: int) -> pl.DataFrame:
    def values(key: str) -> list[Any]:
        return list(map(attrgetter(key), indicators))

    rows = pl.DataFrame(pl.Series(key, values(key), pl.String) for key in _STIX_TEXTS)
    is_off = [True if it.revoked else it.indicator_types == _BENIGN for it in indicators]
    is_usable = ~pl.col("is_off") & (pl.col("pattern_type").fill_null("stix") == "stix")
    name, description = pl.col("name"), pl.col("description")
    rows = (
        rows.with_row_index("line", first_number)
        .with_columns(is_off=pl.Series(is_off, dtype=pl.Boolean))
        .select(
            "line",
            "is_off",
            text=pl.when(is_usable).then("pattern"),
            description=pl.concat_str(
                name,
                pl.when(description.ne_missing(name)).then(description),
                separator=": ",
                ignore_nulls=True,
            ),
            valid_until=pl.col("valid_until").str.to_datetime("%+", time_zone="UTC", strict=False),
        )
    )
    return _pattern_values(rows).with_columns(
        pl.col("text").fill_null(""),
        skipped=pl.when("is_off")
        .then(pl.lit(NOT_FOR_DETECTION))
        .when(pl.col("text").is_null())
        .then(pl.lit(OTHER_TYPE)),
    )


def _pattern_values(rows: pl.DataFrame) -> pl.DataFrame:
    """A row for each value that a pattern in `text` compares with, or one with null for none."""
    text = pl.col("text")
    is_simple = rows["text"].str.contains(_SIMPLE_PATTERN).fill_null(False)
    values = text.str.replace(f"^{_STIX_PATH}{_STIX_OPERATOR}", "").str.extract_all(_QUOTED)
    compound = (
        rows.filter(~is_simple)
        .with_columns(text=text.str.extract_all(_STIX_COMPARISON))
        .explode("text", empty_as_null=True)
        .with_columns(text=values)
        .explode("text", empty_as_null=True)
        .with_columns(text=text.str.slice(1).str.head(-1).str.replace_all(r"\\(.)", "${1}"))
    )
    simple = rows.filter(is_simple).with_columns(text=text.str.splitn("'", 3).struct[1])
    return simple.vstack(compound)


def _misp(attribute: Node, event: str) -> Iterator[tuple[str, str, str | None]]:
    """Each entry's text, description and reason to skip it.

    A type such as `domain|ip` has a value for each of its parts.
    """
    types, value = str(attribute.get("type")).split("|"), str(attribute.get("value"))
    parts = zip(types, value.split("|", len(types) - 1), strict=False)
    values = [part for type, part in parts if type in _MISP_TYPES]
    if attribute.get("to_ids") in (False, "0") or attribute.get("deleted") in (True, "1"):
        yield "", "", NOT_FOR_DETECTION
    elif not values:
        yield "", "", OTHER_TYPE
    else:
        own = attribute.get("Event")
        info = own.get("info") if isinstance(own, dict) else event
        yield from ((it, _joined(info, attribute.get("comment")), None) for it in values)


def _joined(*texts: Any) -> str:
    return ": ".join(dict.fromkeys(text for text in texts if text and isinstance(text, str)))
