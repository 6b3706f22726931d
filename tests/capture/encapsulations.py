"""Every link type and tunnel, as a function from an IPv4 packet to a frame that holds it."""

import struct

from tests.capture.frames import MACS, ethernet, ip, udp

SNAP = bytes.fromhex("aaaa030000000800")
HERE, THERE = "192.0.2.1", "192.0.2.2"


def _hex(prefix):
    return lambda packet: bytes.fromhex(prefix) + packet


def _on_ethernet(prefix):
    return lambda packet: MACS + bytes.fromhex(prefix) + packet


def _gre(prefix, wrap=bytes):
    return lambda packet: ip(HERE, THERE, 47, bytes.fromhex(prefix) + wrap(packet))


def _over_udp(port, prefix, wrap=bytes):
    return lambda packet: udp((HERE, 33333), (THERE, port), bytes.fromhex(prefix) + wrap(packet))


def _wifi(packet):
    return b"\x88\x01" + bytes(24) + SNAP + packet


def _nflog(order):
    def wrap(packet):
        prefix = struct.pack(order + "HH", 5, 10) + bytes(4)
        return b"\2\0\0\0" + prefix + struct.pack(order + "HH", 4 + len(packet), 9) + packet

    return wrap


ENCAPSULATIONS = {  # Name: link type, function.
    "ethernet": (1, lambda packet: ethernet(packet) + bytes(18)),
    "vlan": (1, _on_ethernet("8100 0005 0800")),
    "qinq": (1, _on_ethernet("88a8 0005 8100 0006 0800")),
    "mpls": (1, _on_ethernet("8847 00010040 00020140")),
    "pseudowire": (1, lambda packet: _on_ethernet("8847 00020140 00000000")(ethernet(packet))),
    "pppoe": (1, _on_ethernet("8864 1100 0001 0000 0021")),
    "snap": (1, _on_ethernet("0064" + SNAP.hex())),
    "fabric path": (1, lambda packet: _on_ethernet("8903 0000")(ethernet(packet))),
    "backbone bridge": (1, lambda packet: _on_ethernet("88e7 00000001")(ethernet(packet))),
    "vn-tag": (1, _on_ethernet("8926 00000000 0800")),
    "loopback": (0, _hex("02000000")),
    "openbsd loopback": (108, _hex("00000002")),
    "ppp": (9, _hex("ff03 0021")),
    "compressed ppp": (9, _hex("21")),
    "bare pppoe": (51, _hex("1100 0001 0000 0021")),
    "cisco hdlc": (104, _hex("0f00 0800")),
    "raw": (101, bytes),
    "sll": (113, _hex("00" * 14 + "0800")),
    "sll2": (276, _hex("0800" + "00" * 18)),
    "nflog": (239, _nflog("<")),
    "big-endian nflog": (239, _nflog(">")),
    "pflog": (117, _hex("3d 02 01 00" + "00" * 60)),
    "openbsd pflog": (117, _hex("64 02 01 00" + "00" * 96)),
    "wifi": (105, _wifi),
    "radiotap": (127, lambda packet: _hex("0000 0800 00000000")(_wifi(packet))),
    "ppi": (192, lambda packet: _hex("0000 0800 69000000")(_wifi(packet))),
    "ip in ip": (101, lambda packet: ip(HERE, THERE, 4, packet)),
    "ip in ipv6": (101, lambda packet: ip("2001:db8::1", "2001:db8::2", 4, packet)),
    "gre": (101, _gre("b000 0800 00000000 00000001 00000002")),
    "gre in gre": (101, _gre("0000 0800", _gre("0000 6558", ethernet))),
    "pptp": (101, _gre("3081 880b 00000000 00000001 00000002 ff03 0021")),
    "erspan 1": (101, _gre("0000 88be", ethernet)),
    "erspan 2": (101, _gre("1000 88be 00000001" + "10" + "00" * 7, ethernet)),
    "erspan 3": (101, _gre("1000 22eb 00000001" + "20" + "00" * 10 + "01" + "00" * 8, ethernet)),
    "vxlan": (101, _over_udp(4789, "08000000 00000100", ethernet)),
    "geneve": (101, _over_udp(6081, "01006558 00000100 01020300", ethernet)),
    "vxlan-gpe": (101, _over_udp(4790, "0c000001 00000100")),
    "gre in udp": (101, _over_udp(4754, "0000 0800")),
    "tzsp": (101, _over_udp(37008, "0100 0001 01", ethernet)),
    "tzsp with tags": (101, _over_udp(37008, "0100 0012 0a01c4 00 120101 01", _wifi)),
    "capwap": (101, _over_udp(5247, "00100200 00000000", ethernet)),
    "native capwap": (101, _over_udp(5247, "00100300 00000000", _wifi)),
    "gtp": (101, _over_udp(2152, "30ff0000 00000001")),
    "gtp extension": (101, _over_udp(2152, "34ff0000 00000001 00000085 01100100")),
}
