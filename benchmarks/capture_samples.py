"""The same made-up dialogues as captures of several shapes. Checksums are left at zero."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from benchmarks.tile_capture import EPOCH, FILE_HEADER, SECOND, TCP, UDP

Rows = NDArray[np.uint8]  # One packet, or one of its layers, in each row.
Numbers = NDArray[np.int64]

_GRE = 47
_AT_ONCE = 10  # Dialogues whose packets take turns.
_TCP_FLAGS = np.array([0x02, 0x12, *[0x18] * 6, 0x11, 0x11])
_PCAPNG_HEADER = struct.pack("<3I2HqI2I2H2I", 0x0A0D0D0A, 28, 0x1A2B3C4D, 1, 0, -1, 28,
                             1, 20, 1, 0, 0, 20)  # fmt: skip


@dataclass(frozen=True)
class Shape:
    ipv6: bool = False
    dns: bool = False  # A query and its answer, in place of ten packets of TCP.
    name_digits: int = 1  # Of the host in a name. With 4, no name repeats.
    tunnel: str = ""
    pcapng: bool = False

    def pieces(self, count: int, first: int = 0) -> Iterator[bytes]:
        """A capture of `count` packets, 50 microseconds apart."""
        yield _PCAPNG_HEADER if self.pcapng else FILE_HEADER
        for start in range(first, first + count, 50_000):
            index = np.arange(start, min(start + 50_000, first + count))
            frames, times = self._frames(index), EPOCH + index * 50
            yield (_pcapng(frames, times) if self.pcapng else _pcap(frames, times)).tobytes()

    def _frames(self, index: Numbers) -> Rows:
        turns = 2 if self.dns else len(_TCP_FLAGS)
        dialogue = index // (turns * _AT_ONCE) * _AT_ONCE + index % _AT_ONCE
        turn = index // _AT_ONCE % turns

        def both_ways(client: Numbers, server: Numbers | int) -> tuple[Numbers, Numbers]:
            return np.where(turn % 2, server, client), np.where(turn % 2, client, server)

        servers = 2 if self.dns else 4093
        hosts = both_ways(0x0A000001 + dialogue % 2000, 0xC6120001 + dialogue * 7 % servers)
        ports = both_ways(32_768 + dialogue % 28_001, 53 if self.dns else 443)
        if self.dns:
            protocol, segment = UDP, _udp(*ports, _dns(dialogue, turn % 2, self.name_digits))
        else:
            protocol, segment = TCP, _tcp(*ports, turn)
        frames = (_ipv6 if self.ipv6 else _ipv4)(*hosts, protocol, segment)
        if self.tunnel == "vxlan":
            vxlan = _joined(b"\x08\0\0\0\0\0\1\0", frames)
            return _ipv4(0xC0000201, 0xC0000202, UDP, _udp(50_000, 4789, vxlan))
        if self.tunnel == "gre":
            return _ipv4(0xC0000201, 0xC0000202, _GRE, _joined(b"\0\0\x65\x58", frames))
        return frames


def _field(values: Numbers | int, dtype: str) -> Rows:
    return np.reshape(values, (-1, 1)).astype(dtype).view(np.uint8)


def _joined(*parts: Rows | bytes) -> Rows:
    columns = [np.frombuffer(p, np.uint8)[None] if isinstance(p, bytes) else p for p in parts]
    height = max(map(len, columns))
    return np.hstack([np.broadcast_to(part, (height, part.shape[1])) for part in columns])


def _tcp(src: Numbers, dst: Numbers, turn: Numbers) -> Rows:
    """Half of the payload is random, so a capture packs to about half its size."""
    noise = np.random.default_rng(src[0]).integers(0, 256, (len(src), 100), np.uint8)
    numbers = (_field(turn // 2 * 200, ">u4"), _field((turn + 1) // 2 * 200, ">u4"))
    flags = _field(0x5000 | _TCP_FLAGS[turn], ">u2")
    ports = (_field(src, ">u2"), _field(dst, ">u2"))
    return _joined(*ports, *numbers, flags, b"\xff\xff\0\0\0\0", bytes(100), noise)


def _udp(src: Numbers | int, dst: Numbers | int, payload: Rows) -> Rows:
    size = struct.pack(">HH", 8 + payload.shape[1], 0)
    return _joined(_field(src, ">u2"), _field(dst, ">u2"), size, payload)


def _dns(dialogue: Numbers, is_answer: Numbers, name_digits: int) -> Rows:
    """Names in 10,000 domains. A query is padded to the size of its answer."""
    places = 10 ** np.array([0, *range(5, 4 + name_digits), *range(1, 5)])
    digits = (dialogue[:, None] * 7919 // places % 10 + ord("0")).astype(np.uint8)
    host = bytes([3 + name_digits]) + b"www"
    name = (host, digits[:, :-4], b"\x08site", digits[:, -4:], b"\3com\0")
    header = (_field(dialogue, ">u2"), _field(0x0100 | is_answer * 0x8080, ">u2"), b"\0\1")
    answer = b"\xc0\x0c\0\1\0\1\0\0\0\x3c\0\4\xc6\x12\0\1"
    return _joined(*header, _field(is_answer, ">u2"), bytes(4), *name, b"\0\1\0\1", answer)


def _ipv4(src: Numbers | int, dst: Numbers | int, protocol: int, payload: Rows) -> Rows:
    header = struct.pack(">12x5H2BH", 0x0800, 0x4500, 20 + payload.shape[1], 0, 0, 64, protocol, 0)
    return _joined(header, _field(src, ">u4"), _field(dst, ">u4"), payload)


def _ipv6(src: Numbers, dst: Numbers, protocol: int, payload: Rows) -> Rows:
    header = struct.pack(">12xHIH2B", 0x86DD, 6 << 28, payload.shape[1], protocol, 64)
    prefix = b"\x20\x01\x0d\xb8"
    addresses = (_joined(prefix, *[_field(host, ">u4")] * 3) for host in (src, dst))
    return _joined(header, *addresses, payload)


def _pcap(frames: Rows, times: Numbers) -> Rows:
    sizes = struct.pack("<2I", *[frames.shape[1]] * 2)
    return _joined(_field(times // SECOND, "<u4"), _field(times % SECOND, "<u4"), sizes, frames)


def _pcapng(frames: Rows, times: Numbers) -> Rows:
    size = frames.shape[1]
    padding = bytes(-size % 4)
    length = struct.pack("<I", 32 + size + len(padding))
    stamp = (_field(times >> 32, "<u4"), _field(times, "<u4"))
    sizes = struct.pack("<2I", size, size)
    return _joined(b"\6\0\0\0", length, bytes(4), *stamp, sizes, frames, padding, length)


SHAPES = {
    "pcap": Shape(),
    "pcapng": Shape(pcapng=True),
    "ipv6": Shape(ipv6=True),
    "vxlan": Shape(tunnel="vxlan"),
    "gre": Shape(tunnel="gre"),
    "dns": Shape(dns=True),
    "dns-unique": Shape(dns=True, name_digits=4),
}
