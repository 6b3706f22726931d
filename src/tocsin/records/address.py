"""Addresses as 128-bit integers. IPv4 lies in ::ffff:0:0/96, so one column holds both families."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import polars as pl

from tocsin.errors import TocsinError

ADDRESS = pl.UInt128()
IPV4_BASE = 0xFFFF << 32
_LAST_IPV4 = IPV4_BASE + 2**32 - 1
_FEW_PREFIXES = 24  # Beyond this, a search is quicker than a comparison with each.

Prefix = IPv4Network | IPv6Network

PRIVATE = tuple(
    ip_network(prefix)
    for prefix in (
        "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8",
        "169.254.0.0/16", "fc00::/7", "fe80::/10", "::1/128",
    )
)  # fmt: skip


def to_number(address: str | IPv4Address | IPv6Address) -> int:
    parsed = ip_address(address)
    return int(parsed) | IPV4_BASE if parsed.version == 4 else int(parsed)


def to_text(number: int) -> str:
    address = IPv6Address(number)
    return str(address.ipv4_mapped or address)


def parse_networks(texts: Iterable[str]) -> tuple[Prefix, ...]:
    networks = []
    for text in texts:
        try:
            networks.append(ip_network(str(text).strip(), strict=False))
        except ValueError:
            raise TocsinError(
                f'"{text}" is not an address or a network, such as 192.168.0.0/16.'
            ) from None
    return tuple(networks)


def listed_networks(given: object) -> tuple[Prefix, ...]:
    """The networks of an option such as `home`: one value or several, each of them a comma list."""
    values = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return parse_networks(part for value in values for part in str(value).split(","))


@lru_cache(maxsize=256)  # Polars is slow to make one, and `within` asks for the same ones often.
def literal(number: int) -> pl.Expr:
    return pl.lit(number, ADDRESS)


def within(address: pl.Expr, prefixes: Iterable[Prefix]) -> pl.Expr:
    """Whether each address lies in any of the prefixes."""
    ranges = sorted((to_number(prefix[0]), to_number(prefix[-1])) for prefix in prefixes)
    if len(ranges) <= _FEW_PREFIXES:
        return _compared(address, ranges)
    firsts, lasts = (pl.Series(bounds, dtype=ADDRESS) for bounds in zip(*ranges, strict=True))

    def search(addresses: pl.Series) -> pl.Series:
        after = firsts.search_sorted(addresses, "right").cast(pl.Int64)
        return (after > 0) & (addresses <= lasts.cum_max().gather(after - 1))

    return address.map_batches(search, pl.Boolean, is_elementwise=True)


def _compared(address: pl.Expr, ranges: list[tuple[int, int]]) -> pl.Expr:
    """Most addresses are IPv4, whose 32 bits compare several times as fast as 128."""
    wide = [address.is_between(literal(first), literal(last)) for first, last in ranges]
    is_narrow = [first >= IPV4_BASE and last <= _LAST_IPV4 for first, last in ranges]
    if sum(is_narrow) < 2:
        return pl.any_horizontal(pl.lit(False), *wide)
    low = address.cast(pl.UInt32, wrap_numerical=True)
    as_ipv4 = (
        low.is_between(max(first - IPV4_BASE, 0), min(last, _LAST_IPV4) - IPV4_BASE)
        for first, last in ranges
        if first <= _LAST_IPV4 and last >= IPV4_BASE
    )
    as_ipv6 = (test for test, narrow in zip(wide, is_narrow, strict=True) if not narrow)
    is_ipv4 = address.is_between(literal(IPV4_BASE), literal(_LAST_IPV4))
    return (
        pl.when(is_ipv4)
        .then(pl.any_horizontal(as_ipv4))
        .when(~is_ipv4)
        .then(pl.any_horizontal(pl.lit(False), *as_ipv6))
    )


def covering(lowest: int, highest: int) -> Prefix | None:
    """The smallest prefix that holds both addresses, if they are of one family."""
    first, last = ip_address(to_text(lowest)), ip_address(to_text(highest))
    if first.version != last.version:
        return None
    return ip_network((first, first.max_prefixlen - (lowest ^ highest).bit_length()), strict=False)
