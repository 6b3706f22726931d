import threading
from contextlib import closing

import pytest

from tests.console.samples import TOKEN, fill
from tocsin.state.directory import State


@pytest.fixture
def state(tmp_path):
    """Open for writing, as while a sensor runs."""
    with State.writing(tmp_path / "state") as state:
        fill(state)
        yield state


@pytest.fixture
def client(state):
    pytest.importorskip("fastapi")
    from fastapi.testclient import TestClient

    from tocsin.console.guard import Guard
    from tocsin.console.server import application

    app = application(State(state.path), Guard(TOKEN, ["console.example"]))
    headers = {"Authorization": f"Bearer {TOKEN}"}
    client = TestClient(app, "http://127.0.0.1:8470", headers=headers)
    with closing(client), closing(app.state.sql_workers):
        yield client


@pytest.fixture
def serve():
    """Start a console on a free port of loopback."""
    pytest.importorskip("fastapi")
    from tocsin.console.server import Console

    running = {}

    def start(folder):
        console = Console(folder)
        running[console] = threading.Thread(target=console.run)
        running[console].start()
        return console

    yield start
    for console, thread in running.items():
        console.stop()
        thread.join()
