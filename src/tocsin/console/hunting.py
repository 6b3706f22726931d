"""The pages for an investigation: hosts, one host, the views, events and SQL."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime
from typing import Annotated, Any
from urllib.parse import urlencode

import polars as pl
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import Field

from tocsin.api import queue
from tocsin.api.host_names import resolve_networks
from tocsin.api.hunting import hosts_in, view_in
from tocsin.console.pages import FLOWS_SHOWN, read_pulse
from tocsin.console.queries import Directory, Parameters, Search
from tocsin.console.rendering import TEMPLATES, render
from tocsin.hunting.host_risk import MAX_INCIDENTS
from tocsin.hunting.profile import profile
from tocsin.hunting.scope import Scope
from tocsin.hunting.sql_worker import SqlWorkers
from tocsin.hunting.tables import tables
from tocsin.hunting.views import VIEWS, HuntView
from tocsin.outputs import events as event_tables
from tocsin.outputs.rankings import format_rows, in_words
from tocsin.records.address import Prefix, parse_networks, within
from tocsin.records.events.event_type import EventType
from tocsin.records.events.known import event_type, event_types
from tocsin.records.selector import Selector
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.directory import State
from tocsin.state.flow_search import FlowFilter as FlowSearch
from tocsin.state.flows import PAGE_COLUMNS
from tocsin.state.incidents import EVERYTHING, Entry

INCIDENTS_SHOWN, EVENTS_OF_EACH_TYPE = 10, 20
MAX_OFFSET = 1_000_000

router = APIRouter(include_in_schema=False, dependencies=[Depends(read_pulse)])
TEMPLATES.globals |= {"HUNTS": VIEWS, "in_words": in_words, "event_types": event_types}
TEMPLATES.globals["MAX_INCIDENTS"] = MAX_INCIDENTS
_pool = ThreadPoolExecutor(thread_name_prefix="tocsin-hunting")


class Listing(Search):
    offset: int = Field(0, ge=0, le=MAX_OFFSET)
    limit: int = Field(50, ge=1, le=1000)

    def scope(self, state: State) -> Scope:
        since, until = queue.between(self.since, self.until)
        return Scope(state, TrafficFilter(since, until, _networks(state, self.host)))


class HostSearch(Listing):
    text: str = ""


class EventSearch(Listing):
    type: str | None = None
    peer: str | None = None
    port: int | None = Field(None, ge=0, le=65_535)
    text: str = ""

    def where(
        self, type: EventType, hosts: tuple[Prefix, ...], peers: tuple[Prefix, ...]
    ) -> pl.Expr:
        def has(column: str, networks: tuple[Prefix, ...]) -> pl.Expr:
            return within(pl.col(column), networks) if networks else pl.lit(True)

        one, other = type.hosts[0], type.hosts[-1]
        terms = [has(one, hosts) & has(other, peers) | has(other, hosts) & has(one, peers)]
        if self.port is not None:
            ports = pl.col("^(src|dst)_port$") == self.port
            terms.append(pl.any_horizontal(pl.lit(False), ports))
        if self.text:
            texts = pl.col(pl.String).str.contains_any([self.text], ascii_case_insensitive=True)
            terms.append(pl.any_horizontal(pl.lit(False), texts))
        return pl.all_horizontal(terms)


class Sql(Parameters):
    sql: str = Field("", max_length=8_000)


@router.get("/hosts")
def hosts(request: Request, state: Directory, search: Annotated[HostSearch, Query()]) -> Response:
    found = hosts_in(search.scope(state), request.app.state.owners)
    if search.text:
        words = pl.col("names", "users").list.join(" "), pl.col(pl.String)
        said = pl.concat_str(words, separator=" ", ignore_nulls=True).str.to_lowercase()
        found = found.filter(said.str.contains(search.text.lower(), literal=True))
    rows = found.slice(search.offset, search.limit).to_dicts()
    return render(request, "hosts", search=search, rows=rows, total=found.height)


@router.get("/hosts/{text:path}")
def host(request: Request, state: Directory, text: str) -> Response:
    """One host's page. A name that several addresses have had gives a list of them instead."""
    if len(networks := _networks(state, text.strip())) != 1:
        return hosts(request, state, HostSearch.model_validate({"host": text}))
    (network,) = networks
    address = str(network[0] if network.num_addresses == 1 else network)
    its_flows = FlowSearch(Selector(sources=(str(network),)))
    flows = _pool.submit(state.flows.page, its_flows, FLOWS_SHOWN, 0, PAGE_COLUMNS)
    involved, scope = replace(EVERYTHING, host=address), Scope(state).about(network)
    entries = _pool.submit(state.incidents.page, involved, limit=INCIDENTS_SHOWN)
    total = _pool.submit(state.incidents.count, involved)
    found, owners = scope.answer(profile), request.app.state.owners

    def shown(rows: pl.DataFrame, column: str = "dst_ip") -> list[dict[str, Any]]:
        return format_rows(owners.added(rows, column, scope.outside(column))).to_dicts()

    known = shown(found.hosts, "address") if network.num_addresses == 1 else []
    timeline: list[tuple[datetime, Entry | None, dict[str, Any]]] = [
        (it["first_seen"], None, it) for it in format_rows(found.timeline).to_dicts()
    ]
    timeline += [(it.start, it, {}) for it in entries.result()]
    sums = pl.col("sent", "received", "^flows_.*$").sum()
    named = (it.names[address] for it in entries.result() if address in it.names)
    return render(
        request,
        "host",
        address=address,
        host=next(iter(known), None),
        names=dict.fromkeys([*(known[0]["names"] if known else ()), *named]),
        totals=found.hosts.select(sums, pl.min("first_seen"), pl.max("last_seen")).to_dicts()[0],
        peers=found.peers,
        by_bytes=shown(found.by_bytes, "peer"),
        by_count=shown(found.by_count, "peer"),
        services=found.services.to_dicts(),
        reached=shown(found.reached),
        downloads=[_with_links(it, VIEWS["downloads"]) for it in shown(found.downloads)],
        logins=[_with_links(it, VIEWS["logins"]) for it in shown(found.logins)],
        timeline=sorted(timeline, key=lambda it: it[0]),
        entries=entries.result(),
        total=total.result(),
        flows=flows.result().to_dicts(),
    )


@router.get("/hunt")
@router.get("/hunt/{name}")
def hunt(request: Request, state: Directory, search: Annotated[Listing, Query()]) -> Response:
    if not (view := VIEWS.get(request.path_params.get("name", "channels"))):
        raise HTTPException(404, f"There is no such view. Choose from {', '.join(VIEWS)}.")
    last = search.offset + search.limit
    found = view_in(search.scope(state), view, last + 1, request.app.state.owners)
    rows = [_with_links(row, view) for row in found.slice(search.offset, search.limit).to_dicts()]
    return render(request, "hunt", view=view, search=search, rows=rows, has_more=len(found) > last)


@router.get("/events")
def events(request: Request, state: Directory, search: Annotated[EventSearch, Query()]) -> Response:
    """The newest events of one type or, without a type, a few of each."""
    asked, peers = search.scope(state).asked, _networks(state, search.peer)
    types = [event_type(search.type)] if search.type else list(event_types().values())
    offset, limit = (search.offset, search.limit) if search.type else (0, EVENTS_OF_EACH_TYPE)

    def newest(type: EventType) -> tuple[EventType, list[dict[str, Any]], bool]:
        where, last = search.where(type, asked.hosts, peers), offset + limit
        found = state.events.find(
            type, asked.hosts or peers, asked.since, asked.until, where, last + 1
        )
        page = found.slice(offset, limit)
        cells = [
            event_tables.format_cells(it, page[it.name])
            for it in type.columns
            if page[it.name].count()
        ]
        return type, pl.DataFrame(cells).to_dicts(), found.height > last

    found = [it for it in _pool.map(newest, types) if it[1]]
    return render(request, "events", search=search, found=found)


@router.get("/query")
def query(request: Request, state: Directory, asked: Annotated[Sql, Query()]) -> Response:
    workers: SqlWorkers = request.app.state.sql_workers
    workers.warm_up()
    return render(
        request,
        "query",
        tables={name: table.schema.names() for name, table in tables(Scope(state)).items()},
        **workers.run(asked.sql)._asdict() if asked.sql else {"columns": None},
    )


def _networks(state: State, text: str | None) -> tuple[Prefix, ...]:
    return parse_networks(resolve_networks(state, text))


def _with_links(row: dict[str, Any], view: HuntView) -> dict[str, Any]:
    """Add `leads`: the URLs of the row's flows and events."""
    ends = {"host": row.get("src_ip") or row.get("address"), "peer": row.get("dst_ip")}
    ends["port"] = row.get("dst_port")
    flows, said = ends, ends | {"type": view.events, "text": row.get(view.text or "")}
    if view.is_by_name and (name := row.get("domain") or row["name"]):
        flows, said = {"host": ends["host"], "name": name}, {"host": ends["host"], "text": name}
    elif view.name == "new-services":
        flows = said = {"host": row["dst_ip"], "port": row["dst_port"]}
    elif view.text in ("fingerprint", "user_agent"):
        said |= {"peer": None, "port": None}

    def address(path: str, asked: dict[str, Any]) -> str:
        return f"./{path}?{urlencode({name: it for name, it in asked.items() if it})}"

    return row | {"leads": {"Flows": address("flows", flows), "Events": address("events", said)}}
