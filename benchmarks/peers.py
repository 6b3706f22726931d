"""Time Tocsin beside softflowd, nfpcapd and Suricata, and its own start-up.

    python -m benchmarks.peers WORK_FOLDER --tile CAPTURES

Prints Markdown tables, and exits with 1 unless every target was measured and met. The three inputs
take 9.5 GB. They are built in the work folder, unless it has them from an earlier run.
"""

import argparse
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

from benchmarks.tile_capture import write_manyflows, write_mixed, write_web
from benchmarks.timing import (
    TOCSIN,
    Command,
    Target,
    print_targets,
    print_timings,
    time_once,
    time_side_by_side,
    two_threads_over_one,
)
from tocsin.simulation.scenario import write_office

HERE = Path(__file__).resolve().parent
COUNTERS = ("softflowd", "nfpcapd")
READ_FILE = (  # Into whole pages, since a copy that is not aligned is far slower.
    "import mmap, sys; file, buffer = open(sys.argv[1], 'rb', 0), mmap.mmap(-1, 1 << 19)\n"
    "while file.readinto(buffer): pass"
)


def build_input(kind: str, folder: Path, tiles: Path | None, packets: int) -> Path:
    path = folder / f"{kind}.pcap"
    if not path.exists():
        draft = path.with_suffix(".part")
        if kind == "manyflows":
            write_manyflows(draft, packets)
        elif kind == "web":
            write_web(draft, packets)
        elif tiles:
            write_mixed(draft, sorted(tiles.iterdir()), packets)
        else:
            raise SystemExit(f"To build {path}, name a folder of captures with --tile.")
        draft.rename(path)
    return path


def peer_commands(capture: Path) -> dict[str, Command]:
    """The peers that are installed. softflowd only counts, and Suricata has no rules.

    On `web` Suricata logs protocols too.
    """
    settings = "suricata-events.yaml" if capture.stem == "web" else "suricata-flows.yaml"
    arguments: dict[str, Command] = {
        "softflowd": ["-d", "-6", "-r", capture, "-m", "6000000", "-c", "none", "-p", "pid"],
        "nfpcapd": ["-r", capture, "-w", "."],
        "suricata": [
            *("-c", HERE / settings, "-r", capture),
            *("-l", ".", "-k", "none", "--disable-detection"),
        ],
    }
    folders = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    return {
        name: [program, *rest]
        for name, rest in arguments.items()
        if (program := shutil.which(name, path=folders))
    }


def own_commands(capture: Path) -> dict[str, Command]:
    return {
        "flows": [*TOCSIN, "flows", capture, "-o", "flows.parquet"],
        "detect": [*TOCSIN, "detect", capture, "--format", "jsonl"],
    }


def compare(capture: Path, repeats: int) -> list[Target]:
    own = own_commands(capture)
    time_side_by_side(own, repeats=1)  # Fills the page cache and the compile cache.
    threaded = {f"detect --threads {n}": [*own["detect"], f"--threads={n}"] for n in (1, 2)}
    limit: dict[str, Command] = {"reading the file": [sys.executable, "-c", READ_FILE, capture]}
    commands = own | threaded | peer_commands(capture) | limit
    timings = time_side_by_side(commands, repeats, cached=capture)
    print_timings(f"{capture.name}, {capture.stat().st_size / 1e6:,.0f} MB", timings)

    def faster(name: str, rivals: Iterable[str], bound: float) -> Target:
        ratio = None
        if all(rival in timings for rival in rivals):
            ratio = min(timings[rival].seconds for rival in rivals) / timings[name].seconds
        title = f"{capture.stem}: speed of {name} over {' and '.join(rivals)}"
        return Target(title, ratio, bound, at_least=True)

    # On `web` the counters, which read no payload, do little of the work.
    counted = [faster(verb, COUNTERS, 3) for verb in own if capture.stem != "web"]
    return [
        *counted,
        faster("detect", ["suricata"], 3),
        two_threads_over_one(capture.stem, timings),
        *(
            Target(f"{capture.stem}: MB of {verb}", timings[verb].peak_megabytes, 1000)
            for verb in own
        ),
    ]


def start_up(repeats: int) -> list[Target]:
    with tempfile.TemporaryDirectory() as folder:
        small = Path(folder, "office.pcap")
        write_office(small, ["port_scan", "beacon"])
        own = own_commands(small)
        time_side_by_side(own, repeats=1)
        warm = time_side_by_side({"--help": [*TOCSIN, "--help"], **own}, repeats)
        cold = {
            f"{verb}, first run": time_once(command, {"NUMBA_CACHE_DIR": f"{folder}/{verb}"})
            for verb, command in own.items()
        }
    print_timings("Start-up, on an hour of a small office", warm | cold)
    return [
        Target("seconds for --help", warm["--help"].seconds, 0.3),
        Target("seconds for detect on a small file", warm["detect"].seconds, 2),
        *(Target(f"seconds for {name}", timing.seconds, 40) for name, timing in cold.items()),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", type=Path, help="the folder for the three inputs")
    parser.add_argument("--tile", type=Path, help="a folder of real captures to build mixed from")
    parser.add_argument("--packets", type=int, default=10_000_000, help="in each input to build")
    parser.add_argument("--repeats", type=int, default=3, help="runs to take the best of")
    parts = ["start-up", "mixed", "manyflows", "web"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    args = parser.parse_args()
    args.work.mkdir(parents=True, exist_ok=True)
    captures = [
        build_input(kind, args.work.resolve(), args.tile, args.packets)
        for kind in args.only
        if kind != "start-up"
    ]
    targets = start_up(args.repeats) if "start-up" in args.only else []
    for capture in captures:
        targets += compare(capture, args.repeats)
    print_targets(targets)
    return int(not all(target.met for target in targets))


if __name__ == "__main__":
    raise SystemExit(main())
