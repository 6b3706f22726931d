"""Turns HTTP/1 messages into `http` events, and their credentials' user names into logins."""

import numpy as np
import polars as pl

from tocsin.capture.messages import Events, Messages
from tocsin.capture.pairing import Pairs
from tocsin.capture.protocols import http_head as head
from tocsin.capture.protocols.http_logins import ACCOUNT, accounts, logins
from tocsin.capture.spans import Distinct, combinations
from tocsin.records.events.content import CONTENT
from tocsin.records.events.http import HTTP
from tocsin.records.events.login import LOGIN
from tocsin.records.masking import host_of_url
from tocsin.records.requests import safe_requests
from tocsin.records.tally import Tally

Columns = dict[str, pl.Series]


def parse(pairs: Pairs, tally: Tally) -> Events:
    columns = _requests(_Heads(pairs.requests)) | _responses(_Heads(pairs.responses))
    exchanges = pairs.requests.frame().hstack([it.alias(name) for name, it in columns.items()])
    if not (is_http := columns["method"].is_not_null() | columns["status"].is_not_null()).all():
        exchanges = exchanges.filter(is_http)
    if not exchanges["scheme"].count():
        return {HTTP: exchanges}
    return {HTTP: exchanges, LOGIN: logins(exchanges)}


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

    def known(self, values: np.ndarray, minimum: int = 0) -> pl.Series:
        """Null where a value is under `minimum`."""
        return pl.Series(np.ascontiguousarray(values)).set(pl.Series(values < minimum), None)

    def body(self, side: str) -> Columns:
        return {
            f"{side}_bytes": self.known(self.messages.rows["size"]),
            f"{side}_type": self.text(head.TYPE, lower=True),
            f"{side}_content": self.known(self.rows["content"]).cast(pl.UInt8).cat.to(CONTENT),
        }


def _requests(heads: _Heads) -> Columns:
    return {
        "method": heads.text(head.METHOD),
        "version": heads.text(head.VERSION),
        "user_agent": heads.text(head.USER_AGENT),
        "headers": heads.text(head.HEADERS),
        "cookie_length": heads.known(heads.rows["cookie"]).cast(pl.UInt32),
        "request_entropy": heads.known(heads.rows["entropy"]),
        **heads.body("request"),
        **_hosts(heads),
        **_targets(heads),
        **_accounts(heads),
    }


def _hosts(heads: _Heads) -> Columns:
    urls = {"host": heads.distinct(head.HOST), "referrer": heads.distinct(head.REFERRER)}
    return {
        name: it.spread(it.texts().to_frame().select(host_of_url(pl.first())).to_series())
        for name, it in urls.items()
    }


def _targets(heads: _Heads) -> Columns:
    """What may be kept of each request's text, worked out once for each distinct one."""
    fields = {"uri": head.URI, "body": head.BODY, "odd_headers": head.ODD_HEADERS}
    parts, places = combinations(*map(heads.distinct, fields.values()))
    raw = {name: it.spread(it.texts()) for name, it in zip(fields, parts, strict=True)}
    return {column.name: column[places] for column in safe_requests(pl.DataFrame(raw))}


def _accounts(heads: _Heads) -> Columns:
    credentials = heads.distinct(head.AUTHORIZATION)
    found = accounts(credentials.texts()) if len(credentials.starts) else ACCOUNT
    return {column.name: credentials.spread(column) for column in found}


def _responses(heads: _Heads) -> Columns:
    return {
        "status": heads.known(heads.rows["status"], minimum=1).cast(pl.UInt16),
        "response_headers": heads.text(head.HEADERS),
        **heads.body("response"),
    }
