"""The fields that we take from exports, and the information elements that carry them."""

from enum import IntEnum

import numpy as np

VARIABLE_LENGTH = 0xFFFF


class Field(IntEnum):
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
    Field.SRC_IPV4: [8], Field.DST_IPV4: [12], Field.SRC_IPV6: [27], Field.DST_IPV6: [28],
    Field.NAT_DST_IPV4: [226], Field.NAT_DST_IPV6: [282], Field.NAT_DST_PORT: [228],
    Field.SRC_PORT: [7, 180, 182], Field.DST_PORT: [11, 181, 183],
    Field.PROTOCOL: [4], Field.FLAGS: [6],
    Field.ICMP_TYPE_CODE: [32, 139], Field.ICMP_TYPE: [176, 178], Field.ICMP_CODE: [177, 179],
    Field.BYTES: [1], Field.TOTAL_BYTES: [85], Field.OUT_BYTES: [23],
    Field.PACKETS: [2], Field.TOTAL_PACKETS: [86], Field.OUT_PACKETS: [24],
    Field.OPENER_BYTES: [231], Field.REVERSE_BYTES: [232],
    Field.OPENER_PACKETS: [298], Field.REVERSE_PACKETS: [299],
    Field.START_UPTIME: [22], Field.START_SECONDS: [150], Field.START_MILLISECONDS: [152],
    Field.END_UPTIME: [21], Field.END_SECONDS: [151], Field.END_MILLISECONDS: [153],
    Field.START_NTP: [154, 156], Field.START_AGO: [158],
    Field.END_NTP: [155, 157], Field.END_AGO: [159],
    Field.DURATION: [161], Field.EVENT_TIME: [323], Field.BOOT_TIME: [160],
    Field.SAMPLER: [48, 302], Field.INTERFACE: [10], Field.TEMPLATE: [145],
    Field.RATE: [34, 50], Field.TAKEN: [305, 307, 309], Field.PASSED_OVER: [306, 308],
    Field.PROBABILITY: [311], Field.EVENT: [233],
    Field.LAYER2_BYTES: [352], Field.TOTAL_LAYER2_BYTES: [353],
    Field.POPULATION: [310], Field.DIRECTION: [61], Field.BIFLOW_DIRECTION: [239],
    Field.FRAME: [104, 315], Field.FRAME_BYTES: [103, 312], Field.IP_PACKET: [313],
}  # fmt: skip
_CISCO_ASA = {Field.NAT_DST_IPV4: [40002], Field.NAT_DST_PORT: [40004], Field.EVENT: [40005]}
_V9_SCOPES = {Field.INTERFACE: [2], Field.TEMPLATE: [5]}
_REVERSE = {
    Field.REVERSE_BYTES: [1, 85], Field.REVERSE_LAYER2_BYTES: [352, 353],
    Field.REVERSE_PACKETS: [2, 86], Field.REVERSE_FLAGS: [6],
}  # fmt: skip
_YAF = {
    Field.FIRST_FLAGS: [14], Field.FLAGS: [15],
    Field.REVERSE_FIRST_FLAGS: [16398], Field.REVERSE_FLAGS: [16399],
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
