"""Drops the flows and events that an earlier input also had."""

import math
from collections import defaultdict

import polars as pl

from tocsin.records import flow
from tocsin.records.batch import Batch
from tocsin.records.events.event_type import EventType
from tocsin.records.selector import WITH_PORTS
from tocsin.records.tally import Tally
from tocsin.sources.derived import is_shared, total_packets
from tocsin.sources.temporary.ledger import Ledger

# Microseconds by which two records of one event may differ in time.
SAME_TOOL_SLACK = 100_000
OTHER_TOOL_SLACK = 1_000_000  # Some formats have whole seconds.
# Tools count headers differently and lose packets. A larger difference than these is new traffic.
_MAX_BYTES_RATIO = 2  # Times the bytes from one side.
_MORE_SHARE, _MORE_BYTES = 1.05, 3000  # Of both sides, in a flow that also lasts longer.
_DIRECTIONS = ("forward", "backward")
# How long a flow ran before, and after, the rows that it overlaps.
_BEFORE, _AFTER = pl.col("known_first") - pl.col("first"), pl.col("end") - pl.col("known_end")


class Deduplicator:
    """Drops rows that an earlier `origin` also had. Rows of one origin are never duplicates.

    Two rows are the same traffic if they have the same ends and overlap in time. Where the earlier
    origin saw only a part of a flow, such as an excerpt or one direction, the rest is kept.
    """

    def __init__(self, tally: Tally, slack: int) -> None:
        self._tally, self._slack = tally, slack
        self._ledgers: defaultdict[str, Ledger] = defaultdict(Ledger)
        self._origins: set[int] = set()

    def new(self, batch: Batch) -> Batch:
        """The batch without duplicates. Events without an `origin` are all kept."""
        events = {type: self.new_events(type, rows) for type, rows in batch.events.items()}
        return Batch(self.new_flows(batch.flows), events)

    def new_flows(self, flows: pl.DataFrame) -> pl.DataFrame:
        is_one_tool = self._slack == SAME_TOOL_SLACK
        spans = flow_spans() | _bytes_seen()
        spans["key"] ^= _key_without_ports()
        if is_one_tool:  # Others may differ on the type of ICMP, or not log it.
            spans["key"] ^= pl.struct("icmp_type", "icmp_code").hash()
        if (duplicates := self._find_duplicates(flows, "repeated_flow", spans)) is None:
            return flows
        # Only one tool's times are so exact as to show that each saw a stretch of its own.
        is_staggered = (_BEFORE < -OTHER_TOOL_SLACK) & (_AFTER > OTHER_TOOL_SLACK) & is_one_tool
        parts = duplicates.filter(_has_extra_traffic(self._slack) | is_staggered)
        parts = parts.select(
            "row", *(_new_share(direction, is_staggered) for direction in _DIRECTIONS)
        )
        self._tally.skip("repeated_flow", duplicates.height - parts.height)
        self._tally.skip("repeated_part_of_flow", parts.height)
        new = _without(flows, duplicates["row"])
        return pl.concat([new, _scale_counts(flows[parts["row"]], parts)]) if parts.height else new

    def new_events(self, type: EventType, rows: pl.DataFrame) -> pl.DataFrame:
        if not type.identity or "origin" not in rows:
            return rows
        return self.new_by_key(rows, type.key, type.duplicates_as)

    def new_by_key(self, rows: pl.DataFrame, key: pl.Expr, reason: str) -> pl.DataFrame:
        time = pl.col("time").to_physical()
        spans = {"key": key, "first": time, "end": time}
        if (duplicates := self._find_duplicates(rows, reason, spans)) is None:
            return rows
        self._tally.skip(reason, duplicates.height)
        return _without(rows, duplicates["row"])

    def _find_duplicates(
        self, rows: pl.DataFrame, kind: str, columns: dict[str, pl.Expr]
    ) -> pl.DataFrame | None:
        """Remember the rows' spans, and give those that overlap an earlier origin's.

        A span is a row's `key`, and its times in microseconds: it began at `first`, ended at `end`,
        and another record of it might begin until `last`.
        """
        if rows.is_empty():
            return None
        last = pl.max_horizontal("end", pl.col("first") + self._slack)
        spans = rows.lazy().select("origin", **columns).with_columns(last=last).collect()
        self._origins.update(spans.select(least=pl.min("origin"), most=pl.max("origin")).row(0))
        earlier = self._ledgers[kind].matching(spans) if len(self._origins) > 1 else []
        self._ledgers[kind].add(spans)
        both = pl.concat([spans.with_row_index("row"), *earlier], how="diagonal")
        if both["origin"].min() == both["origin"].max():
            return None
        shared = both.filter(is_shared(both["key"]))
        return _overlapping_spans(shared).drop_nulls("row") if shared.height else None


def without_origins(batch: Batch) -> Batch:
    """Drop the `origin` column. In a type without an identity, it is the type's own."""
    events = {
        type: rows.drop("origin", strict=False) if type.identity else rows
        for type, rows in batch.events.items()
    }
    return Batch(batch.flows.drop("origin", strict=False), events)


def flow_spans() -> dict[str, pl.Expr]:
    """Each flow's key and times. The key is symmetric, since tools differ on the direction."""
    return {
        "key": (_endpoint("src") + _endpoint("dst")) ^ pl.col("protocol").to_physical().hash(4),
        "first": pl.col("start").to_physical(),
        "end": flow.end.to_physical(),
    }


def _endpoint(side: str) -> pl.Expr:
    return (pl.col(f"{side}_ip").hash(1) ^ pl.col(f"{side}_port").hash(2)).hash(3)


def _key_without_ports() -> pl.Expr:
    """Without ports, many flows share their endpoints, so only identical rows are duplicates."""
    should_have_ports = pl.col("protocol").is_in([*WITH_PORTS, "other"])
    lacks_one = pl.any_horizontal(pl.col("src_port", "dst_port").is_null())
    row = pl.struct("start", "src_bytes", "dst_bytes").hash()
    return pl.when(should_have_ports & lacks_one).then(row).otherwise(0)


def _is_forward() -> pl.Expr:
    return _endpoint("src") < _endpoint("dst")


def _bytes_seen() -> dict[str, pl.Expr]:
    rate = pl.col("sampling_rate").fill_null(1)
    sent, returned = (pl.col(f"{side}_bytes") / rate for side in ("src", "dst"))
    return {
        "forward": pl.when(_is_forward()).then(sent).otherwise(returned),
        "backward": pl.when(_is_forward()).then(returned).otherwise(sent),
    }


def _overlapping_spans(spans: pl.DataFrame) -> pl.DataFrame:
    """The spans that overlap some with the same key and a lower origin.

    A key's spans that touch one another form a chain. The `known_*` columns describe what the
    lower origins had of a span's chain: its times, and the most bytes and rows that any one had.
    """
    origin, first, last = pl.col("origin"), pl.col("first"), pl.col("last")
    shared = spans.filter(origin.min().over("key") != origin.max().over("key")).sort("key", "first")
    after_gap = first >= last.cum_max().shift().over("key")
    chains = shared.with_columns(chain=after_gap.fill_null(True).cum_sum())
    each_origin = chains.group_by("chain", "origin").agg(
        pl.col("^(forward|backward)$").fill_null(math.inf).sum(),
        pl.min("first"),
        pl.max("last"),
        end=pl.max_horizontal("end", first + 1).max(),
        rows=pl.len(),
    )
    so_far = (first.cum_min(), pl.exclude("chain", "origin", "first").cum_max())
    known = each_origin.sort("chain", "origin").select(
        "chain", "origin", *(it.shift().over("chain").name.prefix("known_") for it in so_far)
    )
    # Where an origin has many rows close together, the next file's continue them and are no copies.
    overlaps = (
        pl.when(pl.col("known_rows") == 1)
        .then((first < pl.col("known_last")) & (last >= pl.col("known_first")))
        .otherwise((first < pl.col("known_end")) & (pl.col("end") >= pl.col("known_first")))
    )
    return chains.join(known, on=["chain", "origin"], maintain_order="left").filter(overlaps)


def _has_extra_traffic(slack: int) -> pl.Expr:
    """Whether a flow holds traffic that the rows which it overlaps lack."""
    own, known = (
        pl.sum_horizontal(_DIRECTIONS),
        pl.sum_horizontal(f"known_{direction}" for direction in _DIRECTIONS),
    )
    return pl.any_horizontal(
        *(
            pl.col(direction) > _MAX_BYTES_RATIO * pl.col(f"known_{direction}")
            for direction in _DIRECTIONS
        ),
        (pl.max_horizontal(_BEFORE, _AFTER) > slack) & (own > _MORE_SHARE * known + _MORE_BYTES),
    )


def _new_share(direction: str, is_staggered: pl.Expr) -> pl.Expr:
    """The share of one side's bytes that is new. Staggered flows are taken to be steady."""
    by_bytes = (1 - pl.col(f"known_{direction}") / pl.col(direction)).fill_nan(0)
    by_time = pl.when(is_staggered).then(_AFTER / (pl.col("end") - pl.col("first")))
    return pl.max_horizontal(by_bytes, by_time, 0).clip(0, 1).alias(direction)


def _scale_counts(flows: pl.DataFrame, shares: pl.DataFrame) -> pl.DataFrame:
    forward, backward = (pl.lit(shares[direction]) for direction in _DIRECTIONS)
    share_of = {
        "src": pl.when(_is_forward()).then(forward).otherwise(backward),
        "dst": pl.when(_is_forward()).then(backward).otherwise(forward),
    }
    scaled = flows.with_columns(
        (pl.col(f"{side}_packets", f"{side}_bytes", f"{side}_payload") * share)
        .round()
        .cast(pl.Int64)
        for side, share in share_of.items()
    )
    total = (pl.col("packets") * (forward + backward) / 2).round().cast(pl.Int64)
    return scaled.with_columns(pl.coalesce(total_packets(), total))


def _without(rows: pl.DataFrame, numbers: pl.Series) -> pl.DataFrame:
    return rows.filter(~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(numbers.implode()))
