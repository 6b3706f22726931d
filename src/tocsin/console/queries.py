"""Request parameters, which the pages and the API share."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Any

import polars as pl
from fastapi import Depends, HTTPException, Path, Request
from pydantic import BaseModel, ByteSize, ConfigDict, Field, model_validator

from tocsin.api import feedback, queue
from tocsin.api.host_names import resolve_networks
from tocsin.errors import TocsinError
from tocsin.records.address import parse_networks
from tocsin.records.flow import PROTOCOLS, STATES
from tocsin.records.selector import Selector
from tocsin.state import flow_search
from tocsin.state.directory import State
from tocsin.state.flows import PAGE_COLUMNS
from tocsin.state.incidents import Entry, Filter, Order
from tocsin.state.leading_flows import leading_page
from tocsin.triage.allow_list import Allowance
from tocsin.triage.extent import Exemption

MAX_FLOWS = 10_000
MAX_PREVIEWED = 100
QUICK_FLOWS = 2_000_000


def _directory(request: Request) -> State:
    state: State = request.app.state.directory
    return state


Directory = Annotated[State, Depends(_directory)]


def _entry(state: Directory, id: Annotated[str, Path(description="The incident's id.")]) -> Entry:
    if entry := state.incidents.get(id):
        return entry
    raise HTTPException(404, f'No incident has the id "{id}". It may have passed retention.')


PathIncident = Annotated[Entry, Depends(_entry)]


class Parameters(BaseModel):
    """Unknown parameters are refused: ignoring a typo would widen a search or an exception."""

    model_config = ConfigDict(extra="forbid", str_strip_whitespace=True, str_max_length=2000)

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, given: Any) -> Any:
        """Drop the empty fields that an HTML form sends."""
        if not isinstance(given, dict):
            return given
        return {key: it for key, it in given.items() if it != [""] and str(it).strip()}


class Search(Parameters):
    host: str | None = Field(None, description="An address, network or name, on either side.")
    since: str | None = Field(None, description="An ISO time. It is UTC unless it names a zone.")
    until: str | None = Field(None, description="Likewise. A date includes that day.")


class IncidentSearch(Search):
    show: str = Field("unreviewed", description=f"One of {', '.join(queue.VIEWS)}.")
    kind: list[str] = Field([], description="Such as scan. Repeatable.")
    severity: list[str] = Field([], description="Such as high. Repeatable.")
    text: str = Field("", description="Part of the summary, id, kind, names, users or notes.")
    exception: int | None = Field(None, ge=1, le=10**9, description="Only those that it hides.")
    intrusion: str | None = Field(None, description="Only those of the intrusion with this id.")
    order: Order = Field("worst", description="worst or newest first.")
    offset: int = Field(0, ge=0, le=10**9, description="Incidents to pass over.")
    limit: int = Field(50, ge=1, le=1000, description="At most 1,000.")

    def wanted(self, state: State) -> Filter:
        return queue.wanted(state, **self.model_dump(exclude={"order", "offset", "limit"}))

    def find(self, state: State) -> tuple[list[Entry], int]:
        """A page, and how many incidents there are in all. A short page saves counting them."""
        wanted = self.wanted(state)
        entries = state.incidents.page(wanted, self.order, self.offset, self.limit)
        if len(entries) < self.limit and (entries or not self.offset):
            return entries, self.offset + len(entries)
        return entries, state.incidents.count(wanted)


class FlowConditions(Search):
    peer: str | None = Field(None, description="Likewise, on the other side.")
    port: int | None = Field(None, ge=0, le=65_535, description="On either side.")
    protocol: str | None = Field(None, description="Such as tcp.")
    name: str | None = Field(None, description="Part of the server's name.")
    incident: str | None = Field(None, description="Only the flows of the incident with this id.")
    service: str | None = Field(None, description="The application protocol, such as ssh or ssl.")
    state: str | None = Field(None, description="Zeek's connection state, such as SF, S0 or REJ.")
    min_size: ByteSize | None = Field(None, le=10**18, description="Of both sides, such as 10 MB.")
    max_size: ByteSize | None = Field(None, le=10**18, description="Likewise.")
    order: flow_search.FlowOrder = Field(
        "newest", description="newest first, or by size (largest first), state or service."
    )

    def wanted(self, state: State) -> flow_search.FlowFilter:
        selector, (since, until) = self._selector(state), queue.between(self.since, self.until)
        wanted = flow_search.FlowFilter(selector)
        if self.incident:
            wanted = state.flows.search_for(_entry(state, self.incident)).narrowed(selector.flows())
        wanted = wanted.narrowed(*self._conditions(), since=since, until=until)
        return replace(wanted, order=self.order)

    def _conditions(self) -> Iterator[pl.Expr]:
        if self.name:
            yield pl.col("server_name").str.contains(self.name.lower(), literal=True)
        if self.service:  # Zeek lists several with commas.
            services = pl.col("service").cast(pl.String)
            yield services.str.contains(f"(^|,){pl.escape_regex(self.service.lower())}(,|$)")
        if self.state:
            if self.state.upper() not in STATES:
                choices = ", ".join(STATES)
                raise TocsinError(f'There is no state "{self.state}". Choose from {choices}.')
            yield pl.col("state") == self.state.upper()
        if self.min_size is not None:
            yield flow_search.SIZE.ge(int(self.min_size))
        if self.max_size is not None:
            yield flow_search.SIZE.le(int(self.max_size))

    def _selector(self, state: State) -> Selector:
        protocols = (self.protocol.lower(),) if self.protocol else ()
        if not set(protocols) <= set(PROTOCOLS):
            raise TocsinError(f'There is no protocol "{self.protocol}". Try tcp, udp or icmp.')
        hosts, peers = (
            parse_networks(resolve_networks(state, it)) for it in (self.host, self.peer)
        )
        ports = () if self.port is None else (self.port,)
        return Selector(tuple(map(str, hosts)), tuple(map(str, peers)), protocols, ports)


class FlowDownload(FlowConditions):
    offset: int = Field(0, ge=0, le=10**9, description="Flows to pass over.")
    limit: int | None = Field(None, ge=1, le=MAX_FLOWS, description="Without it, all of them.")


class FlowSearch(FlowConditions):
    offset: int = Field(0, ge=0, le=10**9, description="Flows to pass over.")
    limit: int = Field(100, ge=1, le=MAX_FLOWS, description=f"At most {MAX_FLOWS:,}.")


class FlowPage(FlowSearch):
    whole: bool = False

    def shown(self, state: State, after: datetime | None) -> tuple[pl.DataFrame, int, bool]:
        """A page, a count, and whether older flows would change the page.

        With `after`, only the flows that began after that time are sure to be searched.
        """
        wanted, last = self.wanted(state), self.offset + self.limit
        leading = leading_page(state.rollups, wanted, self.limit, self.offset)
        if after:
            wanted = wanted.narrowed(pl.col("start") > after, since=after)
        if leading is not None:
            shown = self.offset + len(leading) if len(leading) else 0
            return leading, max(state.flows.count(wanted), shown), False
        found = state.flows.page(wanted, self.limit, self.offset, PAGE_COLUMNS)
        total = total_of(state, wanted, found, self.limit, self.offset)
        return found, total, bool(after) and (total <= last or self.order != "newest")

    def quick_period_start(self, state: State) -> datetime | None:
        """The start of the period to search first, or None to search everything at once."""
        if self.whole or self.incident:
            return None
        selector = self._selector(state)
        if any(it.num_addresses == 1 for it in parse_networks(selector.sources + selector.targets)):
            return None
        newer = 0
        for segment in state.flows.segments(*queue.between(self.since, self.until)):
            if newer >= QUICK_FLOWS:
                return datetime.fromtimestamp(segment.newest, UTC)
            newer += segment.flows
        return None


def total_of(
    state: State, wanted: flow_search.FlowFilter, page: pl.DataFrame, limit: int, offset: int = 0
) -> int:
    """The number of matching flows. A page that is not full gives it without a count."""
    if page.height < limit and (page.height or not offset):
        return offset + page.height
    return state.flows.count(wanted)


@dataclass(frozen=True)
class Preview:
    exception: Allowance | Exemption
    hidden: list[Entry]  # The worst of the stored incidents that it would hide.
    has_more: bool

    @classmethod
    def of(cls, exception: Allowance | Exemption, state: State) -> "Preview":
        hidden = state.exceptions.would_hide(exception, MAX_PREVIEWED + 1)
        return cls(exception, hidden[:MAX_PREVIEWED], len(hidden) > MAX_PREVIEWED)


class Conditions(Parameters):
    """An exception hides the incidents that meet all of its conditions."""

    kind: str | None = Field(None, description="Such as scan.")
    source: str | None = Field(
        None, description="An address, network or host's name that holds all the accused."
    )
    target: str | None = Field(None, description="One that holds all the targets.")
    address: str | None = Field(None, description="One that holds either side.")
    domain: str | None = Field(None, description="With the names below it.")
    port: int | None = Field(None, ge=0, le=65_535, description="The incident's only port.")
    reason: str = Field("", description="Why, for whoever comes next.")

    def allowance(self, state: State) -> Allowance:
        return feedback.exception(state, **self.model_dump())


class Remark(Parameters):
    note: str = Field("", description="Why, for whoever comes next.")
    seen: str | None = Field(
        None, description="The ETag of the incident. If it has changed since, nothing is done."
    )

    def checked(self, state: State, entry: Entry) -> Entry:
        """Reload the entry and check its ETag. Call it in the transaction that changes it."""
        now = _entry(state, entry.id)
        if self.seen and self.seen.strip('"') != now.version:
            is_reviewed = now.verdict is not None or now.allowed_by is not None
            what = f"is now marked {now.standing[0]}" if is_reviewed else "has changed"
            raise HTTPException(409, f"Incident {now.id} {what}. Nothing was done: look again.")
        return now


class Permission(Remark):
    alone: bool = Field(False, description="Do nothing if it would hide other stored incidents.")


class Judgement(Remark):
    is_attack: bool = Field(description="True for a real attack, false for a false alarm.")
    label: str = Field("", description="The type of attack, to train on.")
