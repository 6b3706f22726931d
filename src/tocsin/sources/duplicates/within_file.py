"""Leaves out the rows that one log has twice, as when it was joined to itself with `cat`."""

from collections import defaultdict
from dataclasses import replace

import polars as pl

from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.tally import Tally
from tocsin.sources.tabular.layout import Records
from tocsin.sources.tabular.values import only
from tocsin.sources.temporary.ledger import Ledger

_FLOW_IDENTITY = (
    "origin", "link", "start", "src_ip", "src_port", "dst_ip", "dst_port", "src_bytes", "dst_bytes",
)  # fmt: skip


def with_duplicate_keys(flows: pl.DataFrame) -> pl.DataFrame:
    """For flows with a `link`. Those that parse blocks call it, since they run in parallel."""
    keys = flows[_FLOW_IDENTITY].hash_rows()
    if flows["link"].has_nulls():
        keys = only(keys, flows["link"].is_not_null())
    return flows.hstack([keys.alias("duplicate_key")])


class ExactDuplicates:
    def __init__(self, tally: Tally, recent_only: bool = False) -> None:
        self._tally = tally
        self._seen: defaultdict[str, Ledger] = defaultdict(lambda: Ledger(recent_only))

    def new(self, records: Records) -> Records:
        flows, messages = records.flows, records.dns_messages
        return replace(
            records,
            flows=self._new_flows(flows) if flows is not None and "link" in flows else flows,
            events={type: self._new_events(type, rows) for type, rows in records.events.items()},
            dns_messages=None if messages is None else self._new_events(DNS, messages),
        )

    def _new_flows(self, flows: pl.DataFrame) -> pl.DataFrame:
        """For flows with a `link`. In a table without such an id, like rows may be two flows."""
        flows = flows if "duplicate_key" in flows else with_duplicate_keys(flows)
        return self._new(flows, flows["duplicate_key"], "start", "repeated_flow")

    def _new_events(self, type: EventType, events: pl.DataFrame) -> pl.DataFrame:
        """One packet may say the same thing several times, so like rows in a run all count."""
        if not type.identity or events.is_empty():
            return events
        keys = events.select(~pl.selectors.nested()).drop("row", strict=False)
        row, key = pl.int_range(pl.len(), dtype=pl.UInt64), pl.col("key")
        place_in_run = row - (row * key.ne_missing(key.shift())).cum_max()
        numbered = keys.hash_rows().to_frame("key").select(key ^ place_in_run).to_series()
        return self._new(events, numbered, "time", type.duplicates_as)

    def _new(self, rows: pl.DataFrame, keys: pl.Series, time: str, reason: str) -> pl.DataFrame:
        """A row without a key is always new."""
        first = rows[time].to_physical()
        spans = pl.DataFrame({"key": keys, "first": first, "last": first})
        if keys.has_nulls() or first.has_nulls():
            spans = spans.drop_nulls()
        if spans.is_empty():
            return rows
        earlier = self._seen[reason].matching(spans)
        if self._seen[reason].add(spans) and not earlier:
            return rows
        is_new = keys.is_first_distinct()
        for known in earlier:
            is_new &= ~keys.is_in(known["key"].implode())
        new = rows.filter(is_new | keys.is_null())
        self._tally.skip(reason, rows.height - new.height)
        return new
