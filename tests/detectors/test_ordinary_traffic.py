"""Everyday traffic that comes close to an attack's shape. None of it may rank above low."""

from random import Random
from uuid import UUID

import pytest

from tests.traffic import (
    ACK,
    CLIENT,
    FIN,
    OUTSIDE,
    SERVER,
    SYN,
    arp,
    calls,
    datagrams,
    detect,
    flow,
    hosts,
    named,
    probe,
    query,
    talk,
)

BALANCER = "10.0.0.2"
BACKENDS = [f"10.0.1.{n}" for n in range(1, 26)]
DEVICES = [f"10.0.3.{n}" for n in range(1, 7)]
VISITORS = [talk(n, host, BALANCER, 443) for n, host in enumerate(hosts(20))]
OFFICE = [talk(n, host, "198.51.100.1", 443) for n, host in enumerate(hosts(40, "10.4"))]
LOOKUPS = [query(0, "example.org", host) for host in [CLIENT, *DEVICES]]


def idle(src, port):
    held = {"duration": 90.0, "state": "S1", "src_flags": 26, "dst_flags": 26}
    return [flow(n / 9, src, SERVER, port, 900, 900, (8, 7), **held) for n in range(150)]


def port_check(second, host, port):
    seen = {"state": "SF", "src_flags": SYN | ACK | FIN, "dst_flags": SYN | ACK | FIN}
    return flow(second, BALANCER, host, port, 216, 112, (4, 2), **seen)


def identifiers(template, count=60):
    random = Random(3)
    return [template.format(UUID(int=random.getrandbits(128))) for _ in range(count)]


def asked(names, **columns):
    return [query(n, name, **columns) for n, name in enumerate(names)]


def previews():
    names = identifiers("{}.preview.example.org")
    flows = [
        talk(n, CLIENT, OUTSIDE, 443, 900, 999 * n, server_name=it) for n, it in enumerate(names)
    ]
    return {"flows": flows, "queries": asked(names)}


FLOWS = {
    "an API's client": lambda: [talk(n / 8, CLIENT, SERVER, 8080) for n in range(2_000)],
    "a batch job": lambda: [talk(n / 40, CLIENT, SERVER, 80) for n in range(1_500)],
    "a script that calls an outside API": lambda: [
        talk(n / 30, CLIENT, OUTSIDE, 443) for n in range(900)
    ],
    "dashboards": lambda: [talk(n, it, SERVER, 80) for n in range(60) for it in hosts(40, "10.4")],
    "a load balancer": lambda: (
        VISITORS + [talk(n / 200, BALANCER, SERVER, 80) for n in range(4_000)]
    ),
    "a proxy's spare connections": lambda: VISITORS + idle(BALANCER, 8080),
    "a pool of database connections": lambda: idle(CLIENT, 5432),
    "checks of a database": lambda: calls(BALANCER, SERVER, 3306, count=200, period=3),
    "one round of port checks": lambda: [
        port_check(1, it, port) for it in BACKENDS for port in (22, 80, 443)
    ],
    "a minute of checks on dead servers": lambda: [
        probe(10 * n, BALANCER, it, 80) for n in range(6) for it in BACKENDS
    ],
    "polls of printers that are off": lambda: [
        datagrams(5 * n, CLIENT, it, 161) for n, it in enumerate(BACKENDS)
    ],
    "keep-alives to a client that restarted": lambda: [
        probe(n, SERVER, CLIENT, 50_000 + n, ACK, refused=True, src_port=443) for n in range(80)
    ],
    "a terminal server's tickets": lambda: [
        datagrams(4 * n, CLIENT, SERVER, 88, 1, 1, 1_300) for n in range(120)
    ],
    "a dashboard that polls for an hour": lambda: calls(
        port=443, count=120, period=30, server_name="api.example.org"
    ),
    "a device that stays connected": lambda: [
        talk(0, CLIENT, OUTSIDE, 8886, 40_000, 30_000, duration=80_000.0)
    ],
    "a copy to a rented server": lambda: [talk(0, CLIENT, OUTSIDE, 22, 90_000_000, 999_999)],
    "cameras with a built-in address": lambda: (
        OFFICE + [row for it in DEVICES for row in calls(it, port=443)]
    ),
}
OTHERS = {
    "agents that call their maker": lambda: {
        "flows": OFFICE + [row for it in DEVICES for row in calls(it, port=8443)],
        "names": [named(OUTSIDE, "agents.example.org")],
    },
    "a build server that polls a repository": lambda: {
        "flows": calls(port=22, count=100),
        "names": [named(OUTSIDE, "git.example.org")],
    },
    "cloud resources": lambda: {"queries": asked(identifiers("{}.ods.opinsights.azure.com"))},
    "domain controllers": lambda: {
        "queries": asked(identifiers("{}._msdcs.example.org"), query_type=5)
    },
    "a day of dead trackers": lambda: {
        "queries": [
            query(1_200 * n, f"open{'aeiou'[n % 5]}{'bcdfghlm'[n // 5]}shares.org", response_code=3)
            for n in range(40)
        ]
    },
    "pods": lambda: {"queries": asked(identifiers("{}.jobs.svc.cluster.local"))},
    "tests of preview sites": previews,
    "a standby that watches its gateway": lambda: {
        "arps": [arp(0, 1, BALANCER, SERVER), arp(1, 2, CLIENT, SERVER), arp(2, 3, SERVER, CLIENT)]
        + [arp(70 + 2 * n, 2, BALANCER, SERVER) for n in range(60)]
    },
}


def accusations(detection):
    return [it.summary for it in detection if it.severity != "low"]


@pytest.mark.parametrize("name", FLOWS)
def test_ordinary_flows(name):
    assert not accusations(detect(FLOWS[name](), LOOKUPS))


@pytest.mark.parametrize("name", OTHERS)
def test_ordinary_names_and_addresses(name):
    assert not accusations(detect(**OTHERS[name]()))
