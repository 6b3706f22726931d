"""The console behind a proxy that ends TLS and passes on the Host header, as the manual says."""

import ssl
import subprocess
import threading
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest

from tests.console.samples import FLOOD, PAGES


class Forwarder(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = dict(self.headers) | {"X-Forwarded-Proto": "https"}
        if not self.server.passes_host:
            del headers["Host"]
        with closing(HTTPConnection(self.server.console)) as console:
            console.request(self.command, self.path, body, headers)
            answer = console.getresponse()
            self.send_response_only(answer.status)
            for name, value in answer.getheaders():
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.read())

    do_GET = do_POST = do_DELETE = forward


@pytest.fixture
def proxy(serve, state, tool, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost"
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run([tool("openssl"), *request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    console = serve(state.path)
    with ThreadingHTTPServer(("127.0.0.1", 0), Forwarder) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.console, server.passes_host = console.address.removeprefix("http://"), True
        server.origin = f"https://localhost:{server.server_port}"
        server.token = console.link.partition("=")[2]
        server.trust = ssl.create_default_context(cafile=certificate)
        (thread := threading.Thread(target=server.serve_forever, args=[0.05])).start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def visitor(proxy):
    with httpx2.Client(
        verify=proxy.trust, trust_env=False, follow_redirects=True, timeout=120
    ) as it:
        yield it


def test_signing_in_reading_and_judging_all_stay_on_the_proxy(proxy, visitor, state):
    assert visitor.get(f"{proxy.origin}/").status_code == 401
    queue = visitor.get(f"{proxy.origin}/?kind=flood&token={proxy.token}")
    base, _, query = str(queue.url).partition("/?")
    assert base.startswith(f"{proxy.origin}/session-") and query == "kind=flood"
    assert [cookie.secure for cookie in visitor.cookies.jar] == [True]
    for path in (*PAGES, "/static/console.js", "/api/flows.csv"):
        page = visitor.get(base + path)
        assert page.status_code == 200 and proxy.console not in page.text, path
    assert f"{proxy.origin}/api/incidents" in visitor.get(f"{base}/api").text

    url, verdict = f"{base}/api/incidents/{FLOOD}/verdict", {"is_attack": True}
    other = {"Origin": "https://other.example"}
    assert visitor.post(url, json=verdict, headers=other).status_code == 403
    assert not state.verdicts.standing()
    assert visitor.post(url, json=verdict, headers={"Origin": proxy.origin}).status_code == 200
    assert state.incidents[FLOOD].verdict is True


def test_a_proxy_that_drops_the_host_header_is_named_as_a_cause(proxy, visitor):
    proxy.passes_host = False
    headers = {"Origin": proxy.origin, "Authorization": f"Bearer {proxy.token}"}
    refused = visitor.post(f"{proxy.origin}/api/exceptions", json={"kind": "scan"}, headers=headers)
    assert refused.status_code == 403 and "Host header" in refused.json()["error"]
