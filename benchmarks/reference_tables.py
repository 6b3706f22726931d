"""Rewrite the manual's reference tables from the code.

python -m benchmarks.reference_tables

Each stands between `<!-- generated: NAME -->` and `<!-- end -->` on a page of docs/.
"""

import argparse
import re
from collections.abc import Iterable
from itertools import groupby
from pathlib import Path
from textwrap import fill

from tocsin.detectors import catalogue
from tocsin.kinds import declared
from tocsin.learning.methods import PRESETS, all_methods
from tocsin.learning.recipe import Recipe
from tocsin.outputs.events import COMMUNITY_ID
from tocsin.records.events.event_type import CONNECTION
from tocsin.records.events.known import BUILT_IN
from tocsin.records.flow import FLOW
from tocsin.records.schema import Column
from tocsin.verdict.tuning import Tuning

DOCS = Path(__file__).parents[1] / "docs"
GENERATED = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def weights() -> str:
    paragraphs = []
    for name, card in sorted(catalogue.scorecards().items()):
        terms = (
            f"`{signal.removeprefix(f'{name}.')}`\0{weight:+g}"  # Wrapping keeps the two together.
            for signal, weight in card.weights(Tuning()).items()
        )
        wrapped = fill(", ".join(terms) + ".", 100, break_on_hyphens=False).replace("\0", " ")
        paragraphs.append(f"### `{name}`\n\n{wrapped}\n")
    return "\n".join(paragraphs)


def options() -> str:
    rows = ((f"`{it.name}`", f"{it.default:,}", it.meaning) for it in catalogue.options().values())
    return _table(("Option", "Default", "Meaning"), sorted(rows))


def kinds() -> str:
    rows = (
        (f"`{name}`", it.tactic or "", "yes" * it.is_urgent, _names(sorted(it.absorbs)))
        for name, it in sorted(declared().items())
    )
    return _table(("Kind", "ATT&CK tactic", "Urgent in the sensor", "Absorbs"), rows)


def flows() -> str:
    return _columns(FLOW.columns)


def events() -> str:
    text = "An event on a connection begins with these:\n\n" + _columns((*CONNECTION, COMMUNITY_ID))
    for type in BUILT_IN:
        own = type.columns[len(CONNECTION) * type.has_connection :]
        text += f"\n### `{type.name}`\n\n{type.meaning}\n\n{_columns(own)}"
    return text


def methods() -> str:
    rows = []
    for name, method in sorted(all_methods().items()):
        marks = "†" * (isinstance(method, Recipe) and method.deep) + "‡" * method.one_class
        meaning = f"`{PRESETS[name]}`" if name in PRESETS else method.summary
        rows.append((f"`{name}` {marks}".strip(), meaning))
    return _table(("Method", "What it is"), rows)


TABLES = {table.__name__: table for table in (weights, options, kinds, flows, events, methods)}


def regenerated(page: str) -> str:
    return GENERATED.sub(lambda found: f"{found[1]}\n{TABLES[found[2]]()}\n{found[3]}", page)


def _columns(columns: Iterable[Column]) -> str:
    """Neighbours with one meaning share a row."""
    rows = (
        (_names(it.shown_as or it.name for it in alike), meaning)
        for meaning, alike in groupby(columns, lambda column: column.meaning)
    )
    return _table(("Column", "Meaning"), rows)


def _names(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    def line(cells: tuple[str, ...]) -> str:
        return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |\n"

    return line(header) + "|---" * len(header) + "|\n" + "".join(map(line, rows))


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    for path in DOCS.glob("*.md"):
        path.write_text(regenerated(path.read_text(encoding="utf-8")), encoding="utf-8")
