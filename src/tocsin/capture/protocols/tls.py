"""Turns the unencrypted part of TLS handshakes into `tls` events."""

from functools import lru_cache, reduce
from hashlib import sha256
from operator import or_

import numpy as np
import polars as pl

from tocsin.capture import array_pool, md5
from tocsin.capture.messages import Events, Messages
from tocsin.capture.pairing import Pairs
from tocsin.capture.protocols import certificates, tls_hello
from tocsin.capture.shard import MAX_NAME_BYTES
from tocsin.capture.spans import Distinct, texts
from tocsin.records.events.tls import TLS
from tocsin.records.tally import Tally

_VERSIONS = {
    0x0300: "SSLv3", 0x0301: "TLSv1.0", 0x0302: "TLSv1.1", 0x0303: "TLSv1.2", 0x0304: "TLSv1.3",
    **{0x7F00 + draft: "TLSv1.3" for draft in range(14, 29)}, 0xFB17: "TLSv1.3", 0xFB1A: "TLSv1.3",
}  # fmt: skip
_MAX_ALPN = 255


def parse(pairs: Pairs, tally: Tally) -> Events:
    clients, servers = _Hellos(pairs.requests, tally), _Hellos(pairs.responses, tally)
    names = clients.names()
    shown = Distinct.of(pairs.responses.data, *servers.span(tls_hello.FIRST_CERTIFICATE))
    handshakes = _offered(pairs.requests, clients, names).hstack(
        [_versions(servers), *certificates.described(shown, names, tally)]
    )
    said = (handshakes[name].is_not_null() for name in ("server_name", "ja3", "version"))
    is_read = reduce(or_, said)
    return {TLS: handshakes if is_read.all() else handshakes.filter(is_read)}


def client_hellos(messages: Messages, tally: Tally) -> pl.DataFrame:
    """Each message is a hello, without the records or frames that carried it."""
    hellos = _Hellos(messages, tally)
    return _offered(messages, hellos, hellos.names())


class _Hellos:
    def __init__(self, messages: Messages, tally: Tally) -> None:
        count, size = len(messages.rows), messages.rows["length"].sum()
        self._data, self.rows = messages.data, np.empty(count, tls_hello.HELLO)
        room = tls_hello.TEXT_PER_BYTE * size + tls_hello.TEXT_PER_HELLO * count
        self.text, scratch = (
            array_pool.empty(room, np.uint8),
            np.empty(tls_hello.MAX_VALUES, np.int64),
        )
        tls_hello.read_hellos(messages.data, messages.rows, self.rows, self.text, scratch)
        self.text.flags.writeable = False
        tally.skip("malformed_ssl", int(self.rows["is_damaged"].sum()))

    def span(self, field: int, longest: int = 1 << 20) -> tuple[np.ndarray, np.ndarray]:
        start = self.rows["start"][:, field]
        return start, np.minimum(self.rows["end"][:, field], start + longest)

    def names(self) -> Distinct:
        return Distinct.of(self._data, *self.span(tls_hello.NAME, MAX_NAME_BYTES))

    def written(self, field: int) -> Distinct:
        return Distinct.of(self.text, *self.span(field))


def _offered(messages: Messages, hellos: _Hellos, names: Distinct) -> pl.DataFrame:
    ja3, ja4 = hellos.written(tls_hello.JA3), hellos.written(tls_hello.JA4)
    columns = {
        "server_name": names.spread(names.texts(lower=True)),
        "alpn": texts(hellos.text, *hellos.span(tls_hello.ALPN, _MAX_ALPN)),
        "ja3": ja3.spread(md5.hex_digests(ja3.data, ja3.starts, ja3.ends)),
        "ja4": ja4.spread(pl.Series(list(map(_ja4, ja4.contents())), dtype=pl.String)),
    }
    return messages.frame().hstack([column.alias(name) for name, column in columns.items()])


def _versions(hellos: _Hellos) -> pl.Series:
    numbers, places = np.unique(hellos.rows["version"], return_inverse=True)
    return pl.Series("version", map(_VERSIONS.get, numbers.tolist()), pl.String).gather(places)


@lru_cache(maxsize=1024)
def _ja4(raw: bytes) -> str:
    counts, *lists = raw.split(b"_", 2)
    hashes = (sha256(it).hexdigest()[:12] if it else "0" * 12 for it in lists)
    return "_".join((counts.decode(), *hashes))
