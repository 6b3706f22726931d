"""A batch of export datagrams, with where and when each arrived."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.capture.wire import Bytes
from tocsin.records.address import ADDRESS
from tocsin.sources.netflow import framing

ARRIVAL = pl.Schema(
    {
        "length": pl.Int64(),
        "exporter": ADDRESS,  # 0 if unknown.
        "port": pl.Int64(),  # The exporter's.
        "time": pl.Int64(),  # Microseconds since 1970.
        "origin": pl.String(),  # For messages: "exports.pcap, packet",
        "position": pl.Int64(),  # and the number that follows it.
    }
)


@dataclass(frozen=True)
class Datagrams:
    data: Bytes  # The payloads, one after another.
    arrivals: pl.DataFrame  # One ARRIVAL for each.

    @classmethod
    def of(cls, data: Bytes, lengths: framing.Numbers, **columns: object) -> "Datagrams":
        """Each of ARRIVAL's other columns is given as an array, a Series or one value for all."""
        given = {name: pl.lit(columns[name]) for name in ARRIVAL.names()[1:]}
        return cls(data, pl.DataFrame({"length": lengths}).with_columns(**given).cast(ARRIVAL))

    @classmethod
    def joined(cls, parts: Sequence["Datagrams"]) -> "Datagrams":
        return cls(
            np.concatenate([part.data for part in parts]),
            pl.concat(part.arrivals for part in parts),
        )


def gather_bytes(data: Bytes, starts: framing.Numbers, lengths: framing.Numbers) -> Bytes:
    """Runs of bytes, one after another."""
    out = np.empty(lengths.sum(), np.uint8)
    source = data.view()
    source.flags.writeable = False  # One type of buffer, so one compilation.
    framing.gather(source, starts.astype(np.int64), lengths.astype(np.int64), out)
    return out
