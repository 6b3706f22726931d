"""How long an analyst's commands and their Python twins take, on small and large inputs.

    python -m benchmarks.commands FOLDER [--only PATTERN]

Small is the demo's hour of an office. Large is 57 such offices (2 million packets, a million
flows), and the console benchmark's directory (100,000 findings, 10 million flows). Feeds hold a
thousand and a million indicators. All are built in FOLDER, unless they are there already.
`model retrain` may leave a model active in them.
"""

import argparse
import re
import shlex
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import tocsin
from benchmarks import console
from benchmarks.intel import made_up
from benchmarks.tile_capture import write_mixed
from benchmarks.timing import TOCSIN, Timing, time_once
from tocsin.cli.demo import ATTACKS
from tocsin.outputs.formats import FORMATS, write_incidents
from tocsin.records.incident import Incident
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State

LARGE_PACKETS = 2_000_000
CONFIRMED = 20  # At most.
SQL = "SELECT dst_ip, sum(src_bytes) FROM flows GROUP BY 1 ORDER BY 2 DESC LIMIT 10"


@dataclass
class Case:
    folder: Path

    def __post_init__(self) -> None:
        self.capture, self.state = self.folder / "office.pcap", self.folder / "state"
        self.found, self.scratch = self.folder / "found.jsonl", self.folder / "scratch"
        self.feed = self.folder / "list.txt"

    @cached_property
    def worst(self) -> Incident:
        return tocsin.read_incidents(self.found)[0]

    @cached_property
    def names(self) -> dict[str, str]:
        """What the commands' texts refer to."""
        (waiting,) = tocsin.incidents(self.state, limit=1)
        ids = {"worst": self.worst.id, "host": self.worst.sources[0], "waiting": waiting.id}
        ids["desk"] = waiting.sources[0]
        return {name: shlex.quote(str(path)) for name, path in vars(self).items()} | ids


Call = Callable[[Case], object]

JOBS: dict[str, tuple[str, Call | None]] = {
    "`detect`": ("detect {capture}", lambda it: tocsin.detect(it.capture)),
    "`detect --report`": (
        "detect {capture} --report report.html",
        lambda it: tocsin.write_report(tocsin.detect(it.capture), it.scratch / "report.html"),
    ),
    "`detect --state`": (
        "detect {capture} --state state",
        lambda it: tocsin.detect(it.capture, state=it.scratch / "state"),
    ),
    "`detect --intel`": (
        "detect {capture} --intel {feed}",
        lambda it: tocsin.detect(it.capture, intel=it.feed),
    ),
    "`events`": (
        "events {capture} --type dns -o dns.parquet",
        lambda it: tocsin.read_events(it.capture, type="dns"),
    ),
    "`events --state --host`": (
        "events --state {state} --type dns --host {desk} -o dns.parquet",
        lambda it: tocsin.read_events(state=it.state, type="dns", host=it.names["desk"]),
    ),
    "`hosts`": ("hosts {capture}", lambda it: tocsin.hosts(it.capture)),
    "`hosts --state`": ("hosts --state {state}", lambda it: tocsin.hosts(state=it.state)),
    "`hunt beacons`": ("hunt beacons {capture}", lambda it: tocsin.hunt("beacons", it.capture)),
    **{
        f"`hunt {view} --state`": (
            f"hunt {view} --state {{state}}",
            lambda it, view=view: tocsin.hunt(view, state=it.state, limit=20),
        )
        for view in ("channels", "rare-destinations")
    },
    "`query`": (f"query '{SQL}' {{capture}}", lambda it: tocsin.query(SQL, it.capture)),
    "`query --state`": (
        f"query '{SQL}' --state {{state}}",
        lambda it: tocsin.query(SQL, state=it.state),
    ),
    "`explain`": (
        "explain {host} {capture}",
        lambda it: tocsin.explain(it.worst.sources[0], it.capture),
    ),
    "`extract --incidents`": (
        "extract {worst} {capture} --incidents {found}",
        lambda it: tocsin.extract(it.worst, it.capture, output=it.scratch / "packets.pcap"),
    ),
    "`rules --state`": ("rules --state {state}", lambda it: tocsin.make_rules(state=it.state)),
    "`feedback list --limit 50`": (
        "feedback list --limit 50 --state {state}",
        lambda it: tocsin.incidents(it.state, limit=50),
    ),
    "`feedback list`": ("feedback list --state {state}", None),
    **{
        f"`feedback list --format {form}`": (
            f"feedback list --format {form} --state {{state}}",
            None,
        )
        for form in FORMATS
    },
    "`feedback false`": (
        "feedback false {waiting} --state {state}",
        lambda it: tocsin.feedback(it.state, it.names["waiting"], "undo"),
    ),
    "`feedback allow --dry-run`, of a kind": (
        "feedback allow --kind scan --dry-run --state {state}",
        None,
    ),
    "`model list`": ("model list --state {state}", None),
    "`model drift`": ("model drift --state {state}", lambda it: tocsin.stored_drift(it.state)),
    "`model ask`": ("model ask --state {state}", lambda it: tocsin.questions(it.state)),
    "`model retrain`": ("model retrain --state {state}", lambda it: tocsin.retrain(it.state)),
}


def build(small: Case, large: Case) -> None:
    for case in (small, large):
        case.folder.mkdir(parents=True, exist_ok=True)
    for case, count in ((small, 1_000), (large, 1_000_000)):
        made_up(count).select("value").write_csv(case.feed, include_header=False)
    write_office(small.capture, ATTACKS)
    write_mixed(large.capture, [small.capture], LARGE_PACKETS)
    tocsin.detect(small.capture, state=small.state)
    if not large.state.exists():
        console.build(large.state)
    for case in (small, large):
        with State(case.state) as state:
            for entry in state.incidents.page(limit=min(CONFIRMED, state.incidents.count() // 2)):
                state.verdicts.record(entry.id, is_attack=True)
        with case.found.open("w", encoding="utf-8") as file:
            write_incidents(tocsin.detect(case.capture), "jsonl", file)


def as_command(text: str, case: Case) -> Timing:
    return time_once([*TOCSIN, *shlex.split(text.format(**case.names))])


def as_call(call: Call | None, case: Case) -> str:
    """In this process, which has imported the libraries already."""
    if call is None:
        return ""
    shutil.rmtree(case.scratch, ignore_errors=True)
    case.scratch.mkdir()
    started = time.perf_counter()
    call(case)
    return f"{time.perf_counter() - started:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the commands' names")
    options = parser.parse_args()
    cases = [Case(options.folder.absolute() / size) for size in ("small", "large")]
    if not all(case.found.exists() for case in cases):
        build(*cases)
    jobs = {name: job for name, job in JOBS.items() if re.search(options.only, name)}
    tocsin.detect(cases[0].capture)
    print("| Seconds | Small | In Python | Large | In Python | Large, CPU | Large, peak MB |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, (text, call) in jobs.items():
        timings = [as_command(text, case) for case in cases]
        both = zip(timings, cases, strict=True)
        cells = [f"{timing.seconds:.2f} | {as_call(call, case)}" for timing, case in both]
        large = timings[-1]
        cost = f"{large.cpu_seconds:.2f} | {large.peak_megabytes:,.0f}"
        print(f"| {name} | {' | '.join(cells)} | {cost} |", flush=True)


if __name__ == "__main__":
    main()
