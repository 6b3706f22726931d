"""Build the parts of a finding (episodes, hosts, accounts, selector) from rows of actions."""

from collections.abc import Sequence

import polars as pl

from tocsin.records.address import to_text
from tocsin.records.finding import ACCOUNT, Evidence, Hosts
from tocsin.records.selector import Selector

_MAX_ACCOUNTS, _MAX_PORTS, _MAX_NAME = 5, 50, 80


def episodes(rows: pl.DataFrame, subject: Sequence[str], gap: int) -> pl.DataFrame:
    """Number each subject's runs of activity, which end after `gap` quiet minutes."""
    is_new = (pl.col("minute").diff().over(subject) > gap).fill_null(True)
    return rows.sort(*subject, "minute").with_columns(episode=is_new.cum_sum())


def _by_count(rows: pl.DataFrame, column: str) -> pl.Series:
    totals = rows.drop_nulls(column).group_by(column).agg(pl.sum("count"))
    return totals.sort(-pl.col("count"), column)[column]


def ranked(rows: pl.DataFrame, column: str) -> Hosts:
    return Hosts.of(*map(to_text, _by_count(rows, column)))


def accounts_of(rows: pl.DataFrame) -> tuple[list[str], list[Evidence]]:
    """The accounts, most used first, and an item of evidence for each of the first few."""
    names = _by_count(rows.filter(pl.col("account") != ""), "account").str.head(_MAX_NAME).to_list()
    return names, [Evidence(ACCOUNT, name) for name in names[:_MAX_ACCOUNTS]]


def selector_of(rows: pl.DataFrame, sources: Hosts, targets: Hosts) -> Selector:
    ports = rows["port"].unique().sort()
    are_known = not ports.has_nulls() and len(ports) <= _MAX_PORTS
    return Selector(sources.complete, targets.complete, ports=tuple(ports) if are_known else ())
