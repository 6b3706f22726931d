"""Each hashed group-by and join against Polars' own."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tocsin.features.grouping import (
    Grouping,
    count_by,
    distinct,
    frequent,
    left_join,
    of_each_value,
)
from tocsin.features.merging import MAX, MIN
from tocsin.features.periodicity import periodicity
from tocsin.records.address import ADDRESS

KEYS = ("address", "name", "port")


@pytest.fixture(params=[0, 1, 5_000])
def rows(request):
    random, height = np.random.default_rng(0), request.param

    def drawn(values, dtype):
        return pl.Series(values, dtype=dtype).gather(random.integers(len(values), size=height))

    return pl.DataFrame(
        {
            "address": drawn([None, 1, 2**64 + 1, 2**127 + 1, *range(2, 30)], ADDRESS),
            "name": drawn([None, "", "a", "a.example", "b" * 40], pl.String),
            "port": drawn([None, 0, 80, 65_535], pl.UInt16),
            "count": drawn([0, 1, 7, 2**32 - 1], pl.UInt32),
            "signed": drawn([-5, -1, 0, 3], pl.Int32),
        }
    )


def test_aggregates_are_those_of_polars(rows):
    groups, signed = Grouping.by(rows, *KEYS), rows["signed"]
    found = groups.first(rows[KEYS]).with_columns(
        size=groups.sizes(),
        sum=groups.sum(rows["count"]),
        min=groups.min(signed),
        max=groups.max(signed),
        union=groups.union(rows["count"]),
        distinct=groups.n_unique(signed),
    )
    expected = rows.group_by(KEYS, maintain_order=True).agg(
        size=pl.len(),
        sum=pl.col("count").cast(pl.Int64).sum(),
        min=pl.min("signed"),
        max=pl.max("signed"),
        union=pl.col("count").bitwise_or(),
        distinct=pl.n_unique("signed"),
    )
    assert_frame_equal(found, expected, check_dtypes=False, check_exact=True)


def test_text_and_addresses_merge_as_in_polars(rows):
    groups = Grouping.by(rows, "port", "count", "signed")
    found = pl.DataFrame(groups.merge(rows, {"address": MIN, "name": MAX}))
    by_key = rows.group_by("port", "count", "signed", maintain_order=True)
    assert_frame_equal(found, by_key.agg(pl.min("address"), pl.max("name"))[found.columns])


def test_rows_are_placed_and_ordered_within_their_groups(rows):
    groups = Grouping.by(rows, "address")
    places = rows.select(pl.int_range(pl.len()).over("address")).to_series()
    order, bounds = groups.order()
    assert groups.places().tolist() == places.to_list()
    assert order.tolist() == groups.of_row.argsort(kind="stable").tolist()
    assert np.diff(bounds).tolist() == groups.sizes().tolist()


def test_joins_and_counts_are_those_of_polars(rows):
    keys = ["address", "port"]
    table = count_by(rows.head(60), keys, "names", of="name")
    by_key = rows.head(60).group_by(keys, maintain_order=True)
    assert_frame_equal(table, by_key.agg(names=pl.n_unique("name")))
    assert_frame_equal(distinct(rows), rows.unique(maintain_order=True))
    for right in (table, table.clear()):
        expected = rows.join(right, keys, "left", nulls_equal=True, maintain_order="left")
        assert_frame_equal(left_join(rows, right, keys), expected)
    length = pl.col("name").str.len_chars()
    assert_frame_equal(of_each_value(rows, ["name"], n=length), rows.with_columns(n=length))


def test_the_first_cut_keeps_every_key_that_reaches_the_minimum(rows):
    rows = rows.with_row_index().with_columns(one=1)
    kept = set(frequent(rows, KEYS, "one", 12)["index"])
    assert set(rows.filter(pl.len().over(KEYS) >= 12)["index"]) <= kept
    assert len(kept) <= rows.height // 2


@pytest.mark.parametrize("seed", range(5))
def test_periodicity_is_that_of_each_channel_s_gaps(seed):
    random = np.random.default_rng(seed)
    gaps = {n: pl.Series(random.integers(121, 121 + 10**n, 5 + 3 * n + seed)) for n in range(4)}
    starts = [(n, time) for n, own in gaps.items() for time in (0, *own.cum_sum())]
    contacts = pl.DataFrame(
        [(n, 29_000_000 + time // 60, 1 << time % 60) for n, time in starts],
        {"channel": pl.UInt64, "minute": pl.Int32, "seconds": pl.UInt64},
        orient="row",
    )
    found = periodicity(contacts.sample(fraction=1, shuffle=True, seed=seed), min_calls=2)
    assert found.height == len(gaps)
    for row in found.iter_rows(named=True):
        own = gaps[row["channel"]]
        in_step = own.filter(own <= 3 * own.median())
        assert (row["period"], row["gaps"]) == (own.median(), own.to_list())
        assert (row["calls"], row["steady"]) == (len(in_step), in_step.sum())
        assert row["jitter"] == max(own.quantile(0.75) - own.quantile(0.25) - 1, 0) / own.median()
