"""The same traffic given twice counts once. Distinct traffic is never dropped."""

import gzip

import polars as pl
import pytest

from benchmarks.log_samples import SAMPLES, ZEEK_DNS, connections
from tests.sources.reading_tools import Result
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
    assert Result(inputs).flows.equals(alone)


def test_like_rows_in_one_file_are_distinct(anywhere, save):
    twice = save(ZEEK.text(pl.concat([TRUTH, TRUTH])))
    assert len(Result([twice, save(ZEEK.text(connections(5, 60)))]).flows) == 125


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
    assert result.flows["src_bytes"].max() == whole["src_bytes"][0]


def test_a_capture_is_preferred_to_its_export():
    assert rank(captures) < rank(zeek.LAYOUT) < rank(exports)
