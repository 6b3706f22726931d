"""What holds for every format of log."""

import codecs
import re

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.fuzz_logs import fuzz
from benchmarks.log_samples import SAMPLES, connections
from tests.sources.reading_tools import Result
from tocsin.errors import TocsinError
from tocsin.sources.tabular import blocks

TRUTH = connections(40)
FACTS = [
    "src_ip", "src_port", "dst_ip", "dst_port", "protocol", "src_packets", "dst_packets",
    "src_bytes", "dst_bytes",
]  # fmt: skip
DELIMITED = [name for name, sample in SAMPLES.items() if sample.syntax in ",\t "]


def in_order(flows):
    return flows.sort("src_port")


@pytest.mark.parametrize("name", SAMPLES)
def test_gives_the_connections_that_were_logged(name, save):
    result = Result(save(SAMPLES[name].text(TRUTH)))
    flows = in_order(result.flows)
    assert flows.select(FACTS).rows() == TRUTH.select(FACTS).rows()
    assert (flows["start"] - TRUTH["start"]).dt.total_microseconds().abs().max() < 10**6
    assert (flows["duration"] - TRUTH["duration"]).abs().max() < 1
    assert (flows["state"].cast(pl.String) == TRUTH["state"]).all()
    assert flows["state"].count() >= (TRUTH["dst_port"] != 443).sum()
    assert not result.tally.skipped


@pytest.mark.parametrize("name", SAMPLES)
def test_blocks_and_batches_change_nothing(name, save, monkeypatch):
    path = save(SAMPLES[name].text(TRUTH))
    whole = Result(path).flows
    monkeypatch.setattr(blocks, "BLOCK_BYTES", path.stat().st_size // 3)
    assert_frame_equal(Result(path, batch_rows=7, threads=1).flows, whole)


@pytest.mark.parametrize("name", SAMPLES)
def test_windows_text_gives_the_same_flows(name, save):
    text = SAMPLES[name].text(TRUTH)
    saved = codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n") + b"\r\n\r\n"
    result = Result(save(saved))
    assert_frame_equal(result.flows, Result(save(text)).flows)
    assert not result.tally.skipped


@pytest.mark.parametrize("name", DELIMITED[1:])
def test_a_spreadsheet_s_copy_gives_the_same_flows(name, save):
    table = SAMPLES[name].table(TRUTH)
    table = table.rename(lambda column: f" {column.upper()}")
    table = table.select(reversed(table.columns))
    header, *rows = table.write_csv(
        separator=";", decimal_comma=True, quote_style="always"
    ).splitlines()
    lines = ["Flows of 14 March", "", header, *rows[:5], ";" * (table.width - 1), header, *rows[5:]]
    result = Result(save("\n".join(lines)))
    assert_frame_equal(result.flows, Result(save(SAMPLES[name].text(TRUTH))).flows)
    assert not result.tally.skipped


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "nfdump-json"])
def test_damage_is_skipped_counted_and_located(name, save):
    lines = SAMPLES[name].text(TRUTH, last=False).splitlines(keepends=True)
    lines[10] = re.sub(rb"(?<!-)\b10\.1\.(?=\d+\.\d+[^-\d])", b"10.x.", lines[10])
    lines.insert(20, b'\x00\xff"garbage\n')
    path = save(b"".join(lines) + lines[-1][:25])
    tally = Result(path).tally
    (bad,) = tally.skipped.keys() - {"damaged_line"}
    assert tally.skipped == {"damaged_line": 2, bad: 1}
    assert tally.first_skipped_at == {"damaged_line": f"{path}, line 21", bad: f"{path}, line 11"}
    assert tally.read["flows"] >= len(TRUTH) - 1


@pytest.mark.parametrize("name", SAMPLES)
def test_nothing_readable_is_an_error_that_says_why(name, save):
    path = save(SAMPLES[name].text(TRUTH).replace(b"10.1.", b"10.x."))
    with pytest.raises(
        TocsinError, match=rf'{path}, \w+ \d: \S+( IP)? is "10\.x\.[\d.]+", not an address'
    ):
        Result(path)


@pytest.mark.parametrize("name", SAMPLES)
def test_mutated_input_never_crashes(name, tmp_path):
    assert fuzz(name, range(12), tmp_path) == []


@pytest.mark.parametrize(
    "folder",
    ["argus-binetflow", "aws-vpc", "suricata-eve", "zeek-json", "zeek-tsv", "zeek-rotated.tar"],
)
def test_real_logs_are_read_without_loss(folder, real_data):
    tally = Result(real_data / "formats" / folder).tally
    assert tally.read["flows"] > 0
    assert tally.skipped.pop("repeated_flow", 0) == (folder == "zeek-json")  # It has a line twice.
    assert tally.skipped.keys() <= {"interval_without_data", "repeated_query"}
