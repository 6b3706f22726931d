"""Puts a sensor together from its source, its destinations and its background work."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from threading import Event
from typing import TYPE_CHECKING

from tocsin.records.address import parse_networks
from tocsin.records.finding import Severity
from tocsin.sensor.delivery import Courier, Subscription
from tocsin.sensor.destinations import Destination
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.health_server import serving
from tocsin.sensor.live.source import Source
from tocsin.sensor.loop import Sensor, Signals
from tocsin.sensor.maintenance import run_maintenance
from tocsin.sensor.opening import OpenSockets
from tocsin.sensor.planning import Plan
from tocsin.sources.format import Reading
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State

if TYPE_CHECKING:
    from tocsin.learning.model import Model


def run(
    opened: OpenSockets,
    reading: Reading,
    plan: Plan,
    state: State,
    destinations: Sequence[Destination],
    signals: Signals,
    min_severity: Severity | None = None,
) -> Generator[Sensor, None, None]:
    """Yield the sensor after each of its rounds."""
    wanted = Subscription(TrafficFilter.of(reading).concerns, min_severity)
    with ExitStack() as running:
        if not (source := _source(opened, reading, state, signals.stop, running)):
            return
        health = SensorHealth(source.name)
        if opened.metrics:
            running.enter_context(serving(health, opened.metrics))
        couriers = [
            running.enter_context(Courier(it, state, health, wanted)) for it in destinations
        ]
        sensor = Sensor(source, plan, state, health, reading)
        running.enter_context(run_maintenance(state, lambda: sensor.pipeline, health))
        for _ in running.enter_context(closing(sensor.rounds(signals))):
            for courier in couriers:
                backlog = state.outbox.backlog(courier.name)
                health.set("outbox_waiting", backlog, destination=courier.name)
                courier.wake()
            yield sensor


def adopt(model: "Model", state: State) -> None:
    """Make the user's model active, but only once, so that a restart undoes no later promotion."""
    with state.database.transaction():
        name = state.models.add(model, "given to watch")
        if name != state.notes.get("given model") or state.models.active is None:
            state.models.promote(name, "given to watch")
            state.notes.put("given model", name)


def _source(
    opened: OpenSockets, reading: Reading, state: State, stop: Event, resources: ExitStack
) -> Source | None:
    """Each kind is imported only when it is used, since packets need Numba and logs do not."""
    origin, tally = opened.origin, reading.tally
    if origin.follow:
        from tocsin.sensor.live.logs import Logs

        return Logs(origin.follow, reading, state)
    if opened.collector:
        from tocsin.sensor.live.collector import Collector

        exporters = parse_networks(origin.exporters)
        return Collector(opened.collector, exporters, tally, state.checkpoint.bookmark())
    if opened.tap:
        from tocsin.sensor.live.packets import Interface

        return Interface(opened.tap, reading)
    from tocsin.sensor.live.pipe_reader import PipeReader
    from tocsin.sensor.live.piped import piped_source

    inlet = resources.enter_context(closing(PipeReader(origin.pipe or 0, tally)))
    return piped_source(inlet, reading, stop)
