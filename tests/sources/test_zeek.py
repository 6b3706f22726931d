import gzip
import io
import json
import sys
from datetime import UTC, datetime

import polars as pl
import pytest

from benchmarks.log_samples import SAMPLES, connections
from tests.sources.reading_tools import Result, zeek_log
from tocsin.api.flows import read_flows
from tocsin.errors import TocsinError
from tocsin.sources.format import Reading
from tocsin.sources.readers import zeek
from tocsin.sources.tabular import blocks
from tocsin.sources.tabular.blocks import BlockSplitter, Place
from tocsin.sources.tabular.parser import BlockParser
from tocsin.sources.temporary import ledger

ENDS = "ts uid id.orig_h id.orig_p id.resp_h id.resp_p"
CONN = (
    f"{ENDS} proto duration orig_bytes resp_bytes conn_state history "
    "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
)
WEB = "100.5 C1 10.0.0.1 50000 192.0.2.1 443 tcp 2.0 100 900 SF ShADadFf 5 300 4 1060"
LOOKUP = "90.0 C2 10.0.0.1 50001 10.0.0.53 53 udp 0.1 30 46 SF Dd 1 58 1 74"
DNS = zeek_log(
    f"{ENDS} trans_id query qtype rcode answers",
    "90.0 C2 10.0.0.1 50001 10.0.0.53 53 7 WWW.Example.com 1 0 cdn.example,192.0.2.1",
    "95.0 C3 10.0.0.1 50002 10.0.0.53 53 8 silent.example 16 - -",
)
SSL = zeek_log(f"{ENDS} server_name", "100.6 C1 10.0.0.1 50000 192.0.2.1 443 Shop.example")


def test_rows_keep_their_order_whatever_their_times(save):
    flows = Result(save(zeek_log(CONN, WEB, LOOKUP))).flows
    assert flows["start"].dt.epoch("ms").to_list() == [100_500, 90_000]
    assert flows.select("src_flags", "dst_flags").rows() == [(0x1B, 0x1B), (None, None)]


def test_payload_cannot_exceed_what_was_sent(save):
    row = WEB.replace(" 100 900 ", " 18446744073709551000 900 ")
    assert Result(save(zeek_log(CONN, row))).flow("src_payload", "dst_payload") == (100, 900)


def test_data_that_offload_hid_from_the_ip_count_is_counted_with_a_warning(save):
    row = WEB.replace(" 100 900 ", " 2000000 900 ").replace(" 5 300 ", " 500 20000 ")
    result = Result(save(zeek_log(CONN, row)))
    assert result.flow("src_payload", "src_bytes", "dst_bytes") == (2_000_000, 2_020_000, 1060)
    assert "disagree" in result.tally.warnings[0]


def test_data_that_zeek_missed_is_not_counted_but_is_mentioned(save):
    row = WEB.replace(" 100 900 ", " 200100 900 ") + " 200000"
    result = Result(save(zeek_log(f"{CONN} missed_bytes", row)))
    assert result.flow("src_payload", "src_bytes") == (100, 300)
    assert "disagree" in result.tally.warnings[0]
    assert not Result(save(zeek_log(CONN, WEB))).tally.warnings


def test_a_lone_syn_has_no_duration_and_no_payload(save):
    row = "1.0 C1 10.0.0.1 50000 192.0.2.1 23 tcp - - - S0 S 1 60 0 0"
    found = Result(save(zeek_log(CONN, row))).flow(
        "duration", "src_payload", "src_flags", "dst_flags"
    )
    assert found == (0.0, 0, 2, 0)


@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ("10.0.0.1 3 10.0.0.2 1", ("icmp", None, 3, 1)),
        ("fe80::1 128 fe80::2 129", ("icmp6", None, 128, None)),
    ],
)
def test_icmp_has_a_type_instead_of_ports(ends, expected, save):
    result = Result(save(zeek_log(CONN, f"1.0 C1 {ends} icmp - - - OTH - 1 84 0 0")))
    assert result.flow("protocol", "dst_port", "icmp_type", "icmp_code") == expected


@pytest.mark.parametrize("run_rows", [1, ledger.RUN_ROWS])
def test_names_join_their_flows_in_any_order_of_files(run_rows, save, monkeypatch):
    monkeypatch.setattr(ledger, "RUN_ROWS", run_rows)
    logs = [save(text) for text in (zeek_log(CONN, WEB, LOOKUP), SSL, DNS)]
    for inputs in (logs, logs[::-1]):
        names = Result(inputs).flows["server_name"]
        assert names.to_list() == ["shop.example", "www.example.com"]


def test_the_first_http_host_names_a_flow(save):
    ends = "C1 10.0.0.1 50000 192.0.2.1 443"
    http = zeek_log(
        f"{ENDS} trans_depth host", f"102.0 {ends} 2 b.example", f"101.0 {ends} 1 A.example:81"
    )
    assert Result([save(zeek_log(CONN, WEB)), save(http)]).flow("server_name") == ("a.example",)


def test_dns_and_dhcp_give_queries_and_host_names(save):
    dhcp = zeek_log("ts uids client_addr host_name assigned_addr", "80.0 C9 - Laptop 10.0.0.1")
    result = Result([save(DNS), save(dhcp)])
    assert result.queries.select("name", "query_type", "response_code", "answer_bytes").rows() == [
        ("www.example.com", 1, 0, len("cdn.example") + 4),
        ("silent.example", 16, None, None),
    ]
    assert result.host_names.drop("time").rows() == [
        ("192.0.2.1", "www.example.com", "dns"),
        ("10.0.0.1", "laptop", "dhcp"),
    ]


def test_logs_joined_with_cat(save):
    other = zeek_log("ts peer gaps", "1.0 zeek 0")
    reordered = zeek_log(
        " ".join(CONN.split()[::-1]) + " extra", " ".join(LOOKUP.split()[::-1]) + " x"
    )
    result = Result(save(other + SSL + zeek_log(CONN, WEB) + DNS + reordered))
    assert result.flows["dst_port"].to_list() == [443, 53]
    assert result.flows["server_name"].to_list() == ["shop.example", "www.example.com"]
    assert (len(result.queries), result.tally.skipped) == (2, {})


def test_a_dns_log_alone_has_no_flows_to_give(save):
    with pytest.raises(TocsinError, match=r"found no flows\.$"):
        read_flows(save(DNS))


def test_other_logs_alone_are_no_all_clear(save):
    with pytest.raises(TocsinError, match="found no traffic"):
        Result(save(zeek_log(f"{ENDS} name notice", "1.0 C1 10.0.0.1 50000 10.0.0.2 22 bad_ack F")))


def test_labels_joined_by_spaces(save):
    text = zeek_log(CONN + "~label~detail", WEB + "~Malicious~C&C").replace("~", "   ")
    assert Result(save(text)).flow("dst_bytes", "label") == (1060, "Malicious")


@pytest.mark.parametrize("time", [100.5, "100.5", "1970-01-01T00:01:40.500000Z"])
@pytest.mark.parametrize("style", ["id.{}", "id_{}", "nested"])
def test_json_in_its_spellings(time, style, save):
    ends = {"orig_h": "10.0.0.1", "orig_p": 1, "resp_h": "10.0.0.2", "resp_p": 2}
    ends = {"id": ends} if style == "nested" else {style.format(k): v for k, v in ends.items()}
    result = Result(save(json.dumps({"ts": time, **ends, "proto": "tcp", "conn_state": "S0"})))
    start = datetime(1970, 1, 1, 0, 1, 40, 500_000, UTC)
    assert result.flow("start", "dst_ip", "dst_port", "src_bytes") == (start, "10.0.0.2", 2, None)


def test_json_keys_that_first_appear_late(save):
    record = {"ts": 1.0, "id.orig_h": "10.0.0.1", "id.resp_h": "10.0.0.2", "conn_state": "S0"}
    lines = [record] * 2000 + [
        record | {"service": "ssh"},
        record | {"conn_state": None, "query": "a.example", "qtype": 1},
    ]
    result = Result(save("\n".join(map(json.dumps, lines))))
    assert result.flows["service"][-1] == "ssh"
    assert result.queries["name"].to_list() == ["a.example"]


def test_a_data_frame_with_zeek_s_columns():
    table = (
        SAMPLES["zeek"]
        .table(connections(5))
        .with_columns(pl.from_epoch("ts").cast(pl.Datetime("ns")))
    )
    flows = Result(table.to_pandas().set_index("ts")).flows
    assert flows["src_bytes"].to_list() == table["orig_ip_bytes"].to_list()


def test_lines_can_be_parsed_as_they_are_appended():
    text = zeek_log(CONN, WEB).encode()
    cutter = BlockSplitter(zeek.LAYOUT.start(text).header, Place("conn.log"))
    parser = BlockParser(zeek.LAYOUT, Reading())
    pieces = (text, LOOKUP.replace(" ", "\t").encode() + b"\n")
    flows = [parser.parse(block).flows for piece in pieces for block in cutter.blocks(piece)]
    assert [frame["dst_port"].item() for frame in flows] == [443, 53]


def test_json_that_polars_refuses_costs_only_its_own_line(save):
    lines = SAMPLES["zeek-json"].text(connections(9)).splitlines()
    lines[4] = lines[4].replace(b'"missed_bytes":0', b'"missed_bytes":' + b"9" * 50)
    result = Result(save(b"\n".join(lines)))
    assert (len(result.flows), result.tally.skipped) == (8, {"damaged_line": 1})


def test_a_line_cut_inside_its_last_count_is_not_believed(save):
    text = SAMPLES["zeek"].text(connections(3), last=False)
    result = Result(save(text[: text.rindex(b"\t") - 1] + b"9"))
    assert (len(result.flows), result.tally.skipped) == (2, {"damaged_line": 1})


@pytest.mark.parametrize("packing", [bytes, gzip.compress])
@pytest.mark.parametrize("syntax", ["zeek", "zeek-json"])
def test_a_name_may_come_long_after_its_flow(syntax, packing, save, monkeypatch):
    monkeypatch.setattr(zeek, "_SEARCHED_CHUNKS", 0)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 1 << 17)
    truth, sample = connections(2000), SAMPLES[syntax]
    first = sample.table(truth).select("ts", "uid", "id.orig_h", "id.resp_h")[:1]
    named = first.with_columns(server_name=pl.lit("a.example"))
    ssl = zeek_log(" ".join(named.columns), " ".join(map(str, named.row(0))))
    joined = sample.text(truth) + (ssl if syntax == "zeek" else named.write_ndjson()).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packing(joined))))
    for name in (save(packing(joined)), "-"):
        result = Result(name)
        assert result.flows["server_name"].to_list() == ["a.example"] + [None] * 1999
        assert not result.tally.skipped


def test_unreadable_logs_spare_the_other_traffic_in_their_folder(save):
    masked = save(zeek_log(CONN, WEB.replace("100.5", "XXX.X")))
    other = save(SAMPLES["eve"].text(connections(3)))
    result = Result(masked.parent)
    assert (len(result.flows), result.tally.skipped) == (3, {"bad_start": 1})
    assert 'ts is "XXX.X"' in result.tally.warnings[0]
    with pytest.raises(TocsinError, match="No row could be read"):
        Result([masked, other])
