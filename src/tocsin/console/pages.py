"""The pages. They only read: their buttons call the API."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request, Response

from tocsin.api import feedback
from tocsin.api.queue import VIEWS
from tocsin.console.health import health, pulse
from tocsin.console.queries import (
    Conditions,
    Directory,
    FlowPage,
    IncidentSearch,
    PathIncident,
    Preview,
    total_of,
)
from tocsin.console.rendering import render
from tocsin.errors import TocsinError
from tocsin.outputs.web.templates import stylesheet
from tocsin.state.incidents import Filter
from tocsin.triage.intrusions import MAX_LISTED

FLOWS_SHOWN = 20
MAX_INTRUSIONS_SHOWN = 3

_pool = ThreadPoolExecutor(thread_name_prefix="tocsin-console")


def read_pulse(request: Request, state: Directory) -> None:
    """Read the change counter before the page's data, so that the browser misses no update."""
    request.state.pulse = pulse(state)


router = APIRouter(include_in_schema=False, dependencies=[Depends(read_pulse)])


@router.get("/")
def queue(
    request: Request, state: Directory, search: Annotated[IncidentSearch, Query()]
) -> Response:
    # The headline reads every incident, and so may the search.
    waiting = _pool.submit(state.incidents.counts, "severity", VIEWS["unreviewed"])
    confirmed = _pool.submit(state.incidents.count, VIEWS["true"])
    entries, total = search.find(state)
    return render(
        request,
        "queue",
        search=search,
        entries=entries,
        total=total,
        is_filtered=search.wanted(state) not in VIEWS.values(),
        waiting=waiting.result(),
        confirmed=confirmed.result(),
        runs=state.runs.recent(1),
        intrusions=state.intrusions.waiting(MAX_INTRUSIONS_SHOWN + 1),
        max_intrusions=MAX_INTRUSIONS_SHOWN,
    )


@router.get("/incidents/{id}")
def incident(
    request: Request,
    state: Directory,
    entry: PathIncident,
    search: Annotated[IncidentSearch, Query()],
) -> Response:
    """`search` holds the filters of the queue that the incident was opened from."""
    preview = None
    with suppress(TocsinError):  # It was withdrawn.
        preview = Preview.of(feedback.exception_for(state, entry), state)
    granted = state.exceptions.history() if entry.allowed_by else []
    its_flows = state.flows.search_for(entry)
    flows = state.flows.page(its_flows, FLOWS_SHOWN)
    waiting = search.model_copy(update={"show": "unreviewed", "exception": None}).wanted(state)
    return render(
        request,
        "incident",
        entry=entry,
        preview=preview,
        conditions=feedback.narrowest_conditions(entry),
        exception=next((it for it in granted if it.number == entry.allowed_by), None),
        verdicts=state.verdicts.history(entry.id),
        following=state.incidents.following(entry, waiting, search.order),
        flows=flows.to_dicts(),
        total=total_of(state, its_flows, flows, FLOWS_SHOWN),
    )


@router.get("/intrusions")
def intrusions(request: Request, state: Directory) -> Response:
    return render(request, "intrusions", intrusions=state.intrusions.waiting(MAX_LISTED))


@router.get("/intrusions/{id}")
def intrusion(request: Request, state: Directory, id: str) -> Response:
    """A dissolved intrusion still has a page, so that the verdict behind that can be undone."""
    entries = state.incidents.page(Filter(intrusion=id), limit=MAX_LISTED)
    found = state.intrusions.get(id)
    return render(request, "intrusion_page", id=id, intrusion=found, entries=entries)


@router.get("/incidents/{id}/allow")
def allow_incident(request: Request, state: Directory, entry: PathIncident) -> Response:
    preview = Preview.of(feedback.exception_for(state, entry), state)
    return render(request, "allow", preview=preview, entry=entry)


@router.get("/flows")
def flows(request: Request, state: Directory, search: Annotated[FlowPage, Query()]) -> Response:
    after = search.quick_period_start(state)
    found, total, is_partial = search.shown(state, after)
    return render(
        request,
        "flows",
        search=search,
        flows=found.to_dicts(),
        total=total,
        counted_to=after,
        searched_to=after if is_partial else None,
    )


@router.get("/exceptions")
def exceptions(request: Request, state: Directory) -> Response:
    return render(request, "exceptions", history=state.exceptions.history()[::-1])


@router.get("/allow")
def allow(
    request: Request, state: Directory, conditions: Annotated[Conditions, Query()]
) -> Response:
    preview = Preview.of(conditions.allowance(state), state) if request.query_params else None
    return render(request, "allow", preview=preview, entry=None)


@router.get("/health")
def sensor_health(request: Request, state: Directory) -> Response:
    return render(request, "health", health=health(state))


@router.get("/api")
def reference(request: Request) -> Response:
    return render(request, "reference", schema=request.app.openapi(), origin=request.base_url)


@router.get("/static/style.css")
def shared_style() -> Response:
    return Response(stylesheet(), media_type="text/css")
