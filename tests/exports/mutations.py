"""Damaged messages, and what must hold for any input. The long fuzzing run uses them too."""

import struct
from contextlib import suppress

import polars as pl

from tests.exports import messages as m
from tocsin.errors import TocsinError
from tocsin.records.flow import FLOW
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.netflow.decoder import ExportDecoder
from tocsin.sources.readers import exports
from tocsin.sources.stitching.stitcher import Stitcher

_EXTREMES = (b"\0\0", b"\xff\xff", b"\x80\0", b"\0\1", b"\0\4", b"\0\x08", b"\0\x10", b"\xff" * 8)


def seeds():
    scope, rates = (1, 4), [(48, 2), (305, 4), (306, 4), (160, 8)]
    rich = [*m.BASIC, *m.UPTIMES, (48, 2), (27, 16), (28, 16), (226, 4), (152, 8), (155, 8)]
    row = [*m.flow(), 10, 20, 1, "::1", "::2", "10.0.0.3", m.NOW * 1000, 1 << 63]
    found = [m.v5([*m.flow(), 10, 20], [*m.flow(protocol=1), 10, 20], sampling=8)]
    for version in (9, 10):
        options = m.data([scope, *rates], [0, 1, 1, 9, m.NOW * 1000], template_id=300)
        found += [
            m.message(version, m.options_template(version, [scope], rates), options),
            m.described(version, rich, row, row),
            m.message(version, m.data(rich, row)),
            m.described(version, [(315, m.VARIABLE), (312, 2)], [m.tcp_frame(), 1514], domain=1),
        ]
    both_ways = [(96, m.VARIABLE), *m.BASIC, (1, 8, 29305), (2, 8, 29305), (15, 1, 6871)]
    found.append(m.described(10, both_ways, [b"x" * 256, *m.flow(), 40, 1, 2], domain=2))
    inner = m.raw_header(m.tcp_frame()), m.tagged(3, struct.pack(">8I", *range(8)))
    return [*found, m.sflow(m.sample(*inner), m.sample(m.tagged(4, bytes(56)), expanded=True))]


def mutated(random, originals):
    content = bytearray(random.choice(originals))
    for _ in range(random.randrange(4)):
        at, action = random.randrange(len(content) + 1), random.randrange(8)
        if action == 0:
            del content[at:]
        elif action == 1:
            content[at:at] = random.choice(originals)[random.randrange(32) :]
        else:
            patch = random.choice(_EXTREMES) if action < 5 else random.randbytes(action - 4)
            content[at : at + len(patch)] = patch
    return bytes(content)


def check(payloads):
    """Decode as datagrams and as one IPFIX file. Return the number of flows."""
    decoder, stitcher, tally = ExportDecoder(), Stitcher(), Tally()
    middle = len(payloads) // 2
    for part in (payloads[:middle], payloads[middle:]):
        stitcher.add(decoder.decode(m.batch(part), tally))
    found = [FLOW.empty(), *stitcher.drain()]
    with suppress(TocsinError):
        file = m.stream(m.message(10) + b"".join(payloads))
        found += [part.flows for part in exports.read([file], Reading())]
    flows = pl.concat(found)
    required = flows.select("start", "duration", "src_ip", "dst_ip", "protocol")
    assert not any(required.null_count().row(0))
    counts = pl.col("duration", "src_packets", "dst_packets", "src_bytes", "dst_bytes")
    assert flows.filter(pl.any_horizontal(counts < 0)).is_empty()
    assert set(tally.skipped) == set(tally.first_skipped_at)
    return flows.height
