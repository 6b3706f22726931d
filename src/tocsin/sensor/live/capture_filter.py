"""Capture filters: libpcap compiles them, and the kernel runs them."""

import ctypes
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from tocsin.errors import TocsinError

ETHERNET, RAW_IP = 1, 101  # Link types.
_DLT_RAW, _SO_ATTACH_FILTER = 12, 26
_SNAP_LENGTH = 1 << 18


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_uint), ("instructions", ctypes.c_void_p))


def attach_filter(sock: socket.socket, expression: str, interface: str, link_type: int) -> None:
    pcap, program = _libpcap(), _Program()
    with _handle(pcap, interface, link_type, expression) as handle:
        if pcap.pcap_compile(handle, ctypes.byref(program), expression.encode(), 1, -1):
            cause = pcap.pcap_geterr(handle).decode(errors="replace")
            raise TocsinError(f'"{expression}" is not a capture filter: {cause}.')
    try:
        compiled = struct.pack("HP", program.length, program.instructions)
        sock.setsockopt(socket.SOL_SOCKET, _SO_ATTACH_FILTER, compiled)
    finally:
        pcap.pcap_freecode(ctypes.byref(program))


def _libpcap() -> ctypes.CDLL:
    from ctypes.util import find_library

    if not (library := find_library("pcap")):
        raise TocsinError("--filter needs libpcap. Install it, as with: apt install libpcap0.8")
    pcap = ctypes.CDLL(library)
    pcap.pcap_create.restype = pcap.pcap_open_dead.restype = ctypes.c_void_p
    pcap.pcap_geterr.restype = ctypes.c_char_p
    return pcap


@contextmanager
def _handle(
    pcap: ctypes.CDLL, interface: str, link_type: int, expression: str
) -> Iterator[ctypes.c_void_p]:
    """The kernel takes the VLAN tag out of a frame before it runs a filter.

    libpcap compiles code that asks the kernel for the tag only on a handle that is capturing.
    """
    handle = ctypes.c_void_p(pcap.pcap_create(interface.encode(), ctypes.create_string_buffer(256)))
    if not handle or link_type != ETHERNET or pcap.pcap_activate(handle) < 0:
        if handle:
            pcap.pcap_close(handle)
        if link_type == ETHERNET and re.search(r"\bvlan\b", expression):
            raise TocsinError(f"A filter on VLANs needs {interface} to be up.")
        link = _DLT_RAW if link_type == RAW_IP else link_type
        handle = ctypes.c_void_p(pcap.pcap_open_dead(link, _SNAP_LENGTH))
    try:
        yield handle
    finally:
        pcap.pcap_close(handle)
