"""Feeds the flow meter damaged frames, messages and files, with every array access checked.

python -m benchmarks.fuzz_captures [--seconds 300] [--seed 0]

The seconds are of processor time, after compiling.
"""

import argparse
import faulthandler
import os
import time
from collections.abc import Iterator
from io import BytesIO
from itertools import count
from random import Random

import numpy as np

_RAW_IP = 101
_HANG = 900  # Seconds for one case. The first has to compile.


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    os.environ["NUMBA_BOUNDSCHECK"] = "1"  # Numba reads it when it is imported.
    from tests.capture.samples import hostile_file, hostile_frames, hostile_messages
    from tocsin.capture.container import read_blocks
    from tocsin.capture.meter import Meter
    from tocsin.records.tally import Tally

    tally, started = Tally(), None
    for seed in count(arguments.seed):
        faulthandler.dump_traceback_later(_HANG, exit=True)
        try:
            with Meter(tally, max_flows=1 << seed % 12 + 6, batch_rows=4096) as meter:
                for block in _one_by_one(*hostile_frames(seed, 1500)):
                    meter.feed(block)
                for block in _one_by_one(_RAW_IP, hostile_messages(seed, 1000)):
                    meter.feed(block)
                meter.snapshot()
                for number in range(20 * seed, 20 * seed + 20):
                    file = BytesIO(hostile_file(number))
                    for block in read_blocks(file.readinto, "fuzz", tally, block_bytes=999):
                        meter.feed(block)
                list(meter.finish())
            _read_alone(seed)
        except Exception as error:
            error.add_note(f"Repeat it with --seed {seed}.")
            raise
        started = started or time.process_time()
        if time.process_time() - started > arguments.seconds:
            seeds, packets = seed - arguments.seed + 1, tally.read["packets"]
            print(f"No fault in {seeds:,} seeds and {packets:,} packets.")
            return


def _read_alone(seed: int) -> None:
    """Damaged heads and hellos, each in a buffer of its own."""
    from tests.capture import web
    from tests.capture.samples import mutated
    from tocsin.capture.messages import MESSAGE
    from tocsin.capture.protocols import http_head, tls_hello

    random = Random(seed)
    flight = web.server_flight(web.certificate())
    after_hello = 5 + int.from_bytes(flight[3:5])
    sound = (
        web.client_hello(random=random),
        flight[5:after_hello] + flight[after_hello + 5 :],
        web.request("/a", "Content-Type: a;b", "Authorization: c", body=b"MZ" + bytes(70)),
        web.response(body=b"\xef\xbb\xbf <p>powershell"),
    )
    values, counts = np.empty(tls_hello.MAX_VALUES, np.int64), np.empty(256, np.int16)
    for _ in range(10_000):
        said = mutated(random, random.choice(sound), random.randint(0, 3))
        said = said[: random.choice([len(said), random.randint(0, len(said))])]
        rows, data = np.zeros(1, MESSAGE), np.frombuffer(said, np.uint8)
        rows["length"], rows["from_client"] = len(said), random.random() < 0.5
        text = np.empty(tls_hello.TEXT_PER_BYTE * len(said) + tls_hello.TEXT_PER_HELLO, np.uint8)
        tls_hello.read_hellos(data, rows, np.empty(1, tls_hello.HELLO), text, values)
        http_head.read_heads(data, rows, np.empty(1, http_head.HEAD), text[: len(said)], counts)


def _one_by_one(link_type: int, frames: list[tuple[float, bytes]]) -> Iterator:
    """Each frame in a buffer of its own, so that reading past it is reading out of bounds."""
    from tocsin.capture.packets import PACKET, Block

    for seconds, frame in frames:
        packet = (int((seconds + 1.7e9) * 1e6), 0, len(frame), len(frame), link_type)
        yield Block(np.frombuffer(frame, np.uint8), np.array([packet], PACKET))


if __name__ == "__main__":
    main()
