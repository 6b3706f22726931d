"""Serves /metrics and /health."""

import json
import logging
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from tocsin.sensor.background import in_background
from tocsin.sensor.endpoints import name_of
from tocsin.sensor.health import SensorHealth
from tocsin.sensor.live.source import POLL_SECONDS
from tocsin.sensor.metrics import Metrics

_log = logging.getLogger(__name__)


@contextmanager
def serving(health: SensorHealth, listener: socket.socket) -> Iterator[None]:
    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            report = health.status()
            del report["metrics"]
            match self.path.partition("?")[0]:
                case "/metrics":
                    self._answer(200, CONTENT_TYPE_PLAIN_0_0_4, generate_latest(Metrics(health)))
                case "/health":
                    status = 200 if report["healthy"] else 503
                    self._answer(status, "application/json", f"{json.dumps(report)}\n".encode())
                case _:
                    self.send_error(404, "There are /metrics and /health")

        def _answer(self, status: int, kind: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", kind)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *message: Any) -> None:
            pass

    with ThreadingHTTPServer(listener.getsockname(), Handler, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listener
        listener.listen()
        in_background("metrics", lambda: server.serve_forever(POLL_SECONDS))
        _log.info(f"Metrics are at http://{name_of(listener)}/metrics, health at /health.")
        try:
            yield
        finally:
            server.shutdown()
