"""Kills a sensor again and again while its log grows and rotates, then compares it with `detect`.

python -m benchmarks.sensor_crashes [--kills N]
"""

import argparse
import gzip
import tempfile
import time
from collections import Counter
from itertools import pairwise
from pathlib import Path
from random import Random

from benchmarks.sensor_rig import ZEEK_HEADER, Watcher, detected, final_states, zeek_rows
from benchmarks.timing import Target, print_targets
from tocsin.simulation.attacks import ATTACKS
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State


def rotate(log: Path, number: int) -> None:
    """As Zeek does: rename, start anew, and compress the old one."""
    old = log.rename(log.with_name(f"conn.{number:02}.log"))
    log.write_text(ZEEK_HEADER)
    if number % 2:
        old.with_suffix(".log.gz").write_bytes(gzip.compress(old.read_bytes(), 1))
        old.unlink()


def kill_at_random(sensor: Watcher, random: Random) -> None:
    """Half of the kills come just after a write to the state, where they can do most harm."""
    journal = sensor.state / "tocsin.db-wal"
    if random.random() < 0.5:
        time.sleep(random.uniform(0, 3))
    else:
        time.sleep(1.5)
        before = journal.stat().st_mtime_ns
        while journal.stat().st_mtime_ns == before and sensor.process.poll() is None:
            time.sleep(0.001)
        time.sleep(random.expovariate(random.choice([200, 2])))
    sensor.process.kill()


def survive(folder: Path, rows: list[str], kills: int, seed: int = 0) -> list[Target]:
    random, text, log = Random(seed), "".join(rows), folder / "logs" / "conn.log"
    log.parent.mkdir()
    log.write_text(ZEEK_HEADER)
    cuts = sorted([0, *random.sample(range(len(text)), kills), len(text)])  # Mostly within lines.
    for number, (first, end) in enumerate(pairwise(cuts)):
        with Watcher(folder, "--follow", log.parent) as sensor:
            sensor.started()
            head, line_end, tail = text[first:end].partition("\n")
            with log.open("a") as file:
                file.write(head + line_end)
            if line_end and number % 3 == 1:
                rotate(log, number)
            with log.open("a") as file:
                file.write(tail)
            if number < kills:
                kill_at_random(sensor, random)
            elif sensor.stop():
                raise SystemExit(sensor.said)
    lines, expected, state = sensor.lines(), detected(log.parent), State(sensor.state)
    found, stored = final_states(lines), {it.id: it.incident for it in state.incidents.page()}
    repeats = Counter((line["id"], line["revision"]) for line in lines)
    flows = sum(segment.flows for segment in state.flows.segments())

    def differing(incidents: dict) -> int:
        return sum(incidents.get(id) != expected.get(id) for id in {*incidents, *expected})

    return [
        Target("Incidents that detect finds", len(expected), 1, at_least=True),
        Target("Lost, extra or different in the output", differing(found), 0),
        Target("Lost, extra or different in the state", differing(stored), 0),
        Target("Lines written twice", len(lines) - len(repeats), 0),
        Target("Flows lost or stored twice", abs(flows - len(rows)), 0),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    kills = parser.parse_args().kills
    with tempfile.TemporaryDirectory() as name:
        write_office(capture := Path(name, "office.pcap"), ATTACKS)
        print_targets(survive(Path(name), zeek_rows(capture), kills))


if __name__ == "__main__":
    main()
