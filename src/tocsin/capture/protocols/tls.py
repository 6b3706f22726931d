"""Turns the clear part of TLS handshakes into `tls` events."""

from collections.abc import Callable
from functools import lru_cache
from hashlib import md5, sha256

import numpy as np
import polars as pl

from tocsin.capture import recycling
from tocsin.capture.messages import BYTES, Events, Messages
from tocsin.capture.protocols import certificates, tls_hello
from tocsin.capture.protocols.pairing import Pairing
from tocsin.capture.shard import LONGEST_NAME
from tocsin.capture.spans import Distinct, texts
from tocsin.records.events.tls import TLS
from tocsin.records.tally import Tally

_VERSIONS = {
    0x0300: "SSLv3", 0x0301: "TLSv1.0", 0x0302: "TLSv1.1", 0x0303: "TLSv1.2", 0x0304: "TLSv1.3",
    **{0x7F00 + draft: "TLSv1.3" for draft in range(14, 29)}, 0xFB17: "TLSv1.3", 0xFB1A: "TLSv1.3",
}  # fmt: skip
_MAX_ALPN = 255


class TlsParser:
    def __init__(self) -> None:
        self._pairing = Pairing()

    def parse(self, messages: Messages, tally: Tally) -> Events:
        is_hello, from_client = messages.rows["part"] == BYTES, messages.rows["from_client"]
        rows = self._pairing.merged(
            client_hellos(messages.where(is_hello & from_client), tally),
            _server_hellos(messages.where(is_hello & ~from_client), tally),
        )
        is_complete = pl.col("is_asked") & pl.col("is_answered")
        return _events(self._pairing.settled(rows, is_complete, messages))

    def pending(self) -> Events:
        return {} if self._pairing.waiting is None else _events(self._pairing.waiting)


def _events(handshakes: pl.DataFrame) -> Events:
    said = pl.col("server_name", "ja3", "version")
    handshakes = handshakes.filter(pl.any_horizontal(said.is_not_null()))
    return {TLS: handshakes.with_columns(covers_name=certificates.COVERS_NAME)}


class _Hellos:
    def __init__(self, messages: Messages, tally: Tally) -> None:
        count, size = len(messages.rows), messages.rows["length"].sum()
        self.rows = np.empty(count, tls_hello.HELLO)
        room = tls_hello.TEXT_PER_BYTE * size + tls_hello.TEXT_PER_HELLO * count
        self.text, scratch = (
            recycling.empty(room, np.uint8),
            np.empty(tls_hello.MAX_VALUES, np.int64),
        )
        tls_hello.read_hellos(messages.data, messages.rows, self.rows, self.text, scratch)
        self.text.flags.writeable = False
        tally.skip("malformed_ssl", int(self.rows["is_damaged"].sum()))

    def span(self, field: int, longest: int = 1 << 20) -> tuple[np.ndarray, np.ndarray]:
        start = self.rows["start"][:, field]
        return start, np.minimum(self.rows["end"][:, field], start + longest)

    def digests(self, field: int, digest: Callable[[bytes], str]) -> pl.Series:
        raw = Distinct.of(self.text, *self.span(field))
        return raw.spread(pl.Series(list(map(digest, raw.contents())), dtype=pl.String))


def client_hellos(messages: Messages, tally: Tally) -> pl.DataFrame:
    """Each message is a hello, without the records or frames that carried it."""
    hellos = _Hellos(messages, tally)
    return messages.frame().with_columns(
        key="connection",
        server_name=messages.texts(*hellos.span(tls_hello.NAME, LONGEST_NAME), lower=True),
        alpn=texts(hellos.text, *hellos.span(tls_hello.ALPN, _MAX_ALPN)),
        ja3=hellos.digests(tls_hello.JA3, _ja3),
        ja4=hellos.digests(tls_hello.JA4, _ja4),
    )


def _server_hellos(messages: Messages, tally: Tally) -> pl.DataFrame:
    hellos = _Hellos(messages, tally)
    numbers = pl.Series(hellos.rows["version"].copy())
    version = numbers.replace_strict(_VERSIONS, default=None, return_dtype=pl.String)
    shown = Distinct.of(messages.data, *hellos.span(tls_hello.FIRST_CERTIFICATE))
    found = certificates.described(shown, tally)
    return messages.frame().with_columns(key="connection", version=version).hstack(found)


def _ja3(raw: bytes) -> str:
    return md5(raw, usedforsecurity=False).hexdigest()


@lru_cache(maxsize=1024)
def _ja4(raw: bytes) -> str:
    counts, *lists = raw.split(b"_", 2)
    hashes = (sha256(it).hexdigest()[:12] if it else "0" * 12 for it in lists)
    return "_".join((counts.decode(), *hashes))
