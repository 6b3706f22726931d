"""A timeline chart that spreads the traffic of long flows over their duration."""

import numpy as np

from tocsin.detectors.scatter_sample import MAX_POINTS
from tocsin.detectors.tracing import Trace
from tocsin.records.finding import Chart

_MIN_PACKETS_SPREAD = 10  # For each flow. Shorter flows did their sending in their first minute.


def spread_timeline(traced: Trace, value: str, label: str) -> Chart:
    """Like `Trace.timeline`, but long flows count evenly from their first packet to their last."""
    first, last = (int(time.timestamp()) // 60 for time in (traced.start, traced.end))
    width = (last - first) // MAX_POINTS + 1
    edges = 60.0 * np.arange(first, last + width + 1, width)
    bars = np.zeros(len(edges) - 1)
    for row in traced.minutes:
        start, end = row["first"].timestamp(), row["last"].timestamp()
        if end > start and row["src_packets"] >= _MIN_PACKETS_SPREAD * row["flows"]:
            bars += row[value] * np.diff(edges.clip(start, end)) / (end - start)
        else:
            bars[(row["minute"] - first) // width] += row[value]
    points = tuple((float(x), round(y)) for x, y in zip(edges[:-1], bars, strict=True) if round(y))
    each = "minute" if width == 1 else f"{width} minutes"
    title = f"{label.capitalize()} in each {each}"
    return Chart(title, "time", label, points, "bars", bar_width=60 * width)
