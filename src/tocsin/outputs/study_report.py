"""Tables and charts of a study, for the terminal or as one self-contained web page."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from textwrap import fill, wrap
from typing import Any, NamedTuple

from tocsin.errors import TocsinError
from tocsin.files import whole_file
from tocsin.outputs.text import printable

_FIGURE_SUFFIXES = (".pdf", ".svg")
_PANEL_INCHES = (4.4, 3.7)  # Its text can be read at the width of a phone.


class ReportCell(NamedTuple):
    text: str
    shade: float = 0.0  # From 0 to 1, on a page.


class ReportTable(NamedTuple):
    heading: str
    header: Sequence[str]
    rows: Sequence[Sequence[str | ReportCell]]
    note: str = ""
    words: int = 1  # The number of leading text columns, which are aligned left.

    def cells(self) -> list[list[ReportCell]]:
        """The header if it has one, then the rows, safe to show."""
        rows = ([ReportCell(c) if isinstance(c, str) else c for c in row] for row in self.rows)
        rows_with_header = (map(ReportCell, self.header), *rows) if self.header else rows
        return [[ReportCell(printable(c.text), c.shade) for c in row] for row in rows_with_header]


class ReportChart(NamedTuple):
    heading: str
    svg: bytes
    note: str = ""

    @property
    def address(self) -> str:
        """A data URL. As an image, the SVG cannot run a script, whatever its labels hold."""
        return f"data:image/svg+xml;base64,{b64encode(self.svg).decode()}"


class ReportPlot(NamedTuple):
    """A panel that is not yet drawn, so that it can go on a page or in a figure file."""

    heading: str
    draw: Callable[[Any], None]  # Takes Matplotlib's axes.
    note: str = ""

    def chart(self) -> ReportChart:
        from tocsin.outputs import charts

        with charts.figure(*_PANEL_INCHES) as figure:
            self.draw(figure.subplots())
            return ReportChart(self.heading, charts.svg(figure), self.note)


def as_text(tables: Iterable[ReportTable]) -> str:
    return "\n\n".join("\n".join(_lines(table)) for table in tables)


def write_page(
    path: Path, title: str, parts: Iterable[ReportTable | ReportChart | ReportPlot]
) -> None:
    from jinja2 import Template

    source = files(__package__).joinpath("study_report.html").read_text(encoding="utf-8")
    drawn = [part.chart() if isinstance(part, ReportPlot) else part for part in parts]
    shown = [
        part._replace(heading=printable(part.heading), note=printable(part.note)) for part in drawn
    ]
    page = Template(source, autoescape=True).render(title=printable(title), parts=shown)
    with whole_file(path) as draft:
        draft.write_text(page, encoding="utf-8")


def check_figure_name(path: Path) -> None:
    if path.suffix.lower() not in _FIGURE_SUFFIXES:
        raise TocsinError(f"A figure is a .pdf or .svg file, and {path} is neither.")


def write_figure(path: Path, plots: Sequence[ReportPlot], description: str) -> None:
    """Two panels to a row. The description goes into the file's metadata."""
    from tocsin.outputs import charts

    check_figure_name(path)
    across, down = min(len(plots), 2), -(-len(plots) // 2)
    with charts.figure(across * _PANEL_INCHES[0], down * _PANEL_INCHES[1]) as figure:
        for place, plot in enumerate(plots, start=1):
            plot.draw(axes := figure.add_subplot(down, across, place))
            axes.set_title(fill(printable(plot.heading), 50), size="medium")
        picture = charts.render(figure, path.suffix[1:].lower(), printable(description))
    with whole_file(path) as draft:
        draft.write_bytes(picture)


def _lines(table: ReportTable) -> Iterator[str]:
    rows = [[cell.text for cell in row] for row in table.cells()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield printable(table.heading)
    for row in rows if table.rows else ():
        padded = (
            text.ljust(widths[at]) if at < table.words else text.rjust(widths[at])
            for at, text in enumerate(row)
        )
        yield "  " + "  ".join(padded).rstrip()
    yield from wrap(printable(table.note), 100, initial_indent="  ", subsequent_indent="  ")
