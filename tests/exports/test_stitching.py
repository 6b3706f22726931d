import random
from datetime import UTC, datetime, timedelta
from unittest import mock

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tocsin.records.address import ADDRESS, to_number, to_text
from tocsin.records.flow import FLOW
from tocsin.sources.stitching.stitcher import Stitcher

EPOCH = datetime(2024, 5, 1, tzinfo=UTC)
CLIENT, SERVER = "10.0.0.1:40000", "10.0.0.2:8080"
BITS = {"F": 1, "S": 2, "R": 4, "P": 8, "A": 16}


def record(sender, receiver, flags=None, at=0.0, lasts=0.0, packets=1, size=60, **more):
    (src_ip, src_port), (dst_ip, dst_port) = sender.split(":"), receiver.split(":")
    return {
        "start": EPOCH + timedelta(seconds=at),
        "duration": float(lasts),
        "src_ip": to_number(src_ip),
        "src_port": int(src_port),
        "dst_ip": to_number(dst_ip),
        "dst_port": int(dst_port),
        "protocol": "udp" if flags is None else "tcp",
        "src_packets": packets,
        "src_bytes": packets * size,
        "src_flags": sum(BITS[letter] for letter in flags or ""),
        "sensor": "a",
        **more,
    }


def frame(records):
    addresses = {"src_ip": ADDRESS, "dst_ip": ADDRESS}
    return pl.DataFrame(records, schema_overrides=addresses, infer_schema_length=None)


def ordered(frames):
    return pl.concat([FLOW.empty(), *frames]).sort(pl.exclude("sensor", "service", "label"))


def stitched(*records):
    stitcher = Stitcher()
    stitcher.add(frame(records))
    return ordered(stitcher.drain())


def opener(flows):
    return [f"{to_text(ip)}:{port}" for ip, port in flows.select("src_ip", "src_port").rows()]


def test_two_directions_make_one_flow():
    flows = stitched(
        record(SERVER, CLIENT, "SAPF", at=0.1, lasts=2, packets=7, size=1000),
        record(CLIENT, SERVER, "SAPF", lasts=2, packets=5),
    )
    assert flows.schema == FLOW.schema
    assert opener(flows) == [CLIENT]
    columns = "start duration src_packets dst_packets src_bytes dst_bytes packets state end_reason"
    assert flows.select(columns.split()).rows() == [
        (EPOCH, 2.1, 5, 7, 300, 7000, 12, "SF", "closed")
    ]


@pytest.mark.parametrize(
    ("sent", "returned", "state"),
    [
        ("S", None, "S0"),
        ("S", "RA", "REJ"),
        ("S", "SA", "S1"),
        ("SR", "SA", "RSTO"),
        ("SR", None, "RSTOS0"),
        ("SAR", "SA", "RSTO"),
        ("SAP", "SAR", "RSTR"),
        ("SAF", "SA", "S2"),
        ("SA", "SAF", "S3"),
        ("PA", "A", "OTH"),
        (None, "SA", "OTH"),
        (None, "RA", "RSTRH"),
    ],
)
def test_state_and_direction_when_clocks_cannot_tell(sent, returned, state):
    sides = [(CLIENT, SERVER, sent), (SERVER, CLIENT, returned)]
    flows = stitched(*(record(*side) for side in sides if side[2]))
    assert (opener(flows), flows["state"].to_list()) == ([CLIENT], [state])


def test_flags_outrank_ports_and_clocks():
    scanner, victim = "10.0.0.1:53", "10.0.0.2:50000"
    flows = stitched(record(victim, scanner, "RA"), record(scanner, victim, "S", at=1))
    assert opener(flows) == [scanner]
    assert flows.select("state", "direction_known").row(0) == ("REJ", True)


@pytest.mark.parametrize("probe", ["A", "F", ""])
def test_a_probe_that_is_reset_has_the_prober_as_source(probe):
    prober, victim = "10.0.0.1:80", "10.0.0.2:50000"
    flows = stitched(record(victim, prober, "R", size=40), record(prober, victim, probe, size=40))
    assert opener(flows) == [prober]


def test_two_exporters_clocks_do_not_decide_direction():
    flows = stitched(record(SERVER, CLIENT, "SAF", sensor="b"), record(CLIENT, SERVER, "SAF", at=1))
    assert opener(flows) == [CLIENT]


@pytest.mark.parametrize("lasts", ["nan", "inf", "-5"])
def test_an_absurd_duration_does_not_spoil_other_flows(lasts):
    flows = stitched(record(CLIENT, "10.0.0.9:1", lasts=lasts), record(CLIENT, SERVER, lasts=2))
    assert flows.filter(dst_port=8080)["duration"].to_list() == [2]
    assert flows["duration"].is_between(0, 1e9).all()


def test_replies_that_were_not_exported_are_unknown():
    flows = stitched(record(CLIENT, SERVER, "SAPF", packets=9))
    assert flows.select("state", "dst_packets", "dst_bytes").row(0) == ("OTH", None, None)


@pytest.mark.parametrize("flags", [None, 0])
def test_without_flags_sizes_tell_unanswered_and_refused(flags):
    blank = {"protocol": "tcp", "src_flags": flags}
    flows = stitched(
        record(CLIENT, "10.0.0.2:1", **blank),
        record(CLIENT, "10.0.0.2:2", **blank),
        record("10.0.0.2:2", CLIENT, size=40, **blank),
        record(CLIENT, SERVER, at=1, packets=9, size=300, **blank),
        record(SERVER, CLIENT, packets=9, size=900, **blank),
    ).sort("dst_port")
    assert opener(flows) == [CLIENT] * 3
    assert flows["state"].to_list() == ["S0", "REJ", None]
    assert flows["src_flags"].null_count() == 3


@pytest.mark.parametrize(("sent", "returned"), [("SAF", "SAF"), ("S", "RA"), ("SR", "SA")])
def test_reused_ports_start_a_new_flow(sent, returned):
    flows = stitched(
        *(record(CLIENT, SERVER, sent, at, lasts=0.1 * (sent != "S")) for at in (0, 5, 10)),
        *(record(SERVER, CLIENT, returned, at + 0.05) for at in (0, 5, 10)),
    )
    assert flows.select("src_packets", "dst_packets").rows() == [(1, 1)] * 3


def test_retransmissions_and_trailing_packets_stay_with_their_flow():
    flows = stitched(
        record(CLIENT, SERVER, "S"),
        record(CLIENT, SERVER, "SAF", at=3, lasts=1),
        record(SERVER, CLIENT, "SAF", at=3.1, lasts=1),
        record(CLIENT, SERVER, "A", at=4.2),
    )
    assert flows.select("state", "src_packets").rows() == [("SF", 3)]


def long_connection():
    """Three hours from a low port, in slices in which the server speaks first."""
    client, server = "10.0.0.1:700", "10.0.0.2:2049"
    yield record(client, server, "SA", lasts=59)
    yield record(server, client, "SA", at=0.1, lasts=59)
    for at in range(60, 3 * 3600, 60):
        yield record(server, client, "PA", at, lasts=59)
        yield record(client, server, "A", at + 0.1, lasts=59)


def test_slices_join_and_keep_their_direction_when_cut():
    flows = stitched(*long_connection())
    assert set(opener(flows)) == {"10.0.0.1:700"}
    assert flows["src_packets"].sum() == flows["dst_packets"].sum() == 180
    assert flows["end_reason"].to_list()[-2:] == ["active", "idle"]


def test_silence_ends_a_flow():
    assert stitched(*(record(CLIENT, SERVER, at=at) for at in (0, 30, 200))).height == 2


def test_icmp_replies_join_their_requests_and_errors_stand_alone():
    icmp = {"protocol": "icmp", "icmp_code": 0}
    flows = stitched(
        record("10.0.0.2:0", "10.0.0.1:0", icmp_type=0, **icmp),
        record("10.0.0.1:0", "10.0.0.2:2048", at=0.001, icmp_type=8, **icmp),
        record("10.0.0.2:0", "10.0.0.1:768", at=1, icmp_type=3, **icmp),
    )
    assert opener(flows) == ["10.0.0.1:None", "10.0.0.2:None"]
    assert flows.select("icmp_type", "dst_packets", "dst_port").rows() == [
        (8, 1, None),
        (3, 0, None),
    ]


def test_with_equal_ports_the_host_that_many_talk_to_is_the_server():
    clients = [f"10.0.0.{n}:123" for n in range(1, 9)]
    flows = stitched(
        *(record(client, "10.0.1.1:123") for client in clients),
        *(record("10.0.1.1:123", client) for client in clients),
    )
    assert opener(flows) == clients


def test_an_unanswered_sweep_between_equal_ports_keeps_its_sender():
    flows = stitched(*(record("10.0.1.1:5060", f"10.0.0.{n}:5060") for n in range(1, 9)))
    assert opener(flows) == ["10.0.1.1:5060"] * 8


@pytest.mark.parametrize("second", [{}, {"sensor": "b", "at": 2}, {"vantage": 1}])
def test_traffic_seen_twice_counts_once(second):
    once = [record(CLIENT, SERVER, "SAF", packets=5), record(SERVER, CLIENT, "SAF", packets=7)]
    again = [
        record(CLIENT, SERVER, "SAF", packets=5, **second),
        record(SERVER, CLIENT, "SAF", packets=7, **second),
    ]
    assert stitched(*once, *again).select("src_packets", "dst_packets").rows() == [(5, 7)]


def test_each_direction_may_come_from_another_exporter():
    flows = stitched(record(CLIENT, SERVER, "SAF"), record(SERVER, CLIENT, "SAF", sensor="b"))
    assert flows.select("state", "packets").rows() == [("SF", 2)]


ENDS = st.sampled_from(["10.0.0.1:123", "10.0.0.2:123", "10.0.0.3:123", CLIENT, SERVER])
RECORDS = st.builds(
    record,
    ENDS,
    ENDS,
    st.sampled_from([None, "S", "SA", "RA", "SAF", "A"]),
    at=st.sampled_from([0, 0, 1, 50, 400]),
    lasts=st.sampled_from([0, 2]),
    sensor=st.sampled_from("ab"),
)


@given(st.lists(RECORDS, min_size=1, max_size=30), st.integers(0, 99))
def test_order_batches_and_spilling_change_nothing(records, seed):
    shuffled = frame(random.Random(seed).sample(records, len(records)))
    stitcher = Stitcher(limit=20)
    for piece in shuffled.iter_slices(11):
        stitcher.add(piece)
    with mock.patch.multiple("tocsin.sources.stitching.stitcher", _GROUP_RECORDS=8, HELD_RECORDS=9):
        flows = ordered(stitcher.drain(threads=2))
    assert_frame_equal(flows, stitched(*records))


def test_a_collector_that_restarts_gets_the_same_flows_as_a_file():
    records = [*long_connection(), record(CLIENT, SERVER, "S", at=100)]
    stitcher, released = Stitcher(), []
    for hour in range(1, 10):
        now = EPOCH + timedelta(minutes=25 * hour)
        due = [r for r in records if now - timedelta(minutes=25) <= r["start"] < now]
        if due:
            stitcher.add(frame(due))
        released += stitcher.release(now)
        before, stitcher = stitcher, Stitcher()
        for held in before.held():
            stitcher.add(held)
    assert not list(stitcher.held())
    assert_frame_equal(ordered(released), stitched(*records))
