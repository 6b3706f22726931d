"""A local web server that stands in for a webhook's receiver."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks.sensor_rig import wait_until
from tocsin.sensor.background import in_background
from tocsin.sensor.delivery import Courier, Subscription
from tocsin.sensor.endpoints import name_of
from tocsin.sensor.health import SensorHealth


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.posts.append((self.path, self.headers, body))
        answer = self.server.answer(body)
        status, headers, text = (answer, {}, "") if isinstance(answer, int) else answer
        if status < 300:
            self.server.accepted.append(body)
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *message):
        pass


class Receiver(ThreadingHTTPServer):
    """It holds its port, but refuses connections until it is `answering`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.posts, self.accepted, self.address = [], [], name_of(self.socket)

    def answer(self, body):
        """A status, or that with headers and a body."""
        return 204


@contextmanager
def answering(receiver):
    receiver.server_activate()
    in_background("hook", lambda: receiver.serve_forever(0.02))
    try:
        yield
    finally:
        receiver.shutdown()


@contextmanager
def delivering(destination, state, min_severity=None):
    """Yields the health, and a function that keeps the courier going until a condition holds."""
    health, subscription = SensorHealth("a test"), Subscription(lambda incident: True, min_severity)
    with Courier(destination, state, health, subscription) as courier:

        def until(condition=lambda: not state.outbox.backlog(destination.name)):
            wait_until(lambda: courier.wake() or condition(), 60)

        yield health, until
