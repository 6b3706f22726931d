import struct
import subprocess
from collections import Counter
from ipaddress import ip_address

import pytest

from tocsin.simulation.attacks import ATTACKS
from tocsin.simulation.scenario import write_office

SMALL_ATTACKS = [name for name in ATTACKS if name not in ("exfiltration", "syn_flood", "theft")]


def records(path):
    data, at = path.read_bytes(), 24
    while at < len(data):
        seconds, microseconds, size, _ = struct.unpack_from("<4I", data, at)
        at += 16 + size
        yield seconds + microseconds / 1e6, data[at - size : at]


def test_the_seed_decides_the_capture(tmp_path):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        write_office(tmp_path / name, ["beacon"], minutes=2, seed=seed)
    a, b, c = ((tmp_path / name).read_bytes() for name in "abc")
    assert a == b != c


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_adds_only_what_its_truth_says(tmp_path, name):
    write_office(tmp_path / "quiet", minutes=3)
    (truth,) = write_office(tmp_path / "attacked", [name], minutes=3)
    quiet, attacked = (Counter(records(tmp_path / file)) for file in ("quiet", "attacked"))
    added = attacked - quiet
    assert quiet < attacked
    assert min(added)[0] == pytest.approx(truth.start.timestamp(), abs=1e-5)
    assert max(added)[0] == pytest.approx(truth.end.timestamp(), abs=1e-5)
    for address in truth.sources + truth.targets:
        assert not ip_address(address).is_global
        assert any(ip_address(address).packed in frame[26:42] for _, frame in added)


def test_tshark_reads_the_login_the_file_and_the_calls_of_the_spread(tmp_path, tool):
    write_office(path := tmp_path / "office.pcap", ["spreading"], minutes=1)
    fields = "ntlmssp.auth.username", "smb2.filename", "svcctl.opnum", "_ws.expert.message"
    command = [tool("tshark"), "-nr", path, "-Ysmb2", "-Tfields", *(f"-e{it}" for it in fields)]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert set(output.split()) == {"helpdesk", "updater.exe", "svcctl", "15", "12", "19"}


def test_tshark_decodes_every_protocol_and_finds_no_fault(tmp_path, tool):
    path = tmp_path / "office.pcap"
    write_office(path, SMALL_ATTACKS, minutes=12)
    command = [tool("tshark"), "-nr", path, "-Tfields"]
    command += [f"-o{protocol}.check_checksum:TRUE" for protocol in ("ip", "tcp", "udp")]
    command += ["--disable-protocol=ssh", "--disable-protocol=nbss"]  # Only noise stands for them.
    fields = ["frame.protocols", "tls.handshake.extensions_server_name", "tcp.analysis.flags"]
    command += [f"-e{field}" for field in (*fields, "_ws.expert.message")]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    protocols, names, tcp_faults, remarks = zip(
        *(line.split("\t") for line in output.splitlines()), strict=True
    )
    seen = {protocol for stack in protocols for protocol in stack.split(":")}
    assert seen >= {"arp", "dhcp", "dns", "http", "icmp", "ntp", "tls"}
    assert "www.search.example" in names
    assert not any(tcp_faults)
    assert not {remark for remark in remarks if "Malformed" in remark or "checksum" in remark}
