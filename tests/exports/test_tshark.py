"""Real exporters' datagrams give the records that tshark shows."""

import re
import subprocess
from collections import Counter
from xml.etree import ElementTree

import polars as pl
import pytest

from tests.exports.messages import batch, capture, rows, stream
from tocsin.records.flow import PROTOCOLS
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.netflow.stored import read_records

RECORD_TITLE = re.compile(r"Flow \d+$|pdu \d+/|(Expanded f|F)low sample")
WITH_PORTS = ("tcp", "udp")


def ours(records):
    """Hosts, protocol, ports, TCP flags and the counts as they were exported."""
    has_ports = pl.col("protocol").is_in(WITH_PORTS)
    plain = records.with_columns(
        pl.when(has_ports).then(pl.col("src_port", "dst_port")),
        pl.when(pl.col("protocol") == "tcp").then("src_flags"),
        pl.col("src_packets", "src_bytes") // pl.col("sampling_rate").fill_null(1),
    )
    columns = "src_ip dst_ip protocol src_port dst_port src_flags src_packets src_bytes"
    return Counter(rows(plain, columns))


def theirs(tshark, path, ports=(2055, 2057, 2100, 4739, 8096, 9990)):
    options = [part for port in ports for part in ("-d", f"udp.port=={port},cflow")]
    command = [tshark, "-2nr", path, "-T", "pdml", *options]
    tree = ElementTree.fromstring(subprocess.run(command, capture_output=True, check=True).stdout)
    return Counter(
        row for packet in tree for node in records_in(packet) for row in directions(node)
    )


def records_in(packet):
    if packet.find("proto[@name='vxlan']") is not None:  # Shown beside its sample, not in it.
        return [packet]
    return [node for node in packet.iter("field") if RECORD_TITLE.match(node.get("show", ""))]


def directions(record):
    values = {}
    for field in record.iter("field"):
        if field.get("name") in ("ip.hdr_len", "ipv6.version"):
            values.clear()  # A sampled tunnel is booked to its innermost packet.
        title = field.get("showname", "")
        private = re.search(r"CERT.*(Type \d+)", title)
        name = private[1] if private else field.get("name") + "_reply" * ("Reverse" in title)
        values[name] = field.get("show")

    def text(*names):
        found = [values[name] for name in names if name in values]
        return next((v for v in found if v not in ("0.0.0.0", "::")), found[0] if found else None)

    def number(*names):
        return None if (value := text(*names)) is None else int(value, 0)

    def cflow(names):
        return [f"cflow.{name}" for name in names.split()]

    src = text(*cflow("srcaddr srcaddrv6"), "ipv6.src", "ip.src")
    if src is None:
        return
    translated = cflow("post_natdestination_ipv4_address xlate_destination_address")
    dst = text(*translated, *cflow("dstaddr dstaddrv6"), "ipv6.dst", "ip.dst")
    protocol = PROTOCOLS[number("cflow.protocol", "ipv6.nxt", "ip.proto")]
    src_port = dst_port = flags = reply_flags = None
    if protocol in WITH_PORTS:
        src_port = number("cflow.srcport", "tcp.srcport", "udp.srcport")
        dst_port = number(
            *cflow("post_naptdestination_transport_port dstport"), "tcp.dstport", "udp.dstport"
        )
    if protocol == "tcp":
        flags, reply_flags = number("cflow.tcpflags", "tcp.flags"), number("cflow.tcpflags_reply")
        if "Type 14" in values:  # YAF's flags of the first packet and of the others.
            flags, reply_flags = (
                int(values[f"Type {first}"], 16) | int(values[f"Type {first + 1}"], 16)
                for first in (14, 16398)
            )
    if "ipv6.plen" in values or "ip.len" in values:
        counts = 1, number("ipv6.plen") + 40 if "ipv6.plen" in values else number("ip.len")
    else:
        counts = (number(*cflow(f"{unit} permanent_{unit}")) for unit in ("packets", "octets"))
    yield src, dst, protocol, src_port, dst_port, flags, *counts
    replied = [number(*cflow(f"{u}_reply permanent_{u}_reply")) for u in ("packets", "octets")]
    if replied[0]:
        yield dst, src, protocol, dst_port, src_port, reply_flags, *replied


def templates_first(folder):
    """tshark cannot read data that comes before its template."""
    return sorted(folder.iterdir(), key=lambda path: not re.search("tpl|template", path.name))


def messages(content):
    """Two files hold several messages, and tshark reads only a datagram's first."""
    while content:
        count = int.from_bytes(content[2:4])
        size = {5: 24 + 48 * count, 10: count}.get(content[1], len(content))
        yield content[:size]
        content = content[size:]


@pytest.mark.parametrize(("folder", "count"), [("netflow-ipfix-pcap", 91), ("sflow", 38)])
def test_captures(real_data, tool, tmp_path, folder, count):
    paths, merged = templates_first(real_data / "formats" / folder), tmp_path / "merged.pcapng"
    subprocess.run([tool("mergecap"), "-a", "-w", merged, *paths], check=True)
    streams = [stream(path.read_bytes(), path.name) for path in paths]
    records = pl.concat(read_records(streams, Reading()))
    shown = theirs(tool("tshark"), merged)
    if folder == "sflow":  # One capture has NetFlow v5 on sFlow's port.
        shown += theirs(tool("tshark"), merged, [6343])
    assert ours(records) == shown
    assert records.height == count


def test_datagrams(real_data, tool, tmp_path):
    paths = templates_first(real_data / "formats" / "netflow-ipfix-datagrams")
    devices = [re.sub(r"_(opt|tpl|data).*", "", path.stem) for path in paths]
    exporters = [f"192.0.2.{devices.index(device) + 1}" for device in devices]
    contents = [path.read_bytes() for path in paths]
    records = ExportDecoder().decode(batch(contents, exporters), Tally())
    sent = [
        (message, exporter)
        for content, exporter in zip(contents, exporters, strict=True)
        for message in messages(content)
    ]
    payloads, senders = zip(*sent, strict=True)
    (tmp_path / "all.pcap").write_bytes(capture(payloads, exporters=senders))
    assert ours(records) == theirs(tool("tshark"), tmp_path / "all.pcap")
    assert records.height == 264
