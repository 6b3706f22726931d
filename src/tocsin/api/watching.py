"""`tocsin.watch`."""

import atexit
from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, BinaryIO

from tocsin.api.detection import plan
from tocsin.files import File
from tocsin.sensor.destinations import Destination, Syslog
from tocsin.sensor.loop import Signals
from tocsin.sensor.opening import Origin, open_sockets
from tocsin.sensor.planning import Plan
from tocsin.sensor.running import adopt, run
from tocsin.sensor.webhook import Webhook
from tocsin.sources.format import Reading
from tocsin.sources.narrowing import Narrowing
from tocsin.state.directory import Retention, State
from tocsin.state.incidents import Entry

if TYPE_CHECKING:
    from tocsin.learning.model import Model

_CALLER = "Python"


def watch(
    stream: BinaryIO | None = None,
    *,
    state: File,
    interface: str | None = None,
    follow: File | None = None,
    listen: str | None = None,
    capture_filter: str | None = None,
    exporters: Iterable[str] = (),
    model: "Model | File | None" = None,
    home: str | Iterable[str] = (),
    budget: float = 5,
    config: File | None = None,
    webhook: str | None = None,
    syslog: str | None = None,
    metrics: str | int | None = None,
    retention: Retention | None = None,
    stop: Event | None = None,
    **options: Any,
) -> Generator[Entry, None, None]:
    """Watch an unread pipe or file, an interface, logs or a port for flow exports.

    Yields an incident, with its `status`, each time that it changes, until the stream ends, `stop`
    is set or the iterator is closed. Changes that were not yielded by then come first next time.
    The other options are those of `detect`.
    """
    allowed = (exporters,) if isinstance(exporters, str) else tuple(exporters)
    pipe, logs = stream.fileno() if stream else None, Path(follow) if follow else None
    origin = Origin(interface, logs, listen, pipe, capture_filter, allowed)
    reading, destinations = Reading.of(options), remote_destinations(webhook, syslog)
    concerns = Narrowing.of(reading).concerns
    planned, given = checked_plan(model, home, budget, config)
    with ExitStack() as resources:
        opened = open_sockets(origin, None if metrics is None else str(metrics), resources)
        kept = resources.enter_context(State.writing(state))
        kept.retention = retention or kept.retention
        if given:
            adopt(given, kept)
        kept.outbox.subscribe(_CALLER)
        rounds = run(opened, reading, planned, kept, destinations, Signals(stop or Event()))
        atexit.register(rounds.close)  # While the threads that it waits for still run.
        resources.callback(atexit.unregister, rounds.close)
        for _ in resources.enter_context(closing(rounds)):
            while entries := kept.outbox.waiting(_CALLER, 1):
                kept.outbox.delivered(_CALLER, entries[0].revision)
                yield from filter(concerns, entries)


def checked_plan(
    model: "Model | File | None", home: str | Iterable[str], budget: float, config: File | None
) -> "tuple[Plan, Model | None]":
    """Refuse bad options before anything is stored. Return the plan, and the model as loaded."""
    if isinstance(model, str | PathLike):
        from tocsin.api.models import load

        model = load(model)
    networks = home if isinstance(home, str) else tuple(home)
    planned = partial(plan, home=networks, budget=budget, config=config)
    planned(model)
    return planned, model


def remote_destinations(webhook: str | None, syslog: str | None) -> list[Destination]:
    return [kind(address) for kind, address in ((Webhook, webhook), (Syslog, syslog)) if address]
