"""Pairs each set of data with its template, and holds what must wait for a later datagram."""

import numpy as np
import polars as pl

from tocsin.capture.wire import Bytes
from tocsin.sources.netflow import limits
from tocsin.sources.netflow.datagrams import gather_bytes
from tocsin.sources.netflow.elements import V5_RECORD_BYTES, V5_TEMPLATE
from tocsin.sources.netflow.framing import DATA, OPTIONS_TEMPLATE, V5

_NAME = ("exporter", "version", "domain", "id")
_KIND = pl.col("kind")


def with_templates(pieces: pl.DataFrame) -> pl.DataFrame:
    """Give each data set the row of its template as `template_row`, or null.

    That is the last one before it, best from the same port, since two programs on one host may
    use one id. Failing that, it is the next one to come soon enough.
    """
    row = pl.when(_KIND <= OPTIONS_TEMPLATE).then("template_row")
    following = row.backward_fill().over("name")
    delay = pl.col("time").gather(following) - pl.col("time")
    return pieces.with_columns(
        name=pl.struct(_NAME).rank("dense"), template_row=pl.row_index()
    ).with_columns(
        template_row=pl.coalesce(
            row.forward_fill().over("name", "port"),
            row.forward_fill().over("name"),
            pl.when(delay <= limits.WAITING_SECONDS * 1_000_000).then(following),
        )
    )


def readable_sets(pieces: pl.DataFrame) -> pl.DataFrame:
    """The data sets that have a template, with its place in the buffer."""
    is_v5 = pl.col("version") == V5

    def of_template(column: str, for_v5: int) -> pl.Expr:
        return pl.when(is_v5).then(for_v5).otherwise(pl.col(column).gather("template_row"))

    return pieces.with_columns(
        template=of_template("start", 0),
        template_length=of_template("length", len(V5_TEMPLATE)),
        scopes=of_template("scopes", 0),
        width=of_template("width", V5_RECORD_BYTES),
        is_options=of_template("kind", 0) == OPTIONS_TEMPLATE,
        order=pl.max_horizontal("order", of_template("order", 0)),
    ).filter((_KIND == DATA) & pl.col("template").is_not_null())


def lacks_template() -> pl.Expr:
    return (_KIND == DATA) & (pl.col("version") != V5) & pl.col("template_row").is_null()


def worth_holding(pieces: pl.DataFrame, first_templates: bool) -> pl.Series:
    """Which pieces to keep: the last templates (or the first), and data that awaits one."""
    definition = pl.when(_KIND <= OPTIONS_TEMPLATE).then(pl.struct("name", "port"))
    current = definition.is_first_distinct() if first_templates else definition.is_last_distinct()
    is_recent = pl.col("time").last() - pl.col("time") <= limits.WAITING_SECONDS * 1_000_000
    numbered = pieces.with_row_index()
    cost = pl.col("length") + limits.ENTRY_BYTES
    kept = [
        numbered.filter(wanted).filter(allowance.admits(cost))["index"]
        for wanted, allowance in (
            (current & (_KIND <= OPTIONS_TEMPLATE), limits.TEMPLATE_BYTES),
            (lacks_template() & is_recent, limits.WAITING_BYTES),
        )
    ]
    return numbered["index"].is_in(pl.concat(kept).implode())


def compact(data: Bytes, pieces: pl.DataFrame) -> tuple[Bytes, pl.DataFrame]:
    """Move pieces to a buffer of their own. Every buffer starts with NetFlow v5's template."""
    own = gather_bytes(data, pieces["start"].to_numpy(), pieces["length"].to_numpy())
    start = pl.col("length").cum_sum() - pl.col("length") + len(V5_TEMPLATE)
    return np.concatenate([V5_TEMPLATE, own]), pieces.with_columns(start=start)
