from datetime import UTC, datetime
from itertools import product

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tocsin.features.merging import MAX, MIN, SUM, UNION, identities, identity, merge_by_key

EARLY, LATE = (datetime(year, 1, 1, tzinfo=UTC) for year in (1969, 2100))
KEYS = {
    "address": (pl.UInt128, [0, 1, 2**64, 2**128 - 1]),
    "port": (pl.UInt16, [None, 0, 1]),
    "name": (pl.String, [None, "", "a"]),
    "marked": (pl.Boolean, [None, False, True]),
}
VALUES = {
    "count": (pl.UInt32, [None, 0, 1, 70_000], SUM),
    "small": (pl.UInt8, [None, 200], SUM),
    "change": (pl.Int64, [None, -(2**40), 0, 2**55], SUM),
    "first": (pl.Datetime("us", "UTC"), [None, EARLY, LATE], MIN),
    "last": (pl.Int32, [None, -5, 0, 7], MAX),
    "all": (pl.Boolean, [None, False, True], MIN),
    "flags": (pl.UInt8, [None, 0, 2, 0x90], UNION),
    "bits": (pl.UInt64, [None, 1, 2**59, 2**63], UNION),
    "least_address": (pl.UInt128, [None, 7, 2**63, 2**100], MIN),
    "score": (pl.Float64, [None, -0.5, 0.25], MAX),
    "own": (pl.Int64, [1, 2, 3], pl.Expr.product),
}
COLUMNS = KEYS | VALUES
ROWS = st.lists(st.tuples(*(st.sampled_from(it[1]) for it in COLUMNS.values())), max_size=30)


@settings(max_examples=80, derandomize=True, deadline=None)
@given(ROWS, st.lists(st.sampled_from(list(KEYS)), min_size=1, unique=True), st.integers(0, 30))
def test_rows_merge_as_polars_groups_them(rows, keys, cut):
    whole = pl.DataFrame(rows, {name: it[0] for name, it in COLUMNS.items()}, orient="row")
    merges = {name: it[2] for name, it in VALUES.items()}
    groups = whole.group_by(keys, maintain_order=True)
    expected = groups.agg(how(pl.col(name)) for name, how in merges.items())
    assert_frame_equal(merge_by_key(whole[:cut].vstack(whole[cut:]), keys, merges), expected)


@pytest.mark.parametrize("in_query", [False, True])
def test_keys_that_differ_little_or_only_in_order_have_their_own_identities(in_query):
    addresses = [0, *(1 << bit for bit in range(0, 128, 4)), *range(2**48, 2**48 + 20)]
    small, marks = [None, 0, 1, 2], [None, False, True]
    rows = pl.DataFrame(
        list(product(set(addresses), set(addresses), small, small, marks, marks)),
        dict(zip("abcdef", [pl.UInt128] * 2 + [pl.UInt16] * 2 + [pl.Boolean] * 2, strict=True)),
        orient="row",
    )
    numbers = rows.select(identity(rows.columns)) if in_query else identities(rows, rows.columns)
    assert numbers.n_unique() == rows.height
