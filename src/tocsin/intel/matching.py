"""Matches flows and events against the indicators."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import polars as pl

from tocsin.features.merging import MAX, MIN, SUM, identity
from tocsin.features.summary import Summary, minute_of
from tocsin.intel.index import Intel
from tocsin.records.batch import Batch
from tocsin.records.events.dns import DNS
from tocsin.records.events.http import HTTP
from tocsin.records.events.tls import TLS

LookUp = Callable[[pl.Series], pl.DataFrame]

MATCHED_EVENTS = (DNS, HTTP, TLS)
# Where in an event a value was seen.
ANSWER, HOST, URL, FINGERPRINT = "answer", "host", "url", "fingerprint"
_KEYS = ("src_ip", "dst_ip", "dst_port", "seen_as", "name", "seen", "minute")


def look_ups(intel: Intel) -> dict[str, LookUp]:
    return {
        ANSWER: intel.hosts,
        HOST: intel.names,
        URL: intel.urls,
        FINGERPRINT: intel.fingerprints,
    }


def with_listings(rows: pl.DataFrame, column: str, look_up: LookUp) -> pl.DataFrame:
    """Each row once for every listing of its value that was valid when the row was `first` seen."""
    listings = look_up(rows[column]).rename({"value": column})
    listed = _among(rows, column, listings[column]).with_row_index("row").join(listings, on=column)
    return listed.remove(pl.col("valid_until") < pl.col("first"))


def sightings(intel: Intel) -> Summary:
    """The listed values that events held and that no other summary keeps."""
    values = {"first": MIN, "last": MAX, "count": SUM}
    return Summary("sightings", partial(_sighted, intel), _KEYS, values, shard_by="src_ip")


def only_listed(
    intel: Intel, events: Iterable[Batch], flows: Iterable[pl.DataFrame]
) -> Iterator[Batch]:
    """A prefilter: drops most of the traffic that cannot be part of a hit."""

    def is_listed(values: pl.Series, look_up: LookUp) -> pl.Series:
        return values.is_in(look_up(values)["value"].implode()).fill_null(False)

    pair, pairs = identity(("src_ip", "dst_ip")), pl.Series(dtype=pl.UInt64)
    for batch in events:
        queries = batch[DNS]
        answers = _listed_answers(intel, queries)["answers"].implode()
        asked = is_listed(queries["name"], intel.names) | queries["answers"].is_in(answers)
        yield (kept := batch.with_events({DNS: queries.filter(asked)}))
        hits = (kept[DNS], _sighted(intel, kept).collect())
        pairs = pl.concat([pairs, *(rows.select(pair).to_series() for rows in hits)]).unique()
    for rows in flows:
        is_kept = is_listed(rows["server_name"], intel.names)
        for side in ("src_ip", "dst_ip"):
            is_kept |= is_listed(rows[side], intel.addresses)
        yield Batch(rows.filter(pair.is_in(pairs.implode()) | is_kept))


def _sighted(intel: Intel, batch: Batch) -> pl.LazyFrame:
    none = pl.lit(None, pl.String)
    queries, requests, hellos = (batch[type] for type in MATCHED_EVENTS)
    if not intel.has("url"):
        urls = requests.clear().with_columns(name="host", seen=none)
    else:  # A request to a proxy has the whole URL as its target.
        target = pl.col("uri").str.replace(r"^\w+://[^/]*", "")
        urls = requests.with_columns(name="host", seen=pl.col("host") + target)
    seen = [
        (ANSWER, _listed_answers(intel, queries)),
        (URL, urls),
        (HOST, requests.with_columns(name="host", seen="host")),
        (HOST, hellos.with_columns(name="server_name", seen="server_name")),
        (FINGERPRINT, hellos.with_columns(name="server_name", seen="ja3")),
        (FINGERPRINT, hellos.with_columns(name="server_name", seen="ja4")),
    ]
    found, time, look_up = [], pl.col("time"), look_ups(intel)
    for seen_as, rows in seen:
        listed = (
            _among(rows, "seen", look_up[seen_as](rows["seen"])["value"]) if len(rows) else rows
        )
        found.append(
            listed.lazy()
            .with_columns(seen_as=pl.lit(seen_as), minute=minute_of(time))
            .select(*_KEYS, first=time, last=time, count=pl.lit(1, pl.Int64))
        )
    return pl.concat(found)


def _listed_answers(intel: Intel, queries: pl.DataFrame) -> pl.DataFrame:
    """The queries that had a listed answer, each once, with that answer as `seen`."""
    if queries.is_empty() or not intel.has("network", "domain"):
        return queries.clear().with_columns(seen=pl.lit(None, pl.String))
    distinct = queries.select(pl.col("answers").unique().drop_nulls())
    each = distinct.with_columns(seen=pl.col("answers").str.to_lowercase().str.split(","))
    each = each.explode("seen")
    listed = _among(each, "seen", intel.hosts(each["seen"])["value"])
    firsts = listed.group_by("answers").agg(pl.min("seen"))
    return _among(queries, "answers", firsts["answers"]).join(firsts, on="answers")


def _among(rows: pl.DataFrame, column: str, values: pl.Series) -> pl.DataFrame:
    return rows.filter(pl.col(column).is_in(values.implode())) if len(values) else rows.clear()
