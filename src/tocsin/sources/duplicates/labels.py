"""Copies labels onto flows from another format's records of the same traffic."""

import polars as pl

from tocsin.sources.duplicates.rows import OTHER_TOOL_SLACK, flow_spans
from tocsin.sources.temporary.ledger import Ledger


class Labels:
    def __init__(self) -> None:
        self._ledger = Ledger()

    def add(self, flows: pl.DataFrame) -> None:
        self._ledger.add(_spans(flows.drop_nulls("label"), pl.col("label").cast(pl.String)))

    def attach(self, flows: pl.DataFrame) -> pl.DataFrame:
        """Label each unlabelled flow like the latest overlapping flow with the same endpoints."""
        if not self._ledger or not flows["label"].has_nulls():
            return flows
        wanted = _spans(flows).with_row_index("row")
        if not (known := self._ledger.matching(wanted)):
            return flows
        nearest = wanted.sort("last").join_asof(
            pl.concat(known).sort("first", "label"),
            left_on="last",
            right_on="first",
            by="key",
            suffix="_labelled",
            check_sortedness=False,
        )
        label = pl.when(pl.col("last_labelled") >= pl.col("first")).then("label")
        found = nearest.sort("row").select(label.cast(pl.Categorical)).to_series()
        return flows.with_columns(pl.col("label").fill_null(found))


def _spans(flows: pl.DataFrame, *others: pl.Expr) -> pl.DataFrame:
    spans = flows.select(*others, **flow_spans())
    return spans.with_columns(last=pl.max_horizontal("end", pl.col("first") + OTHER_TOOL_SLACK))
