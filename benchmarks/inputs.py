"""`flows` and `detect` on inputs of many shapes, each beside the least that its job needs.

    python -m benchmarks.inputs WORK_FOLDER [--size N] [--repeats N] [INPUT...]

Inputs are built in the folder once. Times are of whole processes, start-up included. Packing and
the yardsticks need softflowd, tar, gzip, zstd, xz and bzip2.
"""

import argparse
import shutil
import subprocess
import sys
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks.capture_samples import SHAPES
from benchmarks.log_samples import SAMPLES, ZEEK_DNS, Sample, connections
from benchmarks.peers import peer_commands
from benchmarks.timing import TOCSIN, Command, time_side_by_side

SMALL_FILES = 10_000


@dataclass(frozen=True)
class Input:
    build: Callable[[Path, int], None]  # From the number of packets or rows.
    yardstick: str
    command: Callable[[Path], Command]  # The yardstick's.
    is_piped: bool = False
    has_flows: bool = True


def _capture(shape: str, path: Path, size: int) -> None:
    with path.open("wb") as file:
        file.writelines(SHAPES[shape].pieces(size))


def _small_captures(folder: Path, size: int) -> None:
    folder.mkdir()
    each = size // SMALL_FILES
    for number in range(SMALL_FILES):
        pieces = SHAPES["pcap"].pieces(each, number * each)
        (folder / f"{number:05}").write_bytes(b"".join(pieces))


def _small_logs(folder: Path, size: int) -> None:
    folder.mkdir()
    *head, rows = SAMPLES["zeek"].text(connections(size), last=False).split(b"\n", 4)
    lines, each = rows.splitlines(), size // SMALL_FILES
    for number in range(SMALL_FILES):
        text = b"\n".join([*head, *lines[number * each : (number + 1) * each], b""])
        (folder / f"{number:05}").write_bytes(text)


def _zeek_folder(folder: Path, size: int) -> None:
    """Hourly conn and dns logs, packed as Zeek leaves them."""
    folder.mkdir()
    for hour, flows in enumerate(connections(size).iter_slices(180_000)):
        (folder / f"conn.{hour:03}").write_bytes(SAMPLES["zeek"].text(flows))
        (folder / f"dns.{hour:03}").write_bytes(ZEEK_DNS.text(flows.filter(dst_port=53)))
    subprocess.run(["gzip", "-1", *folder.iterdir()], check=True)


def _many_hosts(path: Path, size: int) -> None:
    """A Zeek log in which each row has a source of its own."""
    octets = (pl.col("index") // 256**place % 256 for place in (2, 1, 0))
    flows = connections(size).with_columns(src_ip=pl.format("10.{}.{}.{}", *octets))
    path.write_bytes(SAMPLES["zeek"].text(flows))


def _packed(tool: str, name: str, path: Path, size: int) -> None:
    with path.open("wb") as file:
        subprocess.run([tool, "-1c", built(name, path.parent, size)], stdout=file, check=True)


def _tar(path: Path, size: int) -> None:
    folder = built("small-logs", path.parent, size)
    subprocess.run(["tar", "-czf", path, "-C", folder, "."], check=True)


def _zip(path: Path, size: int) -> None:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.write(built("pcap", path.parent, size), "capture")


def _softflowd(path: Path) -> Command:
    return peer_commands(path)["softflowd"]


def _unpack(tool: str, path: Path) -> Command:
    return [tool, "-dc", *(sorted(path.iterdir()) if path.is_dir() else [path])]


def _python(*arguments: str) -> Callable[[Path], Command]:
    return lambda path: [sys.executable, *arguments, path]


def _polars(sample: Sample) -> Callable[[Path], Command]:
    function, options = sample.polars_reader
    return _python("-c", f"import sys, polars; polars.{function}(sys.argv[1], **{options})")


_PARSE_ZEEK = _polars(SAMPLES["zeek"])
INPUTS = {
    **{name: Input(partial(_capture, name), "softflowd", _softflowd) for name in SHAPES},
    **{
        f"pcap-{tool}": Input(partial(_packed, tool, "pcap"), tool, partial(_unpack, tool))
        for tool in ("gzip", "zstd", "xz", "bzip2")
    },
    "pcap-zip": Input(_zip, "zipfile", _python("-m", "zipfile", "-t")),
    "pcap-piped": Input(partial(_capture, "pcap"), "softflowd", _softflowd, is_piped=True),
    "small-captures": Input(_small_captures, "cat", lambda path: ["cat", *path.iterdir()]),
    **{name: Input(sample.write, "Polars", _polars(sample)) for name, sample in SAMPLES.items()},
    "zeek-dns": Input(ZEEK_DNS.write, "Polars", _polars(ZEEK_DNS), has_flows=False),
    "zeek-many-hosts": Input(_many_hosts, "Polars", _PARSE_ZEEK),
    "zeek-gzip": Input(partial(_packed, "gzip", "zeek"), "Polars", _PARSE_ZEEK),
    "zeek-piped": Input(SAMPLES["zeek"].write, "Polars", _PARSE_ZEEK, is_piped=True),
    "zeek-folder": Input(_zeek_folder, "gzip", partial(_unpack, "gzip")),
    "small-logs": Input(_small_logs, "Polars", _PARSE_ZEEK),
    "small-logs-tar": Input(_tar, "gzip", partial(_unpack, "gzip")),
}


def built(name: str, folder: Path, size: int) -> Path:
    path = folder / f"{name}-{size}"
    if not path.exists():
        unfinished = folder / f"{name}-unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        INPUTS[name].build(unfinished, size)
        unfinished.rename(path)
    return path


def _tocsin(path: Path, is_piped: bool, *arguments: str) -> Command:
    if is_piped:
        return ["sh", "-c", 'cat "$0" | "$@" -', path, *TOCSIN, *arguments]
    return [*TOCSIN, *arguments, path]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("inputs", nargs="*", default=INPUTS, help=", ".join(INPUTS))
    parser.add_argument("--size", type=int, default=2_000_000, help="packets or rows")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_intermixed_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    print("| Input | Yardstick | Seconds | `flows` | `detect` | Peak MB |")
    print("|---|---|--:|--:|--:|--:|")
    for name in options.inputs:
        path = built(name, options.folder.resolve(), options.size)
        given = INPUTS[name]
        commands = {
            "yardstick": given.command(path),
            "flows": _tocsin(path, given.is_piped, "flows", "-o", "flows.parquet"),
            "detect": _tocsin(path, given.is_piped, "detect"),
        }
        possible = {job: it for job, it in commands.items() if job != "flows" or given.has_flows}
        timings = time_side_by_side(possible, options.repeats)
        seconds = " | ".join(
            f"{timings[it].seconds:.2f}" if it in timings else "" for it in commands
        )
        peak = max(it.peak_megabytes for job, it in timings.items() if job != "yardstick")
        print(f"| {name} | {given.yardstick} | {seconds} | {peak:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
