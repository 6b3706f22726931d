"""The JSON API. The docstrings here are its published descriptions."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import polars as pl
from fastapi import APIRouter, Depends, HTTPException, Path, Query, Response
from fastapi.responses import JSONResponse, StreamingResponse
from fastapi.security import HTTPBearer
from pydantic import Field, create_model

from tocsin.api import feedback
from tocsin.console import health
from tocsin.console.queries import (
    Conditions,
    Directory,
    FlowDownload,
    FlowSearch,
    IncidentSearch,
    Judgement,
    PathIncident,
    Permission,
    Preview,
    total_of,
)
from tocsin.outputs.flows import format_flows
from tocsin.outputs.tables import csv_pieces
from tocsin.records.flow import FLOW
from tocsin.records.intrusion import Intrusion
from tocsin.state.exceptions import StoredException
from tocsin.state.incidents import Entry
from tocsin.state.verdicts import Verdict


@dataclass(frozen=True)
class Problem:
    error: str


@dataclass(frozen=True)
class StoredIncident(Entry):
    """An incident as in `--format jsonl`, with what has become of it."""

    filter: str = ""


@dataclass(frozen=True)
class Queue:
    total: int
    incidents: list[StoredIncident]


@dataclass(frozen=True)
class Hidden:
    hidden: list[StoredIncident]
    has_more: bool


@dataclass(frozen=True)
class Allowed(StoredException):
    scope: str = ""  # The conditions, in words.


_TOTAL = "X-Total-Count"
_COLUMNS: dict[str, Any] = {it.name: (Any, Field(description=it.meaning)) for it in FLOW.columns}
Flow = create_model("Flow", **_COLUMNS)
Number = Annotated[int, Path(ge=1, le=10**9, description="The exception's number.")]
VerdictNumber = Annotated[
    int | None, Query(description="Only if this is the latest verdict's number.")
]

router = APIRouter(
    prefix="/api",
    responses={"4XX": {"model": Problem, "description": "What was wrong, in a sentence."}},
    dependencies=[Depends(HTTPBearer(auto_error=False))],  # For the schema. The guard enforces it.
    generate_unique_id_function=lambda route: route.name,
)


@router.get("/incidents", response_model=Queue)
def list_incidents(state: Directory, search: Annotated[IncidentSearch, Query()]) -> Response:
    """Incidents that meet every condition, and how many there are."""
    entries, total = search.find(state)
    return JSONResponse({"total": total, "incidents": [entry.to_dict() for entry in entries]})


@router.get("/incidents/{id}", response_model=StoredIncident)
def get_incident(entry: PathIncident) -> Response:
    """One incident, with its status, verdict and exception."""
    return JSONResponse(entry.to_dict(), headers={"ETag": f'"{entry.version}"'})


@router.get("/incidents/{id}/verdicts")
def list_verdicts(state: Directory, entry: PathIncident) -> list[Verdict]:
    """Every verdict on an incident, oldest first, with those that were undone."""
    return state.verdicts.history(entry.id)


@router.post("/incidents/{id}/verdict")
def mark_incident(state: Directory, entry: PathIncident, said: Judgement) -> Verdict:
    """Mark an incident true or false."""
    with state.database.transaction():
        id = said.checked(state, entry).id
        return state.verdicts.record(id, said.is_attack, said.label, said.note)


@router.delete("/incidents/{id}/verdict", status_code=204)
def undo_verdict(state: Directory, entry: PathIncident, number: VerdictNumber = None) -> None:
    """Take back the verdict. The one before it, if any, stands again."""
    with state.database.transaction():
        standing = [it.number for it in state.verdicts.history(entry.id) if not it.undone]
        if number is not None and [number] != standing[-1:]:
            message = f"Someone has judged {entry.id} since, or undone this. Nothing was undone."
            raise HTTPException(409, message)
        state.verdicts.undo(entry.id)


@router.post("/incidents/{id}/allow", response_model=Allowed)
def allow_incident(state: Directory, entry: PathIncident, said: Permission | None = None) -> Any:
    """Hide an incident and its repeats: the same hosts and services, and no more severe."""
    said = said or Permission.model_validate({})
    with state.database.transaction():
        exception = feedback.exception_for(state, said.checked(state, entry), said.note)
        if said.alone and any(it.id != entry.id for it in state.exceptions.would_hide(exception)):
            error = "That would hide other incidents too. Nothing was done."
            return JSONResponse({"error": error, "preview": f"./incidents/{entry.id}/allow"}, 409)
        return _in_words(feedback.allow(state, exception))


@router.get("/intrusions", response_model=list[Intrusion])
def list_intrusions(
    state: Directory, limit: Annotated[int, Query(ge=1, le=1000, description="At most 1,000.")] = 50
) -> Response:
    """The intrusions that have an incident to review, worst first."""
    return JSONResponse([it.to_dict() for it in state.intrusions.waiting(limit)])


@router.get("/exceptions")
def list_exceptions(state: Directory) -> list[Allowed]:
    """Every exception, oldest first, with those that were undone."""
    return list(map(_in_words, state.exceptions.history()))


@router.get("/exceptions/preview", response_model=Hidden)
def preview_exception(state: Directory, conditions: Annotated[Conditions, Query()]) -> Response:
    """The worst 100 of the stored incidents that an exception would hide. Nothing is changed."""
    preview = Preview.of(conditions.allowance(state), state)
    hidden = [entry.to_dict() for entry in preview.hidden]
    return JSONResponse({"hidden": hidden, "has_more": preview.has_more})


@router.post("/exceptions")
def add_exception(state: Directory, conditions: Conditions) -> Allowed:
    """Hide the incidents, stored and still to come, that meet every condition."""
    return _in_words(feedback.allow(state, conditions.allowance(state)))


@router.delete("/exceptions/{number}", status_code=204)
def undo_exception(state: Directory, number: Number) -> None:
    """Take back an exception. The stored incidents that it hid return."""
    state.exceptions.undo(number)


@router.get("/flows", response_model=list[Flow])  # type: ignore[valid-type]
def search_flows(
    state: Directory, search: Annotated[FlowSearch, Query()], response: Response
) -> list[dict[str, Any]]:
    """Stored flows that meet every condition. `X-Total-Count` says how many do."""
    wanted = search.wanted(state)
    found = state.flows.page(wanted, search.limit, search.offset)
    response.headers[_TOTAL] = str(total_of(state, wanted, found, search.limit, search.offset))
    return format_flows(found).to_dicts()


@router.get("/flows.csv", response_class=Response, responses={200: {"content": {"text/csv": {}}}})
def download_flows(state: Directory, search: Annotated[FlowDownload, Query()]) -> Response:
    """All of that search, as the CSV of `tocsin flows`, in which no cell can act as a formula."""
    wanted = search.wanted(state)
    pages = _after(state.flows.pages(wanted), search.offset)
    if search.limit:
        pages = iter([state.flows.page(wanted, search.limit, search.offset)])
    headers = {
        "Content-Disposition": "attachment; filename=flows.csv",
        _TOTAL: str(state.flows.count(wanted)),
    }
    return StreamingResponse(csv_pieces(map(format_flows, pages)), 200, headers, "text/csv")


@router.get("/pulse")
def get_pulse(state: Directory) -> health.Pulse:
    """The sensor's status, and a counter that rises with every change. Cheap enough to poll."""
    return health.pulse(state)


@router.get("/health")
def get_health(state: Directory) -> health.Health:
    """The sensor's metrics, drift, the models, the latest runs and what is stored."""
    return health.health(state)


def _after(pages: Iterator[pl.DataFrame], offset: int) -> Iterator[pl.DataFrame]:
    for page in pages:
        yield page.slice(offset)
        offset = max(offset - page.height, 0)


def _in_words(granted: StoredException) -> Allowed:
    return Allowed(**vars(granted), scope=feedback.scope(granted))
