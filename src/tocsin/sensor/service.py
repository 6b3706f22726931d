"""Builds a sensor from its source, its destinations and its background work."""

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
from tocsin.sensor.reloading import Plan
from tocsin.sensor.sockets import OpenSockets
from tocsin.sources.format import Reading
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State

if TYPE_CHECKING:
    from tocsin.learning.model import Model


def run(
    sockets: OpenSockets,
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
        if not (source := _source(sockets, reading, state, signals.stop, running)):
            return
        health = SensorHealth(source.name)
        if sockets.metrics:
            running.enter_context(serving(health, sockets.metrics))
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
    sockets: OpenSockets, reading: Reading, state: State, stop: Event, resources: ExitStack
) -> Source | None:
    """Each kind is imported only when it is used, since packets need Numba and logs do not."""
    options, tally = sockets.options, reading.tally
    if options.follow:
        from tocsin.sensor.live.logs import Logs

        return Logs(options.follow, reading, state)
    if sockets.collector:
        from tocsin.sensor.live.collector import Collector

        exporters = parse_networks(options.exporters)
        return Collector(sockets.collector, exporters, tally, state.checkpoint.bookmark())
    if sockets.capture:
        from tocsin.sensor.live.packets import Interface

        return Interface(sockets.capture, reading)
    from tocsin.sensor.live.pipe_reader import PipeReader
    from tocsin.sensor.live.piped import piped_source

    pipe = resources.enter_context(closing(PipeReader(options.pipe or 0, tally)))
    return piped_source(pipe, reading, stop)
