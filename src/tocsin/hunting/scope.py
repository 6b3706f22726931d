"""The stored traffic that a view or query covers: a state directory, hosts and a period."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self, TypeVar

import polars as pl

from tocsin.features.home import is_group
from tocsin.hunting import overview
from tocsin.records.address import PRIVATE, Prefix, parse_networks, within
from tocsin.sources.traffic_filter import TrafficFilter
from tocsin.state.database import StorageError
from tocsin.state.directory import State
from tocsin.state.host_order import near
from tocsin.state.rollups import Rollup

Result = TypeVar("Result")


@dataclass(frozen=True)
class Scope:
    state: State
    asked: TrafficFilter = field(default_factory=TrafficFilter)
    given_home: tuple[Prefix, ...] = ()

    @cached_property
    def home(self) -> tuple[Prefix, ...]:
        """The home networks as given, or else as the directory's runs stored them."""
        if self.given_home or (kept := overview.stored_table(self.state, overview.HOME)) is None:
            return self.given_home or PRIVATE
        return parse_networks(kept.collect()["network"].unique().sort()) or PRIVATE

    def at_home(self, column: str) -> pl.Expr:
        return within(pl.col(column), self.home)

    @property
    def home_places(self) -> list[pl.Expr]:
        return [near([network]) for network in self.home]

    def outside(self, column: str) -> pl.Expr:
        return ~self.at_home(column) & ~is_group(pl.col(column))

    def about(self, *hosts: Prefix) -> Self:
        return replace(self, asked=replace(self.asked, hosts=hosts))

    def ever(self, rollup: Rollup) -> pl.LazyFrame:
        """A rollup's rows for all hosts and times, which prevalence is measured against."""
        return self.state.rollups.scan(rollup)

    def rows(self, rollup: Rollup, *addresses: str) -> pl.LazyFrame:
        """A rollup's rows for the period, with a wanted host in any of the `addresses` columns."""
        rows = self.state.rollups.scan(rollup, self.asked.since, self.asked.until)
        return self.of_hosts(rows, *addresses)

    def of_hosts(self, rows: pl.LazyFrame, *addresses: str) -> pl.LazyFrame:
        if not (hosts := self.asked.hosts):
            return rows
        if "place" in rows.collect_schema():
            rows = rows.filter(near(hosts))
        return rows.filter(self.is_of_hosts(*addresses or ("src_ip", "dst_ip")))

    def is_of_hosts(self, *addresses: str) -> pl.Expr:
        if not (hosts := self.asked.hosts):
            return pl.lit(True)
        return pl.any_horizontal(within(pl.col(side), hosts) for side in addresses)

    @property
    def is_in_period(self) -> pl.Expr:
        return replace(self.asked, hosts=()).keeps(pl.col("first_seen"), pl.col("last_seen"))

    def answer(self, question: Callable[[Self], Result]) -> Result:
        for _ in range(3):
            with suppress(FileNotFoundError):  # The writer merged segments meanwhile.
                return question(self)
        raise StorageError(f"A file is missing from {self.state.path}.")
