"""What the first bytes that are written to a file show it to be."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.capture.protocols.content import content_of
from tocsin.capture.wire import Bytes
from tocsin.compilation import kernel
from tocsin.records.events.content import CONTENT

Numbers = NDArray[np.int64]


def contents(data: Bytes, requests: pl.DataFrame) -> pl.Series:
    """Null but for writes at the start of a file."""
    found = pl.Series(dtype=CONTENT).clear(len(requests))
    chosen = np.flatnonzero(requests["begins_file"].to_numpy())
    if not len(chosen):
        return found
    starts, ends = (requests[name].to_numpy()[chosen] for name in ("start", "end"))
    codes = np.zeros(len(requests), np.uint8)
    _classify(data, chosen, starts, ends, codes)
    return pl.Series(codes).cat.to(CONTENT).zip_with(requests["begins_file"] == 1, found)


@kernel
def _classify(data: Bytes, rows: Numbers, starts: Numbers, ends: Numbers, codes: Bytes) -> None:
    for index in range(len(rows)):
        codes[rows[index]] = content_of(data, starts[index], ends[index])
