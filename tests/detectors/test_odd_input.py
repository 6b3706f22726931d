"""What every detector must bear: sources that know little, odd clocks and any order of rows."""

import io
import json
from dataclasses import replace
from datetime import timedelta
from operator import methodcaller
from random import Random

import polars as pl
import pytest

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    START,
    arp,
    batch,
    detect,
    flow,
    hosts,
    port_scan,
    query,
    talk,
    told,
)
from tocsin.api.detection import plan
from tocsin.features.summary_store import LocalStore
from tocsin.outputs import terminal
from tocsin.records.address import to_number
from tocsin.records.events.alert import ALERT
from tocsin.records.flow import STATES
from tocsin.verdict.scorecard import Signal

FLAGS = ("src_flags", "dst_flags")
PACKETS = ("packets", "src_packets", "dst_packets")
SIZES = ("src_bytes", "dst_bytes")
OPTIONAL = (*FLAGS, *PACKETS, *SIZES, "state", "duration", "dst_port", "protocol")
ADDRESSES = (
    CLIENT, SERVER, OUTSIDE, "198.51.100.7", "fd00::1", "2001:db8::7", "224.0.0.1", "0.0.0.0",
    "255.255.255.255", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
)  # fmt: skip
MANY = (*hosts(300), *hosts(40, "10.3"), *(f"2001:db8::{n}" for n in range(1, 40)))


def without(flows, *columns):
    return [row | dict.fromkeys(columns) for row in flows]


def ordinary():
    browsing = [talk(n / 9, CLIENT, host, 443) for n, host in enumerate(hosts(300))]
    return browsing + [talk(n / 99, host, SERVER, 443) for n, host in enumerate(hosts(2_000))]


def test_a_table_of_who_called_whom_raises_nothing_and_says_why():
    detection = detect(without(ordinary(), *FLAGS, *PACKETS, *SIZES, "state", "duration"))
    assert not detection
    assert detection.unjudged.keys() >= {"scan", "flood", "brute_force", "exfiltration"}


@pytest.mark.parametrize(
    "unknown",
    [(*FLAGS, *PACKETS, *SIZES), (*FLAGS, *PACKETS, "state"), (*FLAGS, "state")],
    ids=["states alone", "bytes alone", "counts alone"],
)
def test_a_poor_source_still_tells_a_scan_from_work(unknown):
    flows = without(ordinary() + port_scan(src="10.0.0.66"), *unknown)
    assert told(detect(flows)) == [("scan", "medium", "10.0.0.66")]


def test_without_flags_small_logins_are_guessing_and_no_flood():
    flows = [flow(n / 20, CLIENT, SERVER, 21, 400, 480, (7, 7)) for n in range(1_000)]
    assert told(detect(flows)) == [("brute_force", "medium", CLIENT)]


def test_a_flood_by_an_unknown_protocol():
    (incident,) = detect([flow(0, OUTSIDE, SERVER, None, 10**8, 0, (10**6, 0), protocol=None)])
    assert f"to {SERVER} by an unknown protocol" in incident.summary
    assert SERVER in incident.to_dict()["filter"]


def test_an_alert_without_a_message_is_told_by_its_number():
    ends = {"time": START, "src_ip": to_number(CLIENT), "dst_ip": to_number(OUTSIDE)}
    alerts = [
        ends | {"signature": "Exploit", "signature_id": 1, "severity": 1},
        ends | {"signature_id": 7, "severity": 2},
    ]
    terminal.write(detect(events={ALERT: alerts}), text := io.StringIO())
    assert "rule 7" in text.getvalue()


def test_a_sentence_bears_nulls_and_braces():
    signal = Signal("program", 1, pl.lit(True), "it fetched {path} of {size:,} bytes")
    assert signal.reason({"path": "/{0}", "size": None}) == "it fetched /{0} of (unknown) bytes"


def habit(random):
    """Flows that agree in some columns and are drawn at random in the rest."""

    def column(*values):
        fixed = random.choice(values)
        return (lambda: fixed) if random.random() < 0.8 else (lambda: random.choice(values))

    src, dst = (column(*random.choice([ADDRESSES, ADDRESSES, MANY])) for _ in range(2))
    port = column(*random.choice([(0, 22, 53, 443, 4444, 65_535), range(2_000)]))
    count, size = column(0, 1, 1, 9, 9, 10**10), column(0, 40, 300, 1_500)
    columns = {
        "protocol": column("tcp", "tcp", "tcp", "udp", "icmp", "icmp6", "gre", "arp", "other"),
        "state": column(*STATES),
        "src_flags": column(0, 2, 16, 27),
        "dst_flags": column(0, 20, 27),
        "duration": column(0.0, 0.1, 50.0, 1e6),
        "server_name": column(None, None, "", OUTSIDE, "a.example"),
        "icmp_type": column(None, 3, 8),
    }
    at, gap = random.choice([0, 57_500, 2e5]), random.choice([0, 0.05, 3, 60])
    rows = []
    for n in range(random.choice([30, 250, 700])):
        packets = count(), size() // 300 * count()
        sizes = [side * size() for side in packets]
        drawn = {name: draw() for name, draw in columns.items()}
        rows.append(flow(at + gap * n, src(), dst(), port(), *sizes, packets, **drawn))
    return without(rows, *random.sample(OPTIONAL, random.choice([0, 0, 2, 6])))


def random_traffic(random):
    def address():
        return random.choice(ADDRESSES[:6])

    names = ("{:050x}.example.org", "{:x}.com", "{:x}", "..{:x}.")
    queries = [
        query(n, name.format(random.getrandbits(60)), address(), address(), 16, code)
        for name, code in zip(names, random.choices([0, 3, None], k=4), strict=True)
        for n in range(400)
    ]
    arps = [arp(n, random.randrange(4), address(), address(), n % 3 > 0) for n in range(60)]
    flows = [row for _ in range(25) for row in habit(random)]
    shift = random.choice([timedelta(0), START.replace(year=1970, month=1, day=1, hour=0) - START])
    whole = batch(flows, queries, arps)
    return replace(whole, flows=whole.flows.with_columns(pl.col("start") + shift))


@pytest.mark.parametrize("seed", range(3))
def test_random_traffic_gives_the_same_sound_incidents_shuffled_and_spilled(seed):
    whole, pipeline = random_traffic(Random(seed)), plan()
    incidents = pipeline.run([whole]).incidents
    assert len({incident.id for incident in incidents}) == len(incidents) > 0
    for incident in incidents:
        assert incident.start <= incident.end
        assert "None" not in json.dumps(incident.to_dict(), allow_nan=False)

    shuffled = whole.map(lambda table: table.sample(fraction=1, shuffle=True, seed=seed))
    with LocalStore(pipeline.summaries, rows_in_memory=1_500) as store:
        for piece in range(3):
            store.add(shuffled.map(methodcaller("gather_every", 3, piece)))
        assert pipeline.judge(store).incidents == incidents
