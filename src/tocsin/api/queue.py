"""`tocsin.incidents`: choosing among the incidents of a state directory."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import date, datetime, timedelta
from os import PathLike
from typing import Any

from tocsin.api.host_names import resolve_networks
from tocsin.errors import TocsinError
from tocsin.kinds import declared
from tocsin.records.finding import Severity
from tocsin.sources.traffic_filter import parse_moment
from tocsin.state.directory import State
from tocsin.state.incidents import EVERYTHING, ORDERS, Entry, Filter, Order

Time = datetime | str | None

VIEWS = {
    "unreviewed": Filter(verdict="none"),
    "true": replace(EVERYTHING, verdict="true"),
    "false": replace(EVERYTHING, verdict="false"),
    "allowed": replace(EVERYTHING, allowed=True),
    "all": EVERYTHING,
}
SEVERITIES = tuple(map(str, reversed(Severity)))


def incidents(
    state: str | PathLike[str], order: Order = "worst", limit: int | None = None, **filters: Any
) -> list[Entry]:
    """List stored incidents: by default, those that wait for review.

    Args:
        state: The state directory.
        order: The sort order.
        limit: The maximum number of incidents.
        **filters: `show` (unreviewed, true, false, allowed or all), `kind`, `severity`, `host`,
            `since`, `until`, `text`, `exception` and `intrusion`.
    """
    with State(state) as opened:
        return opened.incidents.page(
            wanted(opened, **filters), one_of("order", order, ORDERS), limit=limit
        )


def wanted(
    state: State,
    show: str = "unreviewed",
    kind: str | Iterable[str] = (),
    severity: str | Iterable[str] = (),
    host: str | None = None,
    since: Time = None,
    until: Time = None,
    text: str = "",
    exception: int | None = None,
    intrusion: str | None = None,
) -> Filter:
    """Build a filter on stored incidents from a user's words.

    `host` is an address, a network or a name. `text` is searched for in the summary, id, kind, host
    names, users and notes. `exception` and `intrusion` select the incidents of one.
    """
    start, end = between(since, until)
    return replace(
        VIEWS[one_of("view", show, VIEWS)],
        kinds=_some_of("kind", kind, kinds(state)) if kind else (),
        severities=_some_of("severity", severity, SEVERITIES),
        host=resolve_networks(state, host) or None,
        since=start,
        until=end,
        text=text,
        exception=exception,
        intrusion=intrusion,
    )


def kinds(state: State) -> list[str]:
    """The kinds of incident: the declared ones, and those that plug-ins have stored."""
    return list(dict.fromkeys([*declared(), *state.incidents.kinds()]))


def between(since: Time, until: Time) -> tuple[datetime | None, datetime | None]:
    """Parse a period. A date as `until` includes that day."""
    start, end = parse_moment(since), parse_moment(until)
    if end and _is_date(until):
        end += timedelta(hours=23, minutes=59, seconds=59, microseconds=999_999)
    if start and end and start >= end:
        raise TocsinError(f"The period must end ({until}) after it begins ({since}).")
    return start, end


def _is_date(time: Time) -> bool:
    try:
        date.fromisoformat(str(time).strip())
    except ValueError:
        return False
    return True


def one_of(what: str, word: str, choices: Collection[str]) -> Any:
    if (plain := str(word).strip().lower()) not in choices:
        raise TocsinError(f'There is no {what} "{word}". Choose from {", ".join(choices)}.')
    return plain


def _some_of(what: str, words: str | Iterable[str], choices: Collection[str]) -> tuple[str, ...]:
    texts = [words] if isinstance(words, str) else words
    return tuple(one_of(what, word, choices) for text in texts for word in text.split(","))
