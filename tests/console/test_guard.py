import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.console.samples import PAGES, SCAN, TOKEN
from tocsin.errors import TocsinError

server = pytest.importorskip("tocsin.console.server")

VERDICT = f"/api/incidents/{SCAN}/verdict"


@pytest.fixture
def stranger(client):
    del client.headers["Authorization"]
    return client


def test_nothing_but_styles_is_shown_without_the_token(stranger, state):
    published = stranger.app.openapi()["paths"].items()
    operations = [(method, path) for path, methods in published for method in methods]
    for method, path in [*operations, *(("get", it) for it in (*PAGES, "/api/openapi.json"))]:
        response = stranger.request(method, path.format(id=SCAN, number=1))
        assert response.status_code == 401, path
        assert str(state.path) not in response.text
    assert stranger.get("/static/style.css").status_code == 200
    assert stranger.get("/static/%2e%2e/guard.py").status_code == 404


@pytest.mark.parametrize("token", ["", "wrong", TOKEN[:-1], "é"])
def test_a_wrong_token_is_refused_in_any_place(stranger, token):
    places = {"Authorization": f"Bearer {token}", "Cookie": f"tocsin={token}"}
    headers = {name: value.encode() for name, value in places.items()}
    assert stranger.get("/", params={"token": token}, headers=headers).status_code == 401


def test_the_link_is_traded_for_a_cookie_that_scripts_cannot_read(stranger):
    response = stranger.get(f"/flows?port=22&token={TOKEN}")
    assert response.status_code == 200
    assert re.fullmatch(r"http://127.0.0.1:8470/session-\w+/flows\?port=22", str(response.url))
    cookie = response.history[0].headers["set-cookie"]
    assert "HttpOnly" in cookie and "SameSite" in cookie and TOKEN not in cookie


def test_signing_in_keeps_the_scheme_that_the_browser_uses_with_a_proxy(stranger):
    response = stranger.get(f"/flows?token={TOKEN}", follow_redirects=False)
    assert re.fullmatch(r"/session-\w+/flows", response.headers["location"])


def test_signing_in_again_leads_back_to_the_page_of_an_earlier_start(stranger):
    earlier = f"/session-{'0' * 24}/incidents/{SCAN}"
    refused = stranger.get(earlier)
    assert refused.status_code == 401
    response = stranger.get(earlier, params={"token": TOKEN})
    _, session, page = response.url.path.split("/", 2)
    assert (response.status_code, page) == (200, f"incidents/{SCAN}")
    assert session not in refused.text
    stranger.cookies.clear()
    assert stranger.get(response.url).status_code == 401


@pytest.mark.parametrize(
    ("origin", "status"),
    [
        ("http://127.0.0.1:8470", 200),
        ("http://127.0.0.1:8471", 403),
        ("https://other.example", 403),
        ("null", 403),
        (None, 403),
    ],
)
def test_a_cookie_changes_things_only_from_our_own_pages(stranger, state, origin, status):
    verdict = stranger.get(f"/?token={TOKEN}").url.join(f".{VERDICT}")
    headers = {"Origin": origin} if origin else {}
    assert stranger.post(verdict, json={"is_attack": True}, headers=headers).status_code == status
    assert bool(state.verdicts.standing()) == (status == 200)


def test_only_addresses_and_known_names_are_answered_to(client):
    known = ["localhost:9000", "[::1]:8470", "127.0.0.1", "Console.Example"]
    unknown = ["other.example", "localhost.other.example", "127.0.0.1.other.example:8470", "", "[:"]
    for host in known + unknown:
        status = client.get("/", headers={"Host": host}).status_code
        assert status == (200 if host in known else 403), host


def test_every_answer_has_a_policy_and_no_page_loads_from_elsewhere(client):
    for path in (*PAGES, "/missing", "/?host=x", "/api/pulse"):
        response = client.get(path)
        policy = response.headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "unsafe" not in policy
        assert not re.search(r'<(link|script)[^>]*"(https?:)?//', response.text)
    assert client.get("/docs").status_code == 404


def test_bad_starts_are_explained(state, tmp_path):
    held = socket.create_server(("127.0.0.1", 0))
    with held, pytest.raises(TocsinError, match=r"in use.*choose another"):
        server.Console(state.path, str(held.getsockname()[1]))
    with pytest.raises(TocsinError, match="not HOST:PORT"):
        server.Console(state.path, "99999")
    with pytest.raises(TocsinError, match="at least 16"):
        server.Console(state.path, token="short")
    with pytest.raises(TocsinError, match="not a state directory"):
        server.Console(tmp_path / "missing")
    state.database.rows("PRAGMA user_version = 999")
    with pytest.raises(TocsinError, match="Upgrade Tocsin"):
        server.Console(state.path)


def test_the_command_prints_a_link_on_loopback_and_ends_quietly(state, monkeypatch):
    monkeypatch.delenv("TOCSIN_TOKEN", raising=False)
    http = pytest.importorskip("httpx2")
    command = [sys.executable, "-m", "tocsin", "serve", "--state", state.path, "--listen", "0"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            link = process.stdout.readline().strip()
            assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[0-9a-f]{32}", link)
            assert SCAN in http.get(link, follow_redirects=True, trust_env=False, timeout=None).text
        finally:
            process.send_signal(signal.SIGINT)
        assert len(process.communicate()[1].splitlines()) == 1
    assert process.returncode == 0
