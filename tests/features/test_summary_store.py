from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import ip_network
from threading import Lock

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from tocsin.features.merging import SUM
from tocsin.features.summary import Summary, gather
from tocsin.features.summary_store import LocalStore
from tocsin.features.web_requests import WEB_REQUESTS
from tocsin.parallel import all_in_parallel, in_parallel
from tocsin.records.address import within
from tocsin.records.batch import Batch
from tocsin.records.events.login import LOGIN

SCHEMA = {
    "host": pl.UInt128,
    "name": pl.String,
    "kind": pl.Enum(["a", "b"]),
    "time": pl.Datetime("us", "UTC"),
    "share": pl.Float64,
    "amount": pl.Int64,
}
KEYS = tuple(SCHEMA)[:-1]
AMOUNTS = Summary("amounts", lambda _: pl.LazyFrame(schema=SCHEMA), KEYS, {"amount": SUM}, "host")


def part(first_host, amount, name=None, kind=None, time=None, share=None):
    rows = [(first_host + n, name, kind, time, share, amount) for n in range(300)]
    return pl.DataFrame(rows, SCHEMA, orient="row")


@pytest.mark.parametrize("threads", [1, 3])
def test_spilled_rows_come_back_whole_however_their_values_grow_and_shrink(threads):
    noon = datetime(2024, 1, 1, 12, tzinfo=UTC)
    parts = [
        part(0, 1),
        part(0, -100, "a name", "b", noon, 0.1),
        part(2**64, 2**62),
        part(2**128 - 300, -(2**62), share=1e-300),
        part(0, None),
        part(0, 127),
    ] * 5
    parts = [rows.with_columns(pl.col("amount") // 8) for rows in parts]
    with LocalStore([AMOUNTS], rows_in_memory=250, threads=threads) as store:
        list(in_parallel(lambda rows: store.add_rows(AMOUNTS, rows), parts, threads))
        groups = list(store.map(lambda shard: shard[AMOUNTS].collect()))
        assert gather(store, lambda it: it.unmerged(AMOUNTS).select(pl.len())).sum().item() == 9_000
    assert len(groups) > 10
    expected = AMOUNTS.merge(pl.concat(parts))
    assert_frame_equal(pl.concat(groups), expected, check_row_order=False, check_exact=True)


def test_rows_that_repeat_are_merged_and_never_spill():
    with LocalStore([AMOUNTS], rows_in_memory=1_000) as store:
        for _ in range(50):
            store.add_rows(AMOUNTS, part(0, 1))
        (rows,) = store.map(lambda shard: shard.unmerged(AMOUNTS).collect())
    assert rows.height <= 1_000
    assert rows["amount"].sum() == 50 * 300


@pytest.mark.parametrize("hosts", [[7], [0, 126, 127, 2**64 + 5], [2**128 - 1]])
def test_work_on_a_few_hosts_sees_all_their_rows_and_skips_most_others(hosts):
    parts = [part(0, 1), part(2**64, 2), part(2**128 - 300, 3), part(0, 4).head(200)]
    only = pl.Series(hosts, dtype=pl.UInt128)
    with LocalStore([AMOUNTS], rows_in_memory=250) as store:
        for rows in parts:
            store.add_rows(AMOUNTS, rows)
        seen = pl.concat(store.map(lambda shard: shard.unmerged(AMOUNTS).collect(), only))
    is_wanted = pl.col("host").is_in(only.implode())
    assert_frame_equal(
        seen.filter(is_wanted), pl.concat(parts).filter(is_wanted), check_row_order=False
    )
    assert seen.height < 100


def test_a_login_over_http_is_summarised_in_a_batch_without_its_request():
    login = {"time": [datetime(2024, 1, 1, tzinfo=UTC)], "protocol": "http", "success": False}
    batch = Batch(events={LOGIN: LOGIN.conform(pl.DataFrame(login))})
    assert WEB_REQUESTS.rows(batch).collect()["success"].to_list() == [False]


@pytest.mark.parametrize(("tables", "groups"), [(3, 1), (4, 3)])
def test_tables_that_fit_together_are_judged_in_one_pass(tables, groups):
    summaries = [replace(AMOUNTS, name=f"amounts {n}") for n in range(tables)]
    with LocalStore(summaries, rows_in_memory=300) as store:
        for summary in summaries:
            store.add_rows(summary, part(0, 1))
        assert len(list(store.map(lambda _: None))) == groups


def test_callers_that_map_at_once_share_the_threads():
    lock, at_work, peaks = Lock(), set(), []

    def work(shard):
        with lock:
            at_work.add(shard)
            peaks.append(len(at_work))
        shard[AMOUNTS].collect()
        with lock:
            at_work.remove(shard)

    with LocalStore([AMOUNTS], rows_in_memory=50, threads=2) as store:
        store.add_rows(AMOUNTS, part(0, 1))
        all_in_parallel(lambda _: list(store.map(work)), range(4), 4)
    assert max(peaks) <= 2


@pytest.mark.parametrize("threads", [1, 2])
def test_work_on_a_shard_may_ask_the_whole_store(threads):
    with LocalStore([AMOUNTS], rows_in_memory=200, threads=threads) as store:
        store.add_rows(AMOUNTS, part(0, 1))
        heights = store.map(lambda _: gather(store, lambda shard: shard[AMOUNTS]).height)
        assert set(heights) == {300}


EXTREMES = {
    "address": (pl.UInt128, [0, 2**48 - 1, 2**64, 2**128 - 1]),
    "name": (pl.String, ["", "a", "é" * 40]),
    "word": (pl.Categorical, ["", "ssl"]),
    "raw": (pl.Binary, [b"", b"\xff\0"]),
    "kind": (pl.Enum(["a", "b"]), ["a", "b"]),
    "is_set": (pl.Boolean, [False, True]),
    "small": (pl.Int8, [-128, 0, 127]),
    "port": (pl.UInt16, [0, 65_535]),
    "minute": (pl.Int32, [-1, 2**31 - 1]),
    "change": (pl.Int64, [-(2**63), -1, 2**63 - 1]),
    "bits": (pl.UInt64, [1, 2**64 - 1]),
    "share": (pl.Float32, [-0.5, 0.0, float("inf"), float("nan")]),
    "time": (pl.Datetime("us", "UTC"), [datetime(it, 1, 1, tzinfo=UTC) for it in (1969, 2100)]),
    "nothing": (pl.Null, []),
}
ROW = st.tuples(st.integers(0, 200), *(st.sampled_from([None, *it[1]]) for it in EXTREMES.values()))
ROW_TYPES = {"host": pl.UInt32} | {name: it[0] for name, it in EXTREMES.items()}
ANYTHING = Summary("anything", lambda _: pl.LazyFrame(schema=ROW_TYPES), (), {}, "host")
QUERIES = [
    lambda rows: rows,
    lambda rows: rows.filter(pl.col("is_set")).select("name", "address", "share"),
    lambda rows: rows.filter(pl.col("name") == "a", pl.col("port").is_null()).drop("port"),
    lambda rows: rows.filter(pl.col("word") == "absent"),
    lambda rows: rows.filter(within(pl.col("address"), MANY_NETWORKS)),
]
MANY_NETWORKS = [ip_network(f"{n}.0.0.0/8") for n in range(220, 256)]


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.lists(ROW, min_size=1, max_size=12), min_size=1, max_size=4))
def test_queries_on_packed_rows_of_any_type_give_what_they_give_on_a_frame(parts):
    parts = [pl.DataFrame(rows, ROW_TYPES, orient="row") for rows in parts]
    with LocalStore([ANYTHING], rows_in_memory=1) as store:
        for rows in parts:
            store.add_rows(ANYTHING, rows)
        shards = [it.unmerged(ANYTHING) for it in store.map(lambda shard: shard)]
        for query in QUERIES:
            found = pl.concat(query(rows).collect() for rows in shards)
            assert_frame_equal(found, query(pl.concat(parts)), check_row_order=False)
        for rows in shards:
            assert_frame_equal(rows.head(2).collect(), rows.collect().head(2))
            assert rows.select(pl.len()).collect().item() == rows.collect().height
