import json

import pytest

from benchmarks.log_samples import SAMPLES, connections
from tests.sources.reading_tools import Result
from tocsin.sources.tabular import blocks

TIME = "2024-03-14T09:00:00.000000+0200"
OUT = {"src_ip": "10.0.0.1", "src_port": 5000, "dest_ip": "192.0.2.1", "dest_port": 53}
BACK = {"src_ip": "192.0.2.1", "src_port": 53, "dest_ip": "10.0.0.1", "dest_port": 5000}


def event(kind, ends=OUT, flow_id=1, **details):
    common = {"timestamp": TIME, "flow_id": flow_id, "event_type": kind, "proto": "UDP"}
    return common | ends | {kind: details}


def lines(*events):
    return "".join(json.dumps(event) + "\n" for event in events)


FLOW = event(
    "flow",
    start=TIME,
    end=TIME,
    pkts_toserver=1,
    pkts_toclient=2,
    bytes_toserver=74,
    bytes_toclient=228,
)
ONE_WAY = (
    event("netflow", BACK, start=TIME, end=TIME, pkts=2, bytes=228),
    event("netflow", OUT, start=TIME, end=TIME, pkts=1, bytes=74),
)
ADDRESS = {"rrname": "a.example", "rrtype": "A", "rdata": "192.0.2.9"}
QUESTION = {"rrname": "A.example", "rrtype": "A"}


@pytest.mark.parametrize(
    "events", [(FLOW,), ONE_WAY, (*ONE_WAY, FLOW)], ids=["flow", "netflow", "both"]
)
def test_a_connection_is_one_flow_however_it_is_logged(events, save):
    result = Result(save(lines(event("stats", {}), event("alert"), *events)))
    assert result.flow("src_ip", "src_bytes", "dst_bytes", "state") == ("10.0.0.1", 60, 200, "SF")
    assert result.flows["start"][0].hour == 7


def test_events_nested_by_a_log_shipper(save):
    text = SAMPLES["eve"].text(connections(5)).decode()
    nested = lines(*({"host": "shipper", "event": json.loads(line)} for line in text.splitlines()))
    assert Result(save(nested)).flows.equals(Result(save(text)).flows)


@pytest.mark.parametrize(
    "named",
    [
        event("tls", sni="A.example"),
        event("quic", sni="a.example"),
        event("http", hostname="a.example"),
    ],
)
def test_names_join_their_flows(named, save):
    result = Result(save(lines(named, FLOW, FLOW | {"flow_id": 2, "src_port": 5001})))
    assert result.flows["server_name"].to_list() == ["a.example", None]


@pytest.mark.parametrize("block_bytes", [100, blocks.BLOCK_BYTES])
@pytest.mark.parametrize(
    "exchange",
    [
        (
            event("dns", type="query", id=7, **QUESTION),
            event("dns", BACK, type="answer", id=7, rcode="NOERROR", **ADDRESS),
        ),
        (
            event("dns", type="query", id=7, **QUESTION),
            event("dns", type="answer", id=7, rcode="NOERROR", answers=[ADDRESS], **QUESTION),
        ),
        (
            event("dns", type="request", id=7, rcode="NOERROR", queries=[QUESTION]),
            event(
                "dns",
                BACK,
                type="response",
                id=7,
                rcode="NOERROR",
                queries=[QUESTION],
                answers=[ADDRESS],
            ),
        ),
    ],
    ids=["version 1", "version 2", "version 3"],
)
def test_a_query_and_its_response_are_one_query(exchange, block_bytes, save, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    unanswered = event(
        "dns", type="request", id=8, rcode="NOERROR", rrname="b.example", rrtype="TXT"
    )
    result = Result(save(lines(exchange[0], unanswered, exchange[1])))
    assert result.queries.drop("time", "dst_ip", "src_port", "transport", "answers").rows() == [
        ("10.0.0.1", 53, "a.example", 1, 0, 4),
        ("10.0.0.1", 53, "b.example", 16, None, None),
    ]
    assert result.host_names.drop("time").rows() == [("192.0.2.9", "a.example", "dns")]


def test_a_first_event_longer_than_the_head(save):
    stats = event("stats", {}, **{f"counter{n}": n for n in range(9000)})
    assert len(Result(save(lines(stats, FLOW))).flows) == 1


def test_the_lines_of_a_response_in_version_1_are_one_response(save, monkeypatch):
    answer = event("dns", BACK, type="answer", id=7, rcode="NOERROR", **ADDRESS)
    log = save(lines(event("dns", type="query", id=7, **QUESTION), answer, answer, answer))
    assert Result(log).queries["answer_bytes"].to_list() == [12]
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    assert len(Result(log).queries) == 1


def test_a_record_of_an_odd_type_is_read_or_counted(save):
    typed = FLOW | {"event_type": "\uff46\uff4c\uff4f\uff57"}  # Full-width letters.
    mistyped = FLOW | {"event_type": "flwo", "flow": FLOW["flow"] | {"reason": "timeout"}}
    mistyped["flow_id"] = 2
    others = [event("alert"), event("dns") | {"event_type": None}, event("d?s")]
    result = Result(save(lines(typed, mistyped, *others)))
    assert (len(result.flows), result.tally.skipped) == (2, {"bad_event": 2})
