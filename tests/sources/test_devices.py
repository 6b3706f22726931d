"""Files as real routers, firewalls and services write them."""

import json
import lzma
from pathlib import Path

import polars as pl
import pytest
from typer.testing import CliRunner

import tocsin
from benchmarks.log_samples import SAMPLES, connections
from tests.command_line import app
from tests.sources.reading_tools import Result, zeek_log
from tests.traffic import told
from tocsin.errors import TocsinError
from tocsin.records.tally import Tally
from tocsin.sources.tabular import values

DEVICES = Path(__file__).parents[1] / "fixtures" / "devices"
FIREWALL = {
    "start": "time", "src_ip": "client", "dst_ip": "server", "dst_port": "port",
    "protocol": "proto", "src_bytes": "sent", "dst_bytes": "received",
}  # fmt: skip
CONN = (
    "ts uid id.orig_h id.orig_p id.resp_h id.resp_p proto service duration conn_state "
    "orig_pkts orig_ip_bytes resp_pkts resp_ip_bytes"
)


def options(name):
    columns = FIREWALL if name.startswith("firewall") else {}
    return {"exports": name.startswith(("asa", "netflow")), "columns": columns}


@pytest.mark.parametrize(
    ("name", "flows", "sent"),
    [
        ("asa-update-and-teardown.pcap", 1, 300_000_000),
        ("nfdump-asa.csv", 1, 300_000_000),
        ("layer2-bytes.ipfix", 1, 100_000),
        ("netflow-rate-without-sampler-id.pcap.xz", 9000, 2_853_760_000),
        ("nfdump-sampled.json.xz", 9000, 2_853_760_000),
    ],
)
def test_totals(name, flows, sent):
    result = Result(DEVICES / name, **options(name))
    assert (len(result.flows), result.flows["src_bytes"].sum()) == (flows, sent)
    assert set(result.flows["sampling_rate"]) == {1000 if "sample" in name else None}
    assert not result.tally.skipped


def test_a_byte_swapped_rate():
    flows = Result(DEVICES / "netflow-rate-byte-swapped.pcap.xz", exports=True).flows
    assert flows["src_bytes"].max() == 120_000


def test_replies_as_large_as_their_requests():
    flows = Result(DEVICES / "netflow-equal-counters.pcap", exports=True).flows
    assert flows.filter(protocol="icmp")["dst_bytes"].to_list() == [252] * 40


@pytest.mark.parametrize(
    "name",
    [
        "asa-denied-scan.pcap.xz", "tzsp-mirror.pcap.xz", "pflog.pcap.xz",
        "eve-behind-syslog.log.xz", "vpc-cloudwatch-export.gz", "firewall-protocol-spelling.csv",
    ],
)  # fmt: skip
def test_scans_are_found(name):
    scanner = "192.168.1.66" if name.startswith("firewall") else "10.0.1.66"
    assert ("scan", "medium", scanner) in told(tocsin.detect(DEVICES / name, **options(name)))


def test_nfdump_s_csv_gives_its_rate_away(save):
    records = json.loads(lzma.decompress((DEVICES / "nfdump-sampled.json.xz").read_bytes()))
    names = {"first": "ts", "src4_addr": "sa", "dst4_addr": "da", "proto": "pr"}
    names |= {"in_packets": "ipkt", "in_bytes": "ibyt"}
    table = pl.DataFrame(records[:100]).select(list(names)).rename(names)
    assert set(Result(save(table.write_csv())).flows["sampling_rate"]) == {1000}


def test_nfdump_s_events_in_json(save):
    ends = {"export_sysid": 1, "proto": 6, "src4_addr": "10.0.0.1", "dst4_addr": "10.0.0.2"}
    ends |= {
        "src_port": 40000,
        "first": "2026-03-02T09:00:00.000",
        "last": "1970-01-01T00:00:00.000",
    }
    events = [(80, 5, 1, 700), (80, 5, 2, 700), (80, 2, 3, 1500), (81, 3, 0, 0)]
    records = [
        ends
        | {"dst_port": port, "event_id": str(event), "t_event": f"2026-03-02T09:0{minute}:00.000"}
        | {"in_packets": size // 100, "in_bytes": size}
        for port, event, minute, size in events
    ]
    flows = Result(save(json.dumps(records))).flows.sort("dst_port")
    assert flows.select("duration", "src_bytes", "state").rows() == [
        (180, 1500, None),
        (0, None, "S0"),
    ]


@pytest.mark.parametrize("name", ["zeek", "nfdump-csv"])
def test_a_given_sampling_rate_scales_any_format(name, save):
    truth = connections(9)
    flows = tocsin.read_flows(save(SAMPLES[name].text(truth)), sampling_rate=50)
    assert flows["dst_bytes"].sum() == 50 * truth["dst_bytes"].sum()
    assert set(flows["sampling_rate"]) == {50}


def test_a_given_sampling_rate_replaces_the_announced_one():
    path = DEVICES / "netflow-rate-without-sampler-id.pcap.xz"
    assert Result(path, exports=True, sampling_rate=10).flows["src_bytes"].sum() == 28_537_600
    with pytest.raises(TocsinError, match="one packet in N"):
        Result(path, sampling_rate=0)


def test_aws_s_times_are_known_only_to_their_window(save):
    row = "2 1 eni-1 10.0.0.1 10.0.0.2 40000 {} 6 9 900 1772442000 {} ACCEPT OK\n"
    flows = Result(save(row.format(80, 1772442003) + row.format(81, 1772442590))).flows
    assert sorted(flows["time_resolution"]) == [60, 590]


@pytest.mark.parametrize(
    ("row", "is_tunnel"),
    [
        ("10.0.2.1 40000 10.9.2.2 4789 udp - 1 S0 12 4000", True),
        ("10.0.2.1 40000 10.0.2.2 6081 udp - 1 S0 12 4000", True),
        ("192.0.2.1 40000 192.0.2.2 8472 udp - 1 S0 12 4000", True),
        ("10.0.2.1 0 10.0.2.2 0 gre - 1 OTH 12 4000", True),
        ("10.0.2.1 40000 203.0.113.9 4789 udp vxlan 1 S0 12 4000", True),
        ("203.0.113.9 40000 10.0.2.2 4789 udp - 1 S0 12 4000", False),  # A flood from outside.
        ("10.0.2.1 40000 10.0.2.2 4789 udp - 1 S0 1 28", False),  # An empty probe.
        ("10.0.2.1 40000 10.0.2.2 4789 tcp - 1 S0 1 60", False),
    ],
)
def test_a_tunnel_s_outer_flow_has_not_failed(row, is_tunnel, save):
    flows = Result(save(zeek_log(CONN, f"1 C1 {row} 0 0"))).flows
    assert flows["dst_packets"].to_list() == [None if is_tunnel else 0]


def test_nor_have_those_of_distant_ends_that_both_send(save):
    ends = ("192.0.2.1", "203.0.113.9"), ("203.0.113.9", "192.0.2.1"), ("198.51.100.1", "192.0.2.1")
    rows = (f"1 C{src} {src} 40000 {dst} 4789 udp - 1 S0 12 4000 0 0" for src, dst in ends)
    assert Result(save(zeek_log(CONN, *rows))).flows["dst_packets"].to_list() == [None, None, 0]


def test_nor_has_it_among_one_way_records(save):
    row = "2 1 eni-1 10.0.0.1 10.0.0.2 40000 6081 17 9 900 1772442000 1772442003 ACCEPT OK\n"
    assert Result(save(row)).flow("dst_packets", "state") == (None, None)


@pytest.mark.parametrize(
    ("seconds", "packets", "kept"), [(2e9, 10**6, False), (10**6, 6, False), (10**6, 500, True)]
)
def test_an_absurd_duration_is_unknown(seconds, packets, kept, save):
    row = f"1 C1 10.0.0.1 40000 10.0.0.2 22 tcp - {seconds} SF {packets} 900 6 900"
    assert Result(save(zeek_log(CONN, row))).flow("duration") == (seconds if kept else None,)


@pytest.mark.parametrize(
    ("name", "spellings"),
    [
        (
            "tcp",
            "TCP (6)|6 (TCP)|tcp/6|6/tcp|IPPROTO_TCP|tcp6|TCPv4|0x06|T|tcp/443|6 - TCP|proto=6",
        ),
        ("udp", "UDP(17)|User Datagram Protocol|17.0|udp4|17 udp|unknown (17)"),
        ("icmp6", "IPv6-ICMP (58)|ipv6_icmp|ICMPv6|icmp-v6|58"),
        ("ip-0", "HOPOPT (0)"),
        ("other", "ipv6-frag|3pc|a/n|ax.25|999|unas"),
    ],
)
def test_spellings_of_protocols(name, spellings):
    assert set(values.PROTOCOL.read(pl.Series(spellings.split("|")))) == {name}


def test_a_mapped_protocol_that_is_none_is_reported(save):
    columns = {"start": "time", "src_ip": "client", "dst_ip": "server", "protocol": "app"}
    result = Result(save("time,client,server,app\n1,10.0.0.1,10.0.0.2,HTTPS\n"), columns=columns)
    assert "--column protocol" in result.tally.warnings[0]


def test_ports_beside_their_names():
    assert set(values.PORT.read(pl.Series(["443 (https)", "HTTPS(443)", "443/tcp"]))) == {443}


def test_a_firewall_s_action_can_stand_for_the_state(save):
    rows = "".join(f"1,10.0.0.1,10.0.0.2,{action}\n" for action in ("Deny", "reject", "allow"))
    columns = {"start": "time", "src_ip": "client", "dst_ip": "server", "state": "action"}
    flows = Result(save("time,client,server,action\n" + rows), columns=columns).flows
    assert flows["state"].to_list() == ["S0", "REJ", None]


@pytest.mark.parametrize("flags", [[], ["--fail-on", "low"]])
def test_a_mostly_unreadable_input_is_no_all_clear(flags, tmp_path):
    path, page = DEVICES / "mostly-damaged.log.xz", tmp_path / "report.html"
    run = CliRunner().invoke(app, ["detect", str(path), "--report", str(page), *flags])
    verdict = "Incomplete: 98% of the input was unreadable. The rest gave no incidents."
    assert (run.exit_code, run.stdout.strip()) == (2, verdict)
    assert verdict in page.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("read", "skipped", "is_damaged"),
    [
        ({"flows": 2}, {"damaged_line": 1}, False),
        ({"flows": 90}, {"bad_start": 10}, False),
        ({"flows": 5}, {"repeated_flow": 500, "damaged_line": 9}, False),
        ({"packets": 100, "flows": 1}, {"not_ip": 90}, False),
        ({"packets": 100, "flows": 1}, {"unknown_link_type": 90}, True),
        ({"packets": 100, "flow records": 30, "flows": 20}, {"set_without_template": 90}, True),
        ({"flows": 900}, {"damaged_archive": 1}, True),
    ],
)
def test_what_counts_as_much_damage(read, skipped, is_damaged):
    tally = Tally()
    tally.read.update(read)
    tally.skipped.update(skipped)
    tally.formats["Zeek"] = 1
    assert bool(tally.damage) == is_damaged
