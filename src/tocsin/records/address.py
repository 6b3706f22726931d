"""Addresses as 128-bit integers. IPv4 lies in ::ffff:0:0/96, so one column holds both families."""

from collections.abc import Iterable
from functools import lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

import polars as pl

from tocsin.errors import TocsinError

ADDRESS = pl.UInt128()
IPV4_BASE = 0xFFFF << 32
_FEW_PREFIXES = 24  # Beyond this, a search is quicker than a comparison with each.

Prefix = IPv4Network | IPv6Network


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
        inside = (address.is_between(literal(first), literal(last)) for first, last in ranges)
        return pl.any_horizontal(pl.lit(False), *inside)
    firsts, lasts = (pl.Series(bounds, dtype=ADDRESS) for bounds in zip(*ranges, strict=True))

    def search(addresses: pl.Series) -> pl.Series:
        after = firsts.search_sorted(addresses, "right").cast(pl.Int64)
        return (after > 0) & (addresses <= lasts.cum_max().gather(after - 1))

    return address.map_batches(search, pl.Boolean, is_elementwise=True)


def covering(least: int, most: int) -> Prefix | None:
    """The smallest prefix that holds both addresses, if they are of one family."""
    first, last = ip_address(to_text(least)), ip_address(to_text(most))
    if first.version != last.version:
        return None
    return ip_network((first, first.max_prefixlen - (least ^ most).bit_length()), strict=False)
