"""Incidents as CSV, one line for each after one of headings."""

import csv
from collections.abc import Iterable
from typing import TextIO

import polars as pl

from tocsin.outputs.phrases import describe_evidence
from tocsin.records.cell_text import protect
from tocsin.records.incident import Incident

COLUMNS = (
    "id", "kind", "severity", "start", "end", "sources", "source_count", "targets", "target_count",
    "flows", "summary", "evidence", "techniques", "filter",
)  # fmt: skip


def write(incidents: Iterable[Incident], file: TextIO) -> None:
    cells = pl.Series([cell for it in incidents for cell in _cells(it)], dtype=pl.String)
    safe, width = protect(cells).to_list(), len(COLUMNS)
    rows = [safe[first : first + width] for first in range(0, len(safe), width)]
    csv.writer(file, lineterminator="\n").writerows([COLUMNS, *rows])


def _cells(incident: Incident) -> list[str]:
    plain = incident.to_dict() | {"evidence": " | ".join(map(describe_evidence, incident.evidence))}
    values = (plain[column] for column in COLUMNS)
    return [" ".join(value) if isinstance(value, list) else str(value) for value in values]
