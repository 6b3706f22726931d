"""Incidents as a frame, and as the table that a notebook shows."""

from collections.abc import Sequence
from html import escape

import polars as pl

from tocsin.records.flow import TIME
from tocsin.records.incident import Incident

SCHEMA = pl.Schema(
    {
        **dict.fromkeys(("id", "kind", "severity"), pl.String()),
        **dict.fromkeys(("start", "end"), TIME),
        **dict.fromkeys(("sources", "targets"), pl.List(pl.String)),
        **dict.fromkeys(("source_count", "target_count", "flows"), pl.Int64()),
        "summary": pl.String(),
        "techniques": pl.List(pl.String),
        **dict.fromkeys(("score", "log_odds"), pl.Float64()),
        "filter": pl.String(),
    }
)
MAX_SHOWN = 30


def as_frame(incidents: Sequence[Incident], schema: pl.Schema = SCHEMA) -> pl.DataFrame:
    return pl.DataFrame({name: [getattr(it, name) for it in incidents] for name in schema}, schema)


def as_html(incidents: Sequence[Incident], remarks: Sequence[str]) -> str:
    def row(tag: str, *cells: str) -> str:
        return "".join(f'<{tag} style="text-align: left">{_text(it)}</{tag}>' for it in cells)

    rows = [row("th", "Severity", "Kind", "Start (UTC)", "Summary", "Id")]
    for it in incidents[:MAX_SHOWN]:
        rows.append(row("td", it.severity, it.kind, f"{it.start:%F %T}", it.summary, it.id))
    table = f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>" if incidents else ""
    more = [f"{len(incidents) - MAX_SHOWN:,} more are not shown."] * (len(incidents) > MAX_SHOWN)
    notes = "".join(f"<p>{_text(it)}</p>" for it in (*more, *remarks))
    # A dollar sign in a share's name must not start a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{table}{notes}</div>'


def _text(text: str) -> str:
    return escape(text if text.isprintable() else repr(text)[1:-1])
