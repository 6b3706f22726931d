"""Builds packets and captures byte by byte, and meters them. Every checksum is wrong."""

import io
import struct
from ipaddress import ip_address

import polars as pl

from tocsin.capture.container import read_blocks
from tocsin.capture.meter import Meter
from tocsin.records import batch
from tocsin.records.address_text import format_addresses
from tocsin.records.tally import Tally
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.readers import captures

EPOCH = 1_700_000_000
CLIENT, SERVER = ("10.0.0.1", 40000), ("10.0.0.2", 50000)
MACS = bytes.fromhex("020000000001020000000002")


def ip(src, dst, protocol, body, *, size=None, identifier=0, offset=0, more=False):
    src, dst = ip_address(src), ip_address(dst)
    if src.version == 4:
        size = 20 + len(body) if size is None else size
        fields = (0x45, 0, size, identifier, more << 13 | offset // 8, 64, protocol, 0xBAD)
        return struct.pack("!BBHHHBBH", *fields) + src.packed + dst.packed + body
    if offset or more:
        body, protocol = struct.pack("!BxHI", protocol, offset | more, identifier) + body, 44
    head = struct.pack("!IHBB", 6 << 28, len(body) if size is None else size, protocol, 64)
    return head + src.packed + dst.packed + body


def tcp(src, dst, flags, data=b"", sequence=0, acknowledged=0, **options):
    bits = sum(1 << "FSRPAU".index(flag) for flag in flags)
    numbers = sequence % 2**32, acknowledged % 2**32
    head = struct.pack("!HHIIBBHHH", src[1], dst[1], *numbers, 5 << 4, bits, 65535, 0xBAD, 0)
    return ip(src[0], dst[0], 6, head + data, **options)


def datagram(src, dst, data):
    return struct.pack("!HHHH", src[1], dst[1], 8 + len(data), 0xBAD) + data


def udp(src, dst, data=b"data"):
    return ip(src[0], dst[0], 17, datagram(src, dst, data))


def icmp(src, dst, kind, code=0, data=b"", identifier=1):
    body = struct.pack("!BBHHH", kind, code, 0xBAD, identifier, 1) + data
    return ip(src, dst, 58 if ":" in src else 1, body)


def pieces(src, dst, protocol, body, size, identifier=7):
    return [
        ip(
            src,
            dst,
            protocol,
            body[at : at + size],
            identifier=identifier,
            offset=at,
            more=at + size < len(body),
        )
        for at in range(0, len(body), size)
    ]


def ethernet(packet, ether_type=None):
    ether_type = ether_type or (0x0800 if packet[0] >> 4 == 4 else 0x86DD)
    return MACS + struct.pack("!H", ether_type) + packet


def dialogue(script, client=CLIENT, server=SERVER, start=0.0, step=0.01):
    """`>S <SA >A` is a handshake. `D` stands for ten bytes of data."""
    packets = []
    for number, word in enumerate(script.split()):
        ends = (client, server) if word[0] == ">" else (server, client)
        segment = tcp(*ends, word[1:].replace("D", ""), b"0123456789" * ("D" in word))
        packets.append((start + number * step, segment))
    return packets


def in_turn(*packets, start=0.0):
    return [(start + number / 100, packet) for number, packet in enumerate(packets)]


def dns(name, identifier=1, *, answers=None, code=0, query_type=1):
    """A response if `answers`, a list of type and data, is given."""
    flags = 0x0100 if answers is None else 0x8180 | code
    message = struct.pack("!6H", identifier, flags, 1, len(answers or ()), 0, 0)
    message += b"".join(bytes([len(label)]) + label for label in name.split(b".") if label)
    message += struct.pack("!BHH", 0, query_type, 1)
    for kind, data in answers or ():
        message += struct.pack("!HHHIH", 0xC00C, kind, 1, 60, len(data)) + data
    return message


def sized(width, data):
    return len(data).to_bytes(width) + data


def tls_hello(name, padding=0, record_size=1 << 14):
    extensions = b"\x00\x15" + sized(2, bytes(padding))
    if name:
        extensions += b"\0\0" + sized(2, sized(2, b"\0" + sized(2, name)))
    body = b"\3\3" + bytes(32) + sized(1, bytes(32)) + sized(2, b"\x13\x01") + sized(1, b"\0")
    hello = b"\1" + sized(3, body + sized(2, extensions))
    starts = range(0, len(hello), record_size)
    return b"".join(b"\x16\3\1" + sized(2, hello[at : at + record_size]) for at in starts)


def dhcp_request(name, address):
    options = b"\x35\1\3\x32" + sized(1, ip_address(address).packed) + b"\x0c" + sized(1, name)
    return b"\1\1\6" + bytes(233) + bytes.fromhex("63825363") + options + b"\xff"


def arp(operation, sender, target):
    ends = MACS[:6] + ip_address(sender).packed + MACS[6:] + ip_address(target).packed
    return ethernet(struct.pack("!HHBBH", 1, 0x0800, 6, 4, operation) + ends, 0x0806)


def microseconds(time):
    return round((EPOCH + time) * 1e6)


def pcap(packets, link_type=101, order="<", nanoseconds=False, snap_length=1 << 18):
    magic = 0xA1B23C4D if nanoseconds else 0xA1B2C3D4
    parts = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, snap_length, link_type)]
    for time, frame in packets:
        seconds, fraction = divmod(microseconds(time), 10**6)
        kept = frame[:snap_length]
        stamp = (seconds, fraction * 1000 if nanoseconds else fraction)
        parts.append(struct.pack(order + "4I", *stamp, len(kept), len(frame)) + kept)
    return b"".join(parts)


def pcapng_block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    size = struct.pack(order + "I", len(body) + 12)
    return struct.pack(order + "I", kind) + size + body + size


def pcapng(packets, link_types=(101,), order="<", digits=6):
    """One section. Packets take turns among its interfaces."""
    parts = [(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1))]
    parts += [(1, struct.pack(order + "HxxIHHB", link, 0, 9, 1, digits)) for link in link_types]
    for number, (time, frame) in enumerate(packets):
        ticks = divmod(microseconds(time) * 10**digits // 10**6, 1 << 32)
        fields = (number % len(link_types), *ticks, len(frame), len(frame))
        parts.append((6, struct.pack(order + "5I", *fields) + frame))
    return b"".join(pcapng_block(kind, body, order) for kind, body in parts)


def joined(batches):
    """One batch, in a fixed order, with addresses as text."""

    def in_order(frame):
        texts = [format_addresses(column) for column in frame if column.dtype == pl.UInt128]
        return frame.with_columns(texts).sort(pl.all())

    return batch.concat_batches(batches).map(in_order)


def same(one, other):
    types = {type for it in (one, other) for type, rows in it.events.items() if rows.height}
    return one.flows.equals(other.flows) and all(one[t].equals(other[t]) for t in types)


def read(*contents, **settings):
    """Read captures as files would be read. Returns the records and the tally."""
    streams = [
        Stream(
            f"capture-{number}", content[:HEAD_BYTES], lambda content=content: io.BytesIO(content)
        )
        for number, content in enumerate(contents)
    ]
    reading = Reading(**{"threads": 1, **settings})
    return joined(captures.read(streams, reading)), reading.tally


def blocks(content, block_bytes=1 << 22, tally=None):
    return list(read_blocks(io.BytesIO(content).readinto, "capture", tally or Tally(), block_bytes))


def metered(content, block_bytes=1 << 22, **settings):
    """Feed a meter directly. Returns the records and the meter."""
    with Meter(Tally(), **settings) as meter:
        batches = list(meter.run(blocks(content, block_bytes)))
        return joined([*batches, *meter.finish()]), meter


def flows(packets, *columns, **options):
    """The named columns of each flow, in order of time."""
    return read(pcap(packets, **options))[0].flows.select(columns).rows()
