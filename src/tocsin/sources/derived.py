"""Expressions for Flow columns that several formats derive in the same way."""

from functools import cache

import numpy as np
import polars as pl

from tocsin.records.address import IPV4_BASE, literal
from tocsin.records.address_text import parse_addresses
from tocsin.records.flow import PROTOCOL, STATE, TcpFlag

ETHERNET_HEADER = 14
MAX_SYN_BYTES = 80  # IP bytes.
SIDES = ("src", "dst")

_FLAG_OF_LETTER = {"E": 0x40, "C": 0x80} | {str(flag.name)[0]: int(flag) for flag in TcpFlag}
_FIN, _SYN, _RST, _ACK = (int(TcpFlag[name]) for name in ("FIN", "SYN", "RST", "ACK"))
_SIDED = ("ip", "port", "packets", "bytes", "payload", "flags", "local")


def protocol_is(*names: str) -> pl.Expr:
    return pl.any_horizontal(pl.col("protocol") == name for name in names)


def state(name: str) -> pl.Expr:
    return pl.lit(name, STATE)


def flags_from_letters(letters: str) -> int:
    """TCP flags from their initials, as in "FSPA" or "...A.R.."."""
    return sum(flag for letter, flag in _FLAG_OF_LETTER.items() if letter in letters.upper())


def is_ipv4() -> pl.Expr:
    return pl.col("src_ip").is_between(literal(IPV4_BASE), literal(IPV4_BASE + 0xFFFFFFFF))


def ip_header() -> pl.Expr:
    return pl.when(is_ipv4()).then(20).otherwise(40)


def protocol_by_family() -> pl.Expr:
    """The protocol, with "icmp6" for IPv6, since some tools say "icmp" for both."""
    is_icmp6 = protocol_is("icmp") & ~is_ipv4()
    return pl.when(is_icmp6).then(pl.lit("icmp6", PROTOCOL)).otherwise("protocol").alias("protocol")


def real_ports() -> pl.Expr:
    """The ports, or null for protocols without any, for which logs write a filler."""
    return pl.when(protocol_is("tcp", "udp", "sctp", "udplite")).then(
        pl.col("src_port", "dst_port")
    )


def total_packets() -> pl.Expr:
    return (pl.col("src_packets") + pl.col("dst_packets")).alias("packets")


def seconds_until(end: str) -> pl.Expr:
    """A duration, from `start` to the time in another column."""
    return ((pl.col(end) - pl.col("start")).dt.total_microseconds() / 1e6).clip(0)


def state_from_flags() -> pl.Expr:
    sent, returned = (pl.col(f"{side}_flags").cast(pl.UInt32) & 31 for side in SIDES)
    return pl.lit(_tcp_states()).gather(sent * 32 + returned)


def zeek_state(of_tcp: pl.Expr, spoke: pl.Expr, answered: pl.Expr) -> pl.Expr:
    """Zeek's `conn_state`. Outside TCP, Zeek's state only says which sides sent anything."""
    return (
        pl.when(protocol_is("tcp"))
        .then(of_tcp)
        .when(protocol_is("icmp", "icmp6", "arp"))
        .then(state("OTH"))
        .when(~answered)
        .then(state("S0"))
        .when(~spoke)
        .then(state("SHR"))
        .when(answered)
        .then(state("SF"))
        .alias("state")
    )


def oriented(flows: pl.LazyFrame) -> pl.LazyFrame:
    """Swap the sides where the direction was a guess and the source has a well-known port."""
    backwards = (
        ~pl.col("direction_known")
        & pl.col("src_port").is_between(1, 1023)
        & (pl.col("dst_port") >= 1024)
    )
    present = flows.collect_schema()
    return flows.with_columns(backwards=backwards).with_columns(
        pl.when("backwards").then(f"{other}_{part}").otherwise(name).alias(name)
        for side, other in (SIDES, SIDES[::-1])
        for part in _SIDED
        if (name := f"{side}_{part}") in present
    )


def is_shared(keys: pl.Series) -> pl.Series:
    """Like `is_duplicated`, but several times faster for hashes with few duplicates."""
    ordered = np.sort(keys.to_numpy())
    return keys.is_in(pl.Series(ordered[1:][ordered[1:] == ordered[:-1]]).implode())


def domain(name: pl.Expr) -> pl.Expr:
    """A name in lower case, without a final dot."""
    return name.str.to_lowercase().str.strip_suffix(".")


def host_of(authority: pl.Expr) -> pl.Expr:
    """An HTTP host, without its port."""
    return domain(authority.str.replace(r"^([^:]*|\[.*\]):\d+$", "${1}"))


def answer_bytes() -> pl.Expr:
    """The size of a list of `answers`. Any but an address is about as long as its text."""
    answer = pl.element()
    size = (
        pl.when(answer.str.contains(r"^[\d.]{7,15}$"))
        .then(4)
        .when(answer.str.contains(r"^[0-9a-f]{0,4}(:[0-9a-f]{0,4}){2,7}$"))
        .then(16)
        .otherwise(answer.str.len_bytes())
    )
    total = pl.col("answers").list.eval(size).list.sum().cast(pl.Int64)
    return (
        pl.when(pl.col("response_code").is_not_null())
        .then(total.fill_null(0))
        .alias("answer_bytes")
    )


def joined_answers() -> pl.Expr:
    """A list of `answers` as the text that a DNS event has."""
    text = pl.col("answers").list.join(",").fill_null("")
    return pl.when(pl.col("response_code").is_not_null()).then(text).alias("answers")


def resolved_names(answers: pl.DataFrame) -> pl.DataFrame:
    """`host_name` events from DNS answers: rows with `time`, `name` and a list of `answers`."""
    each = answers.select("time", "name", "answers").drop_nulls().explode("answers")
    named = each.select("time", "name", address=parse_addresses(each["answers"]))
    return named.drop_nulls().with_columns(origin=pl.lit("dns"))


@cache
def _tcp_states() -> pl.Series:
    states = [_tcp_state(sent, returned) for sent in range(32) for returned in range(32)]
    return pl.Series(states, dtype=STATE)


def _tcp_state(sent: int, returned: int) -> str:
    """Zeek's state, as far as the union of each side's flags can tell it."""
    if sent & (_SYN | _ACK) == _SYN and not returned & _SYN:
        if returned & _RST:
            return "REJ"
        return "RSTOS0" if sent & _RST else "SH" if sent & _FIN else "S0"
    if sent & returned & _FIN:
        return "SF"
    if not sent & _SYN:
        if returned & _RST:
            return "RSTRH"
        return "SHR" if returned & _FIN and not sent else "OTH"
    if not returned:
        return "OTH"
    if (sent | returned) & _RST:
        return "RSTO" if sent & _RST else "RSTR"
    return "S2" if sent & _FIN else "S3" if returned & _FIN else "S1"
