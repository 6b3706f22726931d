import json
import socket
import ssl
import subprocess
from io import StringIO
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from tests.sensor.receivers import answering
from tests.sensor.rig import append, probes, running
from tests.state.samples import incident
from tocsin import TocsinError
from tocsin.outputs.formats import FORMATS
from tocsin.sensor.destinations import File, StreamDestination, Syslog
from tocsin.sensor.endpoints import name_of
from tocsin.sensor.webhook import Webhook

get = build_opener(ProxyHandler({})).open


@pytest.fixture
def entries(state):
    state.incidents.put([incident(n, summary=f"Name \x1b[2J\n{n}") for n in range(3)], "open")
    return state.incidents.page()


def test_an_https_webhook_must_have_a_trusted_certificate(
    hook, entries, tool, tmp_path, monkeypatch
):
    request = "req -x509 -newkey ed25519 -nodes -keyout key -out certificate -subj /CN=hook -addext"
    command = [tool("openssl"), *request.split(), "subjectAltName=IP:127.0.0.1"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate", tmp_path / "key")
    hook.socket = context.wrap_socket(hook.socket, server_side=True)
    webhook = Webhook(f"https://{name_of(hook.socket)}/in")
    with answering(hook):
        with pytest.raises(ssl.SSLCertVerificationError):
            webhook.send(entries[:1])
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate"))
        webhook.send(entries[:1])
    assert [body["id"] for *_, body in hook.posts] == [entries[0].id]


def test_a_dead_webhook_loses_nothing_holds_up_nothing_and_shows(state, tmp_path, hook, caplog):
    log, printed = append(tmp_path / "conn.log", probes() + probes("10.0.0.8")), StringIO()
    webhook = Webhook(f"http://me:s3cret@{name_of(hook.socket)}/in?token=s3cret")
    with running(
        state, None, [webhook, StreamDestination(printed, "jsonl")], "0", follow=log
    ) as rig:
        rig.until(lambda: printed.getvalue().count("\n") == 2)
        rig.until(lambda: rig.metric('failing{part="webhook"}'))
        address = name_of(rig.opened.metrics)
        assert address.startswith("127.0.0.1:")
        with get(f"http://{address}/metrics") as answer:
            assert 'tocsin_outbox_waiting{destination="webhook"} 2.0\n' in answer.read().decode()
        with pytest.raises(HTTPError, match="503") as refusal:
            get(f"http://{address}/health")
        with refusal.value:
            assert "webhook" in json.load(refusal.value)["problems"][0]
    assert "s3cret" not in caplog.text + json.dumps(state.notes.get("health"))

    statuses = [301, 500]
    hook.answer = lambda body: statuses.pop(0) if statuses else 204
    with answering(hook), running(state, None, [webhook], "0", follow=log) as rig:
        rig.until(
            lambda: (
                rig.metric('delivered_total{destination="webhook"}') == 2 and rig.metric("healthy")
            )
        )
        get(f"http://{name_of(rig.opened.metrics)}/health").close()
    assert [body for *_, body in hook.posts[2:]] == list(
        map(json.loads, printed.getvalue().splitlines())
    )
    path, headers, _ = hook.posts[0]
    assert (path, headers["Authorization"]) == ("/in?token=s3cret", "Basic bWU6czNjcmV0")


@pytest.mark.parametrize("written", [0, 10, 1500, 10**6])
def test_a_file_gets_each_change_once_wherever_a_crash_falls(state, entries, tmp_path, written):
    path, whole = tmp_path / "out.jsonl", StringIO()
    StreamDestination(whole, "jsonl").send(entries)
    File(path, "jsonl", state.notes).send(entries[:1])
    first, rest = whole.getvalue().split("\n", 1)
    intent = {"revision": entries[-1].revision, "offset": len(first) + 1, "text": rest}
    state.notes.put("file output", intent)
    path.write_text(f"{first}\n{rest[:written]}")
    File(path, "jsonl", state.notes).send(entries[1:])
    assert path.read_text() == whole.getvalue()


@pytest.mark.parametrize("form", FORMATS)
def test_every_format_gives_one_harmless_line_for_each_change(entries, form):
    stream = StreamDestination(printed := StringIO(), form)
    stream.send(entries[:1])
    stream.send(entries[1:])
    assert printed.getvalue().count("\n") == 3 + (form == "csv")
    assert "\x1b" not in printed.getvalue()


@pytest.mark.parametrize("scheme", ["udp", "tcp", "local"])
def test_syslog(entries, scheme, tmp_path_factory):
    kind = socket.SOCK_STREAM if scheme == "tcp" else socket.SOCK_DGRAM
    with socket.socket(socket.AF_UNIX if scheme == "local" else socket.AF_INET, kind) as server:
        path = str(tmp_path_factory.mktemp("s") / "log")
        server.bind(path if scheme == "local" else ("127.0.0.1", 0))
        if scheme == "tcp":
            server.listen()
        Syslog(path if scheme == "local" else f"{scheme}://{name_of(server)}").send(entries[:1])
        with server.accept()[0] if scheme == "tcp" else server as connection:
            line = connection.recv(4096).decode()
    assert line.startswith("<28>tocsin[" if scheme == "local" else "<28>1 20")
    assert json.loads(line[line.index("{") :])["summary"] == entries[0].summary


@pytest.mark.parametrize(
    ("kind", "address"),
    [(Webhook, "file:///tmp/x"), (Webhook, "http://localhost:port/"), (Syslog, "tls://localhost")],
)
def test_bad_addresses_are_refused(kind, address):
    with pytest.raises(TocsinError):
        kind(address)
