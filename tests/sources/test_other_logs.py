"""nfdump, AWS VPC, CICFlowMeter, UNSW-NB15 and tables of flows."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tocsin
from benchmarks.log_samples import SAMPLES, connections
from tests.sources.reading_tools import Result
from tocsin.errors import TocsinError
from tocsin.outputs.tables import table_writer
from tocsin.simulation.scenario import write_office

TRUTH = connections(20)
VPC = "srcaddr dstaddr pkt-srcaddr srcport dstport protocol packets bytes start end tcp-flags\n"


def test_nfdump_s_summary_is_no_damage(save):
    text = SAMPLES["nfdump-csv"].text(TRUTH) + b"Summary\nflows,bytes,packets\n20,5000,100\n"
    for copies in (1, 2):
        result = Result(save(text * copies))
        assert (len(result.flows), result.tally.skipped) == (20, {})


def test_nfdump_s_short_csv(save):
    result = Result(
        save(
            "firstSeen,duration,proto,srcAddr,srcPort,dstAddr,dstPort,packets,bytes,flows\n"
            "2024-03-14 07:00:00.250,0.000,1,10.0.0.1,0,10.0.0.2,3.13,1,56,1\n"
        )
    )
    assert result.flow("protocol", "dst_port", "icmp_type", "icmp_code") == ("icmp", None, 3, 13)


def test_nfdump_s_json_with_both_families_and_two_way_counts(save):
    common = {"export_sysid": 1, "first": "2024-03-14T07:00:00.250", "proto": 17, "in_packets": 1}
    common |= {"src_port": 5000, "dst_port": 53}
    records = [
        common | {"src6_addr": "2001:db8::1", "dst6_addr": "2001:db8::2"},
        common | {"src4_addr": "10.0.0.1", "dst4_addr": "10.0.0.2", "out_packets": 3},
    ]
    flows = Result(save(json.dumps(records, indent=2))).flows.sort("src_ip")
    assert flows.select("src_ip", "dst_packets").rows() == [("10.0.0.1", 3), ("2001:db8::1", 0)]


def test_nfdump_s_binary_file_gets_the_command_that_converts_it(save):
    binary = save(b"\x0c\xa5\x01\x00" + bytes(200))
    with pytest.raises(TocsinError, match="nfdump -r FILE -o json"):
        Result(binary)
    save(SAMPLES["zeek"].text(TRUTH))
    assert "nfdump -r FILE" in Result(binary.parent).tally.warnings[0]


@pytest.mark.parametrize("name", ["vpc", "unsw"])
def test_files_without_a_header(name, save):
    text = SAMPLES[name].text(TRUTH)
    assert_frame_equal(Result(save(text.partition(b"\n")[2])).flows, Result(save(text)).flows)


def test_vpc_flags_and_addresses_behind_a_gateway(save):
    result = Result(
        save(
            VPC + "10.0.0.2 10.0.0.1 - 50000 2000 6 14 967 1700000000 1700000060 19\n"
            "10.0.9.9 10.0.0.2 10.0.0.1 2000 50000 6 17 1260 1700000000 1700000060 3\n"
        )
    )
    assert result.flow("src_ip", "dst_port", "state", "src_flags") == ("10.0.0.1", 50000, "SF", 19)


@pytest.fixture(scope="module")
def metered(tmp_path_factory):
    capture = tmp_path_factory.mktemp("office") / "office.pcap"
    write_office(capture, minutes=2)
    flows = tocsin.read_flows(capture)
    hostile = pl.Series(["=cmd()", "a\nb", "'x", "-", 'q"uo,te', "NULL", " pad "])
    return flows.with_columns(
        server_name=pl.concat([hostile, flows["server_name"][len(hostile) :]])
    )


@pytest.mark.parametrize("suffix", [".parquet", ".csv", ".jsonl"])
def test_our_own_files_come_back_exactly(suffix, metered, tmp_path):
    with table_writer(tmp_path / f"flows{suffix}") as write:
        write(metered)
    assert_frame_equal(tocsin.read_flows(tmp_path / f"flows{suffix}"), metered, check_exact=True)


@pytest.mark.parametrize("form", ["lazy", "to_pandas", "to_arrow"])
def test_tables_in_memory(form, metered):
    assert_frame_equal(tocsin.read_flows(getattr(metered, form)()), metered)


OWN_NAMES = "when,client,server,port,kind,up,down\n1700000000123,10.0.0.1,10.0.0.2,22,6,100,200\n"
MAPPING = {"start": "when", "src_ip": "client", "dst_ip": "server", "dst_port": "port"}
MAPPING |= {"protocol": "kind", "src_bytes": "up", "dst_bytes": "down"}


def test_any_table_through_a_mapping(save):
    with pytest.raises(TocsinError, match="--column"):
        Result(save(OWN_NAMES))
    result = Result(save(OWN_NAMES), columns=MAPPING)
    assert result.flow("src_ip", "dst_port", "protocol", "dst_bytes") == (
        "10.0.0.1",
        22,
        "tcp",
        200,
    )
    assert result.flows["start"].dt.epoch("ms").item() == 1700000000123


def test_a_mapped_table_of_one_way_records_is_stitched(save):
    text = (
        "t,a,b,ap,bp,p,n\n1,10.0.0.2,10.0.0.1,53,5000,udp,90\n1,10.0.0.1,10.0.0.2,5000,53,udp,60\n"
    )
    fields = ("start", "src_ip", "dst_ip", "src_port", "dst_port", "protocol", "src_bytes")
    result = Result(save(text), columns=dict(zip(fields, text.split()[0].split(","), strict=True)))
    assert result.flow("src_ip", "src_bytes", "dst_bytes") == ("10.0.0.1", 60, 90)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"source": "client"}, '"source" is not a field'), ({"dst_bytes": "dwn"}, 'no column "dwn"')],
)
def test_a_wrong_mapping_is_named(change, message, save):
    with pytest.raises(TocsinError, match=message):
        Result(save(OWN_NAMES), columns=MAPPING | change)


def test_a_mapping_renames_a_field_of_a_known_format(save):
    result = Result(save(SAMPLES["zeek"].text(TRUTH)), columns={"label": "history"})
    assert set(result.flows["label"]) == {"ShADadFf", "S", "Dd"}


def test_nfdump_s_translated_addresses(save):
    common = {"export_sysid": 1, "first": "2024-03-14T07:00:00.250", "proto": 17, "in_packets": 1}
    common |= {"src_port": 5000, "dst_port": 53, "dst_xlt_port": "0"}
    ipv4 = common | {"src4_addr": "10.0.0.1", "dst4_addr": "10.0.0.2"}
    records = [
        ipv4 | {"dst4_xlt_ip": "0.0.0.0"},
        ipv4 | {"dst4_xlt_ip": "10.0.0.3"},
        ipv4 | {"dst4_xlt_ip": "10.0.0.4", "dst_xlt_port": 54},
        common | {"src6_addr": "fd00::1", "dst6_addr": "fd00::2", "dst6_xlt_ip": "fd00::3"},
    ]
    flows = Result(save(json.dumps(records, indent=2))).flows.sort("dst_ip")
    expected = [("10.0.0.2", 53), ("10.0.0.3", 53), ("10.0.0.4", 54), ("fd00::3", 53)]
    assert flows.select("dst_ip", "dst_port").rows() == expected


def test_small_parquet_files_are_parsed_together_and_damage_is_located(tmp_path):
    table = SAMPLES["zeek"].table(connections(30))
    damaged = table[10:20].with_columns(table["id.orig_h"][10:20].scatter(2, "nowhere"))
    for name, part in {"a": table[:10], "b": damaged, "c": table[20:].cast(pl.String)}.items():
        part.write_parquet(tmp_path / name)
    result = Result(tmp_path)
    assert len(result.flows) == 29
    assert result.tally.first_skipped_at == {"bad_src_ip": f"{tmp_path / 'b'}, record 3"}
