"""Incidents and flows for the tests of the state directory."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from tocsin.records.address import ADDRESS, to_number
from tocsin.records.finding import Chart, Evidence
from tocsin.records.flow import FLOW, TIME
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector

NOON = datetime(2024, 3, 4, 12, tzinfo=UTC)


def incident(number=0, source="10.0.0.1", target="10.0.1.1", port=22, **changes):
    start = NOON + timedelta(minutes=number)
    plain = Incident(
        id=f"{number:012x}",
        kind="scan",
        severity="medium",
        start=start,
        end=start + timedelta(seconds=30),
        sources=[source],
        source_count=1,
        targets=[target],
        target_count=1,
        flows=100,
        summary=f"{source} tried {target}.",
        evidence=[Evidence("ports tried", 100, usual="under 15")],
        techniques=["T1046"],
        subject=f"host {source}",
        score=2.5,
        selector=Selector((source,), (target,), ("tcp",), (port,)),
        chart=Chart("Probes", "time", "port", ((1.0, 2.0),)),
    )
    return replace(plain, **changes)


def spreading():
    """A beacon, a hop from its host, and an upload from where that led."""
    first, second = "10.0.0.4", "10.0.0.6"
    names, users = {first: "desk-4", second: "desk-6"}, {first: ["alice"]}
    hop = {"kind": "lateral_movement", "evidence": [Evidence("account", "helpdesk")]}
    return [
        incident(10, first, "198.51.100.7", kind="beacon", names={first: "desk-4"}, users=users),
        incident(20, first, second, 445, names=names, users=users, **hop),
        incident(30, second, "203.0.113.7", kind="exfiltration", names={second: "desk-6"}),
    ]


def fanning_out():
    """Nine hops from one host, ten minutes apart and each as another account. Four get folded."""
    return [
        incident(
            10 * n,
            target=f"10.0.1.{n}",
            kind="lateral_movement",
            evidence=[Evidence("account", f"user{n}")],
        )
        for n in range(1, 10)
    ]


def random_flows(count, seed=0, hosts=50, start=NOON, seconds=3600):
    draw, first = np.random.default_rng(seed).integers, to_number("10.0.0.0")
    offsets = np.sort(draw(0, seconds * 10**6, count))
    sizes = {name: draw(40, 10**5, count) for name in ("src_bytes", "dst_bytes")}
    columns = {
        "start": pl.Series(offsets + int(start.timestamp() * 1e6)).cast(TIME),
        "duration": draw(0, 5000, count) / 1e3,
        "src_ip": pl.Series(first + draw(0, hosts, count)).cast(ADDRESS),
        "dst_ip": pl.Series(first + draw(0, hosts, count)).cast(ADDRESS),
        "src_port": draw(1024, 65536, count),
        "dst_port": np.array([22, 80, 443])[draw(0, 3, count)],
        "src_packets": draw(4, 90, count),
        "dst_packets": draw(4, 90, count),
    }
    frame = pl.DataFrame(columns | sizes)
    return FLOW.conform(frame.with_columns(protocol=pl.lit("tcp"), state=pl.lit("SF")))
