import subprocess

import pytest

from tests.sources.reading_tools import Result
from tocsin.errors import TocsinError
from tocsin.simulation.scenario import write_office
from tocsin.sources.readers import argus, status_records

HEADER = "StartTime,Dur,Proto,SrcAddr,Sport,Dir,DstAddr,Dport,State,TotPkts,TotBytes,SrcBytes\n"
COUNTS = ("packets", "src_packets", "dst_packets", "src_bytes", "dst_bytes")


@pytest.fixture
def read(save):
    return lambda row: Result(save(f"{HEADER}2011/08/16 10:01:46.972101,1.5,{row}\n"))


@pytest.mark.parametrize(
    ("word", "counts", "expected"),
    [
        ("S_", "1,74,74", ("S0", 2, 0)),
        ("S_RA", "2,134,74", ("REJ", 2, 20)),
        ("SR_SA", "3,180,120", ("RSTO", 6, 18)),
        ("FSPA_FSPA", "10,3000,600", ("SF", 27, 27)),
        ("REQ", "1,74,74", ("S0", 2, 0)),
        ("s", "1,74,74", ("S0", None, None)),
        ("FIN", "10,3000,600", ("SF", None, None)),
        ("RST", "2,134,74", ("REJ", None, None)),
        ("RST", "10,3000,600", (None, None, None)),
    ],
)
def test_states_in_zeek_s_words(word, counts, expected, read):
    result = read(f"tcp,10.0.0.1,5000,   ->,10.0.0.2,80,{word},{counts}")
    assert result.flow("state", "src_flags", "dst_flags") == expected


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ("3,222,222", (3, 3, 0, 180, 0)),
        ("2,236,174", (2, 1, 1, 160, 48)),
        ("10,3000,600", (10, None, None, 530, 2330)),
    ],
)
def test_packets_are_split_only_where_that_is_certain(counts, expected, read):
    assert read(f"rtp,10.0.0.1,5000,  <->,10.0.0.2,53,CON,{counts}").flow(*COUNTS) == expected


def test_a_guessed_direction_is_corrected_by_ports(read):
    result = read("tcp,10.0.0.2,22,  <?>,10.0.0.1,5000,PA_A,2,1060,1000")
    found = result.flow("dst_ip", "dst_port", "dst_bytes", "src_flags", "state", "direction_known")
    assert found == ("10.0.0.2", 22, 986, 16, "OTH", False)


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ("icmp,10.0.0.1,0x0103,   ->,10.0.0.2,0x5e00,URH", ("icmp", None, 3, 1)),
        ("esp,10.0.0.1,,   ->,10.0.0.2,0x2020597d,INT", ("esp", None, None, None)),
        ("tcp,10.0.0.1,5000,   ->,10.0.0.2,0x0016,S_", ("tcp", 22, None, None)),
    ],
)
def test_what_stands_in_the_port_columns(row, expected, read):
    assert read(f"{row},1,90,90").flow("protocol", "dst_port", "icmp_type", "icmp_code") == expected


def test_what_ra_prints(tool, tmp_path, save):
    capture, records = tmp_path / "office.pcap", tmp_path / "office.argus"
    write_office(capture, minutes=1)
    subprocess.run([tool("argus"), "-X", "-S", "3600", "-r", capture, "-w", records], check=True)

    def printed(*options):
        return save(subprocess.check_output([tool("ra"), *options]))

    advised = argus.COMMAND.replace("FILE", str(records)).split()[1:]
    result = Result(printed(*advised))
    ours = Result(capture).flows.filter(protocol="tcp")
    assert result.flows.filter(protocol="tcp")["src_packets"].sum() == ours["src_packets"].sum()
    assert not result.tally.skipped
    for unreadable in (records, printed("-r", records), printed("-r", records, "-c", ",")):
        with pytest.raises(TocsinError, match=r"ra -r FILE"):
            Result(unreadable)


@pytest.mark.parametrize("batch_rows", [1, 100])
@pytest.mark.parametrize("words", [("SPA_SPA", "PA_PA", "FPA_FPA"), ("CON", "CON", "FIN")])
def test_status_records_are_one_flow(words, batch_rows, save, monkeypatch):
    monkeypatch.setattr(status_records, "BATCH_ROWS", batch_rows)
    first, middle, last = words
    reports = [(0, first), (5, middle), (10, middle), (15, last), (20, first), (400, middle)]
    rows = (f"{1e9 + at},4,tcp,10.0.0.1,5000,->,10.0.0.2,80,{it},4,400,200\n" for at, it in reports)
    flows = Result(save(HEADER + "".join(rows))).flows.sort("start")
    assert flows.select("duration", "packets").rows() == [(19, 16), (4, 4), (4, 4)]
    assert flows["state"].to_list()[:2] == ["SF", "S1"]


@pytest.mark.parametrize("batch_rows", [25, 1000])
def test_status_records_are_cut_each_hour(batch_rows, save, monkeypatch):
    monkeypatch.setattr(status_records, "BATCH_ROWS", batch_rows)
    rows = (f"{1e9 + 50 * n},1,udp,10.0.0.1,5000,->,10.0.0.2,99,INT,1,90,90\n" for n in range(150))
    assert Result(save(HEADER + "".join(rows))).flows["packets"].to_list() == [72, 72, 6]
