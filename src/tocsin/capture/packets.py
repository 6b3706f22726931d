"""A block of packets, and what decoding learns about each of them."""

from typing import NamedTuple

import numpy as np

from tocsin.capture.wire import Bytes, Rows

PACKET = np.dtype(
    [
        ("time", "i8"),  # Microseconds since 1970.
        ("offset", "i8"),  # Of the frame in the block's buffer.
        ("length", "i4"),  # Bytes captured.
        ("wire_length", "i4"),  # Bytes sent, or 0 if unknown.
        ("link_type", "i4"),  # A LINKTYPE_ number, as in a pcap header.
    ],
    align=True,
)

# The innermost IP packet of a frame. Unless `kind` is IP or ARP, the other fields mean nothing.
HEADER = np.dtype(
    [
        ("src_high", "i8"),  # Addresses are two words, as in `records.address`.
        ("src_low", "i8"),
        ("dst_high", "i8"),
        ("dst_low", "i8"),
        ("time", "i8"),
        ("clock", "i8"),  # The meter's steady time. Routing sets it, `flow_hash` and `shard`.
        ("payload_offset", "i8"),  # In the buffer: past the transport header, or the ARP message.
        ("payload_length", "i4"),  # Bytes of the payload that were captured,
        ("payload_size", "i4"),  # and that were sent.
        ("size", "i4"),  # IP bytes sent.
        ("sequence", "i4"),  # TCP's sequence number.
        ("datagram", "i4"),  # A hash that the fragments of one datagram share.
        ("flow_hash", "i4"),
        ("src_port", "u2"),  # For ICMP: the type,
        ("dst_port", "u2"),  # and the type that goes the other way, else ONE_WAY plus the code.
        ("kind", "u1"),
        ("protocol", "u1"),
        ("addressing", "u1"),
        ("flags", "u1"),  # TCP's flags, or ICMP's code.
        ("fragment", "u1"),
        ("shard", "u1"),
    ],
    align=True,
)

# `kind`: a packet that was decoded, or why it was not.
KINDS = (
    "ip", "arp", "not_ip", "unknown_link_type", "truncated_link_header", "truncated_ip_header",
    "malformed_ip_header", "malformed_transport_header", "encrypted_wifi", "too_many_headers",
)  # fmt: skip
(
    IP, ARP, NOT_IP, UNKNOWN_LINK, TRUNCATED_LINK, TRUNCATED_IP,
    MALFORMED_IP, MALFORMED_TRANSPORT, ENCRYPTED, TOO_DEEP,
) = range(len(KINDS))  # fmt: skip

# `addressing`: what the two ports hold.
NO_PORTS, PORTS, ICMP_TYPES = range(3)
ONE_WAY = 256

# `fragment`. The first piece of a tunnel's datagram holds a packet that states its own full size.
WHOLE, FIRST_FRAGMENT, FIRST_TUNNEL_FRAGMENT, LATER_FRAGMENT = range(4)

ICMP, TCP, UDP, ICMP6, SCTP, UDP_LITE = 1, 6, 17, 58, 132, 136
FIN, SYN, RST, ACK = 0x01, 0x02, 0x04, 0x10


class Block(NamedTuple):
    """Frames that lie anywhere in one buffer, in the order of capture."""

    data: Bytes
    packets: Rows  # Of PACKET.
    source: str = "the input"  # For messages,
    first_number: int = 1  # with the number that the first of these packets has there.

    @classmethod
    def empty(cls) -> "Block":
        return cls(np.empty(0, np.uint8), np.empty(0, PACKET))

    def without_last(self) -> "Block":
        return self._replace(packets=self.packets[:-1])

    def copy_of_last(self) -> "Block":
        packet = self.packets[-1:].copy()
        frame = self.data[packet["offset"][0] :][: packet["length"][0]].copy()
        packet["offset"] = 0
        return Block(frame, packet, self.source, self.first_number + len(self.packets) - 1)

    def place(self, index: int) -> str:
        return f"{self.source}, packet {self.first_number + index:,}"

    def read_only(self) -> Bytes:
        """The buffer as kernels take it. Two kinds of buffer would compile each of them twice."""
        data = self.data.view()
        data.flags.writeable = False
        return data
