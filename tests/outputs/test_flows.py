import polars as pl
import pytest

import tocsin
from tocsin.outputs import flows, ordered
from tocsin.outputs.flows import listing, write_flows
from tocsin.outputs.ordered import earliest, in_order
from tocsin.records.address_text import parse_addresses
from tocsin.records.flow import FLOW


def some_flows(starts, **columns):
    frame = pl.DataFrame(
        {"start": starts, "src_ip": "10.0.0.1", "dst_ip": "2001:db8::1", **columns}
    )
    return FLOW.conform(frame.with_columns(map(parse_addresses, frame["src_ip", "dst_ip"])))


def written_starts(path):
    return pl.read_parquet(path)["start"].cast(pl.Int64).to_list()


def test_flows_that_start_together_have_one_order():
    tied = some_flows([0, 0, 0], label=["b", None, "a"])
    assert in_order([tied], FLOW).equals(in_order([tied.reverse()], FLOW))


@pytest.mark.parametrize("threads", [1, 2])
def test_a_short_file_is_sorted_and_a_long_one_is_complete(tmp_path, monkeypatch, threads):
    frames = [some_flows([5, 4]), some_flows([3, 2]), some_flows([1])]
    write_flows(frames, tmp_path / "short.parquet", threads)
    monkeypatch.setattr(ordered, "SORTED_ROWS", 3)
    write_flows(frames, tmp_path / "long.parquet", threads)
    assert written_starts(tmp_path / "short.parquet") == [1, 2, 3, 4, 5]
    assert sorted(written_starts(tmp_path / "long.parquet")) == [1, 2, 3, 4, 5]


def test_no_flows_still_give_the_columns(tmp_path):
    write_flows([], tmp_path / "flows.csv", threads=2)
    assert (tmp_path / "flows.csv").read_text() == ",".join(FLOW.schema.names()) + "\n"


def test_a_failure_in_the_second_thread_is_raised(tmp_path, monkeypatch):
    monkeypatch.setattr(flows, "format_flows", lambda frame: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        write_flows([some_flows([1])], tmp_path / "flows.csv", threads=2)
    assert not list(tmp_path.iterdir())


def test_the_earliest_are_found_in_any_frame():
    first, total = earliest([some_flows([9, 1, 8]), some_flows([7, 2, 2, 6])], FLOW, 2)
    assert (first["start"].cast(pl.Int64).to_list(), total) == ([1, 2], 7)


def test_a_listing_is_aligned_and_spells_out_controls():
    frame = some_flows([0, 0], dst_port=[443, None], duration=0.25, server_name="\x1b[2J")
    header, with_port, without_port = listing(frame)
    cells = ["0.250", "10.0.0.1", "[2001:db8::1]:443", *"------", "\\x1b[2J"]
    assert with_port.split() == ["1970-01-01", "00:00:00.000", *cells]
    assert without_port.index("2001:db8::1 ") == header.index("destination")


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_hostile_names_read_back_exactly(tmp_path, suffix):
    names = ["=1+1", "-", "'", "", " a ", "\x1b[2J", 'a,"b"\r\n', "a\\u000a", "NULL", None]
    frame = some_flows(range(len(names)), protocol="tcp", server_name=names, label=names)
    write_flows([frame], tmp_path / f"flows.{suffix}", threads=1)
    read = tocsin.read_flows(tmp_path / f"flows.{suffix}")
    assert read["server_name"].to_list() == read["label"].to_list() == names
