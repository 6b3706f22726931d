"""Kernels that read the fields of records and samples into a matrix, one column a record."""

import numpy as np

from tocsin.capture.wire import Bytes, Row, Rows, be16, be32, be64, byte
from tocsin.compilation import kernel, subroutine
from tocsin.sources.netflow import elements
from tocsin.sources.netflow.elements import VARIABLE_LENGTH, ExportField
from tocsin.sources.netflow.framing import IPFIX, Numbers

DATA_SET = np.dtype(
    [
        (name, np.int64)
        for name in ("start", "length", "version", "template", "template_length", "scopes", "width")
    ]
)
STEP = np.dtype([("field", np.int64), ("length", np.int64)])

# More rows of the matrix: which fields a record has, what tells it from its like, and its piece.
PRESENT, SERIAL, PIECE = range(len(ExportField), len(ExportField) + 3)

# Plain integers compile faster than members of an enumeration.
_IPV6, _SECTIONS = int(ExportField.SRC_IPV6), int(ExportField.FRAME)
_LAST_IPV4 = int(ExportField.NAT_DST_IPV4)
_PASS = -1


@kernel
def read_sets(
    data: Bytes, sets: Rows, field_of: Rows, steps: Rows, out: Numbers, damaged: Rows
) -> int:
    """Read every record, and return how many. `damaged` marks the sets that broke off."""
    count, planned, step_count = 0, -1, 0
    for index in range(len(sets)):
        this = sets[index]
        if this.template != planned:
            planned, step_count = this.template, _plan(data, this, field_of, steps)
        at = this.start
        end = at + this.length
        while end - at >= this.width:
            after = _read_record(data, at, end, steps, step_count, out, count)
            if after > end:
                break
            out[SERIAL, count], out[PIECE, count] = at - this.start, index
            at, count = after, count + 1
        damaged[index] = end - at >= 4 and be32(data, at) != 0  # Else it is padding.
    return count


@subroutine
def _plan(data: Bytes, data_set: Row, field_of: Rows, steps: Rows) -> int:
    """Turn a template into steps. Unwanted fields in a row become one step."""
    count, taken, at = 0, 0, data_set.template
    end, scopes_end = at + data_set.template_length, at + 4 * data_set.scopes
    while at < end:
        element, length = be16(data, at), be16(data, at + 2)
        registry = elements.V9_SCOPES if at < scopes_end else elements.STANDARD
        at += 4
        if data_set.version == IPFIX and element >= 0x8000:
            element, enterprise, at = element - 0x8000, be32(data, at), at + 4
            registry = elements.UNKNOWN
            if enterprise == elements.REVERSE_ENTERPRISE:
                registry = elements.REVERSE
            elif enterprise == elements.YAF_ENTERPRISE:
                registry = elements.YAF
        field = field_of[registry, element]
        if field == _PASS or taken >> field & 1 or not _fits(field, length):
            field = _PASS
        else:
            taken |= 1 << field  # A repeated element describes an inner header or a later stage.
        if length == VARIABLE_LENGTH:
            length = -1
        elif field == _PASS and count:
            previous = steps[count - 1]
            if previous.field == _PASS and previous.length >= 0:
                previous.length += length
                continue
        steps[count].field, steps[count].length = field, length
        count += 1
    return count


@subroutine
def _fits(field: int, length: int) -> bool:
    if field >= _IPV6:
        return length > 0 if field >= _SECTIONS else length == 16
    return length == 4 if field <= _LAST_IPV4 else 0 < length <= 8


@subroutine
def _read_record(
    data: Bytes, at: int, end: int, steps: Rows, step_count: int, out: Numbers, row: int
) -> int:
    """Return where the record ends, which is past `end` if it does not fit."""
    present = 0
    for index in range(step_count):
        field, length = steps[index].field, steps[index].length
        if length < 0:
            if at >= end or (data[at] == 255 and at + 3 > end):
                return end + 1
            length, at = byte(data, at), at + 1
            if length == 255:
                length, at = be16(data, at), at + 2
        if at + length > end:
            return end + 1
        if field != _PASS:
            present |= _store(data, at, length, field, out, row)
        at += length
    out[PRESENT, row] = present
    return at


@subroutine
def _store(data: Bytes, at: int, length: int, field: int, out: Numbers, row: int) -> int:
    """Store a value and return its bits in the mask."""
    if field < _IPV6:
        value = 0
        for offset in range(length):
            value = value << 8 | byte(data, at + offset)
        out[field, row] = value
        return 1 << field
    if field < _SECTIONS:
        at, length = be64(data, at), be64(data, at + 8)
    out[field, row], out[field + 1, row] = at, length
    return 3 << field


# sFlow's record of a packet's addresses and ports, for IPv4 and for IPv6: field and length.
SAMPLED_IP = np.array(
    [
        [
            (ExportField.BYTES, 4), (ExportField.PROTOCOL, 4), (source, size), (destination, size),
            (ExportField.SRC_PORT, 4), (ExportField.DST_PORT, 4), (ExportField.FLAGS, 4),
        ]
        for source, destination, size in (
            (ExportField.SRC_IPV4, ExportField.DST_IPV4, 4),
            (ExportField.SRC_IPV6, ExportField.DST_IPV6, 16),
        )
    ],
    STEP,
)  # fmt: skip
_RAW_HEADER, _SAMPLED_IPV4, _SAMPLED_IPV6 = 1, 3, 4
_RATE, _SAMPLER, _LINK, _FRAME_BYTES = (
    int(field)
    for field in (ExportField.RATE, ExportField.SAMPLER, ExportField.LINK, ExportField.FRAME_BYTES)
)


@kernel
def read_samples(
    data: Bytes,
    starts: Numbers,
    lengths: Numbers,
    formats: Numbers,
    layouts: Rows,
    out: Numbers,
    damaged: Rows,
) -> int:
    """Read sFlow's flow samples, and return how many. `damaged` marks those that broke off."""
    count = 0
    for index in range(len(starts)):
        start, is_expanded = starts[index], formats[index] == 3
        end = start + lengths[index]
        at, present = start + (44 if is_expanded else 32), 0
        remaining = be32(data, at - 4) if at <= end else 1
        while remaining and at + 8 <= end and at + 8 + be32(data, at + 4) <= end:
            kind, at, after = be32(data, at), at + 8, at + 8 + be32(data, at + 4)
            if kind == _RAW_HEADER:
                if at + 16 > after or at + 16 + be32(data, at + 12) > after:
                    break
                out[_LINK, count] = be32(data, at)
                out[_FRAME_BYTES, count] = be32(data, at + 4)
                out[_SECTIONS, count], out[_SECTIONS + 1, count] = at + 16, be32(data, at + 12)
                present |= 1 << _LINK | 1 << _FRAME_BYTES | 3 << _SECTIONS
            elif _SAMPLED_IPV4 <= kind <= _SAMPLED_IPV6:
                steps = layouts[kind - _SAMPLED_IPV4]
                if _read_record(data, at, after, steps, len(steps), out, count) > after:
                    break
                present |= out[PRESENT, count]
            remaining, at = remaining - 1, after
        damaged[index] = remaining > 0
        if not remaining:
            rate_at = start + (12 if is_expanded else 8)
            out[_SAMPLER, count], out[_RATE, count] = be32(data, rate_at - 4), be32(data, rate_at)
            out[PRESENT, count], out[PIECE, count] = present | 1 << _SAMPLER | 1 << _RATE, index
            out[SERIAL, count] = be32(data, start)
            count += 1
    return count
