"""Plots, drawn by Matplotlib without a display."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any
from warnings import catch_warnings, filterwarnings

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import LogFormatter, NullFormatter

from tocsin.outputs.text import printable

GREEN, RED = "#1a7f37", "#cf222e"
_MAX_LABEL_LENGTH = 40
_COLOURS = matplotlib.rcParamsDefault["axes.prop_cycle"]
_STYLE: dict[Any, Any] = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * _COLOURS,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.fonttype": "none",
    "svg.hashsalt": "tocsin",  # The same chart gives the same bytes.
    "text.parse_math": False,  # A label may hold dollar signs.
}


@contextmanager
def figure(width: float, height: float) -> Iterator[Figure]:
    """A Matplotlib figure of this size in inches. Draw and save it within the block."""
    with matplotlib.rc_context(_STYLE), catch_warnings():
        filterwarnings("ignore", "Glyph .* missing")  # In SVG, the viewer's fonts set the text.
        yield Figure((width, height), layout="constrained")


def svg(drawn: Figure) -> bytes:
    return render(drawn, "svg")


def render(drawn: Figure, kind: str, description: str | None = None) -> bytes:
    """The figure as `svg` or `pdf`, without a date, so that its bytes are reproducible."""
    for axis in (axis for plot in drawn.axes for axis in (plot.xaxis, plot.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatter):  # It writes math, which is off.
            axis.set_major_formatter("{x:,g}")
        axis.set_minor_formatter(NullFormatter())
    date, about = ("Date", "Description") if kind == "svg" else ("CreationDate", "Subject")
    metadata = {date: None} | ({about: description} if description else {})
    drawn.savefig(file := BytesIO(), format=kind, metadata=metadata)
    return file.getvalue()


def label(text: str) -> str:
    text = printable(text)
    return text if len(text) <= _MAX_LABEL_LENGTH else text[: _MAX_LABEL_LENGTH - 1] + "…"


def legend(drawn: Figure) -> None:
    """Add one legend beside all the plots, for the lines of the first."""
    lines = drawn.axes[0].lines
    drawn.legend(handles=lines, loc="outside right upper", ncols=len(lines) // 20 + 1)
