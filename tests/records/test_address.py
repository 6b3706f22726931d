from ipaddress import ip_network

import polars as pl
import pytest

from tocsin.records.address import ADDRESS, to_number, within

FEW = ["10.0.0.0/8", "224.0.0.0/3", "0.0.0.0/32", "fc00::/7", "::1/128"]


@pytest.mark.parametrize(
    "texts",
    [
        FEW[:1],
        FEW[:3],
        FEW[3:],
        FEW,
        [*FEW, "::/64"],
        [*FEW, *(f"192.0.{n}.0/24" for n in range(0, 60, 2))],
    ],
    ids=["one", "IPv4", "IPv6", "both", "around all of IPv4", "many"],
)
def test_addresses_at_the_edges_of_prefixes(texts):
    prefixes = [ip_network(text) for text in texts]
    ranges = [(to_number(prefix[0]), to_number(prefix[-1])) for prefix in prefixes]
    edges = [edge + step for span in ranges for edge in span for step in (-1, 0, 1)]
    # The last 32 bits of an IPv6 address may spell an IPv4 address that is inside.
    numbers = [n % 2**128 for n in edges] + [2**100 + n % 2**32 for n in edges]
    addresses = pl.DataFrame({"address": pl.Series(numbers, dtype=ADDRESS)})
    found = addresses.select(within(pl.col("address"), prefixes)).to_series()
    assert found.to_list() == [any(a <= n <= b for a, b in ranges) for n in numbers]
