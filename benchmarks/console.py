"""How quickly the console answers with 100,000 incidents and 10 million stored flows.

    python -m benchmarks.console FOLDER

The state directory is built in FOLDER, unless it is there already.
"""

import argparse
import json
import re
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, Request, build_opener

import polars as pl

import tocsin
from benchmarks.timing import TOCSIN, Target, print_targets
from tests.state.samples import NOON, random_flows
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector
from tocsin.simulation.attacks import ATTACKS
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State
from tocsin.state.flows import SEGMENT_FLOWS

INCIDENTS, FLOWS, HOSTS = 100_000, 10_000_000, 5_000
SEGMENT_SECONDS = 6 * 3600
SEGMENTS = FLOWS // SEGMENT_FLOWS
BOUND_MS = 300
MIDDLE = f"{INCIDENTS // 2:012x}"
BUSY_HOST = "10.0.0.1"  # The source of one incident in twenty.
REQUESTS = {
    "queue": "/",
    "queue, newest first": "/?order=newest",
    "queue, last page": f"/?offset={INCIDENTS - 50}",
    "queue, by kind and severity": "/?kind=beacon&severity=medium",
    "queue, by network": "/?host=10.0.0.0/8",
    "queue, by text that nothing holds": "/?text=absent",
    "incident": f"/incidents/{MIDDLE}",
    "incident of the busy host": f"/incidents/{0:012x}",
    "host": "/hosts/10.0.3.7",
    "host with 5,000 incidents": f"/hosts/{BUSY_HOST}",
    "host never seen": "/hosts/192.0.2.1",
    "flows, newest": "/flows",
    "flows between two hosts": "/flows?host=10.0.3.7&peer=10.0.4.9",
    "flows from a rare port": "/flows?port=40000&whole=1",
    "flows to a port that none has": "/flows?port=23",
    "flows to a name that none has": "/flows?name=absent.example",
    "flows of a network to a port that none has": "/flows?host=10.0.0.0/8&port=23",
    "exception for one host": f"/allow?source={BUSY_HOST}&kind=scan",
    "exception for 5,000 incidents": f"/allow?source={BUSY_HOST}",
    "exception for a whole kind": "/allow?kind=scan",
    "exception for a domain that none has": "/allow?domain=absent.example",
    "exceptions": "/exceptions",
    "health": "/health",
    "API, incidents": "/api/incidents",
    "API, flows": "/api/flows?host=10.0.3.7",
    "API, flows from a rare port": "/api/flows?port=40000",
}
# These pages show the newest flows' answer first, and then ask for all the rest.
REQUESTS |= {
    f"{name}, to the end": f"{path}&whole=1"
    for name, path in REQUESTS.items()
    if name.startswith("flows") and "none has" in name
}


def build(folder: Path) -> None:
    with State.writing(folder) as state:
        for number in range(SEGMENTS):
            start = NOON + timedelta(seconds=number * SEGMENT_SECONDS)
            flows = random_flows(SEGMENT_FLOWS, number, HOSTS, start, SEGMENT_SECONDS)
            name = pl.format("host{}.site{}.example", pl.col("src_port") % 7, pl.col("dst_packets"))
            state.flows.add(flows.with_columns(server_name=name))
        state.incidents.put(_incidents())


def _incidents() -> Iterator[Incident]:
    """The simulated office's incidents, with their evidence and pictures, on other hosts."""
    with TemporaryDirectory() as folder:
        write_office(capture := Path(folder, "office.pcap"), ATTACKS)
        originals = list(tocsin.detect(capture))
    random = Random(0)
    for number in range(INCIDENTS):
        original = random.choice(originals)
        if number in (0, INCIDENTS // 2):  # These are asked for by id, so must not be folded.
            original = replace(original, severity="critical", score=4.999)
        source, target = (f"10.0.{n >> 8}.{n & 255}" for n in random.sample(range(HOSTS), 2))
        source = source if number % 20 else BUSY_HOST
        start = NOON + timedelta(seconds=number / INCIDENTS * SEGMENTS * SEGMENT_SECONDS)
        yield replace(
            original,
            id=f"{number:012x}",
            start=start,
            end=start + (original.end - original.start),
            sources=[source],
            source_count=1,
            targets=[target],
            target_count=1,
            summary=original.summary.replace(original.sources[0], source),
            score=original.level + random.random(),
            selector=Selector(sources=(source,)),
        )


@contextmanager
def console(folder: Path) -> Iterator[tuple[str, str]]:
    """The address and the token of a console in a process of its own."""
    command = [*TOCSIN, "serve", "--state", folder, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.fullmatch(r"(.*)/\?token=(.*)\n", process.stdout.readline()).groups()
        finally:
            process.terminate()


def milliseconds(url: str, token: str, method: str = "GET", body: object = None) -> float:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = Request(url, body and json.dumps(body).encode(), headers, method=method)
    opener, started = build_opener(ProxyHandler({})), time.perf_counter()
    with opener.open(request) as response:
        response.read()
    return 1000 * (time.perf_counter() - started)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not options.folder.exists():
        build(options.folder)
    with console(options.folder) as (address, token):
        milliseconds(f"{address}/api/pulse", token)  # Waits for the server to start.
        times = {
            name: [milliseconds(address + path, token) for _ in range(options.repeats)]
            for name, path in REQUESTS.items()
        }
        verdict = f"{address}/api/incidents/{MIDDLE}/verdict"
        times["API, mark"] = [milliseconds(verdict, token, "POST", {"is_attack": True})]
        times["API, undo"] = [milliseconds(verdict, token, "DELETE")]
        exceptions = f"{address}/api/exceptions"
        times["API, allow a whole kind"] = [
            milliseconds(exceptions, token, "POST", {"kind": "scan"})
        ]
        latest = f"{exceptions}/{len(State(options.folder).exceptions.history())}"
        times["API, undo that"] = [milliseconds(latest, token, "DELETE")]
    medians = {name: statistics.median(own) for name, own in times.items()}
    print_targets([Target(f"{name}, ms", ms, BOUND_MS) for name, ms in medians.items()])
    firsts = (f"{name} ({own[0]:,.0f})" for name, own in times.items() if own[0] > BOUND_MS)
    print(f"\nOver the bound when first asked, in ms: {'; '.join(firsts) or 'none'}.")


if __name__ == "__main__":
    main()
