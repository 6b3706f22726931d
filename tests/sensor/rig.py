"""A sensor in this process, which goes round only when a test tells it to."""

import time
from contextlib import ExitStack, closing, contextmanager

from benchmarks.sensor_rig import ZEEK_HEADER
from tocsin.api.detection import plan
from tocsin.sensor.loop import Signals
from tocsin.sensor.service import run
from tocsin.sensor.sockets import SourceSpec, open_sockets
from tocsin.sources.format import Reading
from tocsin.state.incidents import EVERYTHING

MORNING = 1_741_078_800


class Rig:
    def __init__(self, rounds, opened, signals, state):
        self._rounds, self.opened, self.signals, self.state = rounds, opened, signals, state

    def until(self, condition):
        deadline = time.monotonic() + 120
        while next(self._rounds) and not (value := condition()):
            assert time.monotonic() < deadline, self.state.notes.get("health")
        return value

    def until_found(self, count=1):
        return self.until(lambda: len(found := self.state.incidents.page()) == count and found)

    def metric(self, name):
        return self.state.notes.get("health")["metrics"].get(name, 0)


@contextmanager
def running(state, planned=None, destinations=(), metrics=None, **origin):
    with ExitStack() as resources:
        opened, signals = open_sockets(SourceSpec(**origin), metrics, resources), Signals()
        rounds = run(opened, Reading(), planned or plan, state, destinations, signals)
        yield Rig(resources.enter_context(closing(rounds)), opened, signals, state)


def stored(state):
    return {entry.id: entry.incident for entry in state.incidents.page()}


def statuses(state):
    return [entry.status for entry in state.incidents.page(EVERYTHING)]


def probes(source="10.0.0.9", start=MORNING, ports=range(1, 200)):
    """Lines of conn.log: a port scan."""
    return [
        f"{start + port / 100:.6f}\tP{start}-{port}\t{source}\t40000\t10.0.0.1\t{port}"
        "\ttcp\t-\t0\t0\t0\tREJ\t1\t44\t1\t40\n"
        for port in ports
    ]


def append(log, lines):
    header = "" if log.exists() else ZEEK_HEADER
    with log.open("a") as file:
        file.write(header + "".join(lines))
    return log
