import json
import os
import re
import shutil
import subprocess
import sys
import time

import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tocsin.api.detection import plan
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State

CONTRACT = {
    "id", "kind", "severity", "start", "end", "sources", "targets", "source_count", "target_count",
    "flows", "summary", "evidence", "techniques", "filter",
}  # fmt: skip


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    path = tmp_path_factory.mktemp("detect") / "scan.pcap"
    write_office(path, ["port_scan"], minutes=5)
    return path


def detect(*arguments):
    return CliRunner().invoke(app, ["detect", *map(str, arguments)])


def as_process(*arguments):
    command = [sys.executable, "-m", "tocsin", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_incidents_go_to_stdout_and_the_tally_to_stderr(capture):
    result = detect(capture, "--format", "jsonl")
    assert set(json.loads(result.stdout.splitlines()[0])) >= CONTRACT
    assert "Skipped nothing" in result.stderr
    assert "Home is the private ranges" in result.stderr


def test_the_terminal_shows_the_verdict_first(capture):
    lines = detect(capture).stdout.splitlines()
    assert lines[0] == "1 incident: 1 medium."
    assert lines[2].startswith(" 1. MEDIUM scan")


@pytest.mark.parametrize(("severity", "status"), [("low", 1), ("medium", 1), ("high", 0)])
def test_fail_on(capture, severity, status):
    assert detect(capture, "--fail-on", severity).exit_code == status


def test_an_output_takes_its_format_from_its_name(capture, tmp_path):
    assert detect(capture, "-o", tmp_path / "found.jsonl").stdout == ""
    assert json.loads((tmp_path / "found.jsonl").read_text())["kind"] == "scan"


@pytest.mark.parametrize("name", ["found.html", "found.parquet", "found.jsonl.gz"])
def test_text_is_not_written_under_the_name_of_another_format(capture, tmp_path, name):
    assert "not written as" in str(detect(capture, "-o", tmp_path / name).exception)
    assert not any(tmp_path.iterdir())
    assert detect(capture, "-o", tmp_path / name, "--format", "text").exit_code == 0


@pytest.mark.parametrize(("severity", "status"), [("medium", 1), ("high", 0)])
def test_a_closed_pipe_changes_neither_the_status_nor_the_report(
    capture, tmp_path, severity, status
):
    reader, writer = os.pipe()
    os.close(reader)
    options = "--report", tmp_path / "report.html", "--fail-on", severity
    command = [sys.executable, "-u", "-m", "tocsin", "detect", capture, *options]
    assert subprocess.run(command, stdout=writer, stderr=writer).returncode == status
    os.close(writer)
    assert "tried 1,024 ports" in (tmp_path / "report.html").read_text()


def test_a_state_directory_is_judged_by_its_active_model(tmp_path):
    write_office(hour := tmp_path / "hour.pcap")
    write_office(minute := tmp_path / "minute.pcap", minutes=2)
    tocsin.detect(minute, state=tmp_path / "state")
    assert "anomaly" not in [it.name for it in plan(state=tmp_path / "state").detectors]
    with State(tmp_path / "state") as state:
        state.models.promote(state.models.add(tocsin.train(hour)))
    assert "anomaly" in [it.name for it in plan(state=tmp_path / "state").detectors]
    assert "anomaly" not in tocsin.detect(minute, state=tmp_path / "state").unjudged
    assert "judge anomaly" not in detect(minute, "--state", tmp_path / "state").stderr


def test_a_state_directory_is_neither_replaced_nor_read_as_traffic(capture, tmp_path):
    shutil.copy(capture, tmp_path)
    state = tmp_path / "state"
    first, second = (detect(tmp_path, "--state", state) for _ in range(2))
    duplicates = r"Skipped (repeated_\w+: [\d,]+(; )?)+\."
    assert first.stdout == second.stdout
    assert "from 1 capture file. Skipped nothing." in first.stderr
    assert re.subn(duplicates, "Skipped nothing.", second.stderr) == (first.stderr, 1)
    refused = detect(capture, "--format", "csv", "-o", state / "tocsin.db")
    assert "part of a state directory" in str(refused.exception)


def test_what_is_found_again_after_retention_is_stored_again(capture, tmp_path, monkeypatch):
    found = tocsin.detect(capture, state=tmp_path)
    later = time.time() + 40 * 86_400
    monkeypatch.setattr(time, "time", lambda: later)
    tocsin.detect(capture, state=tmp_path)
    with State(tmp_path) as state:
        assert state.incidents.count() == len(found) > 0
        assert sum(it.flows for it in state.flows.segments()) == found.tally.read["flows"]


def test_an_output_never_replaces_an_input(capture):
    size = capture.stat().st_size
    assert "also an input" in str(detect(capture, "-o", capture).exception)
    assert capture.stat().st_size == size


@pytest.mark.parametrize("content", [None, b"", b"Dear reader,\nthis is a letter.\n"])
def test_bad_input_is_one_line_that_names_it_and_leaves_no_output(tmp_path, content):
    path = tmp_path / "input.pcap"
    if content is not None:
        path.write_bytes(content)
    run = as_process("detect", path, "-o", tmp_path / "found.jsonl")
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert "input.pcap" in run.stderr
    assert set(tmp_path.iterdir()) <= {path}


@pytest.mark.parametrize(
    ("command", "unwanted"),
    [
        ("--help", {"numpy", "polars", "numba"}),
        ("detect", {"lightgbm", "sklearn", "pandas", "torch"}),
    ],
)
def test_start_up_imports_no_more_than_it_needs(capture, command, unwanted):
    arguments = [sys.executable, "-X", "importtime", "-m", "tocsin", command, capture]
    log = subprocess.run(arguments, capture_output=True, text=True, check=True).stderr
    imported = {line.rpartition("|")[2].strip() for line in log.splitlines()}
    assert "typer" in imported
    assert not imported & unwanted
