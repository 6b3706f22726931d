"""`tocsin watch`."""

import signal
import sys
from collections import deque
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tocsin.cli import options
from tocsin.cli.groups import grouped
from tocsin.cli.terminal import limit_threads, say, text_output
from tocsin.errors import TocsinError
from tocsin.files import refuse_to_replace
from tocsin.outputs.formats import BY_SUFFIX

if TYPE_CHECKING:
    from tocsin.sensor.destinations import Destination
    from tocsin.state.directory import State

app = typer.Typer()


def _option(panel: str, metavar: str, help: str, *names: str, **more: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel, **more)


Dash = Annotated[
    str | None, typer.Argument(metavar="[-]", help="Read a capture or a log on standard input.")
]
Folder = Annotated[Path, _option("State", "DIR", "Where incidents, flows and models are kept.")]
Days = Annotated[
    float | None, _option("State", "N", "Days to keep flows and incidents. At first 30.")
]
Gigabytes = Annotated[float | None, _option("State", "N", "Most to keep of flows. At first 10.")]
Interface = Annotated[str | None, _option("Source", "NAME", "Capture on this interface.")]
Bpf = Annotated[str | None, _option("Source", "BPF", "Capture only these packets.", "--filter")]
User = Annotated[str | None, _option("Source", "NAME", "Run as this user once capture is open.")]
Follow = Annotated[Path | None, _option("Source", "PATH", "Follow a log or a folder of logs.")]
Listen = Annotated[str | None, _option("Source", "HOST:PORT", "Collect NetFlow, IPFIX and sFlow.")]
Exporters = Annotated[
    list[str] | None,
    _option("Source", "CIDR", "Collect only from these. Repeatable.", "--exporter"),
]
Format = Annotated[
    options.IncidentFormat | None,
    _option(
        "Delivery",
        "FORMAT",
        "The default is text on a terminal, else jsonl.",
        "--format",
        case_sensitive=False,
    ),
]
Output = Annotated[
    Path | None, _option("Delivery", "FILE", "Append incidents here.", "--output", "-o")
]
Report = Annotated[Path | None, _option("Delivery", "FILE.html", "On stopping, write a report.")]
Webhook = Annotated[
    str | None, _option("Delivery", "URL", "Post incidents here.", envvar="TOCSIN_WEBHOOK")
]
Syslog = Annotated[
    str | None, _option("Delivery", "ADDRESS", "udp://HOST:PORT, tcp://HOST:PORT or /dev/log.")
]
Metrics = Annotated[
    str | None,
    _option("Delivery", "[HOST:]PORT", "Serve /metrics and /health, on loopback by default."),
]


@app.command()
@grouped()
def watch(
    state: Folder,
    judging: options.DetectionOptions,
    given: options.InputOptions,
    dash: Dash = None,
    interface: Interface = None,
    capture_filter: Bpf = None,
    user: User = None,
    follow: Follow = None,
    listen: Listen = None,
    exporters: Exporters = None,
    form: Format = None,
    output: Output = None,
    report: Report = None,
    webhook: Webhook = None,
    syslog: Syslog = None,
    metrics: Metrics = None,
    keep_days: Days = None,
    keep_gigabytes: Gigabytes = None,
    fail_on: options.FailOn = None,
) -> None:
    """Keep detecting in live traffic, and print each incident whenever it changes."""
    from tocsin.sensor.opening import Origin, open_sockets
    from tocsin.sensor.privileges import drop_privileges

    if dash not in (None, "-"):
        raise TocsinError(
            f"To watch {dash}, pass it on standard input as -, or as logs to --follow."
        )
    pipe = sys.stdin.fileno() if dash else None
    origin = Origin(interface, follow, listen, pipe, capture_filter, tuple(exporters or ()))
    read = [*judging.files, *filter(None, [follow])]
    output = None if output == Path("-") else output
    if output:
        refuse_to_replace(output, read)
    with ExitStack() as resources:
        stop, reload = _events_for_signals(resources)
        opened = open_sockets(origin, metrics, resources)
        if interface or listen or user:
            drop_privileges(user)
        limit_threads(given.threads)
        from tocsin.api.detection import report_page
        from tocsin.api.watching import checked_plan, remote_destinations
        from tocsin.outputs.terminal import remarks
        from tocsin.records.finding import Severity
        from tocsin.sensor.loop import Signals
        from tocsin.sensor.running import adopt, run
        from tocsin.sources.format import Reading
        from tocsin.sources.narrowing import Narrowing
        from tocsin.state.directory import State

        reading = Reading(threads=given.threads or Reading.threads, **given.settings)
        concerns = Narrowing.of(reading).concerns
        destinations = remote_destinations(webhook, syslog)
        plan, model = checked_plan(**judging.settings)
        kept = resources.enter_context(State.writing(state))
        limits = {"days": keep_days, "gigabytes": keep_gigabytes}
        kept.retention = replace(
            kept.retention, **{k: n for k, n in limits.items() if n is not None}
        )
        if model:
            adopt(model, kept)
        destinations.append(_local_destination(output, form, kept))
        page = report and resources.enter_context(
            text_output(report, [*read, *filter(None, [output])])
        )
        changes = kept.incidents.changes
        rounds = run(opened, reading, plan, kept, destinations, Signals(stop, reload))
        if not (last := deque(rounds, 1)):
            raise TocsinError("Stopped before anything had come on standard input.")
        (sensor,) = last
        for line in (*remarks(sensor.detection), reading.tally.sentence()):
            say(line)
        told = kept.incidents.told_since(changes) if page or fail_on else []
        found = [entry.incident for entry in told if concerns(entry)]
        if page:
            page.write(report_page(replace(sensor.detection, incidents=found), sensor.name))
    if fail_on and any(incident.level >= Severity[fail_on.upper()] for incident in found):
        raise typer.Exit(1)


def _local_destination(output: Path | None, form: str | None, state: "State") -> "Destination":
    from tocsin.sensor.destinations import File, Stream

    if output:
        return File(output, form or BY_SUFFIX.get(output.suffix.lower(), "jsonl"), state.notes)
    return Stream(sys.stdout, form or ("text" if sys.stdout.isatty() else "jsonl"))


def _events_for_signals(resources: ExitStack) -> tuple[Event, Event]:
    """One that asks for a stop, and one for a reload."""
    stop, reload = Event(), Event()
    events = {"SIGTERM": stop, "SIGINT": stop, "SIGHUP": reload}
    for number in signal.Signals:  # Windows has no SIGHUP.
        if event := events.get(number.name):
            earlier = signal.signal(number, lambda *_, event=event: event.set())
            resources.callback(signal.signal, number, earlier)
    return stop, reload
