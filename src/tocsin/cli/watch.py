"""`tocsin watch`."""

import os
import signal
import sys
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated

import typer

from tocsin.cli import options
from tocsin.cli.option_groups import grouped
from tocsin.cli.terminal import limit_threads, say, text_output
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace
from tocsin.outputs.formats import BY_SUFFIX

if TYPE_CHECKING:
    from tocsin.sensor.destinations import Destination
    from tocsin.sensor.remotes import Remotes
    from tocsin.sensor.sockets import SourceSpec
    from tocsin.state.directory import State

app = typer.Typer()

_source = partial(options.option, panel="Source")
_state = partial(options.option, panel="State")
_delivery = partial(options.option, panel="Delivery")


@dataclass(frozen=True)
class SourceOptions:
    dash: Annotated[
        str | None, typer.Argument(metavar="[-]", help="Read a capture or a log on standard input.")
    ] = None
    interface: Annotated[str | None, _source("NAME", "Capture on this interface.")] = None
    bpf: Annotated[str | None, _source("BPF", "Capture only these packets.", "--filter")] = None
    user: Annotated[str | None, _source("NAME", "Run as this user once capture is open.")] = None
    follow: Annotated[Path | None, _source("PATH", "Follow a log or a folder of logs.")] = None
    listen: Annotated[str | None, _source("HOST:PORT", "Collect NetFlow, IPFIX and sFlow.")] = None
    exporter: Annotated[
        list[str] | None, _source("CIDR", "Collect only from these. Repeatable.")
    ] = None

    def origin(self) -> "SourceSpec":
        from tocsin.sensor.sockets import SourceSpec

        if self.dash not in (None, "-"):
            raise TocsinError(
                f"To watch {self.dash}, pass it on standard input as -, or as logs to --follow."
            )
        pipe, exporters = sys.stdin.fileno() if self.dash else None, tuple(self.exporter or ())
        return SourceSpec(self.interface, self.follow, self.listen, pipe, self.bpf, exporters)


@dataclass(frozen=True)
class StateOptions:
    state: Annotated[Path, _state("DIR", "Where incidents, flows and models are kept.")]
    keep_days: Annotated[
        float | None, _state("N", "Days to keep flows and incidents. At first 30.")
    ] = None
    keep_gigabytes: Annotated[float | None, _state("N", "Most to keep of flows. At first 10.")] = (
        None
    )

    def open(self, resources: ExitStack) -> "State":
        from tocsin.state.directory import State

        state = resources.enter_context(State.writing(self.state))
        limits = {"days": self.keep_days, "gigabytes": self.keep_gigabytes}
        given = {name: limit for name, limit in limits.items() if limit is not None}
        state.retention = replace(state.retention, **given)
        return state


@dataclass(frozen=True)
class DeliveryOptions:
    format: Annotated[
        options.IncidentFormat | None,
        _delivery("FORMAT", "The default is text on a terminal, else jsonl.", case_sensitive=False),
    ] = None
    output: Annotated[
        Path | None, _delivery("FILE", "Append incidents here.", "--output", "-o")
    ] = None
    report: Annotated[Path | None, _delivery("FILE.html", "On stopping, write a report.")] = None
    webhook: Annotated[
        str | None, _delivery("URL|@FILE", "Post incidents here.", envvar="TOCSIN_WEBHOOK")
    ] = None
    webhook_header: Annotated[
        list[str] | None,
        _delivery("HEADER|@FILE", '"Name: value". Repeatable. Or lines in TOCSIN_WEBHOOK_HEADER.'),
    ] = None
    notify: Annotated[
        list[str] | None,
        _delivery(
            "URL|@FILE",
            "Tell people, at an address of Apprise. Repeatable.",
            envvar="TOCSIN_NOTIFY",
        ),
    ] = None
    min_severity: Annotated[
        options.Level | None,
        _delivery(
            "SEVERITY",
            "Deliver nothing milder. For --notify, medium by default.",
            case_sensitive=False,
        ),
    ] = None
    syslog: Annotated[
        str | None, _delivery("ADDRESS", "udp://HOST:PORT, tcp://HOST:PORT or /dev/log.")
    ] = None
    metrics: Annotated[
        str | None, _delivery("[HOST:]PORT", "Serve /metrics and /health, on loopback by default.")
    ] = None

    def remotes(self) -> "Remotes":
        from tocsin.sensor.remotes import Remotes

        in_environment = os.environ.get("TOCSIN_WEBHOOK_HEADER", "") if self.webhook else ""
        headers = self.webhook_header or in_environment.strip().splitlines()
        return Remotes.read(self.webhook, headers, self.syslog, self.notify or ())

    def local_destination(self, state: "State", read: list[Path]) -> "Destination":
        from tocsin.sensor.destinations import File, StreamDestination

        if self.output is None or self.output == Path("-"):
            return StreamDestination(
                sys.stdout, self.format or ("text" if sys.stdout.isatty() else "jsonl")
            )
        refuse_to_replace(self.output, read)
        form = self.format or BY_SUFFIX.get(self.output.suffix.lower(), "jsonl")
        return File(self.output, form, state.notes)


@app.command()
@grouped()
def watch(
    source: SourceOptions,
    keeping: StateOptions,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    delivery: DeliveryOptions,
    fail_on: options.FailOn = None,
) -> None:
    """Keep detecting in live traffic, and print each incident whenever it changes."""
    from tocsin.sensor.privileges import drop_privileges
    from tocsin.sensor.sockets import open_sockets

    with ExitStack() as resources:
        stop, reload = _events_for_signals(resources)
        opened = open_sockets(source.origin(), delivery.metrics, resources)
        remotes = delivery.remotes()  # Files of secrets may be root's alone.
        if source.interface or source.listen or source.user:
            drop_privileges(source.user)
        limit_threads(given.threads)
        # These start threads as they load, so they must wait until the privileges are gone.
        from tocsin.api.detection import report_page
        from tocsin.api.watching import checked_plan, severity
        from tocsin.outputs.terminal import remarks
        from tocsin.records.finding import Severity
        from tocsin.sensor.loop import Signals
        from tocsin.sensor.service import adopt, run
        from tocsin.sources.format import Reading
        from tocsin.sources.traffic_filter import TrafficFilter

        reading = Reading.of({"threads": given.threads, **given.settings})
        concerns = TrafficFilter.of(reading).concerns
        destinations = remotes.destinations()
        plan, model = checked_plan(**judging.settings)
        state, read = keeping.open(resources), [*judging.files, *filter(None, [source.follow])]
        destinations.append(delivery.local_destination(state, read))
        in_use = [*read, *filter(None, [delivery.output])]
        page = delivery.report and resources.enter_context(text_output(delivery.report, in_use))
        if model:
            adopt(model, state)
        changes = state.incidents.changes
        signals, min_severity = Signals(stop, reload), severity(delivery.min_severity)
        rounds = run(opened, reading, plan, state, destinations, signals, min_severity)
        if not (last := deque(rounds, 1)):
            raise TocsinError("Stopped before anything had come on standard input.")
        (sensor,) = last
        for line in (*remarks(sensor.detection), reading.tally.sentence()):
            say(line)
        told = state.incidents.changed_since(changes) if page or fail_on else []
        found = [entry.incident for entry in told if concerns(entry)]
        if page:
            page.write(report_page(replace(sensor.detection, incidents=found), sensor.name))
    if fail_on and any(incident.level >= Severity[fail_on.upper()] for incident in found):
        raise typer.Exit(1)


def _events_for_signals(resources: ExitStack) -> tuple[Event, Event]:
    """One that asks for a stop, and one for a reload."""
    stop, reload = Event(), Event()
    events = {"SIGTERM": stop, "SIGINT": stop, "SIGHUP": reload}
    for number in signal.Signals:  # Windows has no SIGHUP.
        if event := events.get(number.name):
            earlier = signal.signal(number, lambda *_, event=event: event.set())
            resources.callback(signal.signal, number, earlier)
    return stop, reload
