"""Headers that lie before an IP packet or between two of them.

Each function steps over one header and returns the next layer and its position. A layer is an
EtherType, LINK plus a link type, or one of the names below. Minus a packet kind means failure.
"""

from tocsin.capture.packets import ENCRYPTED, NOT_IP, TRUNCATED_LINK, UNKNOWN_LINK
from tocsin.capture.wire import Bytes, be16, be32, byte, le16, le32
from tocsin.compilation import inlined, subroutine

IPV4, IPV6, ARP_MESSAGE, ETHERNET = 0x0800, 0x86DD, 0x0806, 0x6558
MPLS, MPLS_MULTICAST, PPP, PPPOE = 0x8847, 0x8848, 0x880B, 0x8864
ERSPAN_2, ERSPAN_3, FABRIC_PATH, VN_TAG, BACKBONE_BRIDGE = 0x88BE, 0x22EB, 0x8903, 0x8926, 0x88E7
VLAN_TAGS = (0x8100, 0x88A8, 0x9100, 0x9200)
MAX_802_3_LENGTH = 1500  # An EtherType up to this is a length, and LLC follows.
ANY_IP, GRE, VXLAN, GENEVE, GTP, VXLAN_GPE, TZSP, CAPWAP = range(0x10000, 0x10008)
LINK = 0x20000

LINK_ETHERNET, LINK_WIFI, LINK_SLL, LINK_SLL2, LINK_NFLOG = 1, 105, 113, 276, 239
LINK_PPPOE, LINK_CISCO_HDLC, LINK_RADIOTAP, LINK_PPI, LINK_PFLOG = 51, 104, 127, 192, 117
LINKS_LOOPBACK, LINKS_PPP, LINKS_RAW = (0, 108), (9, 50), (12, 14, 101, 228, 229)

CUT, OTHER = -TRUNCATED_LINK, -NOT_IP

Step = tuple[int, int]


@inlined
def typed_header(data: Bytes, at: int, end: int, size: int, type_at: int) -> Step:
    """A header of fixed size with an EtherType in it."""
    if at + size > end:
        return CUT, at
    return be16(data, at + type_at), at + size


@subroutine
def step_over(layer: int, data: Bytes, at: int, end: int) -> Step:
    if at + 4 > end:  # So every function below may read four bytes unchecked.
        return CUT, at
    if layer >= LINK:
        return _link_header(layer - LINK, data, at, end)
    if layer >= GRE:
        return _tunnel(layer, data, at, end)
    if layer in VLAN_TAGS:
        return be16(data, at + 2), at + 4
    if layer == ETHERNET:
        return typed_header(data, at, end, 14, 12)
    if layer == ANY_IP:
        return _by_version(byte(data, at)), at
    if layer in (MPLS, MPLS_MULTICAST):
        return _mpls(data, at, end)
    if layer == PPP:
        return _ppp(data, at)
    if layer <= MAX_802_3_LENGTH:
        return _llc(data, at, end)
    return _shim(layer, data, at, end)


@subroutine
def _link_header(link: int, data: Bytes, at: int, end: int) -> Step:
    if link == LINK_ETHERNET:
        return ETHERNET, at
    if link in LINKS_RAW:
        return ANY_IP, at
    if link in LINKS_LOOPBACK:
        return ANY_IP, at + 4
    if link in LINKS_PPP:
        return PPP, at
    if link == LINK_SLL:
        return typed_header(data, at, end, 16, 14)
    if link == LINK_SLL2:
        return typed_header(data, at, end, 20, 0)
    if link == LINK_CISCO_HDLC:
        return be16(data, at + 2), at + 4
    if link == LINK_PPPOE:
        return PPPOE, at
    if link == LINK_NFLOG:
        return _nflog(data, at, end)
    if link == LINK_PFLOG:  # The header states its length without the padding.
        return ANY_IP, at + max(4, (byte(data, at) + 3) & ~3)
    if link == LINK_WIFI:
        return _wifi(data, at, end)
    if link == LINK_RADIOTAP:
        return LINK + LINK_WIFI, at + le16(data, at + 2)
    if link == LINK_PPI and at + 8 <= end:
        return LINK + le32(data, at + 4), at + le16(data, at + 2)
    return -UNKNOWN_LINK, at


@subroutine
def _shim(layer: int, data: Bytes, at: int, end: int) -> Step:
    if layer == PPPOE:
        return PPP, at + 6
    if layer == VN_TAG:
        return typed_header(data, at, end, 6, 4)
    if layer == FABRIC_PATH:
        return ETHERNET, at + 2
    if layer == BACKBONE_BRIDGE:
        return ETHERNET, at + 4
    if layer == ERSPAN_2:
        return ETHERNET, at + 8
    if layer == ERSPAN_3 and at + 12 <= end:
        carries_ip = byte(data, at + 10) >> 2 & 0x1F == 2
        return ANY_IP if carries_ip else ETHERNET, at + 12 + 8 * (byte(data, at + 11) & 1)
    return OTHER, at


@subroutine
def _by_version(first_byte: int) -> int:
    version = first_byte >> 4
    return IPV4 if version == 4 else IPV6 if version == 6 else OTHER


@subroutine
def _mpls(data: Bytes, at: int, end: int) -> Step:
    is_last_label = byte(data, at + 2) & 1
    at += 4
    if not is_last_label or at == end:
        return MPLS, at
    if byte(data, at) >> 4 == 0:  # A pseudowire's control word.
        return ETHERNET, at + 4
    layer = _by_version(byte(data, at))
    return ETHERNET if layer == OTHER else layer, at


@subroutine
def _ppp(data: Bytes, at: int) -> Step:
    if be16(data, at) == 0xFF03:
        at += 2
    size = 1 if byte(data, at) & 1 else 2
    protocol = byte(data, at) if size == 1 else be16(data, at)
    if protocol in (0x21, 0x57):
        return ANY_IP, at + size
    return MPLS if protocol == 0x281 else OTHER, at + size


@subroutine
def _llc(data: Bytes, at: int, end: int) -> Step:
    """SNAP holds an EtherType if its organisation is 0, or 0xF8 for bridges."""
    if at + 8 > end or be32(data, at) != 0xAAAA0300 or be16(data, at + 4) not in (0, 0xF8):
        return OTHER, at
    return be16(data, at + 6), at + 8


@subroutine
def _nflog(data: Bytes, at: int, end: int) -> Step:
    """Attributes in the writer's byte order, which their small type numbers give away."""
    at += 4
    while at + 4 <= end:
        size, kind = le16(data, at), le16(data, at + 2)
        if byte(data, at + 2) == 0:
            size, kind = be16(data, at), be16(data, at + 2)
        if kind == 9:
            return ANY_IP, at + 4
        at += max(4, (size + 3) & ~3)
    return OTHER, at


@subroutine
def _wifi(data: Bytes, at: int, end: int) -> Step:
    control, flags = byte(data, at), byte(data, at + 1)
    if control & 0x4F != 0x08:  # Not a data frame, or one of the kinds that carry nothing.
        return OTHER, at
    size = 30 if flags & 3 == 3 else 24
    if control & 0x80:  # Quality of service.
        is_aggregate = at + size < end and byte(data, at + size) & 0x80 != 0
        size += 2 + (4 if flags & 0x80 else 0) + (14 if is_aggregate else 0)
    # Drivers pad the header, or decrypt a frame and leave its flag and initial vector in place.
    for padding in (0, 2, 8):
        if at + size + padding + 4 <= end and be32(data, at + size + padding) == 0xAAAA0300:
            return MAX_802_3_LENGTH, at + size + padding
    return -ENCRYPTED if flags & 0x40 else OTHER, at


@subroutine
def _tunnel(layer: int, data: Bytes, at: int, end: int) -> Step:
    first = byte(data, at)
    if layer == GRE:
        return _gre(data, at)
    if layer == VXLAN and first & 0x08:
        return ETHERNET, at + 8
    if layer == GENEVE and first >> 6 == 0:
        return be16(data, at + 2), at + 8 + 4 * (first & 0x3F)
    if layer == GTP and first >> 4 == 3 and byte(data, at + 1) == 0xFF:
        return _gtp(data, at, end)
    if layer == VXLAN_GPE and first & 0x38 == 0x08 and byte(data, at + 3) <= 3:
        return ANY_IP if byte(data, at + 3) in (1, 2) else ETHERNET, at + 8
    if layer == TZSP and be16(data, at) in (0x0100, 0x0101):  # Version 1, with a packet.
        return _tzsp(data, at, end)
    if layer == CAPWAP and first == 0 and byte(data, at + 3) & 0x88 == 0:
        # In clear, and neither a fragment nor a keep-alive. A flag tells 802.11 from Ethernet.
        inner = LINK + LINK_WIFI if byte(data, at + 2) & 1 else ETHERNET
        return inner, at + 4 * (byte(data, at + 1) >> 3)
    return OTHER, at


@subroutine
def _tzsp(data: Bytes, at: int, end: int) -> Step:
    """Tags come before the frame. Tag 0 is padding, 1 is the last, and others have a length."""
    medium = be16(data, at + 2)
    inner = ETHERNET if medium == 1 else LINK + LINK_WIFI if medium == 18 else OTHER
    at += 4
    while at + 2 <= end:
        tag = byte(data, at)
        if tag == 1:
            return inner, at + 1
        at += 1 if tag == 0 else 2 + byte(data, at + 1)
    return OTHER, at


@subroutine
def _gre(data: Bytes, at: int) -> Step:
    flags, layer = be16(data, at), be16(data, at + 2)
    for field in (0x8000, 0x2000, 0x1000, 0x0080):  # Checksum, key, sequence, acknowledgement.
        if flags & field:
            at += 4
    is_erspan_1 = layer == ERSPAN_2 and not flags & 0x1000
    return ETHERNET if is_erspan_1 else layer, at + 4


@subroutine
def _gtp(data: Bytes, at: int, end: int) -> Step:
    flags = byte(data, at)
    at += 12 if flags & 0x07 else 8
    while flags & 0x04 and at < end and byte(data, at - 1):  # Each extension names the next.
        if byte(data, at) == 0:
            return OTHER, at
        at += 4 * byte(data, at)
    return ANY_IP, at
