"""Opens an interface as a Linux packet ring, with the standard library alone."""

import mmap
import os
import select
import socket
import struct
import sys
from contextlib import ExitStack

from tocsin.errors import TocsinError
from tocsin.sensor.live.capture_filter import ETHERNET, RAW_IP, attach_filter

BLOCK_BYTES = 1 << 20
_MIN_BLOCKS, _MAX_BLOCKS, _SHARE_OF_MEMORY = 32, 256, 1 / 16
_BLOCK_MILLISECONDS = 200  # The kernel hands over a block that is not full after this long.

# From linux/if_packet.h, linux/if_arp.h and pcap's list of link types.
_SOL_PACKET, _ALL_PROTOCOLS = 263, 3
_ADD_MEMBERSHIP, _RX_RING, _STATISTICS, _VERSION, _IGNORE_OUTGOING = 1, 5, 6, 10, 23
_TPACKET_V3, _PROMISCUOUS = 2, 1
_LOOPBACK = 772
_LINK_TYPES = {1: ETHERNET, _LOOPBACK: ETHERNET, 803: 127}  # Others are taken as bare IP.


class PacketSocket:
    interface: str
    index: int
    socket: socket.socket

    def __init__(self, interface: str, capture_filter: str | None = None) -> None:
        if sys.platform != "linux":
            raise TocsinError(
                f"--interface needs Linux. Try: tcpdump -Ui {interface} -w - | tocsin watch -"
            )
        self.interface, self.index = interface, _index_of(interface)
        self._dropped: int = 0
        try:
            with ExitStack() as opening:
                self.socket = opening.enter_context(
                    socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
                )
                self._open(capture_filter)
                opening.pop_all()
        except PermissionError:
            raise TocsinError(
                f"No permission to capture on {interface}. Run with sudo, which Tocsin gives up "
                "once the capture is open, or grant CAP_NET_RAW as the systemd unit does."
            ) from None
        except OSError as error:
            raise TocsinError(f"Cannot capture on {interface}: {error.strerror}.") from error

    def _open(self, capture_filter: str | None) -> None:
        sock = self.socket
        sock.bind((self.interface, 0))  # Receives nothing yet, but tells the kind of hardware.
        hardware = sock.getsockname()[3]
        self.link_type = _LINK_TYPES.get(hardware, RAW_IP)
        if capture_filter:
            attach_filter(sock, capture_filter, self.interface, self.link_type)
        if hardware == _LOOPBACK:  # Each packet passes it twice.
            sock.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
        sock.setsockopt(_SOL_PACKET, _VERSION, _TPACKET_V3)
        blocks = ring_bytes() // BLOCK_BYTES
        ring = struct.pack("5I8x", BLOCK_BYTES, blocks, BLOCK_BYTES, blocks, _BLOCK_MILLISECONDS)
        sock.setsockopt(_SOL_PACKET, _RX_RING, ring)
        self.ring = mmap.mmap(sock.fileno(), BLOCK_BYTES * blocks)
        sock.setsockopt(
            _SOL_PACKET, _ADD_MEMBERSHIP, struct.pack("iH10x", self.index, _PROMISCUOUS)
        )
        sock.bind((self.interface, _ALL_PROTOCOLS))

    def dropped(self) -> int:
        """Packets for which the ring had no room, since it was opened."""
        since_last_asked = self.socket.getsockopt(_SOL_PACKET, _STATISTICS, 12)
        self._dropped += int(struct.unpack("3I", since_last_asked)[1])
        return self._dropped

    def wait(self, seconds: float) -> bool:
        """Whether the ring may have a new block."""
        is_ready = bool(select.select([self.socket], [], [], seconds)[0])
        # An interface that goes down comes back by itself. One that is removed does not.
        is_suspect = self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR) or not is_ready
        if is_suspect and (self.index, self.interface) not in socket.if_nameindex():
            raise TocsinError(f"The interface {self.interface} was removed.")
        return is_ready

    def close(self) -> None:
        self.socket.close()


def ring_bytes() -> int:
    """The ring must hold what arrives while the meter pauses for a snapshot of its open flows."""
    memory = 0
    if sys.platform == "linux":  # No other system has the ring.
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    blocks = int(memory * _SHARE_OF_MEMORY / BLOCK_BYTES)
    return BLOCK_BYTES * min(max(blocks, _MIN_BLOCKS), _MAX_BLOCKS)


def _index_of(interface: str) -> int:
    indexes = {name: index for index, name in socket.if_nameindex()}
    if interface not in indexes:
        raise TocsinError(f'There is no interface "{interface}". There are: {", ".join(indexes)}.')
    return indexes[interface]
