"""Builds export messages, and reads them back."""

import io
import struct
from ipaddress import ip_address

import numpy as np
import polars as pl

from tocsin.records.address import ADDRESS, to_number, to_text
from tocsin.records.flow import FLOW
from tocsin.records.tally import Tally
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.netflow.datagrams import Datagrams
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.readers import exports

NOW = 1_700_000_000
ROUTER = "192.0.2.1"
VARIABLE = 0xFFFF
# Addresses, ports, protocol, flags, packets and bytes.
BASIC = [(8, 4), (12, 4), (7, 2), (11, 2), (4, 1), (6, 1), (2, 4), (1, 4)]
UPTIMES = [(22, 4), (21, 4)]


def flow(src="10.0.0.1", dst="10.0.0.2", ports=(40000, 80), protocol=6, flags=2, counts=(1, 60)):
    return [src, dst, *ports, protocol, flags, *counts]


def specifiers(fields):
    """Each field is (element, length) or (element, length, enterprise)."""
    return b"".join(
        struct.pack(">HHI", element | 0x8000, length, *enterprise)
        if enterprise
        else struct.pack(">HH", element, length)
        for element, length, *enterprise in fields
    )


def a_set(set_id, body):
    return struct.pack(">HH", set_id, len(body) + 4) + body


def template(version, fields, template_id=256):
    body = struct.pack(">HH", template_id, len(fields)) + specifiers(fields)
    return a_set(0 if version == 9 else 2, body)


def options_template(version, scopes, fields, template_id=300):
    if version == 9:
        head = struct.pack(">HHH", template_id, 4 * len(scopes), 4 * len(fields))
    else:
        head = struct.pack(">HHH", template_id, len(scopes) + len(fields), len(scopes))
    return a_set(1 if version == 9 else 3, head + specifiers(scopes + fields) + bytes(2))


def encoded(value, length):
    if isinstance(value, str):
        return ip_address(value).packed
    if length != VARIABLE:
        return value if isinstance(value, bytes) else value.to_bytes(length)
    return (bytes([len(value)]) if len(value) < 255 else b"\xff" + len(value).to_bytes(2)) + value


def data(fields, *rows, template_id=256):
    values = (pair for row in rows for pair in zip(row, fields, strict=True))
    return a_set(template_id, b"".join(encoded(value, field[1]) for value, field in values))


def message(version, *sets, now=NOW, uptime=100_000, domain=0):
    body = b"".join(sets)
    if version == 9:
        return struct.pack(">HHIIII", 9, len(sets), uptime, now, 0, domain) + body
    return struct.pack(">HHIII", 10, len(body) + 16, now, 0, domain) + body


def described(version, fields, *rows, **header):
    """A message with its own template."""
    return message(version, template(version, fields), data(fields, *rows), **header)


def v5(*rows, uptime=100_000, sampling=0):
    """Each row is a `flow` followed by its first and last uptime."""
    header = struct.pack(">HHIIIIHH", 5, len(rows), uptime, NOW, 0, 0, 0, sampling)
    return header + b"".join(
        ip_address(src).packed
        + ip_address(dst).packed
        + struct.pack(">8xIIIIHHxBB9x", packets, size, first, last, sport, dport, flags, protocol)
        for src, dst, sport, dport, protocol, flags, packets, size, first, last in rows
    )


def frame(src, dst, protocol, transport, size=None):
    head = struct.pack(">BxH4xBB2x", 0x45, size or 20 + len(transport), 64, protocol)
    addresses = ip_address(src).packed + ip_address(dst).packed
    return bytes(12) + b"\x08\x00" + head + addresses + transport


def tcp_frame(size=1500):
    return frame("10.0.0.1", "10.0.0.2", 6, struct.pack(">HH8xBB6x", 40000, 80, 0x50, 0x18), size)


def tagged(kind, body):
    body += bytes(-len(body) % 4)
    return struct.pack(">II", kind, len(body)) + body


def raw_header(packet):
    return tagged(1, struct.pack(">IIII", 1, 1518, 4, len(packet)) + packet)


def sample(*records, rate=512, sequence=1, expanded=False):
    layout = ">I8xI24xI" if expanded else ">I4xI16xI"
    head = struct.pack(layout, sequence, rate, len(records))
    return tagged(3 if expanded else 1, head + b"".join(records))


def sflow(*samples):
    return struct.pack(">II4s12xI", 5, 1, ip_address(ROUTER).packed, len(samples)) + b"".join(
        samples
    )


def capture(payloads, start=NOW, exporters=None):
    frames = (
        frame(exporter, "192.0.2.9", 17, struct.pack(">HHH2x", 5000, 2055, len(body) + 8) + body)
        for body, exporter in zip(payloads, exporters or [ROUTER] * len(payloads), strict=True)
    )
    return struct.pack("<IHH8xII", 0xA1B2C3D4, 2, 4, 1 << 17, 1) + b"".join(
        struct.pack("<IIII", start, 0, len(packet), len(packet)) + packet for packet in frames
    )


def batch(payloads, exporter=ROUTER, port=5000, time=NOW):
    exporters = [exporter] * len(payloads) if isinstance(exporter, str) else exporter
    return Datagrams.of(
        np.frombuffer(b"".join(payloads), np.uint8),
        np.array([len(payload) for payload in payloads], np.int64),
        exporter=pl.Series(map(to_number, exporters), dtype=ADDRESS),
        port=port,
        time=time * 1_000_000,
        origin="datagram",
        position=np.arange(len(payloads)) + 1,
    )


def decoded(*payloads, tally=None):
    tally, decoder = tally or Tally(), ExportDecoder()
    records = decoder.decode(batch(payloads), tally)
    decoder.finish(tally)
    return records


def stream(content, name="input"):
    return Stream(name, content[:HEAD_BYTES], lambda: io.BytesIO(content))


def flows_in(*contents, tally=None):
    reading = Reading(exports=True, tally=tally or Tally())
    streams = [stream(content) for content in contents]
    assert all(exports.recognises(each.head, reading) for each in streams)
    return pl.concat([FLOW.empty(), *(part.flows for part in exports.read(streams, reading))])


def rows(frame, columns):
    """Some columns as tuples, with addresses as text and times as seconds after NOW."""

    def plain(name, value):
        if name == "start":
            return round(value.timestamp() - NOW, 3)
        return to_text(value) if name.endswith("_ip") else value

    names = columns.split()
    return [tuple(map(plain, names, row)) for row in frame.select(names).rows()]
