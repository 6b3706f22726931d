"""The console's limits on SQL hold even where the engine's own do not."""

from contextlib import closing

import pytest

from tocsin import TocsinError

psutil = pytest.importorskip("psutil")

from tocsin.hunting.sql_worker import QueryLimits, SqlWorkers  # noqa: E402


def children():
    return {it.pid for it in psutil.Process().children()}


def test_a_slow_function_is_stopped(stored):
    before = children()
    slow = "SELECT levenshtein(repeat('a', 900000), repeat('b', 900000))"
    with closing(SqlWorkers(stored, QueryLimits(seconds=2))) as workers:
        with pytest.raises(TocsinError, match="was stopped after 2 s"):
            workers.run(slow)
        assert children() == before


def test_a_huge_value_is_stopped_and_the_next_query_runs(stored):
    before = children()
    with closing(SqlWorkers(stored, QueryLimits(120, megabytes=500, rows=2))) as workers:
        with pytest.raises(TocsinError, match="was stopped at 500 MB"):
            workers.run("SELECT length(repeat('x', 1500000000))")
        assert workers.run("FROM range(3)") == (["range"], [["0"], ["1"]], True)
        with pytest.raises(TocsinError, match=r"^A query is one SELECT"):
            workers.run("DELETE FROM flows")
        ((cell,),) = workers.run("SELECT repeat('x', 1000000)").rows
        assert len(cell) < 3000
    assert children() == before
