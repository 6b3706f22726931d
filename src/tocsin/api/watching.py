"""`tocsin.watch`."""

import atexit
from collections.abc import Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial
from os import PathLike
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any, BinaryIO

from tocsin.api.detection import plan
from tocsin.api.queue import SEVERITIES, one_of
from tocsin.files import File
from tocsin.records.finding import Severity
from tocsin.sensor.delivery import Subscription
from tocsin.sensor.loop import Signals
from tocsin.sensor.reloading import Plan
from tocsin.sensor.remotes import Remotes
from tocsin.sensor.service import adopt, run
from tocsin.sensor.sockets import SourceSpec, open_sockets
from tocsin.sources.format import Reading
from tocsin.sources.traffic_filter import TrafficFilter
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
    intel: File | Iterable[File] = (),
    webhook: str | None = None,
    webhook_headers: Mapping[str, str] | None = None,
    notify: str | Iterable[str] = (),
    min_severity: str | None = None,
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
    origin = SourceSpec(interface, logs, listen, pipe, capture_filter, allowed)
    headers = [f"{name}: {value}" for name, value in (webhook_headers or {}).items()]
    remotes = Remotes.read(
        webhook, headers, syslog, [notify] if isinstance(notify, str) else notify
    )
    reading, destinations = Reading.of(options), remotes.destinations()
    wanted = Subscription(TrafficFilter.of(reading).concerns, severity(min_severity))
    planned, given = checked_plan(model, home, budget, config, intel)
    with ExitStack() as resources:
        opened = open_sockets(origin, None if metrics is None else str(metrics), resources)
        kept = resources.enter_context(State.writing(state))
        kept.retention = retention or kept.retention
        if given:
            adopt(given, kept)
        kept.outbox.subscribe(_CALLER)
        signals = Signals(stop or Event())
        rounds = run(opened, reading, planned, kept, destinations, signals, wanted.min_severity)
        atexit.register(rounds.close)  # While the threads that it waits for still run.
        resources.callback(atexit.unregister, rounds.close)
        for _ in resources.enter_context(closing(rounds)):
            while entries := kept.outbox.waiting(_CALLER, 1):
                (entry,) = entries
                is_wanted = wanted.wants(entry, kept.outbox.level_sent(_CALLER, entry.id))
                with kept.database.transaction():
                    kept.outbox.delivered(_CALLER, entry.revision)
                    kept.outbox.note_sent(_CALLER, entries if is_wanted else ())
                if is_wanted:
                    yield entry


def checked_plan(
    model: "Model | File | None",
    home: str | Iterable[str],
    budget: float,
    config: File | None,
    intel: File | Iterable[File] | None,
) -> "tuple[Plan, Model | None]":
    """Refuse bad options before anything is stored. Return the plan, and the model as loaded."""
    if isinstance(model, str | PathLike):
        from tocsin.api.models import load

        model = load(model)
    networks = home if isinstance(home, str) else tuple(home)
    feeds = intel if isinstance(intel, str | PathLike) else tuple(intel or ())
    planned = partial(plan, home=networks, budget=budget, config=config, intel=feeds)
    planned(model)
    return planned, model


def severity(name: str | None) -> Severity | None:
    return Severity[one_of("severity", name, SEVERITIES).upper()] if name else None
