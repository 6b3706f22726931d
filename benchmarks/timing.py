"""Times whole processes, start-up included."""

import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Command = Sequence[str | Path]

MANY_CORES = 16
TOCSIN = (sys.executable, "-m", "tocsin")
_LAUNCHER = (sys.executable, "-IS", Path(__file__).resolve().with_name("launcher.py"))


@dataclass(frozen=True, order=True)
class Timing:
    seconds: float
    cpu_seconds: float
    peak_megabytes: float  # Resident.


def time_once(command: Command, environment: Mapping[str, str] | None = None) -> Timing:
    """Run a command in a new, empty folder, which takes whatever it writes. A failure is fatal."""
    # An installed package has its bytecode, which a checkout writes on its first run.
    inherited = {name: it for name, it in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    with tempfile.TemporaryDirectory() as folder:
        run = subprocess.run(
            [*_LAUNCHER, *command],
            cwd=folder,
            env={**inherited, **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    if run.returncode:
        said = run.stderr.decode(errors="replace")[-2000:]
        raise SystemExit(f"Status {run.returncode}: {shlex.join(map(str, command))}\n{said}")
    return Timing(*map(float, run.stdout.split()))


def time_side_by_side(
    commands: Mapping[str, Command], repeats: int = 3, cached: Path | None = None
) -> dict[str, Timing]:
    """The best time and the worst memory of each. They take turns, so noise falls on all alike.

    The file `cached` is read before each run, since some machines drop idle pages of their cache.
    """
    runs: dict[str, list[Timing]] = {name: [] for name in commands}
    for _ in range(repeats):
        for name, command in commands.items():
            if cached:
                subprocess.run(["cat", cached], stdout=subprocess.DEVNULL, check=True)
            runs[name].append(time_once(command))
    return {
        name: Timing(min(own).seconds, min(own).cpu_seconds, max(t.peak_megabytes for t in own))
        for name, own in runs.items()
    }


def print_timings(title: str, timings: Mapping[str, Timing]) -> None:
    print(f"\n| {title} | Seconds | CPU seconds | Peak MB |\n|---|--:|--:|--:|")
    for name, timing in timings.items():
        figures = f"{timing.seconds:.2f} | {timing.cpu_seconds:.2f} | {timing.peak_megabytes:,.0f}"
        print(f"| {name} | {figures} |", flush=True)


@dataclass(frozen=True)
class Target:
    """A measured figure and its bound. The figure is None if it could not be measured."""

    name: str
    measured: float | None
    bound: float
    at_least: bool = False

    @property
    def met(self) -> bool:
        if self.measured is None:
            return False
        return self.measured >= self.bound if self.at_least else self.measured <= self.bound


def two_threads_over_one(name: str, timings: Mapping[str, Timing]) -> Target:
    """Also prints the serial share that Amdahl's law gives for it (the Karp-Flatt metric)."""
    one, two = (timings[f"detect --threads {threads}"].seconds for threads in (1, 2))
    serial = min(max(2 * two / one - 1, 0), 1)
    limit = 1 / (serial + (1 - serial) / MANY_CORES)
    print(f"\nSerial share: {serial:.0%}, which allows {limit:.1f}x on {MANY_CORES} cores.")
    return Target(f"{name}: two threads over one", one / two, 1.6, at_least=True)


def print_targets(targets: Sequence[Target]) -> None:
    print("\n| Target | Measured | Bound | Met |\n|---|--:|---|---|")
    for target in targets:
        measured = "not measured" if target.measured is None else f"{target.measured:,.2f}"
        bound = f"at {'least' if target.at_least else 'most'} {target.bound:,g}"
        print(f"| {target.name} | {measured} | {bound} | {'yes' if target.met else 'NO'} |")
