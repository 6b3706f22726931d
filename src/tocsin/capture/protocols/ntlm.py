"""NTLM's AUTHENTICATE message (MS-NLMP), whatever carries it. Responses are never copied."""

import polars as pl

from tocsin.capture.protocols import fields
from tocsin.capture.protocols.decoding import Decoder, end_to_end
from tocsin.capture.protocols.fields import Output, le16, le32
from tocsin.capture.protocols.ntlm_token import HEADER_SIZE, find_authenticate
from tocsin.capture.wire import Bytes, Rows
from tocsin.compilation import kernel, subroutine
from tocsin.records.tally import Tally

_NAMES = ("user", "domain", "workstation", "service", "server")
COLUMNS = (*_NAMES, "method")
_ROW = fields.row_type("response_size", texts=_NAMES)
_RESPONSE, _DOMAIN, _USER, _WORKSTATION, _FLAGS = 20, 28, 36, 44, 60
_V1_SIZE, _V2_PAIRS_AT = 24, 44
_COMPUTER_NAME, _TARGET_NAME = 1, 9
_NO_TOKEN = -1


def read_authenticate(blobs: pl.Series) -> pl.DataFrame:
    """One row of COLUMNS for each binary value. They are null if it holds no such message."""
    data, spans = end_to_end(blobs)
    return with_account(data, spans.with_columns(is_cut=False), Tally()).select(COLUMNS)


def with_account(data: Bytes, tokens: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    """Add COLUMNS to rows that each mark a token, bare or in SPNEGO, by `start` and `end`."""
    read = Decoder("ntlm", _decode, _ROW)(data, tokens["start", "end", "is_cut"], tally)
    return tokens.hstack(read.select(*_NAMES, method=method(pl.col("response_size"))))


def method(response_size: pl.Expr) -> pl.Expr:
    return (
        pl.when(response_size > _V1_SIZE)
        .then(pl.lit("ntlmv2"))
        .when(response_size == _V1_SIZE)
        .then(pl.lit("ntlmv1"))
        .when(response_size >= 0)
        .then(pl.lit("anonymous"))
    )


@kernel
def _decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        blob, row = data[span.start : span.end], fields.new_row(out)
        row.response_size = _NO_TOKEN
        at = find_authenticate(blob, 0, len(blob))
        if at < 0:
            continue
        token = blob[at:]
        # The oldest clients send no flags: their strings begin where those would be.
        has_flags = not 0 < min(le32(token, _DOMAIN + 4), le32(token, _USER + 4)) < _FLAGS + 4
        width = 1 if has_flags and not le32(token, _FLAGS) & 1 else 2
        user = _name(token, _USER, width, out)
        span.malformed = user == 0
        row.user, row.domain = user, _name(token, _DOMAIN, width, out)
        row.workstation = _name(token, _WORKSTATION, width, out)
        row.response_size = le16(token, _RESPONSE) or le16(token, _RESPONSE - 8)  # Or else LM's.
        at = le32(token, _RESPONSE + 4)
        at, end = at + _V2_PAIRS_AT, min(at + le16(token, _RESPONSE), len(token))
        while at + 4 <= end and le16(token, at):
            kind, start, at = le16(token, at), at + 4, at + 4 + le16(token, at + 2)
            if kind == _COMPUTER_NAME and start < at <= end:
                row.server = fields.string(out, token, start, at, 2)
            elif kind == _TARGET_NAME and start < at <= end:
                row.service = fields.string(out, token, start, at, 2)


@subroutine
def _name(token: Bytes, at: int, width: int, out: Output) -> int:
    """Null unless it is all there and clear of both responses, which are secrets."""
    start = le32(token, at + 4)
    end = start + le16(token, at)
    if start < end:
        if start < HEADER_SIZE or end > len(token):
            return 0
        for response in (_RESPONSE - 8, _RESPONSE):
            first = le32(token, response + 4)
            if max(start, first) < min(end, first + le16(token, response)):
                return 0
    return fields.string(out, token, start, end, width)
