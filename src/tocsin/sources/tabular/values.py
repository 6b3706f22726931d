"""Value types of fields, each with a lenient parser. What cannot be parsed becomes null."""

import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any
from unicodedata import normalize

import polars as pl

from tocsin.records.address import ADDRESS as ADDRESS_TYPE
from tocsin.records.address_text import parse_addresses
from tocsin.records.flow import PROTOCOL as PROTOCOL_TYPE
from tocsin.records.flow import PROTOCOLS
from tocsin.records.flow import STATE as STATE_TYPE

# How logs, spreadsheets and data frames write "no value", in lower case.
PLACEHOLDERS = ("", "-", "(empty)", "?", "na", "n/a", "#n/a", "nan", "null", "none")

_PROTOCOL_ALIASES = {
    "ipv6-icmp": "icmp6", "icmpv6": "icmp6", "rtp": "udp", "rtcp": "udp", "udt": "udp",
    "ospfigp": "ospf", "ipv6-crypt": "esp", "ipv6-auth": "ah", "ipencap": "ipip",
    "icmp-v6": "icmp6", "icmp-6": "icmp6", "icmp-ipv6": "icmp6", "udp-lite": "udplite",
    "t": "tcp", "u": "udp", "transmission-control-protocol": "tcp", "user-datagram-protocol": "udp",
}  # fmt: skip
_TRUTH = dict.fromkeys(("t", "true", "1", "yes"), True) | dict.fromkeys(
    ("f", "false", "0", "no"), False
)


@dataclass(frozen=True)
class ValueType:
    noun: str  # Completes "not ..." in a message.
    parsed_as: pl.DataType  # What Polars is asked for at first. If that fails, it gives text.
    read: Callable[[pl.Series], pl.Series]
    may_be_null: bool = False  # Whether a value that reads as null is still a sound one.


def coded(column: pl.Series) -> pl.Series:
    """Text of few distinct values as an Enum of those, which is quick to `translate`."""
    if isinstance(column.dtype, pl.Enum):
        return column
    text = _text(column)
    usual = text.head(500).unique().drop_nulls()
    codes = text.cast(pl.Enum(usual), strict=False)
    if codes.null_count() == text.null_count():
        return codes
    rare = text.filter(codes.is_null()).unique().drop_nulls()
    return text.cast(pl.Enum(usual.append(rare)))


def translate(column: pl.Series, meaning: Callable[[str], Any], dtype: pl.DataType) -> pl.Series:
    """Apply a Python function to a column of few distinct values, once for each."""
    codes = coded(column)
    meanings = [meaning(value) for value in codes.dtype.categories]  # type: ignore[attr-defined]
    return pl.Series(column.name, meanings, dtype).gather(codes.to_physical())


def only(column: pl.Series, keep: pl.Series) -> pl.Series:
    """The column, with null wherever `keep` is not true."""
    return pl.select(pl.when(keep).then(column)).to_series()


def is_blank(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return column.is_null()
    text = column.cast(pl.String).str.strip_chars().str.to_lowercase()
    return text.is_in(PLACEHOLDERS).fill_null(True)


def decimals(column: pl.Series) -> pl.Series:
    if column.dtype.is_numeric() or column.dtype == pl.Boolean:
        return column.cast(pl.Float64)
    if isinstance(column.dtype, pl.Duration):
        return column.dt.total_microseconds() / 1e6
    return _text(column).str.strip_chars().cast(pl.Float64, strict=False)


def _within_range(column: pl.Series, maximum: int) -> pl.Series:
    if column.dtype.is_integer() and 0 <= (column.min() or 0) <= (column.max() or 0) <= maximum:  # type: ignore[operator]
        return column
    return only(column, column.cast(pl.Float64).is_between(0, maximum))


def _whole(column: pl.Series, maximum: int, dtype: pl.DataType) -> pl.Series:
    if not column.dtype.is_numeric():
        column = _whole_from_text(_text(column))
    if not column.dtype.is_integer():
        column = only(column, column == column.floor())
    return _within_range(column, maximum).cast(dtype)


def _whole_from_text(text: pl.Series) -> pl.Series:
    plain = text.cast(pl.Int64, strict=False)
    if plain.null_count() == text.null_count():
        return plain
    odd = (plain.is_null() & text.is_not_null()).arg_true()
    rest = text.gather(odd).str.strip_chars()
    # 1.000 is one to a data frame and a thousand to a German spreadsheet.
    rest = only(rest, ~rest.str.contains(r"^[1-9]\d{0,2}\.000$"))
    hexadecimal = rest.str.extract(r"^0[xX]([0-9a-fA-F]+)$").str.to_integer(base=16, strict=False)
    numbers = decimals(rest).fill_null(hexadecimal)
    return plain.cast(pl.Float64).scatter(odd, numbers)


def _port(column: pl.Series) -> pl.Series:
    ports = _whole(column, 0xFFFF, pl.UInt16())
    if column.dtype != pl.String or ports.null_count() == column.null_count():
        return ports
    return ports.fill_null(translate(only(column, ports.is_null()), _odd_port, pl.UInt16()))


def _odd_port(name: str) -> int | None:
    """The name of a service, or a number whose thousands a spreadsheet has set apart."""
    if re.fullmatch(r"[1-6]?[0-9][,.'\s][0-9]{3}", name) and name[-4:] != ".000":
        port = int(name[:-4] + name[-3:])
        return port if port <= 0xFFFF else None
    if both := re.fullmatch(r"([0-9]{1,5}) ?[(/]\D.*|\D.*?[(/]([0-9]{1,5})\)?", name):
        port = int(both[1] or both[2])  # As in "443 (https)", "https(443)" or "443/tcp".
        return port if port <= 0xFFFF else None
    try:
        return socket.getservbyname(name) if re.fullmatch(r"[a-z][-a-z0-9]{1,20}", name) else None
    except OSError:
        return None


def _address(column: pl.Series) -> pl.Series:
    return column if column.dtype == ADDRESS_TYPE else parse_addresses(_text(column))


def _protocol(word: str) -> str:
    """A name or a number, or the two together, as in "TCP (6)", "17/udp" or "IPPROTO_TCP"."""
    word = re.sub(r"^(ip[-_ ]?)?proto(col)?[-_ =:]*|\.0$", "", word)
    for part in (word, *re.split(r"\s*[(\[/:,]\s*|\s+[-=]\s+|[)\]]", word), *word.split()):
        name = re.sub(r"[-_ ]+", "-", part.strip())
        if name in PROTOCOLS or name in _PROTOCOL_ALIASES:
            return _PROTOCOL_ALIASES.get(name, name)
        if family := re.fullmatch(r"(tcp|udp|sctp|icmp)-?v?[46]|(tcp|udp|icmp)-.+", name):
            return family[1] or family[2]
    if number := re.fullmatch(
        r"([0-9]{1,3})(?: ?\(.*\))?|.*\(([0-9]{1,3})\)|0x([0-9a-f]{1,2})", word
    ):
        value = int(number[3], 16) if number[3] else int(number[1] or number[2])
        return PROTOCOLS[value] if value < 256 else "other"
    return "other"


def _text(column: pl.Series) -> pl.Series:
    if isinstance(column.dtype, pl.List):
        return column.cast(pl.List(pl.String)).list.join(",")
    return column.struct.json_encode() if column.dtype == pl.Struct else column.cast(pl.String)


def whole_number(maximum: int, dtype: pl.DataType) -> ValueType:
    return ValueType(
        f"a whole number up to {maximum:,}",
        pl.Int64(),
        partial(_whole, maximum=maximum, dtype=dtype),
    )


def signed_number(dtype: pl.DataType) -> ValueType:
    def read(column: pl.Series) -> pl.Series:
        numbers = column if column.dtype.is_numeric() else _whole_from_text(_text(column))
        return only(numbers, numbers == numbers.floor()).cast(dtype, strict=False)

    return ValueType("a whole number", pl.Int64(), read)


def words(
    meaning: Callable[[str], Any],
    dtype: pl.DataType,
    noun: str = "a known word",
    may_be_null: bool = False,
) -> ValueType:
    """Text of few distinct values. `meaning` gets each without its padding."""

    def read(word: str) -> Any:
        return None if word.strip().lower() in PLACEHOLDERS else meaning(word.strip())

    return ValueType(noun, pl.String(), lambda column: translate(column, read, dtype), may_be_null)


def keywords(
    meaning: Callable[[str], Any], dtype: pl.DataType, noun: str = "a known word"
) -> ValueType:
    """Words of a fixed list. `meaning` gets each in plain lower case, however it was typed."""
    return words(lambda word: meaning(normalize("NFKC", word).lower().rstrip(".")), dtype, noun)


def one_of(dtype: pl.Enum, noun: str) -> ValueType:
    return keywords({name.lower(): name for name in dtype.categories}.get, dtype, noun)


def nested(dtype: pl.DataType) -> ValueType:
    """A JSON list or object."""
    return ValueType(
        "a list",
        dtype,
        lambda column: (
            column.cast(dtype, strict=False)
            if column.dtype.is_nested()
            else pl.Series(dtype=dtype).clear(len(column))
        ),
        may_be_null=True,
    )


TEXT = ValueType("text", pl.String(), _text)
CODED = ValueType("text", pl.String(), coded)
WORD = words(str, pl.Categorical())
BOOLEAN = keywords(lambda word: _TRUTH.get(word.removesuffix(".0")), pl.Boolean(), "true or false")
PROTOCOL = keywords(_protocol, PROTOCOL_TYPE)
STATE = one_of(STATE_TYPE, "a state")
ADDRESS = ValueType("an address", pl.String(), _address)
PORT = ValueType("a port", pl.Int64(), _port)
PORT_OR_NAME = ValueType("a port", pl.String(), _port)
BYTE = whole_number(0xFF, pl.UInt8())
CODE = whole_number(0xFFFF, pl.UInt16())
# Far above any real flow, and low enough for sums of many to fit in 64 bits.
COUNT = ValueType("a count", pl.Int64(), partial(_whole, maximum=1 << 48, dtype=pl.Int64()))
ROUNDED_COUNT = replace(COUNT, parsed_as=pl.Float64())  # Written like 1072.0 or 1.2E+07.
NUMBER = ValueType("a number", pl.Float64(), decimals)
SECONDS = ValueType(
    "a duration", pl.Float64(), lambda column: _within_range(decimals(column), 1 << 32)
)
