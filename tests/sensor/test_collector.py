import socket
from contextlib import contextmanager

import polars as pl
import pytest

from benchmarks.sensor_rig import detected, wait_until
from tests.exports.messages import BASIC, UPTIMES, capture, data, flow, message, template
from tests.sensor.rig import running, stored
from tests.state.samples import random_flows
from tocsin.records.address import parse_networks
from tocsin.records.tally import Tally
from tocsin.sensor.endpoints import bound_socket
from tocsin.sensor.live import collector, unpaired_records
from tocsin.sources.netflow.limits import DecoderLimits

FIELDS = BASIC + UPTIMES
TEMPLATE = message(9, template(9, FIELDS))
PROBES = [[*flow(ports=(40000, port)), 90_000 + port, 90_000 + port] for port in range(1, 41)]
REFUSALS = [[dst, src, to, by, 6, 0x14, *rest] for src, dst, by, to, _, _, *rest in PROBES]


def send(listener, payloads, source="127.0.0.1"):
    with socket.socket(type=socket.SOCK_DGRAM) as exporter:
        exporter.bind((source, 0))
        for payload in payloads:
            exporter.sendto(payload, listener.getsockname())


def test_templates_and_unpaired_records_outlast_a_restart(state, tmp_path):
    early, late = (
        [TEMPLATE, message(9, data(FIELDS, *PROBES))],
        [message(9, data(FIELDS, *REFUSALS))],
    )
    for payloads in (early, late):
        with running(state, listen="127.0.0.1:0") as rig:
            rig.until(lambda: True)
            send(rig.opened.collector, payloads)
            rig.until(lambda: rig.metric('read_total{unit="flow records"}') == 40)
            rig.until_found()
    (tmp_path / "exports.pcap").write_bytes(capture(early + late))
    assert stored(state) == detected(tmp_path / "exports.pcap", exports=True)
    assert "refused" in state.incidents.page()[0].summary


@contextmanager
def collecting(*exporters):
    tally = Tally()
    with (
        bound_socket("127.0.0.1:0", socket.SOCK_DGRAM) as listener,
        collector.Collector(listener, parse_networks(exporters), tally, {}) as source,
    ):
        yield listener, source, tally


def test_only_allowed_exporters_are_heard():
    with collecting("127.0.0.2") as (listener, source, tally):
        for sender in ("127.0.0.2", "127.0.0.3"):
            send(listener, [TEMPLATE], sender)
        wait_until(lambda: tally.skipped["exporter_not_allowed"])
        source.take()
    assert tally.first_skipped_at == {"exporter_not_allowed": "127.0.0.3"}
    assert tally.read["datagrams"] == 1


def test_records_that_never_got_a_template_are_counted_at_the_end():
    with collecting() as (listener, source, tally):
        send(listener, [message(9, data(FIELDS, *PROBES))])
        list(source.finish())
    assert tally.skipped == {"set_without_template": 1}


def test_one_exporter_cannot_crowd_out_another(monkeypatch):
    with collecting() as (listener, source, tally):
        monkeypatch.setattr(collector, "WAITING_BYTES", DecoderLimits(each=1000, total=10_000))
        send(listener, [TEMPLATE] * 30, "127.0.0.2")
        send(listener, [TEMPLATE, message(9, data(FIELDS, *PROBES))], "127.0.0.3")
        wait_until(lambda: tally.skipped["datagram_over_share"] > 20)
        list(source.finish())
    assert tally.read["flow records"] == 40


@pytest.mark.parametrize("seconds", [1, 3600])
def test_waiting_records_are_bounded_and_none_is_lost(monkeypatch, seconds):
    monkeypatch.setattr(unpaired_records, "MAX_RECORDS", 500)
    waiting, records, given = (
        unpaired_records.UnpairedRecords(None),
        random_flows(1800, seconds=seconds),
        [],
    )
    for part in records.iter_slices(300):
        given += waiting.add(part)
        assert waiting.held().height <= 500
    flows = pl.concat(
        batch.flows
        for batches in (given, waiting.release(), waiting.preview())
        for batch in batches
    )
    assert flows["packets"].sum() == records["src_packets"].sum()
