"""How quickly the console answers with 100,000 findings, 10 million flows and as many events.

    python -m benchmarks.console FOLDER [--only PATTERN]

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
import psutil

import tocsin
from benchmarks.busy_site import HOSTS, RESOLVER, flows_and_events
from benchmarks.timing import TOCSIN, Target, print_targets
from tests.state.samples import NOON
from tocsin.hunting import rollups
from tocsin.hunting.overview import MAX_CHANNELS
from tocsin.hunting.views import VIEWS
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector
from tocsin.simulation.attacks import ATTACKS
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State
from tocsin.state.events import SEGMENT_EVENTS, EventDraft
from tocsin.state.flows import SEGMENT_FLOWS

INCIDENTS, FLOWS = 100_000, 10_000_000
SEGMENT_SECONDS = 6 * 3600
SEGMENTS = FLOWS // SEGMENT_FLOWS
BOUND_MS, VIEW_BOUND_MS = 300, 1_000
BUSY_HOST = "10.0.0.1"  # The source of one incident in twenty.
REQUESTS = {
    "page for SQL": "/query",  # It starts a worker, which is ready before a query is typed.
    "queue": "/",
    "queue, newest first": "/?order=newest",
    "queue, last page": f"/?offset={INCIDENTS - 50}",
    "queue, by kind and severity": "/?kind=beacon&severity=medium",
    "queue, by network": "/?host=10.0.0.0/8",
    "queue, by text that nothing holds": "/?text=absent",
    "queue, by a common text": "/?text=port",
    "incident": "/incidents/{middle}",
    "incident of the busy host": "/incidents/{busy}",
    "incident, what allowing it hides": "/incidents/{busy}/allow",
    "intrusions": "/intrusions",
    "intrusion, the largest": "/intrusions/{intrusion}",
    "host": "/hosts/10.0.3.7",
    "host with 5,000 incidents": f"/hosts/{BUSY_HOST}",
    "host never seen": "/hosts/192.0.2.1",
    "host that all ask for names": f"/hosts/{RESOLVER}",
    "host outside that all call": "/hosts/100.128.0.1",
    "host by name": "/hosts/desk-775",
    "hosts": "/hosts",
    "hosts, by a user": "/hosts?text=user775",
    **{f"view {name}": f"/hunt/{name}" for name in VIEWS},
    "view uploads, of one host": "/hunt/uploads?host=10.0.3.7",
    "view long-connections, of one host": "/hunt/long-connections?host=10.0.3.7",
    "view uploads, of one day": "/hunt/uploads?since=2024-03-06+01:00&until=2024-03-07+01:00",
    "events, newest of each type": "/events",
    "events, newest of one type": "/events?type=dns",
    "events with a text that none has": "/events?type=dns&text=absent",
    "events of any type with a text that none has": "/events?text=absent",
    "events of a host, of each type": "/events?host=10.0.3.7",
    "events of a host": "/events?type=http&host=10.0.3.7",
    "events of a host and a peer": "/events?type=tls&host=10.0.3.7&peer=100.128.0.1",
    "query, a count by port": "/query?sql=select+dst_port,count(*)+from+flows+group+by+1",
    "query, a host's flows": "/query?sql=from+flows+where+src_ip='10.0.3.7'+order+by+start",
    "flows, newest": "/flows",
    **{f"flows by {it}": f"/flows?order={it}" for it in ("size", "state", "service")},
    "flows of a host by size": "/flows?host=10.0.3.7&order=size",
    "flows to a port by size": "/flows?port=443&order=size",
    "flows in a state": "/flows?state=SF",
    "flows of a size that none has": "/flows?min_size=1TB",
    "flows of a service that none has": "/flows?service=absent",
    "flows of an incident": "/flows?incident={busy}",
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
    "API page": "/api",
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
    with State.writing(folder) as state, TemporaryDirectory() as scratch:
        write_office(capture := Path(scratch, "office.pcap"), ATTACKS)
        originals = list(tocsin.detect(capture, state=Path(scratch, "state")))
        state.rollups.save(state.rollups.folder / "channels.parquet", _channels(Path(scratch)))
        events = EventDraft(state.events)
        for number in range(SEGMENTS):
            start = NOON + timedelta(seconds=number * SEGMENT_SECONDS)
            flows, said = flows_and_events(SEGMENT_FLOWS, number, start, SEGMENT_SECONDS)
            state.flows.add(flows)
            events.add(said)
            events.write(at_least=SEGMENT_EVENTS // 2)
        with state.database.transaction():
            events.commit()
        state.rollups.keep_up(rollups.ALL)  # As `detect` and `watch` do.
        state.incidents.put(_incidents(originals))


def _channels(scratch: Path) -> pl.DataFrame:
    """The simulated office's scored channels on other hosts, as many as a directory keeps."""
    office = pl.read_parquet(scratch / "state" / "rollups" / "channels.parquet")
    many = office.sample(2 * MAX_CHANNELS, with_replacement=True, seed=0)
    hosts = pl.int_range(pl.len(), dtype=pl.Int64) % HOSTS + to_number("10.0.0.0")
    return many.with_columns(src_ip=hosts.cast(ADDRESS))


def _incidents(originals: list[Incident]) -> Iterator[Incident]:
    """The simulated office's incidents, with their evidence and pictures, on other hosts."""
    random = Random(0)
    for number in range(INCIDENTS):
        original = random.choice(originals)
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
def console(folder: Path) -> Iterator[tuple[str, str, int]]:
    """The address, token and process id of a console in a process of its own."""
    command = [*TOCSIN, "serve", "--state", folder, "--listen", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            link = re.fullmatch(r"(.*)/\?token=(.*)\n", process.stdout.readline())
            yield *link.groups(), process.pid
        finally:
            process.terminate()


def milliseconds(url: str, token: str, method: str = "GET", body: object = None) -> float:
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
    request = Request(url, body and json.dumps(body).encode(), headers, method=method)
    opener, started = build_opener(ProxyHandler({})), time.perf_counter()
    with opener.open(request) as response:
        response.read()
    return 1000 * (time.perf_counter() - started)


def _ids(folder: Path) -> dict[str, str]:
    """What the paths refer to. Findings may be folded, so their own ids will not do."""
    with State(folder) as state:
        ask = state.database.value
        largest = ask("SELECT id FROM intrusions ORDER BY size DESC")
        told_as = "SELECT told_as FROM stories WHERE id = ?"
        unfolded = "SELECT id FROM incidents JOIN stories USING (id) WHERE intrusion IS ? LIMIT 1"
        return {
            "middle": ask(told_as, f"{INCIDENTS // 2:012x}"),
            "busy": ask(told_as, f"{0:012x}"),
            "intrusion": largest,
            "lone": ask(unfolded, None),
            "linked": ask(unfolded, largest),
        }


def _changes(folder: Path, ids: dict[str, str]) -> Iterator[tuple[str, str, str, object]]:
    """The name, path, method and body of each change, and then of its undoing."""

    def undo() -> tuple[str, str, None]:
        return f"/api/exceptions/{len(State(folder).exceptions.history())}", "DELETE", None

    for place, id in (("", ids["lone"]), (" in the largest intrusion", ids["linked"])):
        path = f"/api/incidents/{id}"
        for word, is_attack in (("true", True), ("false", False)):
            yield f"{word}{place}", f"{path}/verdict", "POST", {"is_attack": is_attack}
            yield f"undo {word}{place}", f"{path}/verdict", "DELETE", None
        yield f"allow{place}", f"{path}/allow", "POST", None
        yield f"undo allow{place}", *undo()
    yield "allow a whole kind", "/api/exceptions", "POST", {"kind": "scan"}
    yield "undo allow a whole kind", *undo()


def _cpu_milliseconds(process: int) -> float:
    """Of the server and its SQL workers."""
    server = psutil.Process(process)
    return 1000 * sum(sum(it.cpu_times()[:4]) for it in (server, *server.children()))


def _bound(name: str) -> int:
    return VIEW_BOUND_MS if name.startswith(("view", "query")) else BOUND_MS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", default="", metavar="PATTERN", help="of the requests' names")
    parser.add_argument("--cpu", action="store_true", help="also the server's CPU time")
    options = parser.parse_args()
    if not options.folder.exists():
        build(options.folder)
    times, cpu, ids = {}, {}, _ids(options.folder)

    def measure(name: str, path: str, method: str = "GET", body: object = None) -> None:
        before = options.cpu and _cpu_milliseconds(process)
        times.setdefault(name, []).append(milliseconds(address + path, token, method, body))
        if options.cpu:
            cpu.setdefault(name, []).append(_cpu_milliseconds(process) - before)

    with console(options.folder) as (address, token, process):
        print(f"Start, up to the list of hosts: {milliseconds(f'{address}/hosts', token):,.0f} ms")
        for name, path in REQUESTS.items():
            for _ in range(options.repeats if re.search(options.only, name) else 0):
                measure(name, path.format(**ids))
        for name, *request in _changes(options.folder, ids):
            if re.search(options.only, f"change: {name.removeprefix('undo ')}"):
                measure(f"change: {name}", *request)
    labels = {name: f" ({statistics.median(own):,.0f} of CPU)" for name, own in cpu.items()}
    print_targets(
        [
            Target(f"{name}, ms{labels.get(name, '')}", statistics.median(own), _bound(name))
            for name, own in times.items()
        ]
    )
    firsts = (f"{name} ({own[0]:,.0f})" for name, own in times.items() if own[0] > _bound(name))
    print(f"\nOver the bound when first asked, in ms: {'; '.join(firsts) or 'none'}.")


if __name__ == "__main__":
    main()
