"""Each line of a log is read once, whatever happens to its file."""

import gzip
import json
import os
import shutil
import subprocess
from itertools import chain

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from benchmarks.sensor_rig import PCAP_HEADER, ZEEK_HEADER
from tests.sensor.rig import MORNING, append, probes
from tocsin import TocsinError
from tocsin.records.batch import Batch
from tocsin.sensor.live import duplicates, log_files, logs
from tocsin.sensor.live.logs import Logs
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches
from tocsin.sources.temporary import ledger


class Follower:
    """With `restarts`, each read is by a new source that has only the stored bookmark."""

    def __init__(self, path, state, restarts):
        self._open = lambda: Logs(path, self.reading, state)
        self._state, self._restarts, self.reading = state, restarts, Reading()
        self.source, self.batches = self._open(), []

    def read(self, whole=True):
        if self._restarts:
            self.source.__exit__()
            self.source = self._open()
        batches = list(self.source.finish() if whole else self.source.take())
        self.batches += batches
        self._state.flows.add(pl.concat([Batch().flows, *(batch.flows for batch in batches)]))
        self._state.checkpoint.move_bookmark(self.source.bookmark())

    def ports(self):
        self.read()
        return sorted(port for batch in self.batches for port in batch.flows["dst_port"])


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def follow(request, state):
    followers = []
    yield lambda path: followers.append(Follower(path, state, request.param)) or followers[-1]
    for follower in followers:
        follower.source.__exit__()


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return append(tmp_path / "logs" / "conn.log", probes(ports=range(1, 10)))


def rename(log):
    log.rename(log.with_name("conn.2025-03-04-09-00-00.log"))


def copy_and_truncate(log):
    shutil.copy(log, log.with_name("conn.log.1"))
    log.write_text(ZEEK_HEADER)


def copy_and_empty(log):
    """The writer never notices, so it writes no new header."""
    shutil.copy(log, log.with_name("conn.log.1"))
    log.write_text("")


def copy_and_leave_a_hole(log):
    """Zeek does not append: it goes on writing where it was."""
    shutil.copy(log, log.with_name("conn.log.1"))
    log.write_bytes(bytes(log.stat().st_size))


def compress(log):
    log.with_name("conn.log-20250304.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.unlink()


@pytest.mark.parametrize(
    "rotate", [rename, copy_and_truncate, copy_and_empty, copy_and_leave_a_hole, compress]
)
@pytest.mark.parametrize("whole_folder", [True, False])
def test_rotation(follow, log, rotate, whole_folder):
    follower = follow(log.parent if whole_folder else log)
    follower.read()
    append(log, probes(ports=range(10, 20)))
    rotate(log)
    append(log, probes(ports=range(20, 90)))
    follower.read()
    assert follower.ports() == list(range(1, 90))
    assert not follower.reading.tally.skipped


@pytest.mark.parametrize("hole", [0, 200_000])
def test_a_log_without_its_header_can_be_rotated_in_turn(follow, log, hole):
    follower = follow(log)
    follower.read()
    copy_and_empty(log)
    log.write_bytes(bytes(hole))
    append(log, probes(ports=range(10, 20)))
    follower.read()
    append(log, probes(ports=range(20, 30)))
    log.with_name("conn.log.2.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_bytes(bytes(hole and log.stat().st_size))
    append(log, ["\t44\t1\t40\n", *probes(ports=range(30, 40))])
    follower.read()
    assert follower.ports() == list(range(1, 40))
    assert sum(follower.reading.tally.skipped.values()) == 1  # The half line.


@pytest.mark.parametrize("followed", ["current", "current/conn.log"])
def test_what_zeekctl_archives_is_read_but_not_its_past(follow, tmp_path, followed):
    def archive(log, name):
        (path := tmp_path / "logs" / name).parent.mkdir(exist_ok=True)
        path.write_bytes(gzip.compress(log.read_bytes()))
        log.unlink()

    for folder in ("logs", "spool"):
        (tmp_path / folder).mkdir()
    (tmp_path / "logs" / "current").symlink_to(tmp_path / "spool")
    log = tmp_path / "spool" / "conn.log"
    archive(append(log, probes(ports=[99])), "2025-03-04/conn.22:00:00-23:00:00.log.gz")
    append(log, probes(ports=[1]))
    follower = follow(tmp_path / "logs" / followed)
    follower.read()
    archive(append(log, probes(ports=[2])), "2025-03-04/conn.23:00:00-00:00:00.log.gz")
    archive(append(log, probes(ports=[3])), "2025-03-05/conn.00:00:00-01:00:00.log.gz")
    append(log, probes(ports=[4]))
    follower.read()
    assert follower.ports() == [1, 2, 3, 4]
    assert not follower.reading.tally.skipped


def test_a_log_rotated_out_of_sight_while_it_was_down_is_reported(state, log, tmp_path):
    follower = Follower(log.parent, state, restarts=True)
    follower.read()
    log.rename(tmp_path / "elsewhere")
    append(log, probes(ports=[10]))
    for _ in range(2):
        follower.read()
    follower.source.__exit__()
    assert follower.reading.tally.skipped == {"vanished_log": 1}


def labelled_copy(log, path):
    lines = log.read_text().splitlines()
    endings = {"#fields": "\tlabel", "#types": "\tstring"}
    with path.open("w") as file:
        for line in lines:
            ending = endings.get(line.split("\t")[0], "") if line[0] == "#" else "\tBenign"
            print(line + ending, file=file)


def test_a_labelled_copy_beside_its_log_adds_nothing(follow, log):
    labelled_copy(log, log.with_name("conn.log.labeled"))
    append(log, probes(ports=[10]))
    follower = follow(log.parent)
    assert follower.ports() == list(range(1, 11))
    assert follower.reading.tally.skipped == {"repeated_flow": 9}


def test_a_copy_that_comes_much_later_adds_only_what_is_new(follow, log, tmp_path, monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_RECENT", 2)
    follower = follow(log.parent)
    follower.read()
    longer = append(tmp_path / "longer.log", probes(ports=range(1, 13)))
    labelled_copy(longer, log.with_name("conn.log.labeled"))
    assert follower.ports() == list(range(1, 13))


@pytest.mark.parametrize("remembered", [2, 1000])
def test_two_tools_that_log_the_same_traffic_count_once(follow, log, remembered, monkeypatch):
    monkeypatch.setattr(duplicates, "MAX_RECENT", remembered)
    follower = follow(log.parent)
    follower.read()
    rows = [f"{MORNING},10.0.0.9,40000,10.0.0.1,{port},tcp,REJ\n" for port in range(5, 12)]
    header = "start,src_ip,src_port,dst_ip,dst_port,protocol,state\n"
    log.with_name("flows.csv").write_text(header + "".join(rows))
    assert follower.ports() == list(range(1, 12))


def test_new_logs_that_overlap_count_once(follow, log):
    append(log.with_name("other.log"), probes(ports=range(5, 12)))
    assert follow(log.parent).ports() == list(range(1, 12))


def test_one_way_records_beside_another_tools_flows_add_what_is_new(state, log):
    records = (
        f"2 1 eni-1 10.0.0.9 10.0.0.1 40000 {port} 6 1 44 {MORNING} {MORNING} REJECT OK\n"
        for port in range(5, 12)
    )
    header = "version account-id interface-id srcaddr dstaddr srcport dstport protocol packets "
    log.with_name("vpc.log").write_text(
        f"{header}bytes start end action log-status\n{''.join(records)}"
    )
    follower = Follower(log.parent, state, restarts=False)
    with follower.source:
        follower.read()
        follower.batches += chain(*follower.source.snapshot())
        assert follower.ports() == list(range(1, 12))


def test_a_log_moved_out_of_sight_is_read_to_its_end(state, log, tmp_path):
    follower = Follower(log.parent, state, restarts=False)
    follower.read()
    append(log.rename(tmp_path / "archived"), probes(ports=[10]))
    with follower.source:
        assert follower.ports() == list(range(1, 11))


def test_an_archive_that_is_still_being_written_is_read_as_it_grows(follow, log):
    packed = gzip.compress(append(log, probes(ports=range(10, 3000))).read_bytes())
    log.unlink()
    follower = follow(log.parent)
    for size in (5, len(packed) // 2, len(packed)):
        log.with_suffix(".gz").write_bytes(packed[:size])
        follower.read()
    assert follower.ports() == list(range(1, 3000))


def test_half_a_line_waits_and_a_damaged_one_is_counted(follow, log):
    follower, (line,) = follow(log), probes(ports=[10])
    append(log, ["nonsense\n", line[:30]])
    assert follower.ports() == list(range(1, 10))
    append(log, [line[30:]])
    assert follower.ports() == list(range(1, 11))
    assert list(follower.reading.tally.first_skipped_at.values()) == [f"{log}, line 12"]


def aged(path):
    os.utime(path, (MORNING, MORNING))
    return path


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("ports", [[1], [1, 2, 3]])
def test_a_last_line_without_a_line_feed_is_read_once_the_file_is_quiet(follow, log, pack, ports):
    log.write_bytes(pack((ZEEK_HEADER + "".join(probes(ports=ports))).rstrip().encode()))
    os.utime(log)
    follower = follow(log.parent)
    follower.read()
    aged(log)
    follower.read()
    assert follower.ports() == ports
    assert not follower.reading.tally.skipped


@pytest.mark.parametrize("may_stay_open", [True, False])
def test_until_then_it_is_judged_as_it_stands(follow, log, may_stay_open, monkeypatch):
    monkeypatch.setattr(log_files, "_MAY_STAY_OPEN", may_stay_open)

    def bytes_of(batches):
        return [size for batch in batches for size in batch.flows.filter(dst_port=10)["dst_bytes"]]

    follower = follow(append(log, [probes(ports=[10])[0].removesuffix("0\n")]))
    follower.read()
    follower.read()
    assert (bytes_of(follower.batches), bytes_of(follower.source.snapshot()[1])) == ([], [4])
    append(log, ["0\n"])
    follower.read()
    assert (bytes_of(follower.batches), bytes_of(follower.source.snapshot()[1])) == ([40], [])


def test_a_json_record_needs_no_line_feed(follow, tmp_path):
    record = {"start": MORNING, "src_ip": "10.0.0.9", "dst_ip": "10.0.0.1", "dst_port": 7}
    (path := tmp_path / "flows.jsonl").write_text(json.dumps(record))
    assert follow(path).ports() == [7]


def test_a_line_feed_that_comes_late_adds_nothing(follow, log):
    follower = follow(aged(append(log, [probes(ports=[10])[0].rstrip()])))
    assert follower.ports() == list(range(1, 11))
    append(log, ["\n", *probes(ports=[11])])
    assert follower.ports() == list(range(1, 12))
    assert not follower.reading.tally.skipped


def test_half_a_line_in_a_quiet_file_still_waits(follow, log):
    (line,) = probes(ports=[10])
    follower = follow(aged(append(log, [line[:-6]])))
    assert follower.ports() == list(range(1, 10))
    append(log, [line[-6:]])
    assert follower.ports() == list(range(1, 11))


def test_half_a_line_at_the_end_of_an_archive_is_counted(state, log):
    log.write_bytes(gzip.compress(log.read_bytes()[:-20]))
    follower = Follower(aged(log), state, restarts=False)
    follower.read()
    with follower.source:
        assert follower.ports() == list(range(1, 9))
    assert follower.reading.tally.skipped == {"unfinished_line": 1}


def test_a_log_that_may_not_stay_open_is_followed_all_the_same(follow, log, monkeypatch):
    monkeypatch.setattr(log_files, "_MAY_STAY_OPEN", False)
    follower = follow(log)
    for port in (10, 11):
        follower.read()
        follower.read()
        append(log, probes(ports=[port]))
    assert follower.ports() == list(range(1, 12))


def test_one_log_is_followed_without_its_past_or_its_neighbours(follow, log):
    append(log.with_name("conn.log.1"), probes(ports=[77]))
    follower = follow(log)
    follower.read()
    append(log.with_name("conn-other.log"), probes(ports=[88]))
    assert follower.ports() == list(range(1, 10))


def test_a_folder_may_start_empty_and_hold_many_files(follow, log):
    log.unlink()
    follower = follow(log.parent)
    (log.parent / "stderr.log").write_text("listening on eth0\n")
    for port in range(1, 71):
        append(log.with_name(f"conn.{port}.log"), probes(ports=[port]))
    assert follower.ports() == list(range(1, 71))


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "no such file"), ("notes", "not a log"), (".", "standard input")]
)
def test_a_missing_path_or_a_file_that_is_no_log_is_refused(state, tmp_path, name, cause):
    (tmp_path / "a.pcap").write_bytes(PCAP_HEADER)
    (tmp_path / "notes").write_text("Some words.\n")
    with pytest.raises(TocsinError, match=cause):
        Logs(tmp_path / name, Reading(), state)


@pytest.fixture(scope="module")
def eve(office, tool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("eve")
    (folder / "settings.yaml").write_text(
        "%YAML 1.1\n---\nstats: {enabled: no}\nunix-command: {enabled: no}\noutputs:\n  - eve-log: "
        "{enabled: yes, filetype: regular, filename: eve.json, types: [flow, dns, tls]}\n"
    )
    options = ["-c", "settings.yaml", "-l", ".", "-k", "none", "--disable-detection", "-r", office]
    subprocess.run(
        [tool("suricata"), *options, "--runmode=single"],
        cwd=folder,
        check=True,
        capture_output=True,
    )
    return folder / "eve.json"


def test_names_and_answers_that_come_in_other_blocks_are_joined(follow, eve, monkeypatch):
    monkeypatch.setattr(logs, "BLOCK_BYTES", eve.stat().st_size // 7)
    follower = follow(eve)
    for _ in range(8):
        follower.read(whole=False)
    expected = list(read_batches(eve, Reading()))
    for kind in ("flows", "queries"):
        found, wanted = (
            pl.concat(getattr(batch, kind) for batch in batches)
            for batches in (follower.batches + follower.source.snapshot()[1], expected)
        )
        assert wanted["server_name" if kind == "flows" else "response_code"].count() > 100
        assert_frame_equal(found, wanted, check_row_order=False)


def test_a_log_that_a_syslog_server_writes(follow, tmp_path):
    def lines(ports):
        record = {"ts": 1741078800, "id.orig_h": "10.0.0.1", "id.resp_h": "10.0.0.2"}
        records = (record | {"id.resp_p": it, "proto": "tcp", "conn_state": "S0"} for it in ports)
        return "".join(f"Mar  4 09:00:00 gate zeek: {json.dumps(it)}\n" for it in records)

    path = tmp_path / "messages"
    path.write_text(lines([1, 2]), encoding="utf-8")
    follower = follow(path)
    follower.read()
    with path.open("a", encoding="utf-8") as file:
        file.write(lines([3]))
    assert follower.ports() == [1, 2, 3]


@pytest.mark.parametrize("in_one_block", [True, False])
def test_rows_written_twice_count_once_as_in_a_file(state, tmp_path, in_one_block):
    log = append(tmp_path / "conn.log", probes())
    follower = Follower(log, state, restarts=False)
    if not in_one_block:
        follower.read()
    append(log, probes())
    assert follower.ports() == list(range(1, 200))
    assert sum(len(batch.flows) for batch in read_batches(log, Reading())) == 199
    assert follower.reading.tally.skipped["repeated_flow"] == 199


def test_only_recent_rows_are_remembered(state, tmp_path, monkeypatch):
    monkeypatch.setattr(ledger, "RECENT_ROWS", 100)
    follower = Follower(log := append(tmp_path / "conn.log", []), state, restarts=False)
    for ports in (range(1, 101), range(101, 201), [1, 200]):
        append(log, probes(ports=ports))
        follower.read()
    assert follower.ports() == [1, *range(1, 201)]
