"""Feeds the flow meter damaged frames and files, with every array access checked.

python -m benchmarks.fuzz_captures [--seconds 300] [--seed 0]
"""

import argparse
import faulthandler
import os
import time
from collections.abc import Iterator
from io import BytesIO
from itertools import count

import numpy as np

_HANG = 300  # Seconds for one case. The first has to compile.


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads it when it is imported.
    from tests.capture.samples import hostile_file, hostile_frames
    from tocsin.capture.container import read_blocks
    from tocsin.capture.meter import Meter
    from tocsin.records.tally import Tally

    tally, started = Tally(), None
    for seed in count(arguments.seed):
        faulthandler.dump_traceback_later(_HANG, exit=True)
        try:
            with Meter(tally, most_flows=1 << seed % 12 + 6, batch_rows=4096) as meter:
                for block in _one_by_one(*hostile_frames(seed, 1500)):
                    meter.feed(block)
                meter.snapshot()
                for number in range(20 * seed, 20 * seed + 20):
                    file = BytesIO(hostile_file(number))
                    for block in read_blocks(file.readinto, "fuzz", tally, block_bytes=999):
                        meter.feed(block)
                list(meter.finish())
        except Exception as error:
            error.add_note(f"Repeat it with --seed {seed}.")
            raise
        started = started or time.monotonic()
        if time.monotonic() - started > arguments.seconds:
            seeds, packets = seed - arguments.seed + 1, tally.read["packets"]
            print(f"No fault in {seeds:,} seeds and {packets:,} packets.")
            return


def _one_by_one(link_type: int, frames: list[tuple[float, bytes]]) -> Iterator:
    """Each frame in a buffer of its own, so that reading past it is reading out of bounds."""
    from tocsin.capture.packets import PACKET, Block

    for seconds, frame in frames:
        packet = (int((seconds + 1.7e9) * 1e6), 0, len(frame), len(frame), link_type)
        yield Block(np.frombuffer(frame, np.uint8), np.array([packet], PACKET))


if __name__ == "__main__":
    main()
