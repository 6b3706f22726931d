"""Turns QUIC's Initial packets into `tls` events. Their keys are public (RFC 9001, section 5.2)."""

import hmac
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import polars as pl
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tocsin.capture.messages import END, MESSAGE, Events, Messages
from tocsin.capture.protocols.tls import client_hellos
from tocsin.capture.streams.state import BUFFER_BYTES
from tocsin.records.events.tls import TLS
from tocsin.records.tally import Tally

MAX_UNFINISHED = 1 << 12  # Hellos. Beyond it the oldest is given as far as it goes.
_PADDING, _PING, _ACK, _ACK_WITH_COUNTS, _CRYPTO = 0, 1, 2, 3, 6
_SAMPLE_BYTES = 16


class _Version(NamedTuple):
    salt: bytes
    prefix: bytes = b"quic"  # Of the keys' labels.
    initial: int = 0  # The type of an Initial packet.


_ONE = _Version(bytes.fromhex("38762cf7f55934b34d179ae6a4c80cadccbb7f0a"))
_DRAFT_29 = _Version(bytes.fromhex("afbfec289993d24c9e9786f19c6111e04390a899"))
_DRAFT_23 = _Version(bytes.fromhex("c3eef712c72ebb5a11a7d2432bb46365bef9f502"))
_VERSIONS = {
    1: _ONE,
    0x6B3343CF: _Version(bytes.fromhex("0dede3def700a6db819381be6e269dcbf9bd2ed9"), b"quicv2", 1),
    0xFACEB001: _Version(bytes.fromhex("7fbcdb0e7c66bbe9193a96cd21519ebd7a02644a")),  # Meta's.
    0xFACEB002: _DRAFT_23,
    **{
        0xFF000000 + n: _DRAFT_23 if n < 29 else _DRAFT_29 if n < 33 else _ONE
        for n in range(23, 35)
    },
}


class _Keys:
    """The keys of a client's Initial packets, derived from its first destination connection ID."""

    def __init__(self, version: _Version, connection_id: bytes) -> None:
        secret = _hkdf_expand_label(
            hmac.digest(version.salt, connection_id, "sha256"), b"client in", 32
        )
        self._payload = AESGCM(_hkdf_expand_label(secret, version.prefix + b" key", 16))
        self._nonce = int.from_bytes(_hkdf_expand_label(secret, version.prefix + b" iv", 12))
        header_key = algorithms.AES(_hkdf_expand_label(secret, version.prefix + b" hp", 16))
        self._header = Cipher(header_key, modes.ECB()).encryptor()

    def opened(self, packet: bytes, number_at: int) -> bytes | None:
        mask = self._header.update(packet[number_at + 4 : number_at + 4 + _SAMPLE_BYTES])
        first = packet[0] ^ mask[0] & 0x0F
        width = (first & 3) + 1
        end = number_at + width
        number = int.from_bytes(packet[number_at:end]) ^ int.from_bytes(mask[1 : 1 + width])
        header = bytes([first]) + packet[1:number_at] + number.to_bytes(width)
        try:
            return self._payload.decrypt((self._nonce ^ number).to_bytes(12), packet[end:], header)
        except InvalidTag:
            return None


def _hkdf_expand_label(secret: bytes, label: bytes, length: int) -> bytes:
    """HKDF-Expand-Label, for at most one block."""
    info = bytes([0, length, 6 + len(label)]) + b"tls13 " + label + b"\0\x01"
    return hmac.digest(secret, info, "sha256")[:length]


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """A variable-length integer, and its end. Raises IndexError past the end of the data."""
    width = 1 << (data[at] >> 6)
    return int.from_bytes(data[at : at + width]) & (1 << 8 * width - 2) - 1, at + width


@dataclass
class _Hello:
    """A ClientHello, reassembled from CRYPTO frames in any order and in several packets."""

    row: bytes  # The MESSAGE of its first datagram.
    keys: _Keys | None = None
    pieces: dict[int, bytes] = field(default_factory=dict)  # By offset.
    room: int = 2 * BUFFER_BYTES
    start: bytes = b""  # As far as it has no holes.

    @property
    def is_whole(self) -> bool:
        return len(self.start) >= 4 + int.from_bytes(self.start[1:4])

    def read(self, datagram: bytes) -> bool:
        """Read a datagram. Returns whether it was valid, as far as it was captured."""
        version = _VERSIONS.get(int.from_bytes(datagram[1:5]))
        try:
            while version and datagram and datagram[0] >> 4 & 0xB == 8 | version.initial:
                sender_at = 6 + datagram[5]
                token_length, at = _varint(datagram, sender_at + 1 + datagram[sender_at])
                length, at = _varint(datagram, at + token_length)
                packet, datagram = datagram[: at + length], datagram[at + length :]
                if len(packet) < at + max(length, 4 + _SAMPLE_BYTES):
                    return False
                # The server may have chosen another ID since. Only a Retry changes the keys too.
                frames = self.keys.opened(packet, at) if self.keys else None
                if frames is None:
                    keys = _Keys(version, packet[6:sender_at])
                    if (frames := keys.opened(packet, at)) is None:
                        return self.keys is None  # The first Initial was not captured.
                    self.keys = keys
                self._read_frames(frames)
        except IndexError:
            return False
        return True

    def _read_frames(self, frames: bytes) -> None:
        while frames := frames.lstrip(bytes([_PADDING, _PING])):
            if frames[0] == _CRYPTO:
                offset, at = _varint(frames, 1)
                length, at = _varint(frames, at)
                self.room -= length + 64
                if self.room >= 0 and length > len(self.pieces.get(offset, b"")):
                    self.pieces[offset] = frames[at : at + length]
                at += length
            elif frames[0] in (_ACK, _ACK_WITH_COUNTS):
                at = _varint(frames, _varint(frames, 1)[1])[1]
                ranges, at = _varint(frames, at)
                for _ in range(1 + 2 * ranges + 3 * (frames[0] == _ACK_WITH_COUNTS)):
                    at = _varint(frames, at)[1]
            else:
                break
            frames = frames[at:]
        for offset in sorted(self.pieces):
            if offset <= len(self.start):
                self.start += self.pieces.pop(offset)[len(self.start) - offset :]


class QuicParser:
    """Python runs for a connection's first datagrams only, until its hello is whole."""

    def __init__(self) -> None:
        self._unfinished: dict[int, _Hello] = {}
        self._names: dict[int, str] = {}  # By connection, until its flow has ended.

    def parse(self, messages: Messages, tally: Tally) -> Events:
        rows = messages.where(messages.rows["from_client"] | (messages.rows["part"] == END)).rows
        finished = []
        fields = rows[["connection", "part", "number", "offset", "length", "size"]].tolist()
        for index, (connection, part, number, offset, length, size) in enumerate(fields):
            if number == 0 and part != END:
                self._unfinished[connection] = _Hello(rows[index].tobytes())
                if len(self._unfinished) > MAX_UNFINISHED:
                    finished.append(self._unfinished.pop(next(iter(self._unfinished))))
            if (hello := self._unfinished.get(connection)) is None:
                continue
            is_sound = hello.read(messages.data[offset : offset + length].tobytes())
            tally.skip("malformed_quic", int(length == size and not is_sound))
            if part == END or hello.is_whole:
                finished.append(self._unfinished.pop(connection))
        events = _events(finished, tally)
        for said in events.values():
            self._names.update(said["connection", "server_name"].drop_nulls().iter_rows())
        return events

    def name_of(self, connection: int, goes_on: bool) -> str | None:
        return self._names.get(connection) if goes_on else self._names.pop(connection, None)

    def pending(self) -> Events:
        return _events(list(self._unfinished.values()), Tally())


def _events(hellos: list[_Hello], tally: Tally) -> Events:
    if not (hellos := [hello for hello in hellos if hello.start]):
        return {}
    rows = np.frombuffer(b"".join(hello.row for hello in hellos), MESSAGE).copy()
    rows["length"] = [len(hello.start) for hello in hellos]
    rows["offset"] = np.cumsum(rows["length"]) - rows["length"]
    data = np.frombuffer(b"".join(hello.start for hello in hellos), np.uint8)
    said = client_hellos(Messages(rows, data), tally)
    said = said.filter(pl.any_horizontal(pl.col("server_name", "ja3").is_not_null()))
    return {TLS: said.with_columns(version=pl.lit("TLSv1.3"))}  # QUIC has no other.
