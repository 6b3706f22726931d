from datetime import timedelta
from ipaddress import ip_network

import polars as pl

from tests.traffic import START, batch, query
from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column
from tocsin.state.directory import Retention
from tocsin.state.events import EventDraft

HOSTS = ["10.0.0.1", "10.0.0.2", "10.0.1.1", "2001:db8::1"]
QUERIES = batch(
    queries=[query(n, f"{n}.example", HOSTS[n % 4], HOSTS[n // 4 % 4]) for n in range(160)]
).queries


def seconds(frames):
    return sorted(int((time - START).total_seconds()) for it in frames for time in it["time"])


def test_a_search_finds_each_event_once_before_and_after_merging(state):
    for part in QUERIES.iter_slices(16):
        state.events.add({DNS: part})
    period = START + timedelta(seconds=20), START + timedelta(seconds=99)
    for segments in (10, 1):
        assert len(state.events.segments()) == len(list(state.path.glob("events/*"))) == segments
        assert seconds(state.events.frames(DNS)) == list(range(160))
        for network, places in {"10.0.0.0/24": {0, 1}, "2001:db8::1": {3}}.items():
            expected = [n for n in range(20, 100) if {n % 4, n // 4 % 4} & places]
            hosts = [ip_network(network)]
            assert seconds(state.events.frames(DNS, hosts, *period)) == expected
            assert seconds([state.events.find(DNS, hosts, *period, limit=7)]) == expected[-7:]
        state.compact()


def test_a_later_run_stores_only_what_is_new(state):
    for part in (QUERIES[:100], QUERIES[50:]):
        draft = EventDraft(state.events)
        draft.add({DNS: part})
        draft.commit()
    assert seconds(state.events.frames(DNS)) == list(range(160))


def test_events_and_flows_share_their_room_and_the_oldest_go(state):
    state.events.add({DNS: QUERIES[:80]})
    state.events.add({DNS: QUERIES[80:]})
    state.retention = Retention(gigabytes=(state.events.segments()[0].bytes + 1) / 1e9)
    state.expire()
    assert seconds(state.events.frames(DNS)) == list(range(80, 160))
    state.retention = Retention(days=1e-12)
    state.expire()
    assert not list(state.path.glob("events/*"))


def test_a_column_that_a_type_gains_is_null_in_older_events(state):
    state.events.add({DNS: QUERIES})
    wider = EventType("dns", "", *DNS.columns[6:], Column("ttl", pl.UInt32(), ""))
    assert state.events.find(wider)["ttl"].null_count() == 160
