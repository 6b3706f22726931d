import gzip
import io
import struct
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tocsin
from tests.exports.messages import (
    BASIC,
    NOW,
    UPTIMES,
    VARIABLE,
    a_set,
    batch,
    capture,
    data,
    decoded,
    described,
    flow,
    flows_in,
    message,
    options_template,
    raw_header,
    rows,
    sample,
    sflow,
    tagged,
    tcp_frame,
    template,
    v5,
)
from tocsin.errors import TocsinError
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading, Stream
from tocsin.sources.netflow import limits, stored
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.readers import exports
from tocsin.sources.reading import read_batches

both_versions = pytest.mark.parametrize("version", [9, 10])
SWAPPED = [BASIC[1], BASIC[0], *BASIC[2:]]
REPLY = flow("10.0.0.2", "10.0.0.1", (80, 40000), flags=0x1B, counts=(7, 7000))
REQUEST = flow(flags=0x1B, counts=(5, 300))
REVERSE = 29305


def test_v5():
    records = decoded(v5([*REQUEST, 90_000, 92_500]))
    assert rows(records, "start duration src_ip src_port dst_ip dst_port protocol") == [
        (-10, 2.5, "10.0.0.1", 40000, "10.0.0.2", 80, "tcp")
    ]
    assert rows(records, "src_packets src_bytes src_flags sensor") == [(5, 300, 0x1B, "192.0.2.1")]


@both_versions
def test_a_busy_server_is_no_scanner(version):
    clients = [f"10.0.1.{n}" for n in range(20)]
    replies = [flow("10.0.0.2", client, (80, 40000), flags=0x1B) for client in clients]
    requests = [flow(client, flags=0x1B) for client in clients]
    flows = flows_in(capture([described(version, BASIC, *side) for side in (replies, requests)]))
    assert sorted(rows(flows, "src_ip state")) == sorted((client, "SF") for client in clients)


@both_versions
def test_ipv6_beside_unused_ipv4_fields(version):
    fields = [*BASIC, (27, 16), (28, 16)]
    records = decoded(
        described(
            version,
            fields,
            [*flow("0.0.0.0", "0.0.0.0"), "fe80::8000:0:0:1", "2001:db8::2"],
            [*flow(), "::", "::"],
        )
    )
    assert rows(records, "src_ip dst_ip") == [
        ("fe80::8000:0:0:1", "2001:db8::2"),
        ("10.0.0.1", "10.0.0.2"),
    ]


@both_versions
@pytest.mark.parametrize(
    ("arrival", "header"),
    [({"exporter": "192.0.2.2"}, {}), ({"port": 5001}, {}), ({}, {"domain": 1})],
)
def test_templates_are_kept_apart(version, arrival, header):
    decoder, tally, body = ExportDecoder(), Tally(), data(BASIC, flow())
    decoder.decode(batch([message(version, template(version, BASIC))]), tally)
    decoder.decode(
        batch([message(version, template(version, SWAPPED), **header)], **arrival), tally
    )
    one = decoder.decode(batch([message(version, body)]), tally)
    other = decoder.decode(batch([message(version, body, **header)], **arrival), tally)
    assert rows(pl.concat([one, other]), "src_ip") == [("10.0.0.1",), ("10.0.0.2",)]


@both_versions
def test_a_template_holds_until_it_is_redefined(version):
    body = message(version, data(BASIC, flow()))
    first, second = (message(version, template(version, fields)) for fields in (BASIC, SWAPPED))
    assert rows(decoded(first, body, second, body), "src_ip") == [("10.0.0.1",), ("10.0.0.2",)]


@both_versions
@pytest.mark.parametrize(("delay", "read"), [(60, 1), (limits.WAITING_SECONDS + 1, 0)])
def test_data_waits_for_its_template_across_a_restart(version, delay, read, tmp_path):
    decoder, tally = ExportDecoder(), Tally()
    assert decoder.decode(batch([message(version, data(BASIC, flow()))]), tally).is_empty()
    for name, table in decoder.checkpoint().items():
        table.write_parquet(tmp_path / name)
    decoder = ExportDecoder({path.name: pl.read_parquet(path) for path in tmp_path.iterdir()})
    late = batch([message(version, template(version, BASIC))], time=NOW + delay)
    assert decoder.decode(late, tally).height == read
    assert tally.skipped["set_without_template"] == 1 - read


def test_only_ipfix_has_an_enterprise_bit():
    v9 = decoded(described(9, [(0x8001, 4), *BASIC], [7, *flow()]))
    ipfix = decoded(described(10, [(1, 4, 9), *BASIC], [7, *flow()]))
    assert rows(v9, "src_ip src_bytes") == rows(ipfix, "src_ip src_bytes") == [("10.0.0.1", 60)]


def test_fields_of_variable_length():
    fields = [(96, VARIABLE), *BASIC, (5, VARIABLE, 9)]
    records = decoded(
        described(10, fields, [b"", *REQUEST, b"x" * 300], [b"y" * 254, *REPLY, b"z"])
    )
    assert rows(records, "src_bytes") == [(300,), (7000,)]


@pytest.mark.parametrize(
    ("version", "fields", "values"),
    [
        (10, [(2, 4, REVERSE), (1, 8, REVERSE), (6, 2, REVERSE)], [7, 7000, 0x1B]),
        (9, [(24, 4), (23, 4)], [7, 7000]),
        (9, [(299, 4), (232, 4)], [7, 7000]),
    ],
)
def test_bidirectional_records(version, fields, values):
    flows = flows_in(capture([described(version, BASIC + fields, REQUEST + values)]))
    assert rows(flows, "src_ip src_bytes dst_packets dst_bytes") == [("10.0.0.1", 300, 7, 7000)]
    assert flows["state"].to_list() == ["SF" if version == 10 else None]


def test_a_bidirectional_record_whose_first_side_is_silent():
    fields = [*BASIC, (2, 4, REVERSE), (1, 4, REVERSE)]
    row = [*flow(ports=(50000, 40000), protocol=17, counts=(0, 0)), 1, 60]
    flows = flows_in(described(10, fields, row))
    assert rows(flows, "src_ip state src_packets dst_packets") == [("10.0.0.2", "S0", 1, 0)]


def test_out_counters_that_repeat_the_in_counters_are_no_reply():
    assert decoded(described(9, [*BASIC, (24, 4), (23, 4)], [*REQUEST, 5, 300])).height == 1


def test_running_totals_are_not_added_up():
    fields = [*BASIC[:6], (86, 8), (85, 8), (150, 4), (151, 4)]
    updates = [[*flow(counts=(n, 100 * n)), NOW, NOW + n] for n in (10, 20, 30)]
    flows = flows_in(described(10, fields, *updates))
    assert rows(flows, "src_packets duration") == [(30, 30)]


def test_a_log_of_sessions_does_not_call_them_unanswered():
    flows = flows_in(described(10, [*BASIC[:5], (230, 1)], [*flow(protocol=17)[:5], 1]))
    assert rows(flows, "state src_packets dst_packets") == [(None, None, None)]


def sampling_options(version, fields, values, **header):
    scope = (1, 4) if version == 9 else (149, 4)
    return message(
        version,
        options_template(version, [scope], fields),
        data([scope, *fields], [0, *values], template_id=300),
        **header,
    )


@both_versions
@pytest.mark.parametrize(
    ("fields", "values"),
    [([(34, 4)], [100]), ([(305, 4), (306, 4)], [2, 198]), ([(309, 4), (310, 4)], [2, 200])],
)
def test_sampling_rates_scale_counts(version, fields, values):
    by_options = decoded(
        sampling_options(version, fields, values), described(version, BASIC, REQUEST)
    )
    inline = decoded(described(version, BASIC + fields, REQUEST + values))
    in_header = decoded(v5([*REQUEST, 0, 0], sampling=0x4000 | 100))
    for records in (by_options, inline, in_header):
        assert rows(records, "src_packets src_bytes sampling_rate") == [(500, 30_000, 100)]


def test_each_sampler_has_its_rate_and_may_change_it():
    sampler = [(48, 2), (50, 4)]
    flows = described(9, [*BASIC, (48, 2)], *([*flow(), n] for n in (1, 2, 3)), domain=7)
    records = decoded(
        sampling_options(9, sampler, [1, 10]),
        sampling_options(9, sampler, [2, 20]),
        flows,
        sampling_options(9, sampler, [1, 11]),
        flows,
    )
    assert records["sampling_rate"].to_list() == [10, 20, None, 11, 20, None]


@pytest.mark.parametrize("batch_bytes", [1, 1 << 20])
def test_files_are_scaled_by_a_rate_that_comes_late_in_any_order(batch_bytes, monkeypatch):
    monkeypatch.setattr(stored, "BATCH_BYTES", batch_bytes)
    files = [
        capture([message(9, data(BASIC, REQUEST))]),
        capture([sampling_options(9, [(34, 4)], [10]), message(9, template(9, BASIC))], NOW + 9000),
        capture([sampling_options(9, [(34, 4)], [99])], NOW + 9001),
    ]
    for order in (files, files[::-1]):
        assert rows(flows_in(*order), "src_packets") == [(50,)]


@pytest.mark.parametrize(
    ("uptime", "first", "last", "expected"),
    [
        (1000, (1 << 32) - 4000, 500, (-5, 4.5)),
        (1000, 1005, 1010, (0.005, 0.005)),
        ((1 << 32) - 10, (1 << 32) - 1010, 10, (-1, 1.02)),
    ],
)
def test_uptime_wraps_and_may_pass_the_header(uptime, first, last, expected):
    row = [*flow(), first, last]
    for payload in (v5(row, uptime=uptime), described(9, BASIC + UPTIMES, row, uptime=uptime)):
        assert rows(decoded(payload), "start duration") == [expected]


def test_whole_seconds_in_headers_do_not_put_a_reply_first():
    ports = (5000, 50051)
    request = [*flow(ports=ports, flags=0x1B), 90_000, 91_000]
    reply = [*flow("10.0.0.2", "10.0.0.1", ports[::-1], flags=0x1B), 90_020, 91_000]
    payloads = [
        described(9, BASIC + UPTIMES, row, uptime=uptime)
        for row, uptime in ((request, 100_000), (reply, 100_900))
    ]
    assert rows(flows_in(capture(payloads)), "src_ip duration") == [("10.0.0.1", 1)]


def ntp(seconds):
    return int((seconds + 2_208_988_800) * 4) << 30


@pytest.mark.parametrize(
    ("fields", "values", "expected"),
    [
        ([(150, 4), (151, 4)], [NOW - 9, NOW - 4], (-9, 5)),
        ([(152, 8), (153, 8)], [NOW * 1000 - 9500, NOW * 1000], (-9.5, 9.5)),
        ([(154, 8), (155, 8)], [ntp(NOW - 9.25), ntp(NOW - 9)], (-9.25, 0.25)),
        ([(158, 4), (159, 4)], [3_000_000, 1_000_000], (-3, 2)),
        ([(152, 8), (161, 4)], [NOW * 1000 - 9000, 2000], (-9, 2)),
        ([*UPTIMES, (160, 8)], [1000, 3000, NOW * 1000 - 60_000], (-59, 2)),
        (UPTIMES, [1000, 3000], (-2, 2)),
        ([(323, 8)], [NOW * 1000 - 7000], (-7, 0)),
        ([], [], (0, 0)),
    ],
)
def test_ipfix_times(fields, values, expected):
    records = decoded(described(10, BASIC + fields, flow() + values))
    assert rows(records, "start duration") == [expected]


def test_boot_time_from_options():
    records = decoded(
        sampling_options(10, [(160, 8)], [NOW * 1000 - 60_000]),
        described(10, BASIC + UPTIMES, [*flow(), 1000, 3000]),
    )
    assert rows(records, "start") == [(-59,)]


@both_versions
def test_behind_nat_replies_reach_the_inside_host(version):
    fields = [*BASIC, (225, 4), (227, 2), (226, 4), (228, 2)]
    inside, public, server = "10.0.0.1", "203.0.113.1", "198.51.100.2"
    out = [*flow(inside, server, (40000, 443), flags=0x1B), public, 61000, "0.0.0.0", 0]
    back = [*flow(server, public, (443, 61000), flags=0x1B), server, 443, inside, 40000]
    flows = flows_in(capture([described(version, fields, out, back)]))
    assert rows(flows, "src_ip dst_ip state dst_packets") == [(inside, server, "SF", 1)]


@pytest.mark.parametrize(
    ("fields", "values", "port"),
    [([], [], 0x0303), ([(32, 2)], [0x0303], 0), ([(176, 1), (177, 1)], [3, 3], 0)],
)
def test_icmp_type_and_code(fields, values, port):
    flows = flows_in(described(10, BASIC + fields, flow(ports=(0, port), protocol=1) + values))
    assert rows(flows, "icmp_type icmp_code dst_port") == [(3, 3, None)]


@pytest.mark.parametrize(("element", "skip"), [(315, 0), (313, 14)])
def test_packet_sections(element, skip):
    packet = [10, tcp_frame()[skip:]]
    flows = flows_in(described(10, [(34, 4), (element, VARIABLE)], packet, packet))
    assert rows(flows, "src_ip dst_port src_packets src_bytes") == [("10.0.0.1", 80, 20, 30_000)]


@pytest.mark.parametrize("expanded", [False, True])
def test_sflow_samples(expanded):
    fields = tagged(3, struct.pack(">8I", 1500, 6, 0x0A000001, 0x0A000002, 40000, 80, 0x18, 0))
    payload = sflow(
        sample(tagged(1001, bytes(16)), raw_header(tcp_frame()), expanded=expanded),
        tagged(2, bytes(12)),
        sample(fields, sequence=2, expanded=expanded),
        sample(fields, raw_header(tcp_frame()), sequence=3, expanded=expanded),
    )
    columns = "start src_ip dst_port src_flags src_packets src_bytes sampling_rate"
    assert rows(flows_in(capture([payload])), columns) == [
        (0, "10.0.0.1", 80, 0x18, 3 * 512, 3 * 512 * 1500, 512)
    ]


GOOD = described(10, BASIC, flow())


@pytest.mark.parametrize(
    ("payload", "reason", "kept"),
    [
        (b"", "not_an_export", 0),
        (b"GET / HTTP/1.1\r\nHost: example\r\n", "not_an_export", 0),
        (v5([*flow(), 0, 0], [*flow(), 0, 0])[:-1], "truncated_export", 1),
        (GOOD[:-1], "truncated_export", 0),
        (GOOD[: -len(data(BASIC, flow()))], "truncated_export", 0),
        (message(10, data(BASIC, flow()), bytes([1, 0, 0, 2])), "damaged_export_set", 1),
        (message(9, a_set(0, struct.pack(">HHHH", 256, 9, 8, 4))), "damaged_template", 0),
        (message(9, template(9, [(8, 0), (12, 0)])), "damaged_template", 0),
        (message(9, template(9, [(1, 4)] * 1025)), "damaged_template", 0),
        (message(10, a_set(256, data(BASIC, flow(), flow())[4:-5])), "damaged_export_record", 1),
        (message(10, data(BASIC, flow(), template_id=999)), "set_without_template", 0),
        (described(9, BASIC[2:], flow()[2:]), "record_without_addresses", 0),
        (described(9, [*BASIC, (152, 8)], [*flow(), 1 << 50]), "impossible_record", 0),
        (described(9, [*BASIC[:7], (1, 8)], flow(counts=(1, 1 << 63))), "impossible_record", 0),
        (sflow(sample(raw_header(tcp_frame())), tagged(1, bytes(8))), "damaged_sample", 1),
        (sflow(sample(raw_header(tcp_frame())))[:-4], "truncated_export", 0),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_skipped_counted_and_located(payload, reason, kept):
    tally = Tally()
    flows_in(capture([GOOD, payload, GOOD]), tally=tally)
    assert tally.skipped == {reason: 1}
    assert tally.first_skipped_at == {reason: "input, packet 2"}
    assert tally.read["flow records"] == 2 + kept


@pytest.mark.parametrize("batch_bytes", [50_000, 1 << 20])
def test_an_ipfix_file_is_read_past_damage(batch_bytes, monkeypatch):
    monkeypatch.setattr(stored, "BATCH_BYTES", batch_bytes)
    tally, half = Tally(), GOOD * 1000
    flows_in(half + b"\x00\x0a\xff" * 9 + half + GOOD[:30], tally=tally)
    assert tally.read["flow records"] == 2000
    # The damage looks like a message that is cut short after one set.
    assert tally.skipped == {"truncated_export": 2, "set_without_template": 1}
    assert tally.first_skipped_at["truncated_export"] == f"input, byte {len(half):,}"


def test_a_pipe_is_opened_once():
    pipe = Stream("-", GOOD, iter([io.BytesIO(GOOD)]).__next__, reopens=False)
    assert sum(part.flows.height for part in exports.read([pipe], Reading())) == 1


def test_a_capture_is_exports_only_when_asked(tmp_path):
    (tmp_path / "capture").write_bytes(gzip.compress(capture([GOOD])))
    (tmp_path / "ipfix").write_bytes(gzip.compress(GOOD))
    assert tocsin.read_flows(tmp_path / "capture")["dst_port"].to_list() == [2055]
    assert tocsin.read_flows(tmp_path / "capture", exports=True)["dst_port"].to_list() == [80]
    assert tocsin.read_flows(tmp_path / "ipfix")["dst_port"].to_list() == [80]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"hello", "not_an_export: 1"),
        (message(9, data(BASIC, flow())), "without their templates"),
        (message(9, template(9, BASIC)), "only templates"),
    ],
)
def test_no_flows_is_an_error(payload, cause):
    with pytest.raises(TocsinError, match=cause):
        flows_in(capture([payload]))


def held_bytes(decoder):
    return sum(table.estimated_size() for table in decoder.checkpoint().values())


def test_one_exporter_cannot_take_the_room_of_another():
    decoder, tally = ExportDecoder(), Tally()
    decoder.decode(batch([message(9, template(9, BASIC))], "192.0.2.2"), tally)
    sizes = []
    for first in range(0, 30_000, 10_000):
        greedy = [
            message(9, template(9, BASIC), a_set(999, bytes(1000)), domain=domain)
            for domain in range(first, first + 10_000)
        ]
        decoder.decode(batch(greedy), tally)
        sizes.append(held_bytes(decoder))
    assert sizes[-1] == sizes[0] < 1.1 * (limits.WAITING_BYTES.each + limits.TEMPLATE_BYTES.each)
    assert tally.skipped["set_without_template"] > 20_000
    assert decoder.decode(batch([message(9, data(BASIC, flow()))], "192.0.2.2"), tally).height == 1


def test_all_exporters_together_are_bounded():
    decoder, senders = ExportDecoder(), [f"10.0.{n // 256}.{n % 256}" for n in range(800)]
    decoder.decode(batch([message(9, a_set(999, bytes(60_000)))] * 800, senders), Tally())
    assert 0.9 < held_bytes(decoder) / limits.WAITING_BYTES.total <= 1


def test_batches_change_nothing():
    timed = BASIC + UPTIMES
    payloads = [
        message(9, data(timed, [*REQUEST, 10, 20]), uptime=100_100),
        sampling_options(9, [(34, 4)], [10], uptime=100_300),
        described(9, timed, [*REPLY, 30, 40], uptime=100_900),
        sampling_options(9, [(34, 4)], [20]),
        v5([*REQUEST, 50, 60]),
        message(9, data(timed, [*REQUEST, 70, 80])),
    ]
    decoder = ExportDecoder()
    singly = pl.concat(decoder.decode(batch([payload]), Tally()) for payload in payloads)
    assert singly["sampling_rate"].to_list() == [10, 10, 20, 20]
    assert_frame_equal(singly, decoded(*payloads))


def test_a_pipe_is_scaled_by_a_rate_that_comes_late(monkeypatch):
    monkeypatch.setattr(stored, "BATCH_BYTES", 1)
    early = capture([message(9, template(9, BASIC)), message(9, data(BASIC, REQUEST))])
    content = early + capture([sampling_options(9, [(34, 4)], [10])])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert tocsin.read_flows("-", exports=True)["src_packets"].to_list() == [50]


def test_a_capture_of_exports_read_as_traffic_says_so(tmp_path):
    path = tmp_path / "collector.pcap"
    path.write_bytes(capture([v5([*flow(), 0, 0])]))
    reading = Reading()
    list(read_batches(path, reading))
    assert "add --exports" in reading.tally.warnings[0]


@pytest.mark.parametrize(
    ("fields", "values"),
    [
        ([(311, 8)], [struct.pack(">d", 0.01)]),
        ([(311, 4)], [struct.pack(">f", 0.01)]),
        ([(307, 4), (308, 4)], [10, 990]),
        ([(34, 4)], [(100).to_bytes(4, "little")]),
        ([(48, 1), (50, 4)], [7, 100]),
        ([(10, 4), (34, 4)], [7, 100]),
    ],
)
@pytest.mark.parametrize("domain", [0, 256])
def test_other_ways_to_announce_a_rate(fields, values, domain):
    records = decoded(
        sampling_options(10, fields, values), described(10, BASIC, REQUEST, domain=domain)
    )
    assert rows(records, "src_bytes sampling_rate") == [(30_000, 100)]


def test_no_rate_is_guessed_among_several_and_a_missing_one_is_reported():
    tally = Tally()
    records = decoded(
        *(sampling_options(9, [(48, 1), (50, 4)], [n, 10 * n]) for n in (1, 2)),
        described(9, BASIC, REQUEST),
        described(9, [*BASIC, (48, 1)], [*REQUEST, 3]),
        tally=tally,
    )
    assert records["sampling_rate"].to_list() == [None, None]
    assert "--sampling-rate" in tally.warnings[0]


@pytest.mark.parametrize(
    ("counter", "events", "total"),
    [
        (231, [(5, 700), (5, 700), (2, 1500)], 1500),
        (231, [(5, 700), (2, 700)], 700),
        (231, [(5, 700), (5, 700)], 1400),
        (231, [(5, 700), (5, 700), (2, 100)], 1500),  # This teardown has only the last stretch.
        (1, [(5, 700), (2, 900)], 1600),  # Plain counters are always differences.
        (231, [(1, 0)], None),
    ],
)
def test_a_firewall_s_events_add_up(counter, events, total):
    fields = [*BASIC[:5], (152, 8), (323, 8), (233, 1), (counter, 4)]
    records = (
        [*flow()[:5], NOW * 1000, (NOW + n) * 1000, *event] for n, event in enumerate(events)
    )
    assert rows(flows_in(capture([described(9, fields, *records)])), "src_bytes") == [(total,)]


@pytest.mark.parametrize("element", [233, 40005])
def test_a_denied_attempt_is_unanswered(element):
    denied = described(9, [*BASIC[:5], (element, 1)], [*flow()[:5], 3])
    assert rows(flows_in(capture([denied])), "src_packets dst_packets state") == [(1, 0, "S0")]


def test_an_exporter_is_remembered_to_count_replies():
    fields, decoder = [*BASIC, (24, 4), (23, 4)], ExportDecoder()
    equal = batch([described(9, fields, [*REQUEST, 5, 300])])
    assert decoder.decode(equal, Tally()).height == 1
    decoder.decode(batch([described(9, fields, [*REQUEST, 7, 7000])]), Tally())
    assert ExportDecoder(decoder.checkpoint()).decode(equal, Tally()).height == 2


@pytest.mark.parametrize("times", [(0, NOW), (1, NOW), (NOW, 0), (NOW, 2 * NOW)])
def test_one_absurd_time_does_not_stretch_a_record(times):
    records = decoded(described(10, [*BASIC, (150, 4), (151, 4)], [*REQUEST, *times]))
    assert rows(records, "start duration") == [(0, 0)]
