"""`tocsin.hosts`, `tocsin.hunt` and `tocsin.query`."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import polars as pl

from tocsin.api.detection import plan
from tocsin.api.traffic import state_among
from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.hunting import channels, inventory
from tocsin.hunting.owners import Owners
from tocsin.hunting.scope import Scope
from tocsin.hunting.views import HuntView, view_named
from tocsin.outputs.rankings import format_rows
from tocsin.records.address import listed_networks
from tocsin.runtime.recording import detect_into_temporary
from tocsin.sources.format import Reading
from tocsin.sources.reading import log_losses, read_batches
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State

_JUDGING = ("model", "home", "budget", "config", "intel")


def hosts(
    *inputs: Any,
    state: File | None = None,
    mmdb: File | Iterable[File] = (),
    measurements: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """List the hosts of some traffic, riskiest first.

    Args:
        *inputs: Files, folders, globs or tables of traffic.
        state: A state directory to read, in place of inputs.
        mmdb: MaxMind DB files, which give external addresses an owner and a country.
        measurements: Give a flat table, with each host's highest level of every signal.
        **options: Those of `detect`.
    """
    owners = Owners(mmdb)
    with _opened(inputs, state, options) as scope:
        return hosts_in(scope, owners, measurements)


def hunt(
    view: str,
    *inputs: Any,
    state: File | None = None,
    limit: int | None = None,
    mmdb: File | Iterable[File] = (),
    measurements: bool = False,
    **options: Any,
) -> pl.DataFrame:
    """Rank traffic for threat hunting, whether or not it raised an incident.

    Args:
        view: The name of a ranking, such as "beacons".
        limit: The maximum number of rows.
        measurements: Add every measurement and signal to the view "channels".

    The other arguments are those of `hosts`.
    """
    wanted, owners = view_named(view), Owners(mmdb)
    if limit is not None and limit < 1:
        raise TocsinError(f"The limit must be at least 1, not {limit}.")
    with _opened(inputs, state, options) as scope:
        return view_in(scope, wanted, limit, owners, measurements)


def query(sql: str, *inputs: Any, state: File | None = None, **options: Any) -> pl.DataFrame:
    """Run one read-only SQL SELECT, and return the result as a Polars frame.

    The tables are `flows`, `hosts`, `incidents`, `channels` and one for each type of event. The
    other arguments are those of `hosts`.
    """
    with _opened(inputs, state, options) as scope:
        return pl.concat(results_in(scope, sql))


def hosts_in(scope: Scope, owners: Owners, measurements: bool = False) -> pl.DataFrame:
    found = scope.answer(inventory.inventory)
    found = inventory.with_measurements(found, scope) if measurements else found
    return format_rows(owners.added(found, "address", scope.outside("address")))


def view_in(
    scope: Scope, view: HuntView, limit: int | None, owners: Owners, measurements: bool = False
) -> pl.DataFrame:
    rows = channels.measured_channels if measurements and view.name == "channels" else view.rows
    found = scope.answer(lambda it: rows(it, limit))
    return format_rows(owners.added(found, "dst_ip", scope.outside("dst_ip")))


def results_in(scope: Scope, sql: str) -> Iterator[pl.DataFrame]:
    from tocsin.hunting.sql import select
    from tocsin.hunting.tables import tables

    return select(sql, tables(scope))


@contextmanager
def scope_of(
    inputs: Any, state: File | None, reading: Reading, judging: Mapping[str, Any]
) -> Iterator[Scope]:
    """Inputs are judged into a temporary state directory. `judging` is the arguments of `plan`."""
    asked, home = TrafficFilter.of(reading), listed_networks(judging.get("home") or ())
    with ExitStack() as stack:
        if folder := state_among(inputs, state):
            if unused := [it for it in ("model", "config", "intel") if judging.get(it)]:
                raise TocsinError(
                    f"What {folder} holds has been judged already, so --{unused[0]} has no effect. "
                    "Give it to `detect` or `watch`."
                )
        else:
            pipeline = replace(plan(**judging), threads=reading.threads)
            folder = stack.enter_context(TemporaryDirectory(prefix="tocsin-"))
            # A host is judged against the others, so `host` narrows the answer and not the traffic.
            batches = asked.insisting(read_batches(inputs, replace(reading, host=())))
            detect_into_temporary(folder, pipeline, batches)
        yield Scope(stack.enter_context(State(folder)), asked, home)


@contextmanager
def _opened(inputs: Any, state: File | None, options: dict[str, Any]) -> Iterator[Scope]:
    judging = {name: options.pop(name) for name in _JUDGING if name in options}
    reading = Reading.of(options)
    with scope_of(inputs, state, reading, judging) as scope:
        yield scope
    log_losses(reading.tally)
