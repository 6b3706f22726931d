"""Finds values among a million indicators, at a cost that hardly depends on their number."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from tocsin.intel.indicators import ADDRESS_BITS, BLOCK_SIZES, first_addresses, is_exact
from tocsin.records.address import ADDRESS
from tocsin.records.address_text import parse_addresses
from tocsin.records.flow import TIME

OWN_FEED = "your watchlist"
# What a look-up gives for each indicator that a value matches.
LISTING = pl.Schema(
    {
        "indicator": pl.String(),
        "feed": pl.String(),
        "description": pl.String(),
        "valid_until": TIME,
        "is_exact": pl.Boolean(),
    }
)
_COLUMNS = ("type", "value", "first", "bits", "feed", "description", "valid_until")
_MAX_LABELS = 10  # Of a listed domain that is looked for above a longer name.


class Index:
    """The indicators of one file or folder, in order of their `key`, which is a 64-bit hash."""

    def __init__(self, table: pl.DataFrame) -> None:
        self.table, self._keys = table, table["key"].to_numpy()

    @classmethod
    def of(cls, indicators: pl.DataFrame) -> Self:
        table = indicators.select(_COLUMNS).cast({"feed": pl.Categorical})
        networks = _network_keys(table["first"], table["bits"])
        keys = networks.zip_with(table["type"] == "network", table["value"].hash())
        return cls(table.with_columns(key=keys)[keys.arg_sort()].rechunk())

    def __reduce__(self) -> tuple[Any, ...]:
        """Rebuild the index when it is unpickled, since hashes may differ between machines."""
        return self.of, (self.table,)

    @cached_property
    def types(self) -> set[str]:
        return set(self.table["type"].unique())

    def texts(self, texts: pl.Series) -> pl.DataFrame:
        """The listings of exactly these texts, each with the `position` of its text."""
        return self._listings(texts.hash())

    def addresses(self, addresses: pl.Series) -> pl.DataFrame:
        firsts, reaches, lengths = self._networks
        whole = pl.repeat(ADDRESS_BITS, len(addresses), dtype=pl.UInt8, eager=True)
        found = [self._listings(_network_keys(addresses, whole))]
        if lengths:
            after = firsts.search_sorted(addresses, "right").cast(pl.Int64)
            inside = ((after > 0) & (addresses <= reaches.gather(after - 1))).arg_true()
            for length in lengths if len(inside) else ():
                bits = pl.repeat(length, len(inside), dtype=pl.UInt8, eager=True)
                keys = _network_keys(first_addresses(addresses.gather(inside), bits), bits)
                listings = self._listings(keys)
                found.append(listings.with_columns(position=inside.gather(listings["position"])))
        return pl.concat(found)

    @cached_property
    def _networks(self) -> tuple[pl.Series, pl.Series, list[int]]:
        """The listed prefixes: first addresses, the running maximum of last ones, and lengths."""
        is_wide = (pl.col("bits") < ADDRESS_BITS) & (pl.col("type") == "network")
        wide = self.table["type", "first", "bits"].filter(is_wide).sort("first")
        lasts = wide["first"] + (BLOCK_SIZES.gather(wide["bits"]) - pl.Series([1], dtype=ADDRESS))
        return wide["first"], lasts.cum_max(), wide["bits"].unique().sort().to_list()

    def _listings(self, hashes: pl.Series) -> pl.DataFrame:
        keys = hashes.to_numpy()
        order = np.argsort(keys)  # A search in order stays in the processor's cache.
        starts = self._keys.searchsorted(keys := keys[order])
        is_listed = self._keys.take(starts, mode="clip") == keys
        starts, order = starts[is_listed], order[is_listed]
        counts = self._keys.searchsorted(keys[is_listed], "right") - starts
        rows = np.repeat(starts - counts.cumsum() + counts, counts) + np.arange(counts.sum())
        found: pl.DataFrame = self.table[rows].select(
            pl.col("value").alias("indicator"), "feed", "description", "valid_until"
        )
        return found.with_columns(
            pl.col("feed").cast(pl.String),
            is_exact=is_exact(pl.col("indicator")),
            position=pl.Series(np.repeat(order, counts), dtype=pl.UInt32),
        )


@dataclass(frozen=True, eq=False)
class Intel:
    """All of the user's indicators. A look-up gives a row for each `value` and listing of it."""

    indexes: tuple[Index, ...] = ()  # None is empty.
    versions: tuple[tuple[Path, object], ...] = ()  # Of the files and folders that were read.

    def __bool__(self) -> bool:
        return bool(self.indexes)

    def __or__(self, other: "Intel") -> "Intel":
        return Intel(self.indexes + other.indexes, self.versions + other.versions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Intel) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Intel({self.digest})"

    @cached_property
    def digest(self) -> str:
        """An order-independent hash of the indicators."""
        total = sum(int(index.table["key"].to_numpy().sum()) for index in self.indexes)
        return f"{total % 2**64:016x}"

    def has(self, *types: str) -> bool:
        return any(not index.types.isdisjoint(types) for index in self.indexes)

    def addresses(self, addresses: pl.Series) -> pl.DataFrame:
        values = self._distinct(addresses, "network")
        return _with_values(values, (index.addresses(values) for index in self.indexes))

    def names(self, names: pl.Series) -> pl.DataFrame:
        """A listed domain also matches its subdomains."""
        values = self._distinct(names, "domain")
        longest = rf"(?:^|\.)((?:[^.]*\.){{0,{_MAX_LABELS - 1}}}[^.]*)$"
        rest, found = values.to_frame("name").with_row_index(), []
        for step in range(_MAX_LABELS + 1):
            if rest.is_empty():
                break
            for listings in (index.texts(rest["name"]) for index in self.indexes):
                found.append(listings.with_columns(position=rest["index"][listings["position"]]))
            parent = pl.col("name").str.splitn(".", 2).struct[1]
            rest = rest.with_columns(name=parent).drop_nulls()
            if (
                not step
                and (rest["name"].str.count_matches(".", literal=True) >= _MAX_LABELS).any()
            ):
                rest = rest.with_columns(pl.col("name").str.extract(longest))
        return _with_values(values, found)

    def hosts(self, hosts: pl.Series) -> pl.DataFrame:
        """For texts that may be either names or addresses."""
        values = hosts.drop_nulls().unique()
        is_numeric = values.str.contains(r"^[0-9.]+$|:")
        numeric = self._distinct(values.filter(is_numeric), "network")
        numbers = pl.DataFrame({"text": numeric, "value": parse_addresses(numeric)})
        listed = numbers.join(self.addresses(numbers["value"]), on="value")
        by_name = self.names(values.filter(~is_numeric))
        return by_name.vstack(listed.select(pl.col("text").alias("value"), *LISTING))

    def urls(self, urls: pl.Series) -> pl.DataFrame:
        """URLs are a host and a request target. One listed without a query matches any query."""
        values = self._distinct(urls, "url")
        paths = values.str.splitn("?", 2).struct[0]
        found = (index.texts(texts) for texts in (values, paths) for index in self.indexes)
        return _with_values(values, found).unique(maintain_order=True)

    def fingerprints(self, fingerprints: pl.Series) -> pl.DataFrame:
        values = self._distinct(fingerprints, "fingerprint")
        lower = values.str.to_lowercase()
        return _with_values(values, (index.texts(lower) for index in self.indexes))

    def _distinct(self, values: pl.Series, type: str) -> pl.Series:
        return values.unique().drop_nulls() if self.has(type) else values.clear()


def _network_keys(firsts: pl.Series, bits: pl.Series) -> pl.Series:
    return pl.DataFrame({"first": firsts, "bits": bits}).hash_rows()


def _with_values(values: pl.Series, found: Iterable[pl.DataFrame]) -> pl.DataFrame:
    listings = pl.concat([pl.DataFrame(schema={**LISTING, "position": pl.UInt32()}), *found])
    return listings.drop("position").insert_column(0, values[listings["position"]].alias("value"))
