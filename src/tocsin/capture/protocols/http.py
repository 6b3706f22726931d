"""Turns HTTP/1 messages into `http` events, and their credentials' user names into logins."""

import numpy as np
import polars as pl

from tocsin.capture.message_row import BODY_END
from tocsin.capture.messages import BYTES, Events, Messages
from tocsin.capture.protocols import http_head as head
from tocsin.capture.protocols.http_logins import ACCOUNT, accounts, logins
from tocsin.capture.protocols.pairing import Pairing
from tocsin.capture.spans import Distinct
from tocsin.records.events.content import CONTENT
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.masking import host_of_url
from tocsin.records.requests import safe_requests
from tocsin.records.tally import Tally

_NUMBER_BITS = 22  # Of an exchange's key. The others are its connection's.
_IS_COMPLETE = pl.col("request_bytes").is_not_null() & pl.col("response_bytes").is_not_null()


class HttpParser:
    def __init__(self) -> None:
        self._pairing = Pairing()

    def parse(self, messages: Messages, tally: Tally) -> Events:
        is_head, from_client = messages.rows["part"] == BYTES, messages.rows["from_client"]
        rows = self._pairing.merged(
            _requests(_Heads(messages.where(is_head & from_client))),
            _responses(_Heads(messages.where(is_head & ~from_client))),
        )
        is_body_end = messages.rows["part"] == BODY_END
        for column, is_side in (("request_bytes", from_client), ("response_bytes", ~from_client)):
            if (ends := messages.where(is_body_end & is_side)).rows.size:
                sizes = pl.DataFrame([_keys(ends), ends.column("size").alias(column)])
                rows = rows.update(sizes.unique("key", keep="last"), on="key")
        return _events(self._pairing.settled(rows, _IS_COMPLETE, messages))

    def pending(self) -> Events:
        return {} if self._pairing.waiting is None else _events(self._pairing.waiting)


def _events(exchanges: pl.DataFrame) -> Events:
    exchanges = exchanges.filter(pl.col("method").is_not_null() | pl.col("status").is_not_null())
    events = {HTTP: exchanges}
    if exchanges["scheme"].count():
        events[LOGIN] = logins(exchanges)
    return events


def _keys(messages: Messages) -> pl.Series:
    numbers = messages.rows["number"] & (1 << _NUMBER_BITS) - 1
    return pl.Series("key", messages.rows["connection"] << _NUMBER_BITS | numbers)


class _Heads:
    def __init__(self, messages: Messages) -> None:
        self.messages, self.rows = messages, np.empty(len(messages.rows), head.HEAD)
        self._names = np.empty(messages.rows["length"].sum(), np.uint8)
        scratch = np.empty(256, np.int16)
        head.read_heads(messages.data, messages.rows, self.rows, self._names, scratch)
        self._names.flags.writeable = False

    def distinct(self, field: int) -> Distinct:
        data = self._names if field == head.HEADERS else self.messages.data
        return Distinct.of(data, self.rows["start"][:, field], self.rows["end"][:, field])

    def text(self, field: int, lower: bool = False) -> pl.Series:
        distinct = self.distinct(field)
        return distinct.spread(distinct.texts(lower))

    def host(self, field: int) -> pl.Series:
        distinct = self.distinct(field)
        hosts = distinct.texts().to_frame("url").select(host_of_url(pl.col("url")))
        return distinct.spread(hosts.to_series())

    def known(self, values: np.ndarray, least: int = 0) -> pl.Series:
        """Null where a value is under `least`."""
        return pl.Series(np.ascontiguousarray(values)).set(pl.Series(values < least), None)

    def frame(self, side: str, **columns: pl.Series) -> pl.DataFrame:
        columns |= {
            "key": _keys(self.messages),
            f"{side}_bytes": self.known(self.messages.rows["size"]),
            f"{side}_type": self.text(head.TYPE, lower=True),
            f"{side}_content": self.known(self.rows["content"]).cast(pl.UInt8).cat.to(CONTENT),
        }
        return self.messages.frame().hstack([it.alias(name) for name, it in columns.items()])


def _requests(heads: _Heads) -> pl.DataFrame:
    plain = heads.frame(
        "request",
        method=heads.text(head.METHOD),
        host=heads.host(head.HOST),
        version=heads.text(head.VERSION),
        user_agent=heads.text(head.USER_AGENT),
        referrer=heads.host(head.REFERRER),
        headers=heads.text(head.HEADERS),
        cookie_length=heads.known(heads.rows["cookie"]).cast(pl.UInt32),
        request_entropy=heads.known(heads.rows["entropy"]),
    )
    return plain.hstack(_targets(heads)).hstack(_accounts(heads))


def _targets(heads: _Heads) -> pl.DataFrame:
    """What may be kept of each request's text, worked out once for each distinct one."""
    fields = {"uri": head.URI, "body": head.BODY, "odd_headers": head.ODD_HEADERS}
    parts = {name: heads.distinct(field) for name, field in fields.items()}
    keys = np.zeros(len(heads.rows), np.int64)
    for part in parts.values():
        keys = keys * (len(part.starts) + 1) + part.codes.astype(np.int64) + 1
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    parts = {name: it._replace(codes=it.codes[firsts]) for name, it in parts.items()}
    raw = pl.DataFrame({name: it.spread(it.texts()) for name, it in parts.items()})
    return safe_requests(raw)[places]


def _accounts(heads: _Heads) -> pl.DataFrame:
    credentials = heads.distinct(head.AUTHORIZATION)
    if not len(credentials.starts):
        return ACCOUNT.clear(len(heads.rows))
    return pl.DataFrame([credentials.spread(column) for column in accounts(credentials.texts())])


def _responses(heads: _Heads) -> pl.DataFrame:
    status = heads.known(heads.rows["status"], least=1).cast(pl.UInt16)
    return heads.frame("response", status=status, response_headers=heads.text(head.HEADERS))
