"""`tocsin watch` and `tocsin.watch`, as users run them."""

import gzip
import os
import signal
import socket
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import tocsin
from benchmarks import sensor_crashes, sensor_rig
from benchmarks.sensor_rig import SCANNER, SERVER, Watcher, detected, final_states
from benchmarks.timing import TOCSIN
from tests.command_line import app
from tests.exports.messages import capture, data, message
from tests.intrusion import ACCUSED, accused, write_intrusion
from tests.sensor.rig import MORNING, append, probes, stored
from tests.sensor.test_collector import FIELDS, PROBES, TEMPLATE
from tocsin import TocsinError
from tocsin.sensor import load_shedding
from tocsin.sensor.endpoints import name_of
from tocsin.sensor.live import packets
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State


def test_a_piped_capture_ends_with_the_incidents_of_detect(office, tmp_path):
    content, report = office.read_bytes(), tmp_path / "report.html"
    with Watcher(tmp_path, "-", "--fail-on", "medium", "--report", report) as sensor:
        sensor.process.stdin.write(content[: len(content) // 2])
        sensor.process.stdin.flush()
        sensor.started().wait_until(sensor.lines)
        sensor.process.communicate(content[len(content) // 2 :])
        assert sensor.process.returncode == 1
    expected = detected(office)
    assert final_states(sensor.lines()) == expected
    assert State(sensor.state).incidents.counts("status") == {"closed": len(expected)}
    assert all(id in report.read_text() for id in [*expected, "standard input"])


def watched(path, **options):
    with path.open("rb") as stream:
        changes = tocsin.watch(stream, state=path.with_suffix(".state"), **options)
        return final_states(it.to_dict() for it in changes)


def test_what_only_events_show_is_found_as_by_detect(tmp_path):
    expected = detected(path := write_intrusion(tmp_path / "intrusion.pcap"))
    assert accused(expected.values()) == ACCUSED
    assert watched(path) == expected
    assert stored(State(path.with_suffix(".state"))) == expected


def test_traffic_that_earlier_runs_had_is_not_counted_again(office, tmp_path):
    (path := tmp_path / "office.pcap").symlink_to(office)
    expected = detected(path, state=(folder := path.with_suffix(".state")))
    for _ in range(2):
        watched(path)
        assert stored(State(folder)) == expected
    assert State(folder).runs.recent()[0].detection.tally.skipped["repeated_flow"]
    assert sum(it.flows for it in State(folder).flows.segments()) == len(tocsin.read_flows(path))


def test_what_is_new_among_repeated_traffic_is_judged(tmp_path):
    for attacks in ([], ["dns_tunnel"]):
        write_office(path := tmp_path / "office.pcap", attacks, minutes=3)
        assert [incident.kind for incident in watched(path).values()] == attacks


@pytest.mark.parametrize("pack", [bytes, bytes.rstrip, gzip.compress])
def test_a_piped_log_ends_with_the_incidents_of_detect(tmp_path, pack):
    log = append(tmp_path / "conn.log", probes())
    log.write_bytes(pack(log.read_bytes()))
    assert watched(log) == detected(log) != {}


def test_a_piped_log_is_judged_while_the_pipe_is_open(tmp_path):
    out, into = os.pipe()
    with os.fdopen(out, "rb") as stream, os.fdopen(into, "wb", buffering=0) as writer:
        writer.write(append(tmp_path / "conn.log", probes()).read_bytes())
        assert next(tocsin.watch(stream, state=tmp_path / "state")).status == "open"


def test_piped_packets_can_be_read_as_the_exports_that_they_carry(tmp_path):
    (path := tmp_path / "exports.pcap").write_bytes(
        capture([TEMPLATE, message(9, data(FIELDS, *PROBES))])
    )
    assert watched(path, exports=True) == detected(path, exports=True) != {}


def test_it_takes_the_columns_period_and_hosts_that_detect_takes(tmp_path):
    rows = (
        f"{MORNING + port},10.0.0.{host},10.0.0.1,{port},tcp,REJ\n"
        for host in (8, 9)
        for port in range(1, 200)
    )
    (table := tmp_path / "firewall.csv").write_text("at,a,b,to,protocol,state\n" + "".join(rows))
    columns = {"start": "at", "src_ip": "a", "dst_ip": "b", "dst_port": "to"}
    options = {"columns": columns, "since": str(MORNING + 50), "host": "10.0.0.9"}
    (expected,) = detected(table, **options).values()
    assert expected.flows == 150
    assert list(watched(table, **options).values()) == [expected]
    assert State(table.with_suffix(".state")).incidents.count() == 2
    assert next(tocsin.watch(follow=table, state=tmp_path / "s", **options)).incident == expected


def test_a_scan_is_found_during_a_flood_that_is_thinned(tmp_path, monkeypatch):
    monkeypatch.setattr(load_shedding, "BUCKET_FLOWS", 1000)
    monkeypatch.setattr(packets, "MAX_OPEN_FLOWS", 1 << 14)
    (path := tmp_path / "flood.pcap").write_bytes(b"".join(sensor_rig.spoofed_flood(100_000)))
    flood, scan = sorted(watched(path).values(), key=lambda incident: incident.kind)
    assert (scan.sources, scan.flows) == ([SCANNER], 1000)
    assert flood.flows == pytest.approx(100_000, rel=0.01)
    assert flood.summary.startswith("At least")
    assert State(tmp_path / "flood.state").notes.get("health")["metrics"]["horizon_rows"] < 20_000


def test_leaving_the_python_loop_stops_the_sensor_and_the_rest_comes_next_time(tmp_path):
    log = append(tmp_path / "conn.log", probes() + probes("10.0.0.8"))
    first, second = (next(tocsin.watch(follow=log, state=tmp_path / "state")) for _ in range(2))
    assert {first.id, second.id} == detected(log).keys()
    assert not State(tmp_path / "state").notes.get("health")["running"]


def test_python_can_exit_with_a_sensor_left_open(office, tmp_path):
    script = (
        "import sys, tocsin\nleft = tocsin.watch(sys.stdin.buffer, state=sys.argv[1]); next(left)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, tmp_path], stdin=subprocess.PIPE
    ) as python:
        python.stdin.write(office.read_bytes())
        python.stdin.flush()
        assert python.wait(180) == 0
    assert not State(tmp_path).notes.get("health")["running"]


def test_kills_lose_and_duplicate_nothing(rows, tmp_path):
    targets = sensor_crashes.survive(tmp_path, rows, kills=2)
    assert [target for target in targets if not target.met] == []


def test_a_real_scan_is_reported_by_a_sensor_without_privileges(namespaces, tool, tmp_path):
    (config := tmp_path / "tocsin.toml").write_text("")
    options = ["--interface", "wire", "--filter", "not tcp port 7", "--config", config]
    with (
        sensor_rig.private_network() as (server, scanner),
        Watcher(tmp_path, *options, inside=server) as sensor,
    ):
        assert int(sensor.started().status("CapPrm"), 16) == 0
        scan = [tool("nmap"), "-n", "-sS", "-p1-100", SERVER]
        subprocess.run([*scanner, *scan], check=True, capture_output=True)
        sensor.wait_until(lambda: any("tried 99 ports" in it["summary"] for it in sensor.lines()))
        config.write_text(f'[[allow]]\nsource = "{SCANNER}"')
        sensor.process.send_signal(signal.SIGHUP)
        sensor.wait_until(lambda: not final_states(sensor.lines()))
        assert sensor.stop() == 0
    assert sensor.health()["metrics"]["dropped_packets_total"] == 0


@pytest.mark.parametrize(
    ("capture_filter", "sources"), [("vlan 10", [10]), ("not vlan 10", [0, 20])]
)
def test_a_filter_sees_the_vlan_tag_that_the_kernel_strips(namespaces, capture_filter, sources):
    script = """if True:
        import socket, sys, time
        from threading import Event
        from tocsin.sensor.live.ring import ring_blocks
        from tocsin.sensor.live.packet_socket import PacketSocket

        tap, stopped = PacketSocket("near", sys.argv[1]), Event()
        far = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
        for vlan in (0, 10, 20):
            tag = bytes([0x81, 0, 0, vlan]) if vlan else b""
            far.sendto(bytes([2] * 11 + [vlan]) + tag + b"\\x88\\xb5" + bytes(50), ("far", 0))
        stopped.set()
        for block in ring_blocks(tap, stopped):
            frames = (block.data[at:][:12] for at in block.packets["offset"])
            print(*(frame[11] for frame in frames if frame[0] == 2))
    """
    wire = "ip link add near type veth peer name far; ip link set near up; ip link set far up"
    command = ["unshare", "--net", "sh", "-c", f'{wire}; exec "$@"', "sh", sys.executable, "-c"]
    done = subprocess.run([*command, script, capture_filter], capture_output=True, text=True)
    assert list(map(int, done.stdout.split())) == sources, done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_reload_while_it_starts_does_not_stop_it(tmp_path):
    log = append(tmp_path / "conn.log", probes())
    with Watcher(tmp_path, "--follow", log) as sensor:
        hangup = 1 << signal.SIGHUP - 1
        sensor.wait_until(lambda: int(sensor.status("SigIgn"), 16) & hangup)
        sensor.process.send_signal(signal.SIGHUP)
        sensor.wait_until(lambda: sensor.output.exists() and sensor.lines())
        assert sensor.stop() == 0


def test_a_full_disk_loses_nothing_and_shows(namespaces, tmp_path):
    (disk := tmp_path / "state").mkdir()
    log = append(tmp_path / "conn.log", probes())
    inside = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        'mount -t tmpfs -o size=4m none "$0"; exec "$@"',
        disk,
    ]
    with Watcher(tmp_path, "--follow", log, "--metrics", "0", inside=inside) as sensor:
        sensor.started().wait_until(sensor.lines)
        filler = tmp_path.joinpath(f"/proc/{sensor.process.pid}/root{disk}/filler")
        with pytest.raises(OSError, match="No space"):
            filler.write_bytes(bytes(5 << 20))
        append(log, [line for host in range(20, 29) for line in probes(f"10.0.0.{host}")])
        sensor.wait_until(lambda: 'tocsin_failing{part="checkpoint"} 1' in sensor.metrics())
        assert "tocsin_healthy 0" in sensor.metrics()
        filler.unlink()
        sensor.wait_until(
            lambda: len(sensor.lines()) >= 10 and "tocsin_healthy 1" in sensor.metrics()
        )
        assert "tocsin_unstored_flows_total 0" in sensor.metrics()
        assert sensor.stop() == 0
    assert final_states(sensor.lines()) == detected(log)


@pytest.mark.parametrize(
    ("before", "options", "remedy"),
    [
        (["setpriv", "--bounding-set=-net_raw"], [], "CAP_NET_RAW"),
        ([], ["--filter", "port port"], "not a capture filter"),
    ],
)
def test_a_capture_that_cannot_open_says_why(namespaces, tool, tmp_path, before, options, remedy):
    tool("setpriv")
    command = ["unshare", "--net", *before, *TOCSIN, "watch", "--interface", "lo", *options]
    done = subprocess.run(
        [*command, "--state", tmp_path], capture_output=True, text=True, timeout=99
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert remedy in done.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("", "Name one source"),
        ("--follow . --listen 127.0.0.1:0", "Name one source"),
        ("x.pcap", "standard input"),
        ("--interface absent0", "There are: .*lo|needs Linux"),
        ("--listen 2055", "not HOST:PORT"),
        ("--follow . --filter tcp", "only to --interface"),
        ("--follow . --keep-days 0", "more than 0 days"),
        ("--follow . --home here", "not an address"),
        ("--follow . -o absent/out.jsonl", "Cannot write"),
    ],
)
def test_bad_options(tmp_path, monkeypatch, options, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TocsinError, match=cause):
        CliRunner().invoke(app, ["watch", "--state", "s", *options.split()], catch_exceptions=False)


def test_a_port_in_use(tmp_path):
    with socket.socket(type=socket.SOCK_DGRAM) as other:
        other.bind(("127.0.0.1", 0))
        with pytest.raises(TocsinError, match="Stop the program"):
            next(tocsin.watch(listen=name_of(other), state=tmp_path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "is empty"), (sensor_rig.PCAP_HEADER, "no packets"), (b"ts,uid" * 9, "neither")],
)
def test_a_pipe_without_packets_is_no_all_clear(tmp_path, content, cause):
    (path := tmp_path / "input").write_bytes(content)
    with path.open("rb") as capture, pytest.raises(TocsinError, match=cause):
        list(tocsin.watch(capture, state=tmp_path / "state"))
