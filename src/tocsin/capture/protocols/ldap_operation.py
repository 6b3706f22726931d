"""Decodes LDAP messages, and writes a search's filter as text (RFC 4515)."""

from tocsin.capture.protocols import ber, fields
from tocsin.capture.protocols.ber import ABSENT, Element
from tocsin.capture.protocols.fields import Output, byte, put
from tocsin.capture.wire import Bytes, Row, Rows
from tocsin.compilation import kernel, subroutine

BIND, BIND_RESPONSE, SEARCH, ENTRY, SEARCH_DONE = _TAGS = (0x60, 0x61, 0x63, 0x64, 0x65)
# `code` is a result, a search's scope, or 1 for a simple bind that has a password.
ROW = fields.row_type(
    "key", "tag", "code", "start", "end", texts=("name", "mechanism", "filter", "attributes")
)

_SIMPLE, _SASL, _NTLM_RESPONSE = 0x80, 0xA3, 0x8B
_AND, _OR, _NOT, _EQUAL, _SUBSTRINGS, _AT_LEAST, _AT_MOST, _, _ABOUT, _EXTENSIBLE = range(
    0xA0, 0xAA
)
_PRESENT, _INITIAL, _FINAL = 0x87, 0x80, 0x82
_RULE, _TYPE, _VALUE = 0x81, 0x82, 0x83
_OPEN, _CLOSE, _STAR, _BACKSLASH, _EQUALS, _COLON, _COMMA = b"()*\\=:,"
_AMPERSAND, _BAR, _BANG, _GREATER, _LESS, _TILDE = b"&|!><~"
_MAX_SIGNATURE = 72  # Bytes between the length of a signed SASL buffer and its messages.
_MAX_SIZE = 1 << 32


@kernel
def decode(data: Bytes, spans: Rows, out: Output) -> None:
    for index in range(len(spans)):
        span = fields.begin(spans, index, out)
        message, at = data[span.start : span.end], 0
        if byte(message, 0) != ber.SEQUENCE:  # SASL wraps it. If encrypted, nothing is found.
            at = 4
            while at < _MAX_SIGNATURE and _operation(message, at)[2][0] not in _TAGS:
                at += 1
            if at == _MAX_SIGNATURE:
                continue
        while at < len(message):
            whole, identifier, body = _operation(message, at)
            if body[0] == ABSENT:
                span.malformed = at == 0  # What follows wrapped messages is padding.
                break
            if body[0] in _TAGS:
                row = fields.new_row(out)
                row.key, row.tag = identifier, body[0]
                span.malformed |= not _read(message, body, row, out)
            at = whole[2]


@subroutine
def _operation(message: Bytes, at: int) -> tuple[Element, int, Element]:
    whole = ber.element(message, at, _MAX_SIZE)
    identifier = ber.first(message, whole)
    is_sound = whole[0] == ber.SEQUENCE and identifier[0] == ber.INTEGER
    if not is_sound or not 0 < identifier[2] - identifier[1] <= 4:
        return whole, 0, (ABSENT, at, at)
    return whole, ber.integer(message, identifier), ber.following(message, identifier, whole)


@subroutine
def _read(message: Bytes, body: Element, row: Row, out: Output) -> bool:
    one = ber.first(message, body)
    two = ber.following(message, one, body)
    if body[0] == BIND:
        proof = ber.following(message, two, body)
        if proof[0] == _SIMPLE:
            row.name, row.code = _string(message, two, out), proof[2] > proof[1]
        elif proof[0] == _SASL:
            mechanism = ber.first(message, proof)
            row.mechanism = _string(message, mechanism, out)
            _, row.start, row.end = ber.following(message, mechanism, proof)
        elif proof[0] == _NTLM_RESPONSE:
            row.start, row.end = proof[1], proof[2]
        else:
            row.tag = ABSENT  # An early step of Microsoft's own NTLM bind.
        return proof[0] != ABSENT
    if body[0] == SEARCH:
        row.name, row.code = _string(message, one, out), ber.integer(message, two)
        test = two
        for _ in range(5):
            test = ber.following(message, test, body)
        row.filter = _filter(message, test, out)
        wanted = ber.following(message, test, body)
        if wanted[0] != ABSENT:
            start, attribute = fields.mark(out), ber.first(message, wanted)
            while attribute[0] != ABSENT:
                if fields.mark(out) > start:
                    put(out, _COMMA)
                fields.put_string(out, message, attribute[1], attribute[2], 1)
                attribute = ber.following(message, attribute, wanted)
            row.attributes = fields.since(out, start)
        return wanted[0] != ABSENT
    if body[0] == BIND_RESPONSE and (one[0] == ABSENT or one[2] > len(message)):
        row.tag = ABSENT
    row.code = ber.integer(message, one)
    return one[0] != ABSENT or body[0] == ENTRY


@subroutine
def _string(message: Bytes, text: Element, out: Output) -> int:
    return 0 if text[0] == ABSENT else fields.string(out, message, text[1], text[2], 1)


@subroutine
def _filter(message: Bytes, test: Element, out: Output) -> int:
    """Write a filter as text, as far as it was captured. The stack holds open groups' ends."""
    if test[0] == ABSENT:
        return 0
    start, depth = fields.mark(out), 0
    while test[0] != ABSENT:
        put(out, _OPEN)
        if _AND <= test[0] <= _NOT and depth < len(out.stack):
            put(out, _AMPERSAND if test[0] == _AND else _BAR if test[0] == _OR else _BANG)
            out.stack[depth], depth, at = test[2], depth + 1, test[1]
        else:
            _put_comparison(message, test, out)
            put(out, _CLOSE)
            at = test[2]
        while depth and at >= out.stack[depth - 1]:
            put(out, _CLOSE)
            depth -= 1
        if not depth:
            break
        test = ber.element(message, at, out.stack[depth - 1])
    return fields.since(out, start)


@subroutine
def _put_comparison(message: Bytes, test: Element, out: Output) -> None:
    tag, attribute = test[0], ber.first(message, test)
    value = ber.following(message, attribute, test)
    if tag == _PRESENT:
        _put_escaped(message, test, True, out)
        put(out, _EQUALS)
        put(out, _STAR)
    elif tag == _EXTENSIBLE:
        for wanted in (_TYPE, _RULE, _VALUE):
            part = attribute
            while part[0] != ABSENT and part[0] != wanted:
                part = ber.following(message, part, test)
            if wanted == _VALUE or (wanted == _RULE and part[0] != ABSENT):
                put(out, _COLON)
            if wanted == _VALUE:
                put(out, _EQUALS)
            _put_escaped(message, part, wanted != _VALUE, out)
    elif _EQUAL <= tag <= _ABOUT:
        _put_escaped(message, attribute, True, out)
        if tag >= _AT_LEAST:
            put(out, _GREATER if tag == _AT_LEAST else _LESS if tag == _AT_MOST else _TILDE)
        put(out, _EQUALS)
        if tag != _SUBSTRINGS:
            _put_escaped(message, value, False, out)
            return
        part, last = ber.first(message, value), ABSENT
        while part[0] != ABSENT:
            if part[0] != _INITIAL:
                put(out, _STAR)
            _put_escaped(message, part, False, out)
            part, last = ber.following(message, part, value), part[0]
        if last != _FINAL:
            put(out, _STAR)


@subroutine
def _put_escaped(message: Bytes, text: Element, is_name: bool, out: Output) -> None:
    for at in range(text[1], min(text[2], len(message))):
        character = byte(message, at)
        is_special = character in (_OPEN, _CLOSE, _STAR, _BACKSLASH)
        if is_special or not 0x20 <= character < 0x7F or (is_name and character == _EQUALS):
            put(out, _BACKSLASH)
            fields.put_hex(out, character)
        else:
            put(out, character)
