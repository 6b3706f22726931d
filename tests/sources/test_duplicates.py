"""The same traffic given twice counts once. Distinct traffic is never dropped."""

import gzip

import polars as pl
import pytest

from benchmarks.capture_samples import SHAPES
from benchmarks.log_samples import SAMPLES, ZEEK_DNS, connections
from tests.sources.reading_tools import Result, zeek_log
from tocsin.simulation.scenario import write_office
from tocsin.sources.readers import captures, exports, zeek
from tocsin.sources.readers.known import rank
from tocsin.sources.tabular import blocks
from tocsin.sources.temporary import ledger

TRUTH = connections(60)
ZEEK = SAMPLES["zeek"]


@pytest.fixture(params=["in memory", "on disk"])
def anywhere(request, monkeypatch):
    if request.param == "on disk":
        monkeypatch.setattr(ledger, "RUN_ROWS", 10)
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 4000)


@pytest.mark.parametrize("other", ["zeek-json", "eve", "vpc"])
def test_overlapping_logs(other, anywhere, save):
    result = Result([save(ZEEK.text(TRUTH[:40])), save(SAMPLES[other].text(TRUTH[20:]))])
    assert sorted(result.flows["src_port"]) == TRUTH["src_port"].to_list()
    assert result.tally.skipped == {"repeated_flow": 20}


def test_nfdump_s_records_in_both_forms(save):
    result = Result([save(SAMPLES[name].text(TRUTH)) for name in ("nfdump-csv", "nfdump-json")])
    assert result.flows["src_bytes"].sum() == TRUTH["src_bytes"].sum()


def test_of_a_log_and_its_labelled_copy_the_labels_are_kept(save):
    labelled = ZEEK.table(TRUTH).with_columns(label=pl.lit("Benign")).write_csv()
    assert (
        Result([save(ZEEK.text(TRUTH)), save(labelled)]).flows["label"].to_list() == ["Benign"] * 60
    )


def test_queries_given_twice(save):
    result = Result([save(ZEEK_DNS.text(TRUTH)), save(ZEEK_DNS.text(TRUTH[:30]))])
    assert (len(result.queries), result.tally.skipped) == (60, {"repeated_query": 30})


def test_a_capture_beside_its_copy_and_its_flows(tmp_path, save):
    capture = tmp_path / "office.pcap"
    write_office(capture, minutes=1)
    alone = Result(capture).flows
    inputs = [alone, capture, save(gzip.compress(capture.read_bytes(), 1))]
    together, names = Result(inputs), Result(capture).host_names
    assert together.flows.equals(alone)
    assert len(names) and together.host_names.equals(names) and "origin" in names


@pytest.mark.parametrize("name", [name for name, it in SAMPLES.items() if it.syntax != "array"])
def test_a_log_joined_to_itself_counts_once(name, anywhere, save):
    text = SAMPLES[name].text(TRUTH)
    flows = Result(save(text * 3)).flows
    assert (len(flows), flows["src_bytes"].sum()) == (60, TRUTH["src_bytes"].sum())


def test_queries_joined_to_themselves_count_once_but_like_ones_in_a_run_do_not(anywhere, save):
    fields = "ts uid id.orig_h id.resp_h trans_id query qtype"
    log = zeek_log(
        fields, *(f"{n // 2} C{n // 2} 10.0.0.1 10.0.0.2 1 a.example 1" for n in range(8))
    )
    result = Result(save(log * 2))
    assert (len(result.queries), result.tally.skipped) == (8, {"repeated_query": 8})


def test_like_rows_without_an_id_are_distinct(save):
    assert len(Result(save("start,src_ip,dst_ip\n" + "1,10.0.0.1,10.0.0.2\n" * 3)).flows) == 3


def table_at(*times):
    """A row for each time, alike where the times are."""
    return "start,src_ip,dst_ip\n" + "".join(f"{it},10.0.0.1,10.0.0.2\n" for it in times)


@pytest.mark.parametrize("block_bytes", [100, 1 << 20])
def test_a_table_joined_to_itself_keeps_its_own_like_rows_and_what_follows(
    block_bytes, save, monkeypatch
):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    times = [1, 1, 2, 3, 3, 2, 4, 5]
    result = Result(save(table_at(*times) * 2 + table_at(*times, 6, 2)))
    assert result.flows["start"].dt.epoch("s").to_list() == [*times, 6, 2]
    assert result.tally.skipped == {"repeated_flow": 16}


def test_a_first_row_that_recurs_begins_no_copy(save):
    assert len(Result(save(table_at(1, 2, 3, 1, 2, 4, 1, 3))).flows) == 8


def test_rows_that_take_turns_within_one_timestamp_are_distinct(save):
    turns = "1,10.0.0.1,10.0.0.2\n1,10.0.0.1,10.0.0.3\n"
    assert len(Result(save(table_at() + turns * 50)).flows) == 100


def test_ports_used_again_in_the_next_file_are_distinct(anywhere, save):
    later = TRUTH.with_columns(pl.col("start") + pl.duration(seconds=5))
    assert len(Result([save(ZEEK.text(TRUTH)), save(ZEEK.text(later))]).flows) == 120


def test_a_flood_on_one_port_pair_runs_on_into_the_next_file(save):
    flood = TRUTH.filter(dst_port=23)[[0] * 100]
    flood = flood.with_columns(pl.col("start") + pl.duration(milliseconds=pl.int_range(100)))
    assert len(Result([save(ZEEK.text(flood[:50])), save(ZEEK.text(flood[50:]))]).flows) == 100


def test_the_order_of_differing_copies_does_not_matter(save):
    logs = [save(ZEEK.text(TRUTH.with_columns(pl.col("src_bytes") + more))) for more in (0, 1)]
    assert Result(logs).flows.equals(Result(logs[::-1]).flows)


def test_a_capture_gets_the_labels_of_a_log(anywhere, tmp_path):
    capture = tmp_path / "office.pcap"
    write_office(capture, minutes=1)
    label = pl.col("dst_port").cast(pl.String).cast(pl.Categorical)
    labelled = Result(capture).flows.with_columns(label=label)
    log = labelled.select("start", "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "label")
    assert Result([log, capture]).flows.equals(labelled)


def test_a_small_part_of_a_flow_does_not_stand_for_it(save):
    whole = TRUTH[:1].with_columns(pl.col("src_bytes") * 1000)
    result = Result([save(ZEEK.text(TRUTH[:1])), save(SAMPLES["eve"].text(whole))])
    assert result.flows["src_bytes"].sum() == whole["src_bytes"][0]


def test_a_capture_is_preferred_to_its_export():
    assert rank(captures) < rank(zeek.LAYOUT) < rank(exports)


def cut(capture, first, end):
    """Some packets of a pcap file whose packets are all of one size."""
    size = 16 + int.from_bytes(capture[32:36], "little")
    return capture[:24] + capture[24 + first * size : 24 + end * size]


@pytest.mark.parametrize(
    "parts",
    [[(0, 650), (320, 1000)], [(0, 450), (130, 770), (340, 1000)], [(0, 1000), (450, 1000)]],
)
def test_overlapping_parts_of_a_capture_give_its_flows(parts, save):
    capture = b"".join(SHAPES["pcap"].pieces(1000))
    result = Result([save(cut(capture, *part)) for part in parts])
    assert result.flows.sort("src_port").equals(Result(save(capture)).flows.sort("src_port"))
    assert result.tally.skipped == {"repeated_packet": sum(b - a for a, b in parts) - 1000}


def test_a_filtered_excerpt_does_not_hide_the_rest_of_a_capture(save):
    capture = b"".join(SHAPES["pcap"].pieces(1000))
    excerpt = cut(capture, 0, 100) + b"".join(
        cut(capture, n, n + 1)[24:] for n in range(100, 500, 10)
    )
    flows = Result([save(excerpt), save(cut(capture, 100, 1000))]).flows
    assert (len(flows), flows["packets"].sum()) == (100, 1000)


def long_flow(start, seconds):
    """Part of a connection that sends 100 packets and 100 kB a second each way."""
    return TRUTH.filter(dst_port=443)[:1].with_columns(
        pl.col("start") + pl.duration(seconds=start),
        duration=float(seconds),
        **dict.fromkeys(("src_packets", "dst_packets"), 100 * seconds),
        **dict.fromkeys(("src_bytes", "dst_bytes"), 100_000 * seconds),
    )


@pytest.mark.parametrize(
    ("excerpt", "other", "seen"),
    [((20, 10), "eve", (0, 100)), ((20, 70), "eve", (0, 100)), ((0, 60), "zeek-json", (40, 60))],
)
def test_a_flow_across_the_edge_of_an_excerpt_counts_once(excerpt, other, seen, save):
    logs = [ZEEK.text(long_flow(*excerpt)), SAMPLES[other].text(long_flow(*seen))]
    result = Result(list(map(save, logs)))
    totals = result.flows.select("packets", "src_bytes", "dst_bytes").sum().row(0)
    assert totals == (20_000, 10_000_000, 10_000_000)
    assert result.tally.skipped == {"repeated_part_of_flow": 1}


def test_the_rest_of_a_flow_counts_once_though_two_logs_have_it(save):
    whole = [SAMPLES[name].text(long_flow(0, 100)) for name in ("eve", "argus")]
    result = Result(list(map(save, [ZEEK.text(long_flow(20, 10)), *whole])))
    assert result.flows["src_bytes"].sum() == 10_000_000


def test_other_icmp_and_other_questions_in_the_next_log_are_distinct(save):
    conn = "ts id.orig_h id.orig_p id.resp_h id.resp_p proto duration conn_state"
    dns = "ts id.orig_h id.resp_h query qtype"
    logs = [
        *(zeek_log(conn, f"9.0 10.0.0.1 {kind} 10.0.0.2 0 icmp 50 OTH") for kind in (3, 8)),
        *(zeek_log(dns, f"9.0 10.0.0.1 10.0.0.2 a.example {kind}") for kind in (1, 28)),
    ]
    result = Result(list(map(save, logs)))
    assert (len(result.flows), len(result.queries), result.tally.skipped) == (2, 2, {})


@pytest.mark.parametrize("unknown", [["src_port"], ["src_port", "dst_port", "protocol"]])
def test_without_ports_flows_that_overlap_are_distinct_unless_alike(unknown, save):
    flows = pl.concat(long_flow(start // 2, 100 + start) for start in range(10))
    flows = Result(save(ZEEK.text(flows))).flows.drop(unknown)
    halves = Result([flows.gather_every(2), flows.gather_every(2, 1)])
    assert (halves.flows["src_bytes"].sum(), halves.tally.skipped) == (flows["src_bytes"].sum(), {})
    assert Result([flows, flows[:4]]).tally.skipped == {"repeated_flow": 4}
