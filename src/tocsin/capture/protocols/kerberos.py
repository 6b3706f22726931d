"""Kerberos ticket requests (RFC 4120). Tickets and pre-authentication data are never copied."""

import polars as pl

from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols import ber, fields
from tocsin.capture.protocols.ber import ABSENT, Element
from tocsin.capture.protocols.decoding import ORIGIN, Decoder, EagerParser, named, opened
from tocsin.capture.protocols.exchanges import Exchanges
from tocsin.capture.protocols.fields import Output
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import kernel, subroutine
from tocsin.records.events.login import LOGIN
from tocsin.records.kerberos_names import CIPHERS, ERRORS
from tocsin.records.tally import Tally

_AS_REQUEST, _AS_REPLY, _TGS_REQUEST, _TGS_REPLY, _ERROR = 0x6A, 0x6B, 0x6C, 0x6D, 0x7E
_PREAUTH_TYPES = (2, 14, 15, 16, 136, 138)  # A timestamp, three forms of PKINIT, and two of FAST.
_MAX_LISTED = 32  # Parts of a name, or ciphers.
_MAX_SIZE = 1 << 32
_ROW = fields.row_type(
    "key", "tag", "code", "has_proof", texts=("user", "domain", "service", "ciphers")
)


class KerberosParser(EagerParser):
    def __init__(self) -> None:
        self._decode, self._exchanges = Decoder("kerberos", _decode, _ROW), Exchanges()

    def parse(self, messages: Messages, tally: Tally) -> Events:
        said, ended = opened(messages)
        rows = self._decode(messages.data, said, tally)
        is_request = pl.col("tag").is_in([_AS_REQUEST, _TGS_REQUEST])
        requests = rows.filter(is_request).select(
            *ORIGIN, "tag", "has_proof", "user", "domain", "service", "ciphers"
        )
        replies = rows.filter(~is_request).select(
            *ORIGIN[:3],
            "code",
            success=pl.col("tag") != _ERROR,
            client="user",
            client_realm="domain",
            ticket_cipher="ciphers",
        )
        is_initial = pl.col("tag") == _AS_REQUEST
        offered = pl.col("ciphers").str.split(",").list.eval(pl.element().replace(CIPHERS))
        logins = self._exchanges.pair(requests, replies, ended).with_columns(
            protocol=pl.lit("kerberos"),
            method=pl.when(is_initial).then(pl.lit("AS")).otherwise(pl.lit("TGS")),
            # A request for a service's ticket names the client only inside its encrypted part.
            user=pl.coalesce("user", "client"),
            domain=pl.when(is_initial)
            .then("domain")
            .otherwise(pl.coalesce("client_realm", "domain")),
            cipher=pl.col("ticket_cipher").replace(CIPHERS),
            error=pl.when(~pl.col("success")).then(named(pl.col("code"), ERRORS)),
            offered_ciphers=offered.list.join(","),
            preauthenticated=pl.when(is_initial).then(pl.col("has_proof") == 1),
        )
        return {LOGIN: logins}


@kernel
def _decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message = data[span.start : span.end]
        at = 4 if fields.byte(message, 0) == 0 else 0  # Over TCP, a length comes first.
        whole = ber.element(message, at, _MAX_SIZE)
        tag, body = whole[0], ber.first(message, whole)
        is_known = _AS_REQUEST <= tag <= _TGS_REPLY or tag == _ERROR
        if not is_known or body[0] != ber.SEQUENCE:
            span.malformed = True
            continue
        row = fields.new_row(out)
        row.tag = tag
        if tag == _ERROR:
            code = ber.field(message, body, 6)
            row.code, is_whole = ber.integer(message, code), code[0] != ABSENT
        elif tag in (_AS_REPLY, _TGS_REPLY):
            is_whole = _read_reply(message, body, row, out)
        else:
            is_whole = _read_request(message, body, row, out)
        span.malformed = not is_whole


@subroutine
def _read_request(message: Bytes, request: Element, row: Row, out: Output) -> bool:
    proofs = ber.field(message, request, 3)
    proof = ber.first(message, proofs)
    while proof[0] != ABSENT:
        if ber.integer(message, ber.field(message, proof, 1)) in _PREAUTH_TYPES:
            row.has_proof = 1
        proof = ber.following(message, proof, proofs)
    body = ber.field(message, request, 4)
    row.user = _principal(message, ber.field(message, body, 1), out)
    row.domain = _realm(message, ber.field(message, body, 2), out)
    row.service = _principal(message, ber.field(message, body, 3), out)
    row.ciphers = _listed(message, ber.field(message, body, 8), 0x2C, out)
    return body[0] != ABSENT


@subroutine
def _read_reply(message: Bytes, reply: Element, row: Row, out: Output) -> bool:
    row.domain = _realm(message, ber.field(message, reply, 3), out)
    row.user = _principal(message, ber.field(message, reply, 4), out)
    ticket = ber.first(message, ber.field(message, reply, 5))
    cipher = ber.field(message, ber.field(message, ticket, 3), 0)
    if cipher[0] == ABSENT or cipher[2] > len(message):
        return False
    start = fields.mark(out)
    fields.put_number(out, ber.integer(message, cipher))
    row.ciphers = fields.since(out, start)
    return True


@subroutine
def _realm(message: Bytes, realm: Element, out: Output) -> int:
    return 0 if realm[0] == ABSENT else fields.string(out, message, realm[1], realm[2], 1)


@subroutine
def _principal(message: Bytes, name: Element, out: Output) -> int:
    return _listed(message, ber.field(message, name, 1), 0x2F, out)


@subroutine
def _listed(message: Bytes, sequence: Element, separator: int, out: Output) -> int:
    """The strings or integers of a sequence, joined. Null unless all of it was captured."""
    if sequence[0] == ABSENT or sequence[2] > len(message):
        return 0
    start, item = fields.mark(out), ber.first(message, sequence)
    for count in range(_MAX_LISTED):
        if item[0] == ABSENT:
            break
        if count:
            fields.put(out, separator)
        if item[0] == ber.INTEGER:
            fields.put_number(out, ber.integer(message, item))
        else:
            fields.put_string(out, message, item[1], item[2], 1)
        item = ber.following(message, item, sequence)
    return fields.since(out, start)
