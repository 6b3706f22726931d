"""The protocols that are detected by content (DPD): their signatures and message framing.

Kernels get this as an array. None may import it, or a change here would compile them again.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from tocsin.capture.services import SERVICES
from tocsin.capture.streams import rules
from tocsin.capture.streams.rules import CLIENT, EITHER, SERVER
from tocsin.capture.wire import Row, Rows

ALL = (1 << 31) - 1


class Signature(NamedTuple):
    """A pattern for the start of a payload. The shortest match wins, then the first listed."""

    pattern: bytes  # A regular expression of up to 48 single bytes or classes, with {n} at most.
    sender: int = EITHER
    opens: bool = False  # Matches only the first bytes that a side sends.
    port: int = 0  # If set, a port that the flow must use.
    size: int = 0  # If set, the exact size of the payload.


class Length(NamedTuple):
    """A message's length field."""

    at: int
    width: int
    uncounted: int = 0  # Bytes of the message that the length excludes.
    order: Literal["big", "little"] = "big"


@dataclass(frozen=True)
class Protocol:
    name: str  # Also the flow's `service`.
    tcp: tuple[Signature, ...] = ()
    udp: tuple[Signature, ...] = ()
    ports: tuple[int, ...] = ()  # UDP ports on which each datagram is a message of its own.
    framing: int = rules.UNFRAMED
    length: Length = Length(0, 0)  # noqa: RUF009
    kept: int = 0  # Bytes of each message, up to 16,384.
    max_messages: tuple[int, int] = (ALL, ALL)  # From the client, and from the server.
    first_byte: bytes = b"."  # A character class for the first byte of every message.
    is_marked: bool = False  # Every message starts with one of the signatures.
    may_encrypt: bool = False  # So bytes that start no message are not counted as damage.
    # Protocols that a client may upgrade to, as with STARTTLS.
    turns_into: tuple[str, ...] = ("ssl",)


def _opening(pattern: bytes, sender: int = CLIENT, port: int = 0) -> Signature:
    return Signature(pattern, sender, opens=True, port=port)


def _each(patterns: bytes, sender: int, ending: bytes = b"") -> tuple[Signature, ...]:
    return tuple(Signature(pattern + ending, sender) for pattern in patterns.split(b"|"))


def _ber(before: bytes, after: bytes, sender: int) -> tuple[Signature, ...]:
    """Signatures for `before`, a BER length in each of its usual forms, and `after`."""
    lengths = rb"[\0-\x7f]", rb"\x81.", rb"\x82..", rb"\x84\0..."
    return tuple(Signature(before + length + after, sender) for length in lengths)


_TLS_VERSION = rb"\x03[\0-\x04]"
_HTTP_METHODS = (
    b"GET |POST |HEAD |PUT |DELETE |PATCH |TRACE |CONNECT |OPTIONS [/h]|OPTIONS \\* H"
    b"|PROP[FP][IA][NT]|[A-Z]{3} /|[A-Z]{4} /|[A-Z]{5} /|[A-Z]{6} /|[A-Z_-]{7} /|[A-Z_-]{8} /"
)
_SIP = (
    *_each(b"INVITE |REGISTER |OPTIONS |SUBSCRIBE |NOTIFY ", CLIENT, b"sip"),
    Signature(rb"SIP/2\.0 "),
)
_EVEN = bytes(range(0, 256, 2))
_STUN = (Signature(rb"[\0\x01]...\x21\x12\xa4\x42"),)

PROTOCOLS = (
    Protocol("unknown", turns_into=()),
    Protocol(
        "ssl",
        tcp=(
            Signature(rb"\x16" + _TLS_VERSION + rb"..\x01", CLIENT),
            Signature(rb"\x16" + _TLS_VERSION + rb"..\x02", SERVER),
            Signature(rb"[\x14-\x17]" + _TLS_VERSION + rb"[\0-\x48].."),
            _opening(rb"[\x80-\x83].\x01" + _TLS_VERSION, EITHER),  # In the form of SSL 2.
        ),
        framing=rules.TLS, is_marked=True, turns_into=(),
    ),
    Protocol(
        "http",
        tcp=(*_each(_HTTP_METHODS, CLIENT), Signature(rb"HTTP/1\.", SERVER)),
        framing=rules.HTTP, first_byte=b"[A-Za-z]", is_marked=True,
    ),
    Protocol(
        "quic",
        udp=_each(
            rb"[\xc0-\xff]\0\0\0\x01|[\xc0-\xff]\x6b\x33\x43\xcf|[\xc0-\xff]\xff\0\0."
            rb"|[\xc0-\xff][QT]0..|[\xc0-\xff]\xfa\xce\xb0.",
            EITHER,
        ),
        framing=rules.DATAGRAMS, kept=1500, max_messages=(12, 1), first_byte=rb"[\xc0-\xff]",
    ),
    Protocol(
        "smb",
        tcp=(
            Signature(rb"\0...\xfeSMB\x40\0.{10}[%s]" % re.escape(_EVEN), CLIENT),
            Signature(rb"\0...\xfeSMB\x40\0.{11}", SERVER),
            Signature(rb"\0...\xffSMB.{5}[\0-\x7f]", CLIENT),
            Signature(rb"\0...\xffSMB.{5}[\x80-\xff]", SERVER),
            Signature(rb"\0...[\xfc\xfd]SMB"),
            _opening(rb"\x81\0\0\x44\x20"),  # NetBIOS asks for a session.
        ),
        framing=rules.SMB, length=Length(1, 3, 4), kept=4096, first_byte=rb"[\0\x81-\x85]",
        is_marked=True, turns_into=(),
    ),
    Protocol(
        "dce_rpc",
        tcp=(
            Signature(rb"\x05[\0\x01][\0\x0b\x0e\x10].\x10\0\0\0", CLIENT),
            Signature(rb"\x05[\0\x01][\x02\x03\x0c\x0d\x0f].\x10\0\0\0", SERVER),
        ),
        framing=rules.LENGTH, length=Length(8, 2, order="little"), kept=4096, first_byte=rb"\x05",
        is_marked=True, turns_into=(),
    ),
    Protocol(
        "krb_tcp",
        tcp=(
            Signature(rb"\0[\0\x01]..[\x6a\x6c]\x81.\x30", CLIENT),
            Signature(rb"\0[\0\x01]..[\x6a\x6c]\x82..\x30", CLIENT),
            *_ber(rb"\0[\0\x01]..[\x6b\x6d\x7e]", rb"\x30", SERVER)[:3],
            Signature(rb"\0\0\0.[\x6a\x6c][\0-\x7f]\x30.\xa1", CLIENT),
        ),
        framing=rules.LENGTH, length=Length(0, 4, 4), kept=16384, first_byte=rb"\0",
        is_marked=True, turns_into=(),
    ),
    Protocol(
        "krb",
        udp=(
            Signature(rb"[\x6a\x6c][\0-\x7f]\x30.\xa1\x03", CLIENT),
            Signature(rb"[\x6a\x6c]\x81.\x30[\0-\x81]", CLIENT),
            Signature(rb"[\x6a\x6c]\x82..\x30[\x81\x82]", CLIENT),
            Signature(rb"[\x6b\x6d\x7e][\0-\x7f]\x30.\xa0\x03", SERVER),
            Signature(rb"[\x6b\x6d\x7e]\x81.\x30[\0-\x81]", SERVER, port=88),
            Signature(rb"[\x6b\x6d\x7e]\x82..\x30[\x81\x82]", SERVER),
        ),
        framing=rules.DATAGRAMS, kept=16384,
    ),
    Protocol(
        "ldap_tcp",
        tcp=(
            *_ber(rb"\x30", rb"\x02\x01.[\x60\x63\x77]", CLIENT),
            *_ber(rb"\x30", rb"\x02\x02..[\x60\x63\x77]", CLIENT),
            *_ber(rb"\x30", rb"\x02\x01.[\x61\x64\x65\x78]", SERVER),
            *_ber(rb"\x30", rb"\x02\x02..[\x61\x64\x65\x78]", SERVER),
        ),
        framing=rules.BER, length=Length(0, 4, 4), kept=4096, first_byte=rb"[\0\x30]",
        is_marked=True, may_encrypt=True,
    ),
    Protocol(
        "ssh",
        tcp=(Signature(b"SSH-"),),
        framing=rules.SSH, length=Length(0, 4, 4), kept=2048, max_messages=(64, 64),
        may_encrypt=True, turns_into=(),
    ),
    Protocol(
        "smtp",
        tcp=(
            *(_opening(b"220[ -]", SERVER, port) for port in (25, 587)),
            *_each(b"[Ee][Hh][Ll][Oo] |[Hh][Ee][Ll][Oo] |MAIL FROM:", CLIENT),
        ),
        framing=rules.LINES, kept=1024, max_messages=(128, 128),
    ),
    Protocol(
        "ftp",
        tcp=(
            _opening(b"220[ -]", SERVER),
            Signature(b"[A-Z]{4}[ \r]", CLIENT, port=21),
            Signature(b"[1-5][0-5][0-9][ -]", SERVER, port=21),
        ),
        framing=rules.LINES, kept=1024, turns_into=("ssl", "smtp"),
    ),
    Protocol(
        "pop3", tcp=(_opening(rb"\+OK ", SERVER), _opening(rb"\+OK\r", SERVER, 110)),
        framing=rules.LINES, kept=1024, max_messages=(128, 128),
    ),
    Protocol(
        "imap", tcp=(_opening(rb"\* OK[ \r]", SERVER),),
        framing=rules.LINES, kept=1024, max_messages=(128, 128),
    ),
    Protocol(
        "rdp",
        tcp=(
            _opening(rb"\x03\0[\0\x01]..\xe0\0\0...[C\x01]"),
            _opening(rb"\x03\0\0\x0b\x06\xe0"),
        ),
        framing=rules.LENGTH, length=Length(2, 2), kept=1024, max_messages=(2, 2),
        first_byte=rb"\x03", may_encrypt=True,
    ),
    Protocol(
        "mysql", tcp=(_opening(rb".\0\0\0\x0a[0-9][0-9.]", SERVER),),
        framing=rules.LENGTH, length=Length(0, 3, 4, "little"), kept=1024, max_messages=(8, 8),
        may_encrypt=True,
    ),
    Protocol(
        "postgresql",
        tcp=(
            _opening(rb"\0\0..\0\x03\0[\0-\x02][a-zA-Z_]"),
            _opening(rb"\0\0\0\x08\x04\xd2\x16[\x2f\x30]"),
        ),
        framing=rules.POSTGRESQL, length=Length(0, 4), kept=1024, max_messages=(8, 8),
        may_encrypt=True,
    ),
    Protocol(
        "tds",
        tcp=(
            Signature(rb"\x12[\0\x01][\0-\x10]..{3}\0\0\0", CLIENT),
            Signature(rb"\x10[\0\x01][\0-\x10].\0\0[\0\x01]\0..\0\0", CLIENT),
            _opening(rb"\x02[\0\x01]\x02\0\0\0[\0\x01]\0"),
            Signature(rb"\x04\x01[\0-\x10].\0.\x01\0", SERVER),
        ),
        framing=rules.LENGTH, length=Length(2, 2), kept=4096, max_messages=(12, 12),
        first_byte=rb"[\x01-\x12]", may_encrypt=True,
    ),
    Protocol(
        "redis",
        tcp=(Signature(rb"\*[1-9]\r\n\$[1-9]", CLIENT), _opening(b"[A-Za-z]{4}[ \r]", port=6379)),
        framing=rules.SEGMENTS, kept=256, max_messages=(32, 32),
    ),
    Protocol(
        "telnet",
        tcp=(
            _opening(rb"\xff[\xfb-\xfe][\0-\x31]\xff[\xfa-\xfe]", EITHER),
            Signature(rb"\xff[\xfb-\xfe][\0-\x31]", opens=True, size=3),
        ),
        framing=rules.SEGMENTS, kept=256, max_messages=(32, 32),
    ),
    Protocol(
        "rfb", tcp=(_opening(rb"RFB 00[0-9]\.", EITHER),),
        framing=rules.SEGMENTS, kept=256, max_messages=(32, 32),
    ),
    Protocol("dhcp", ports=(67, 68), kept=1500),
    Protocol("dhcpv6", ports=(546, 547), kept=1500),
    Protocol("nbns", ports=(137,), kept=1500),
    Protocol("llmnr", ports=(5355,), kept=1500),
    Protocol("mdns", ports=(5353,), kept=1500),
    Protocol("ndp", kept=1500),
    # The rest only name a flow's service.
    Protocol(
        "stratum",
        tcp=tuple(
            _opening(pattern)
            for pattern in (
                rb'\{"id":.,"method":"mining\.', rb'\{"id": ., "method": "mining\.',
                rb'\{"method":"mining\.', rb'\{"method": "mining\.',
                rb'\{"method":"login","params"', rb'\{"id":.,"method":"eth_submit',
                rb'\{"id":1,"jsonrpc":"2\.0","method":"login"',
            )
        ),
    ),
    Protocol(
        "irc",
        tcp=(*_each(b"NICK |CAP LS|PRIVMSG #|JOIN #", CLIENT), Signature(b"NOTICE [A*]", SERVER)),
    ),
    Protocol(
        "socks",
        tcp=(
            Signature(rb"\x05\x01[\0-\x02]", CLIENT, opens=True, size=3),
            Signature(rb"\x05\x02[\0-\x02]{2}", CLIENT, opens=True, size=4),
            Signature(rb"\x05\x03[\0-\x02]{3}", CLIENT, opens=True, size=5),
            Signature(rb"\x04\x01.{6}\0", CLIENT, opens=True, size=9),
        ),
        turns_into=("ssl", "http"),
    ),
    Protocol(
        "bittorrent",
        tcp=(_opening(rb"\x13BitTorrent p", EITHER),),
        udp=(Signature(b"d1:[ar]d2:id20:"), Signature(rb"\0\0\x04\x17\x27\x10\x19\x80", CLIENT)),
    ),
    Protocol("mqtt", tcp=(_opening(rb"\x10.\0[\x04\x06]MQ"), _opening(rb"\x10..\0[\x04\x06]MQ"))),
    Protocol("stun", tcp=_STUN, udp=_STUN),
    Protocol("dtls", udp=(Signature(rb"[\x14-\x17]\xfe[\xfd\xff]\0"),)),
    Protocol(
        "rtsp",
        tcp=(*_each(b"OPTIONS |DESCRIBE ", CLIENT, b"rtsp"), Signature(rb"RTSP/1\.0 ", SERVER)),
    ),
    Protocol("sip", tcp=_SIP, udp=_SIP),
    Protocol(
        "xmpp",
        tcp=(
            _opening(b"<stream:stream", EITHER),
            _opening(rb"<\?xml version=.1\.0.\?><stream:", EITHER),
        ),
    ),
    Protocol(
        "openvpn",
        tcp=(_opening(rb"\0[\x0e\x2a\x36\x56]\x38"),),
        udp=tuple(Signature(rb"\x38", CLIENT, size=size) for size in (14, 42, 54, 86)),
    ),
    Protocol(
        "wireguard",
        udp=(
            Signature(rb"\x01\0\0\0", size=148),
            Signature(rb"\x02\0\0\0", size=92),
            Signature(rb"\x04\0\0\0.{7}\0{5}"),
        ),
    ),
    Protocol("amqp", tcp=(_opening(rb"AMQP[\0-\x03]"),)),
    Protocol(
        "shell",  # A command shell's banner, prompt or first answer, with no protocol around it.
        tcp=tuple(
            _opening(pattern, EITHER)
            for pattern in (
                rb"Microsoft Windows [X\[]", b"Windows PowerShell", rb"PS [A-Z]:\\",
                rb"[A-Z]:\\[UW]", b"bash: ", rb"sh: [0cn]", b"/bin/[bs][ah][s:]", b"uid=[0-9]",
                rb"\x1b\]0;", rb"\x1b\[\?2004h",
            )
        ),
    ),
    Protocol(
        "mux",  # The opening of the first stream of yamux or smux, which carry many in one.
        tcp=(
            _opening(rb"\0\x01\0\x01\0\0\0[\x01\x02]\0.\0\0", EITHER),
            Signature(rb"[\x01\x02]\0\0\0\x03\0\0\0", opens=True, size=8),
        ),
    ),
)  # fmt: skip

PROTOCOL_NAMES = tuple(protocol.name for protocol in PROTOCOLS)
SERVICE_NAMES = tuple(dict.fromkeys((*SERVICES, *PROTOCOL_NAMES[1:])))

_ATOM = re.compile(rb"(\[(?:\\.|[^]])+\]|\\x..|\\.|.)(?:\{(\d+)\})?", re.DOTALL)


def number(name: str) -> int:
    """The code of a protocol, as in a message's `protocol` field."""
    return PROTOCOL_NAMES.index(name)


@cache
def compiled(wanted: frozenset[str]) -> Rows:
    """The catalog as one row of RULES. Only the messages of the wanted protocols are spooled."""
    catalog = np.zeros(1, rules.RULES)
    table, count = catalog[0], 0
    starters = np.zeros((len(PROTOCOLS), rules.WORDS), np.int64)
    for index, protocol in enumerate(PROTOCOLS):
        row = table["protocols"][index]
        _describe(row, protocol, wanted)
        for is_tcp, signatures in ((True, protocol.tcp), (False, protocol.udp)):
            for signature in signatures:
                bit = _add_signature(table, count, index, signature)
                table["tcp_opening" if is_tcp else "udp"] |= bit
                if is_tcp and not signature.opens:
                    table["tcp_later"] |= bit
                    row["own"] |= bit
                    starters[index] |= bit * (signature.sender == CLIENT)
                count += 1
        if protocol.name in wanted:
            table["announcing"][list(protocol.ports)] = index
    for row, protocol in zip(table["protocols"], PROTOCOLS, strict=False):
        for name in protocol.turns_into:
            row["followers"] |= starters[number(name)]
    table["router_adverts"], table["names_only"] = number("ndp"), "http" not in wanted
    return catalog


def _describe(row: Row, protocol: Protocol, wanted: Collection[str]) -> None:
    length, is_wanted = protocol.length, protocol.name in wanted
    row["header"], row["width"] = length.at + length.width, length.width
    row["uncounted"], row["is_little_endian"] = length.uncounted, length.order == "little"
    row["framing"], row["kept"], row["is_wanted"] = protocol.framing, protocol.kept, is_wanted
    row["is_marked"], row["may_encrypt"] = protocol.is_marked, protocol.may_encrypt
    row["may_start"] = _accepted(protocol.first_byte)
    row["service"] = SERVICE_NAMES.index(protocol.name) if protocol is not PROTOCOLS[0] else 0
    if is_wanted or protocol.framing in (rules.HTTP, rules.TLS):  # Those two name the server.
        row["max_messages"] = protocol.max_messages


def _add_signature(table: Row, position: int, protocol: int, signature: Signature) -> Rows:
    """Add a signature to the table, and return a bit set with only its bit."""
    word, bit = position // 64, np.int64(1) << position % 64
    atoms = [atom for atom, n in _ATOM.findall(signature.pattern) for _ in range(int(n or 1))]
    table["allowed"][word, : len(atoms)] |= np.array([_accepted(atom) for atom in atoms]) * bit
    table["ending"][word, len(atoms) - 1] |= bit
    table["signatures"][position] = signature.size, signature.port, protocol, signature.sender
    return np.where(np.arange(rules.WORDS) == word, bit, 0)


@cache
def _accepted(atom: bytes) -> Rows:
    accepted = np.zeros(256, bool)
    accepted[list(b"".join(re.findall(atom, bytes(range(256)), re.DOTALL)))] = True
    return accepted
