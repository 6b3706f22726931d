"""A small state directory."""

import time

import polars as pl

from tests.state.samples import NOON, incident, random_flows
from tocsin.records.detection import Detection
from tocsin.records.finding import Chart, Evidence
from tocsin.records.selector import Selector

TOKEN = "a-token-for-the-tests"
HOSTILE = "=1+1;<img src=x onerror=alert(1)></script>\"'{{7*7}}\x1b[2j\x9b\u202e\n.example.com"
FLOOD, SCAN, REPEAT, BEACON = (f"{number:012x}" for number in range(4))
PAGES = (
    "/", "/?show=all", f"/incidents/{SCAN}", f"/incidents/{BEACON}", "/hosts/10.0.0.3", "/flows",
    "/exceptions", "/allow?kind=beacon", "/health", "/api", "/hosts", "/hunt/rare-destinations",
    "/events", "/query?sql=from+flows+limit+3",
)  # fmt: skip


def fill(state):
    """Four incidents, worst first. The beacon's name is as bad as a name can be."""
    beacon = {
        "kind": "beacon",
        "severity": "low",
        "score": 1.5,
        "summary": f"10.0.0.3 called {HOSTILE}.",
        "evidence": [Evidence(HOSTILE, HOSTILE, usual=HOSTILE)],
        "names": {"10.0.0.3": HOSTILE},
        "chart": Chart(HOSTILE, HOSTILE, HOSTILE, ((1.0, 2.0),)),
        "selector": Selector(("10.0.0.3",), domains=(HOSTILE,), names_in="server_name"),
    }
    state.incidents.put(
        [
            incident(0, "203.0.113.9", port=80, kind="flood", severity="high", score=3.5),
            incident(1, "10.0.0.1", "10.0.0.2"),
            incident(2, "10.0.0.1", "10.0.0.2"),
            incident(3, "10.0.0.3", **beacon),
        ]
    )
    name = pl.when(dst_port=443).then(pl.lit(HOSTILE))
    state.flows.add(random_flows(2000, hosts=4, seconds=300).with_columns(server_name=name))
    unjudged = {"dga": "the input has no DNS"}
    state.runs.record("detect", Detection([], "the private ranges", unjudged, NOON, NOON, 300))


def report_health(state, **changes):
    well = {"updated": time.time(), "running": True, "source": "eth0", "problems": []}
    state.notes.put("health", well | {"metrics": {'read_total{unit="packets"}': 5}} | changes)
