"""Starts the commands that run until they are stopped, and sees that they work."""

import ctypes
import re
import socket
import subprocess
import tempfile
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest

from benchmarks.sensor_rig import can_isolate, syn_records, wait_until
from tests.manual.inputs import exported_scan
from tocsin.state.directory import State

RUNS_ON = re.compile(r"^(\w+=\S+ )*tocsin (serve|watch (?!- ))")
_NETWORK = re.compile(r"tocsin serve|curl |://|(--|\b(?=\w+=))(interface|listen|metrics|syslog)")
_CLONE_NEWNET = 0x40000000
_RECORD_HEADER_BYTES = 16
_WIRING = """link set lo up
link add eth0 type veth peer name cable
addr add 10.0.0.1/24 dev eth0
link set eth0 up
link set cable up
"""


def confined(code, tool):
    """An example that listens or names an address must not reach the real network."""
    return _own_network(tool("ip")) if _NETWORK.search(code) else nullcontext()


@contextmanager
def _own_network(ip):
    """Move this thread, and what it starts, to a network with an `eth0` that leads nowhere."""
    if not can_isolate():
        pytest.skip("making a network namespace takes root on Linux")
    libc = ctypes.CDLL(None)
    with Path("/proc/thread-self/ns/net").open("rb") as outside:
        assert libc.unshare(_CLONE_NEWNET) == 0
        try:
            subprocess.run([ip, "-batch", "-"], input=_WIRING, text=True, check=True)
            yield
        finally:
            assert libc.setns(outside.fileno(), _CLONE_NEWNET) == 0


@contextmanager
def running(line, environment):
    """The console must serve a page, and the sensor must store an incident and stop cleanly."""
    before = _changes_stored(line)
    with tempfile.NamedTemporaryFile() as output:
        command = ["bash", "-c", f"exec env {line}"]
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)

        def said():
            text = Path(output.name).read_text(encoding="utf-8")
            assert process.poll() is None, f"{line}\n{text}"
            return text

        try:
            if "tocsin serve" in line:
                _see_console(said)
            else:
                wait_until(lambda: "Watching" in said())
                _send_traffic(line)
                wait_until(lambda: said() and _changes_stored(line) > before)
            yield
            process.terminate()
            assert process.wait(180) == 0 or "tocsin serve" in line, line
        finally:
            process.kill()
            process.wait()


def _see_console(said):
    address = wait_until(lambda: re.search(r"http://[^/\s]+", said()))[0]
    with build_opener(ProxyHandler({})).open(f"{address}/static/console.css", timeout=99) as answer:
        assert answer.read()


def _changes_stored(line):
    folder = Path(re.search(r"--state (\S+)", line)[1])
    if not folder.exists():
        return 0
    with closing(State(folder)) as state:
        return state.incidents.changes


def _send_traffic(line):
    """Followed logs need none: they are among the inputs."""
    if "--interface" in line:
        _scan_on_the_cable()
    elif port := re.search(r"--listen \S+:(\d+)", line):
        with socket.socket(type=socket.SOCK_DGRAM) as exporter:
            exporter.sendto(exported_scan(9), ("10.0.0.1", int(port[1])))


def _scan_on_the_cable():
    ports = np.arange(100, 300)
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as cable:
        cable.bind(("cable", 0))
        for record in syn_records(ports, 0x0A000009, 0x0A000002, ports):
            cable.send(record.tobytes()[_RECORD_HEADER_BYTES:])
