"""Requests of Debian's `sqlmap` and `wfuzz`. The only server is this process, on loopback."""

import subprocess
import tempfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

from benchmarks.web_requests.written import carrying

_WORDLISTS = Path("/usr/share/wfuzz/wordlist/Injections")


def of_sqlmap():
    targets = []

    class Recorder(BaseHTTPRequestHandler):
        def do_GET(self):
            targets.append(self.path)
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b"<html>An item</html>")

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Recorder) as server, tempfile.TemporaryDirectory() as folder:
        Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a?id=1"
        command = ["sqlmap", "-u", url, "--batch", "--level=2", "--ignore-proxy"]
        subprocess.run([*command, f"--output-dir={folder}"], check=True, capture_output=True)
        server.shutdown()
    return [(target, None) for target in targets if target != "/a?id=1"]


def of_wfuzz(name):
    """It would only put each line of a list into a URL, so it need not run."""
    lines = (_WORDLISTS / f"{name}.txt").read_text(encoding="latin-1").splitlines()
    return [carrying(line)[0] for line in lines if line.strip()]


def by_family():
    lists = {f"wfuzz {name}": of_wfuzz(name) for name in ("SQL", "Traversal", "XSS", "XML")}
    return {"sqlmap": of_sqlmap(), **lists}
