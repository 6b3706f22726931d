"""Writes the tables of columns in docs/events.md from the declarations.

python -m benchmarks.event_tables
"""

from pathlib import Path

from tocsin.outputs.events import COMMUNITY_ID
from tocsin.records.events.event_type import CONNECTION
from tocsin.records.events.known import BUILT_IN

PAGE = Path(__file__).parents[1] / "docs/events.md"
HEADING = "\n## Columns\n"


def table(columns):
    rows = (f"| `{column.shown_as or column.name}` | {column.meaning} |\n" for column in columns)
    return "| Column | Meaning |\n|---|---|\n" + "".join(rows)


def page():
    text = PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING
    text += "\nAn event on a connection begins with these:\n\n" + table((*CONNECTION, COMMUNITY_ID))
    for type in BUILT_IN:
        own = type.columns[len(CONNECTION) * type.has_connection :]
        text += f"\n### `{type.name}`\n\n{type.meaning}\n\n{table(own)}"
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
