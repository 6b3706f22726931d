"""The fields that we take from exports, and the information elements that carry them."""

from enum import IntEnum

import numpy as np

VARIABLE_LENGTH = 0xFFFF


class ExportField(IntEnum):
    """A row of the matrix that kernels fill, and a bit in each record's mask of what it has."""

    SRC_IPV4, DST_IPV4, NAT_DST_IPV4, SRC_PORT, DST_PORT, NAT_DST_PORT, PROTOCOL = range(7)
    FLAGS, FIRST_FLAGS, REVERSE_FLAGS, REVERSE_FIRST_FLAGS = range(7, 11)
    ICMP_TYPE_CODE, ICMP_TYPE, ICMP_CODE = range(11, 14)
    BYTES, TOTAL_BYTES, OUT_BYTES, OPENER_BYTES, REVERSE_BYTES = range(14, 19)
    PACKETS, TOTAL_PACKETS, OUT_PACKETS, OPENER_PACKETS, REVERSE_PACKETS = range(19, 24)
    START_UPTIME, START_SECONDS, START_MILLISECONDS, START_NTP, START_AGO = range(24, 29)
    END_UPTIME, END_SECONDS, END_MILLISECONDS, END_NTP, END_AGO = range(29, 34)
    DURATION, EVENT_TIME, BOOT_TIME = range(34, 37)
    SAMPLER, INTERFACE, TEMPLATE, RATE, TAKEN, PASSED_OVER, POPULATION = range(37, 44)
    DIRECTION, BIFLOW_DIRECTION, FRAME_BYTES, LINK = range(44, 48)
    EVENT, PROBABILITY, LAYER2_BYTES, TOTAL_LAYER2_BYTES, REVERSE_LAYER2_BYTES = range(48, 53)
    # These take two rows each: the halves of an address, or where a section starts and its length.
    SRC_IPV6, SRC_IPV6_LOW, DST_IPV6, DST_IPV6_LOW, NAT_DST_IPV6, NAT_DST_IPV6_LOW = range(53, 59)
    FRAME, FRAME_LENGTH, IP_PACKET, IP_PACKET_LENGTH = range(59, 63)  # The mask has no more bits.


# From IANA's registry of IPFIX information elements, which NetFlow v9 shares.
_STANDARD = {
    ExportField.SRC_IPV4: [8],
    ExportField.DST_IPV4: [12],
    ExportField.SRC_IPV6: [27],
    ExportField.DST_IPV6: [28],
    ExportField.NAT_DST_IPV4: [226],
    ExportField.NAT_DST_IPV6: [282],
    ExportField.NAT_DST_PORT: [228],
    ExportField.SRC_PORT: [7, 180, 182],
    ExportField.DST_PORT: [11, 181, 183],
    ExportField.PROTOCOL: [4],
    ExportField.FLAGS: [6],
    ExportField.ICMP_TYPE_CODE: [32, 139],
    ExportField.ICMP_TYPE: [176, 178],
    ExportField.ICMP_CODE: [177, 179],
    ExportField.BYTES: [1],
    ExportField.TOTAL_BYTES: [85],
    ExportField.OUT_BYTES: [23],
    ExportField.PACKETS: [2],
    ExportField.TOTAL_PACKETS: [86],
    ExportField.OUT_PACKETS: [24],
    ExportField.OPENER_BYTES: [231],
    ExportField.REVERSE_BYTES: [232],
    ExportField.OPENER_PACKETS: [298],
    ExportField.REVERSE_PACKETS: [299],
    ExportField.START_UPTIME: [22],
    ExportField.START_SECONDS: [150],
    ExportField.START_MILLISECONDS: [152],
    ExportField.END_UPTIME: [21],
    ExportField.END_SECONDS: [151],
    ExportField.END_MILLISECONDS: [153],
    ExportField.START_NTP: [154, 156],
    ExportField.START_AGO: [158],
    ExportField.END_NTP: [155, 157],
    ExportField.END_AGO: [159],
    ExportField.DURATION: [161],
    ExportField.EVENT_TIME: [323],
    ExportField.BOOT_TIME: [160],
    ExportField.SAMPLER: [48, 302],
    ExportField.INTERFACE: [10],
    ExportField.TEMPLATE: [145],
    ExportField.RATE: [34, 50],
    ExportField.TAKEN: [305, 307, 309],
    ExportField.PASSED_OVER: [306, 308],
    ExportField.PROBABILITY: [311],
    ExportField.EVENT: [233],
    ExportField.LAYER2_BYTES: [352],
    ExportField.TOTAL_LAYER2_BYTES: [353],
    ExportField.POPULATION: [310],
    ExportField.DIRECTION: [61],
    ExportField.BIFLOW_DIRECTION: [239],
    ExportField.FRAME: [104, 315],
    ExportField.FRAME_BYTES: [103, 312],
    ExportField.IP_PACKET: [313],
}
_CISCO_ASA = {
    ExportField.NAT_DST_IPV4: [40002],
    ExportField.NAT_DST_PORT: [40004],
    ExportField.EVENT: [40005],
}
_V9_SCOPES = {ExportField.INTERFACE: [2], ExportField.TEMPLATE: [5]}
_REVERSE = {
    ExportField.REVERSE_BYTES: [1, 85], ExportField.REVERSE_LAYER2_BYTES: [352, 353],
    ExportField.REVERSE_PACKETS: [2, 86], ExportField.REVERSE_FLAGS: [6],
}  # fmt: skip
_YAF = {
    ExportField.FIRST_FLAGS: [14], ExportField.FLAGS: [15],
    ExportField.REVERSE_FIRST_FLAGS: [16398], ExportField.REVERSE_FLAGS: [16399],
}  # fmt: skip

REVERSE_ENTERPRISE = 29305  # RFC 5103.
YAF_ENTERPRISE = 6871
STANDARD, V9_SCOPES, REVERSE, YAF, UNKNOWN = range(5)

# The field of each element in each of the registries above, or -1.
FIELD_OF = np.full((UNKNOWN + 1, 1 << 16), -1, np.int8)
for _registry, _elements in (
    (STANDARD, _STANDARD),
    (STANDARD, _CISCO_ASA),
    (V9_SCOPES, _V9_SCOPES),
    (REVERSE, _REVERSE),
    (YAF, _YAF),
):
    for _field, _numbers in _elements.items():
        FIELD_OF[_registry, _numbers] = _field

# A NetFlow v5 record, as the elements and lengths of a template. Element 0 is passed over.
V5_TEMPLATE = np.array(
    [
        (8, 4), (12, 4), (0, 8), (2, 4), (1, 4), (22, 4), (21, 4), (7, 2), (11, 2), (0, 1),
        (6, 1), (4, 1), (0, 9),
    ],
    ">u2",
).reshape(-1).view(np.uint8)  # fmt: skip
V5_RECORD_BYTES = 48
