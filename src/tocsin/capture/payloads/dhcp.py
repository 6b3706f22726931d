"""Reads a host's name from a DHCP request or acknowledgement."""

from tocsin.capture.payloads import host_names
from tocsin.capture.services import DHCP
from tocsin.capture.wire import Bytes, Row, be32, byte, printable
from tocsin.compilation import subroutine
from tocsin.records.address import IPV4_BASE

PORT = 67
_COOKIE, _OPTIONS_AT = 0x63825363, 240
_PAD, _HOST_NAME, _REQUESTED_ADDRESS, _MESSAGE_TYPE, _END = 0, 12, 50, 53, 255
_REQUEST, _ACKNOWLEDGEMENT, _INFORM = 3, 5, 8


@subroutine
def read_message(shard: Row, flow: Row, header: Row, data: Bytes) -> None:
    start, end = header.payload_offset, header.payload_offset + header.payload_length
    if header.payload_length < _OPTIONS_AT or be32(data, start + _OPTIONS_AT - 4) != _COOKIE:
        return
    flow.service = DHCP
    at, length = _option(data, start, end, _MESSAGE_TYPE)
    if length != 1 or byte(data, at) not in (_REQUEST, _ACKNOWLEDGEMENT, _INFORM):
        return
    address = be32(data, start + 16) or be32(data, start + 12)  # Given to the client, or its own.
    at, length = _option(data, start, end, _REQUESTED_ADDRESS)
    if address == 0 and length == 4:
        address = be32(data, at)
    at, length = _option(data, start, end, _HOST_NAME)
    while length and byte(data, at + length - 1) == 0:
        length -= 1
    names = shard.host_names
    if address and length and host_names.has_room(names):
        for index in range(length):
            names.text[names.text_used + index] = printable(byte(data, at + index))
        host_names.keep(shard, length, header.time, (0, IPV4_BASE | address), host_names.FROM_DHCP)


@subroutine
def _option(data: Bytes, start: int, end: int, wanted: int) -> tuple[int, int]:
    """Where an option's value lies and how long it is, which is 0 if it is absent."""
    at = start + _OPTIONS_AT
    while at + 2 <= end and byte(data, at) != _END:
        length = byte(data, at + 1)
        if byte(data, at) == wanted and at + 2 + length <= end:
            return at + 2, length
        at += 1 if byte(data, at) == _PAD else 2 + length
    return at, 0
