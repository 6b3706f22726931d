"""Built cases that state what the field knows of long channels, of which the corpus has few.

They are fitted on in every fold, and counted in no result.
"""

from itertools import accumulate
from random import Random

from benchmarks.verdict.corpus import Case
from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    batch,
    calls,
    datagrams,
    hosts,
    named,
    probe,
    query,
    talk,
)

LOOKUP = [query(0, "example.org")]
VENDOR = "settings.data.microsoft.com"


def sleeping(draw, count, port, **columns):
    random = Random(2)
    times = accumulate(draw(random) for _ in range(count))
    return [talk(time, CLIENT, OUTSIDE, port, **columns) for time in times]


def resolved(flows, name):
    return batch(flows, LOOKUP, names=[named(OUTSIDE, name)])


def held(port, seconds=1_800):
    """One connection in no known protocol, with a heartbeat."""
    said = {"service_seen": False, "payload_1": 180, "src_entropy": 0.7, "src_printable": 0.6}
    beats = {"bursts": seconds // 20, "burst_period": 20.0, "burst_jitter": 0.1}
    return talk(0, CLIENT, OUTSIDE, port, 9_000, 6_000, duration=float(seconds), **said, **beats)


def attacks():
    blurred = sleeping(lambda it: it.uniform(20, 40), 120, 80, server_name="cdn.example.net")
    return {
        "an hour on an odd port": batch(calls(port=7070, count=50)),
        "a wide blur on an odd port": batch(sleeping(lambda it: it.uniform(5, 115), 180, 7070)),
        "a dead server": batch(calls(port=7070, make=probe, period=10, count=180)),
        "a dead web server for hours": batch(calls(port=443, make=probe, count=400)),
        "no look-up": batch(calls(port=443, count=36), LOOKUP),
        "no look-up, hourly": batch(calls(port=443, count=20, period=3_600), LOOKUP),
        "no look-up, at random": batch(sleeping(lambda it: it.expovariate(0.01), 500, 443), LOOKUP),
        "hours to an address": batch(calls(port=443, count=300)),
        "hours to a lone name": resolved(calls(port=443, count=400), "cdn.example.net"),
        "a blurred timer": batch(blurred),
        "a forged name": batch(calls(port=80, server_name=VENDOR), LOOKUP),
        "a vendor's name unconfirmed": batch(calls(port=443, count=500, server_name=VENDOR)),
        "datagrams for hours": batch(calls(port=53, count=500, make=datagrams, received=1)),
        "an hour to an address": batch(calls(port=443, count=550, period=5)),
        "a vendor's name for an hour": batch(
            calls(port=443, count=550, period=5, server_name=VENDOR)
        ),
        "a remote shell": batch([held(7070)], LOOKUP),
        "a remote shell by dynamic DNS": resolved([held(7070, 200)], "box.duckdns.org"),
        "retries logged apart": batch(
            probe(130 * n + wait, CLIENT, OUTSIDE, 7070)
            for n in range(50)
            for wait in (0, 7, 15, 31, 63)
        ),
        "a server inside": batch(calls(dst=SERVER, port=7070, count=400, period=1), LOOKUP),
    }


def ordinary():
    fleet = [row for host in hosts(9, "10.4") for row in calls(host, port=443)]
    return {
        "a clock": batch(calls(port=123, make=datagrams, received=1, count=900)),
        "updates": resolved(calls(port=443, count=900, server_name=VENDOR), VENDOR),
        "a health check": resolved(calls(port=80, count=280, period=300), "status.example.org"),
        "a dashboard": resolved(calls(port=443, count=120, period=30), "api.example.org"),
        "a mailbox": resolved(calls(port=993, count=900), "imap.example.org"),
        "a repository": resolved(calls(port=22, count=100), "git.example.org"),
        "a device": batch([talk(0, CLIENT, OUTSIDE, 8886, 40_000, 30_000, duration=8e4)], LOOKUP),
        "visits by chance": batch(sleeping(lambda it: it.expovariate(1 / 60), 200, 7070)),
        "a device with a heartbeat": resolved([held(8886, 80_000)], "eu.devices.example.org"),
        "a test of the connection": batch(calls(dst="1.1.1.1", port=443, count=400), LOOKUP),
        "a health check, without DNS": batch(calls(port=80, count=280, period=300)),
        "a dashboard, without DNS": batch(calls(port=443, count=100, period=30)),
        "a monitor": batch(calls(dst=SERVER, port=8080, count=1_440, server_name=SERVER), LOOKUP),
        "a fleet": batch(fleet),
        "a database's checks": batch(calls(dst=SERVER, port=3306, count=200, period=3), LOOKUP),
        "an API's client": batch([talk(n / 8, CLIENT, SERVER, 8080) for n in range(2_000)], LOOKUP),
    }


def examples():
    sorts = {"malware": (attacks(), (CLIENT,)), "benign": (ordinary(), ())}
    return [
        Case(name, None, kind, part="built", bad_hosts=bad_hosts, built=built)
        for kind, (batches, bad_hosts) in sorts.items()
        for name, built in batches.items()
    ]
