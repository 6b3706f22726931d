"""The web application, and the server that runs it."""

import logging
import secrets
import socket
from collections.abc import Iterable
from contextlib import closing
from ipaddress import ip_address
from os import PathLike
from threading import Thread

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

import tocsin
from tocsin.console import api, hunting, pages, validation_errors
from tocsin.console.guard import Guard
from tocsin.console.rendering import TEMPLATES, refusal
from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.hunting.host_risk import host_risks
from tocsin.hunting.owners import Owners
from tocsin.hunting.scope import Scope
from tocsin.hunting.sql_worker import QueryLimits, SqlWorkers
from tocsin.sensor.endpoints import bound_socket, host_and_port, name_of
from tocsin.state.database import StorageError
from tocsin.state.directory import State

MIN_TOKEN_LENGTH = 16
_BARE_ERRORS = {
    "Not Found": "There is nothing at this address.",
    "Method Not Allowed": "This address does not take that method.",
}

_log = logging.getLogger(__name__)


class Console:
    """Binds its port on creation, so that `link` can be shown before `run` is called."""

    def __init__(
        self,
        state: str | PathLike[str],
        listen: str = "127.0.0.1:0",
        token: str | None = None,
        names: Iterable[str] = (),
        mmdb: Iterable[File] = (),
    ) -> None:
        opened, token = State(state), token or secrets.token_hex(16)
        owners, self._state = Owners(mmdb), opened
        if len(token) < MIN_TOKEN_LENGTH or not (token.isascii() and token.isprintable()):
            raise TocsinError(f"A token must be at least {MIN_TOKEN_LENGTH} characters of ASCII.")
        listen = f"127.0.0.1:{listen}" if listen.isdecimal() else listen
        known = {host_and_port(name, 80)[0] for name in (listen, *names)}
        self._socket = bound_socket(listen, socket.SOCK_STREAM)
        self._socket.listen()
        self.address = f"http://{name_of(self._socket)}"
        self.link = f"{self.address}/?token={token}"
        if not ip_address(self._socket.getsockname()[0]).is_loopback:
            _log.warning(
                "Warning: other machines can reach this console, and HTTP shows its token to the "
                "network. Prefer an SSH tunnel, or a proxy with TLS."
            )
        app = application(opened, Guard(token, known), owners)
        self._sql_workers = app.state.sql_workers
        # An access log would hold the token.
        settings = uvicorn.Config(app, log_config=None, access_log=False, server_header=False)
        self._server = uvicorn.Server(settings)

    def run(self) -> None:
        # The first reading of all incidents is slow, so it is not left to the first visitor.
        Thread(target=host_risks, args=[Scope(self._state)], daemon=True).start()
        with closing(self._sql_workers):
            self._server.run([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True


def application(state: State, guard: Guard, owners: Owners | None = None) -> FastAPI:
    app = FastAPI(
        title="Tocsin",
        version=tocsin.__version__,
        openapi_url="/api/openapi.json",
        docs_url=None,  # FastAPI's own pages load their scripts from a CDN.
        redoc_url=None,
        redirect_slashes=False,  # It would lead out of the guard's session path.
    )
    for name in TEMPLATES.list_templates(["html"]):
        TEMPLATES.get_template(name)  # Compiled now, so that no first visit waits for it.
    app.state.directory, app.state.owners = state, owners or Owners()
    app.state.sql_workers = SqlWorkers(state.path, QueryLimits())
    app.middleware("http")(guard)
    app.include_router(api.router)
    app.include_router(pages.router)
    app.include_router(hunting.router)
    app.mount("/static", StaticFiles(packages=[("tocsin.console", "static")]))
    for kind in (TocsinError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _explained)
    return app


def _explained(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(request, error.status_code, _BARE_ERRORS.get(error.detail, error.detail))
    message = str(error)
    if isinstance(error, RequestValidationError):
        message = validation_errors.sentence(error.errors()[0])
    return refusal(request, 503 if isinstance(error, StorageError) else 400, message)
