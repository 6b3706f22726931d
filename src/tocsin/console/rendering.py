"""Renders pages from templates, and errors as HTML or JSON."""

from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse

from tocsin.api import feedback, queue
from tocsin.hunting.views import VIEWS
from tocsin.outputs.phrases import headline
from tocsin.outputs.terminal import remarks
from tocsin.outputs.web.templates import environment
from tocsin.records.address import to_text
from tocsin.records.flow import STATES
from tocsin.records.wording import service

# A page with a form shows what was wrong beside what was typed.
_FORMS = {"/": "queue", "/flows": "flows", "/allow": "allow"}
_FORMS |= {f"/{name}": name for name in ("hosts", "hunt", "events", "query")}
_FORMS |= {f"/hunt/{name}": "hunt" for name in VIEWS}

TEMPLATES = environment("tocsin.console.templates")
TEMPLATES.filters |= {
    "address": to_text,
    "clock": partial(datetime.fromtimestamp, tz=UTC),
    "fields": lambda record: {k: v for k, v in asdict(record).items() if v not in (None, "")},
    "number": "{:,}".format,
    "scope": feedback.scope,
}
TEMPLATES.globals |= {
    "SEVERITIES": queue.SEVERITIES,
    "STATES": STATES,
    "headline": headline,
    "remarks": remarks,
    "service": service,
}


def render(request: Request, name: str, status: int = 200, **values: Any) -> Response:
    def link(path: str = f".{request.scope['path']}", **changes: Any) -> str:
        """This page's address with some parameters changed, from the first row on."""
        changes = {"offset": None, "whole": None} | changes
        kept = [(k, v) for k, v in request.query_params.multi_items() if k not in changes]
        query = urlencode([(k, v) for k, v in (*kept, *changes.items()) if v])
        return f"{path}?{query}" if query else path

    shared = {"asked": request.query_params, "link": link, "problem": None, "page": name}
    # The queue's filters go with each incident that is opened from it, and come back.
    query = urlencode([(k, v) for k, v in request.query_params.multi_items() if v])
    shared["filters"] = f"?{query}" if query and name in ("queue", "incident") else ""
    shared["base"] = request.state.base  # Every link is relative to it.
    if name != "refusal":
        state = request.app.state.directory
        shared |= {"pulse": asdict(request.state.pulse), "folder": state.path}
        shared["notes"] = state.incidents.notes
        shared["kinds"] = partial(queue.kinds, state)
    return HTMLResponse(TEMPLATES.get_template(f"{name}.html").render(shared | values), status)


def refusal(request: Request, status: int, message: str) -> Response:
    path = request.scope["path"]
    if path.startswith("/api/"):
        challenge = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
        return JSONResponse({"error": message}, status, challenge)
    if status == 400 and path in _FORMS:
        return render(request, _FORMS[path], status, problem=message)
    return render(request, "refusal", status, message=message, code=status)
