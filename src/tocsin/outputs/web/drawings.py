"""The geometry of charts and timelines. Jinja macros turn it into SVG.

Places are percentages, so a drawing fills any width while its text keeps its size.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count
from statistics import median
from typing import NamedTuple

from tocsin.records.finding import Chart
from tocsin.records.incident import Incident

_MINUTE, _HOUR, _DAY, _YEAR = 60, 3_600, 86_400, 31_557_600
_TIME_STEPS = (
    1, 2, 5, 10, 15, 30, *(n * _MINUTE for n in (1, 2, 5, 10, 15, 30)),
    *(n * _HOUR for n in (1, 2, 3, 6, 12)), *(n * _DAY for n in (1, 2, 7, 14, 30, 90, 180)),
    *(n * _YEAR for n in (1, 2, 5, 10, 20, 50, 5_000)),
)  # fmt: skip
_MAX_TICKS = 5  # As many as a phone has room to label.
_MIN_BARS = 13
_THINNEST = 0.6
_MAX_SPANS, _MAX_ROWS = 500, 6
_OUTLIER = 4  # Times the usual. A few such dots would flatten all the others.
_MAX_UNCHARTED = 0.1  # Of an incident's period, without a remark.
_EPOCH = datetime.fromtimestamp(0, UTC)


class Tick(NamedTuple):
    at: float
    label: str


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float
    label: Callable[[float], str]

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)

    @property
    def ticks(self) -> list[Tick]:
        multiples = range(math.ceil(self.low / self.step), math.floor(self.high / self.step) + 1)
        return [Tick(self.place(n * self.step), self.label(n * self.step)) for n in multiples]


class Plot(NamedTuple):
    x: Axis
    y: Axis
    marks: list[tuple[float, float]]  # From the left, and from the bottom.
    bar_width: float
    is_clipped: bool


class Span(NamedTuple):
    incident: Incident
    at: float
    width: float


class Timeline(NamedTuple):
    x: Axis
    lanes: dict[str, list[list[Span]]]  # Rows by kind, the worst first.


def plot(chart: Chart) -> Plot:
    xs, ys = zip(*chart.points, strict=True)
    low, high, width = min(xs), max(xs), 0.0
    if chart.style == "bars":
        width = chart.bar_width
        room = max(0, _MIN_BARS * width - (high + width - low)) / 2
        low, high = low - room, high + width + room
    x = _time_axis(low, high) if chart.x_label == "time" else _number_axis(low, high)
    top = max(*ys, chart.usual or 0)
    if chart.style == "dots" and chart.usual:
        top = min(1.25 * top, _OUTLIER * max(chart.usual, median(ys)))
    y = _number_axis(min(0, *ys), top)
    marks = [(x.place(across), y.place(min(up, top))) for across, up in chart.points]
    bar_width = round(max(0.85 * x.place(x.low + width), _THINNEST / 2), 2)
    return Plot(x, y, marks, bar_width, is_clipped=max(ys) > top)


def part_charted(incident: Incident) -> tuple[datetime, datetime] | None:
    """The period of its chart, if that leaves out much of the incident's own."""
    chart = incident.chart
    if not chart or not chart.points or chart.x_label != "time":
        return None
    xs = [x for x, _ in chart.points]
    start, end = incident.start.timestamp(), incident.end.timestamp()
    # A dot may stand for the gap before it, so the mean spacing is allowed for.
    spacing = (max(xs) - min(xs)) / max(len(xs) - 1, 1)
    first, last = max(min(xs), start), min(max(xs) + chart.bar_width * (chart.style == "bars"), end)
    missing = (end - start) - (last - first)
    if first > last or missing <= max(_MAX_UNCHARTED * (end - start), 2 * spacing, _MINUTE):
        return None
    return _EPOCH + timedelta(seconds=first), _EPOCH + timedelta(seconds=last)


def timeline(
    incidents: Sequence[Incident], start: datetime | None = None, end: datetime | None = None
) -> Timeline:
    """Lay out the worst incidents, over their own period extended to `start` and `end`."""
    worst = sorted(incidents, key=lambda incident: -incident.score)[:_MAX_SPANS]
    moments = [start, end, *(moment for it in worst for moment in (it.start, it.end))]
    seconds = [moment.timestamp() for moment in moments if moment]
    x = _time_axis(min(seconds), max(seconds))
    lanes: dict[str, list[list[Span]]] = {}
    for incident in worst:
        first, last = x.place(incident.start.timestamp()), x.place(incident.end.timestamp())
        span = Span(incident, min(first, 100 - _THINNEST), round(max(last - first, _THINNEST), 2))
        _row_for(span, lanes.setdefault(incident.kind, [])).insert(0, span)
    return Timeline(x, lanes)


def _row_for(span: Span, rows: list[list[Span]]) -> list[Span]:
    """The first row with room. In a full lane the last row takes the rest, the worst on top."""
    for row in rows:
        if all(it.at > span.at + span.width or span.at > it.at + it.width for it in row):
            return row
    if len(rows) < _MAX_ROWS:
        rows.append([])
    return rows[-1]


def _time_axis(low: float, high: float) -> Axis:
    margin = (high - low) / 100
    low, high = math.floor(low - margin), math.floor(high + margin) + 1
    step = next(step for step in _TIME_STEPS if (high - low) / step < _MAX_TICKS)
    forms = {_MINUTE: "%H:%M:%S", 12 * _HOUR: "%H:%M", _DAY: "%a %H:%M", 90 * _DAY: "%b %d"}
    form = next((form for below, form in forms.items() if step < below), "%b %Y")
    return Axis(low, high, step, lambda at: format(_EPOCH + timedelta(seconds=at), form))


def _number_axis(low: float, high: float) -> Axis:
    span = high - low or 1
    steps = (digit * 10.0**power for power in count(-3 * (span < 1)) for digit in (1, 2, 5))
    step = next(step for step in steps if span / step < _MAX_TICKS)
    return Axis(low, low + span, step, _short)


def _short(value: float) -> str:
    for letter, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if abs(value) >= scale:
            return f"{value / scale:g}{letter}"
    return f"{value:g}"
