import io
import json
import signal
import subprocess
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tocsin.errors import TocsinError
from tocsin.outputs.tables import MEANINGS_KEY
from tocsin.records.flow import FLOW
from tocsin.simulation.scenario import MORNING, write_office


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("flows") / "office.pcap"
    write_office(path, ["port_scan"], minutes=10)
    return path


def flows(*arguments):
    return CliRunner().invoke(app, ["flows", *map(str, arguments)], catch_exceptions=False)


def test_read_flows_gives_plain_types_in_order_of_time(capture):
    frame = tocsin.read_flows(capture)
    assert frame.columns == FLOW.schema.names()
    assert frame["start"].is_sorted()
    refused = frame.filter(src_ip="192.168.1.101", protocol="tcp", state="REJ")
    assert len(refused) == 1021
    assert refused["community_id"].n_unique() == 1021
    assert frame.to_pandas().query("service == 'ssl'")["server_name"].str.endswith(".example").all()


def test_read_flows_depends_on_no_setting_and_no_order(capture, tmp_path):
    other = tmp_path / "next-year.pcap"
    write_office(other, minutes=5, seed=1, start=MORNING.replace(year=2026))
    assert_frame_equal(
        tocsin.read_flows(capture, other, threads=1),
        tocsin.read_flows(other, capture, threads=3, batch_rows=100),
    )


def test_read_flows_tells_of_a_capture_cut_short(capture, tmp_path, caplog):
    (tmp_path / "cut.pcap").write_bytes(capture.read_bytes()[:-10])
    assert len(tocsin.read_flows(tmp_path / "cut.pcap")) > 1024
    assert "cut.pcap" in caplog.text


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_each_format_reads_back_exactly(capture, tmp_path, suffix):
    path = tmp_path / f"flows.{suffix}"
    result = flows(capture, "-o", path)
    assert (result.exit_code, result.stdout) == (0, "")
    assert_frame_equal(tocsin.read_flows(path), tocsin.read_flows(capture))


def test_parquet_is_the_same_table_with_its_meanings(capture, tmp_path):
    flows(capture, "-o", tmp_path / "flows.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "flows.parquet"), tocsin.read_flows(capture))
    meanings = json.loads(pl.read_parquet_metadata(tmp_path / "flows.parquet")[MEANINGS_KEY])
    assert list(meanings) == FLOW.schema.names()


def test_a_pipe_gets_csv(capture):
    expected = tocsin.read_flows(capture)
    printed = pl.read_csv(io.StringIO(flows(capture).stdout), schema=expected.schema)
    assert_frame_equal(printed, expected)


def test_a_pipe_that_closes_early_is_no_error(capture):
    command = [sys.executable, "-m", "tocsin", "flows", capture]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"start,duration,")
        process.stdout.close()
        assert b"pipe" not in process.stderr.read()
    assert process.returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="It sends a signal.")
def test_ctrl_c_ends_it_while_a_pipe_is_not_being_read(capture):
    with subprocess.Popen(
        [sys.executable, "-m", "tocsin", "flows", capture, "--threads", "2"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert process.stdout.readline().startswith(b"start,duration,")
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130


def test_an_input_is_never_replaced(capture, tmp_path):
    path = tmp_path / "flows.csv"
    flows(capture, "-o", path)
    before = path.read_bytes()
    for source in (path, tmp_path):
        with pytest.raises(TocsinError, match="also an input"):
            flows(source, "-o", path)
    assert path.read_bytes() == before


def test_the_output_may_go_into_the_folder_that_is_read(capture, tmp_path):
    (tmp_path / "office.pcap").symlink_to(capture)
    flows(tmp_path, "-o", tmp_path / "flows.parquet")
    assert_frame_equal(pl.read_parquet(tmp_path / "flows.parquet"), tocsin.read_flows(capture))


def test_bad_input_leaves_no_output(capture, tmp_path):
    with pytest.raises(TocsinError, match=r"missing\.pcap"):
        flows(capture, tmp_path / "missing.pcap", "-o", tmp_path / "flows.csv")
    assert not list(tmp_path.iterdir())
