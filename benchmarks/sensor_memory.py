"""The sensor's memory over a week of traffic, and under a flood from forged sources.

python -m benchmarks.sensor_memory [--only week | flood]
"""

import argparse
import struct
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.sensor_rig import PCAP_HEADER, SCANNER, Watcher, final_states, spoofed_flood
from benchmarks.timing import Target, print_targets
from tocsin.records.incident import Incident
from tocsin.simulation.scenario import write_office

OFFICES, HOURS, SCAN_EVERY, SOURCES = 8, 7 * 24, 36, 10_000_000
_SNAP = 160
_RECORD = np.dtype([("time", "<u4", 2), ("lengths", "<u4", 2), ("frame", "u1", _SNAP)])


def office_hour(folder: Path, attacks: list[str]) -> np.ndarray:
    """An hour of several offices, each in a subnet of its own, in order of time."""
    offices = []
    for office in range(OFFICES):
        write_office(path := folder / "hour.pcap", attacks if office == 0 else [], seed=office)
        data, at, rows = path.read_bytes(), len(PCAP_HEADER), []
        while at < len(data):
            (length,) = struct.unpack_from("<I", data, at + 8)
            frame = data[at + 16 : at + 16 + length].replace(
                b"\xc0\xa8\1", b"\xc0\xa8%c" % (office + 1)
            )
            lengths = struct.pack("<2I", _SNAP, max(length, _SNAP))
            rows.append(data[at : at + 8] + lengths + frame[:_SNAP].ljust(_SNAP, b"\0"))
            at += 16 + length
        offices.append(np.frombuffer(b"".join(rows), _RECORD))
    records = np.concatenate(offices)
    return records[np.lexsort(records["time"].T[::-1])]


def week(folder: Path) -> Iterator[bytes]:
    quiet, attacked = office_hour(folder, []), office_hour(folder, ["port_scan"])
    yield PCAP_HEADER
    for hour in range(HOURS):
        records = (quiet if hour % SCAN_EVERY else attacked).copy()
        records["time"][:, 0] += 3600 * hour
        yield records.tobytes()


def replay(
    name: str, folder: Path, capture: Iterable[bytes]
) -> tuple[list[Target], list[Incident]]:
    samples, peak, pieces = [], 0.0, iter(capture)
    header = next(pieces)

    def send() -> None:
        with sensor.process.stdin as pipe:
            pipe.write(header)
            pipe.writelines(pieces)

    with Watcher(folder, "-") as sensor, ThreadPoolExecutor(1) as sender:
        began, sending = time.monotonic(), sender.submit(send)
        while resident := sensor.status("VmRSS"):
            samples.append(int(resident.split()[0]) / 1e3)
            peak = max(peak, int((sensor.status("VmHWM") or "0").split()[0]) / 1e3)
            time.sleep(0.05)
        sending.result()
        if sensor.process.wait():
            raise SystemExit(sensor.said)
        incidents = list(final_states(sensor.lines()).values())
    parts = [part.max() for part in np.array_split(samples, 6)]
    print(f"\n{name}, in {time.monotonic() - began:.0f} s. {sensor.said.splitlines()[-1]}")
    print("Most MB in each sixth of the run:", *(f"{part:.0f}" for part in parts))
    print(*(f"{it.kind}: {it.summary}" for it in incidents[:12]), sep="\n")
    return [
        Target(f"{name}: peak MB", peak, 1000),
        Target(f"{name}: last third over middle third", max(parts[4:]) / max(parts[2:4]), 1.1),
    ], incidents


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["week", "flood"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    chosen, targets = parser.parse_args().only, []
    if "week" in chosen:
        with tempfile.TemporaryDirectory() as folder:
            memory, incidents = replay("A week", Path(folder), week(Path(folder)))
        probes = sum(incident.flows for incident in incidents if incident.kind == "scan")
        missed = abs(1024 * len(range(0, HOURS, SCAN_EVERY)) - probes)
        targets += [*memory, Target("A week: probes missed or counted twice", missed, 0)]
    if "flood" in chosen:
        with tempfile.TemporaryDirectory() as folder:
            memory, incidents = replay("A flood", Path(folder), spoofed_flood(SOURCES))
        scans = sum(it.kind == "scan" and it.sources == [SCANNER] for it in incidents)
        targets += [*memory, Target("A flood: scans found", scans, 1, at_least=True)]
    print_targets(targets)


if __name__ == "__main__":
    main()
