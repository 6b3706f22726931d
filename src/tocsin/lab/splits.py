"""Train/test splits of a labelled table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.adaptation.time_order import sortable, time_column
from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.encoding import is_encodable
from tocsin.features.labels import ATTACK, BENIGN
from tocsin.lab.datasets import LabelledTable, random_fifth
from tocsin.records.wording import counted
from tocsin.stored import Flags, Integers

DEFAULT = "dedup"
NAMES = "dedup, random, time[:COLUMN], group:COLUMN, attack-type or k-fold[:K]"
_FOLDS, _MAX_FOLDS, _TYPE_FOLDS = 5, 100, 4
_TEST_SHARE = 0.2


class Fold(NamedTuple):
    training: Integers  # Row positions.
    test: Integers


@dataclass(frozen=True)
class Split:
    name: str
    description: str  # Of the test rows.
    folds: Callable[[int], list[Fold]]  # Given a seed.
    units: Integers  # For each row. Those of one unit are not independent.
    column: str | None = None  # The column split on, which is then not a feature.
    skipped: str = ""  # A sentence on the rows that it leaves out.


def split_named(name: str, rows: LabelledTable) -> Split:
    kind, _, argument = name.partition(":")
    kind, splitter = kind.strip().lower().replace("kfold", "k-fold"), _Splitter(name, rows)
    plain = {"dedup": splitter.dedup, "random": splitter.random, "attack-type": splitter.by_type}
    if kind in plain and not argument:
        return plain[kind]()
    if kind == "time":
        return splitter.by_time(argument)
    if kind == "group" and argument:
        return splitter.by_group(argument)
    if kind == "k-fold":
        return splitter.k_fold(argument)
    raise TocsinError(f'There is no split "{name}". Try {NAMES}.')


def given_split(training_rows: int, all_rows: int) -> Split:
    """For a table that has the test rows after the training rows."""
    each = np.arange(all_rows)
    fold = Fold(each[:training_rows], each[training_rows:])
    return Split("test", "Test rows are those of --test.", lambda _: [fold], each)


@dataclass(frozen=True)
class _Splitter:
    name: str
    rows: LabelledTable

    def random(self) -> Split:
        def folds(seed: int) -> list[Fold]:
            return [_fold(random_fifth(len(self._all_rows), seed))]

        return Split(
            self.name, "Test rows are a random fifth, which flatters.", folds, self._all_rows
        )

    def dedup(self) -> Split:
        def folds(seed: int) -> list[Fold]:
            return [_fold(self._stratified_folds(_FOLDS, seed) == 0, self._distinct)]

        return self._of_distinct("Test rows are a random fifth of the distinct rows.", folds)

    def k_fold(self, argument: str) -> Split:
        count = int(argument) if argument.isdecimal() and len(argument) < 9 else 0
        if not 2 <= (count := count if argument else _FOLDS) <= _MAX_FOLDS:
            raise TocsinError(f'k-fold takes 2 to {_MAX_FOLDS} folds, not "{argument}".')

        def folds(seed: int) -> list[Fold]:
            fold_of = self._stratified_folds(count, seed)
            return [_fold(fold_of == number, self._distinct) for number in range(count)]

        return self._of_distinct(f"The distinct rows are tested in {count} folds.", folds)

    def by_type(self) -> Split:
        types = self.rows.types.rename("type")
        counts = types.filter(self._distinct).value_counts()
        by_size = counts.sort("count", "type", descending=True)["type"].to_list()
        if len(by_size := [it for it in by_size if it not in (BENIGN, ATTACK)]) < 2:
            raise TocsinError("--split attack-type needs labels that name two or more types.")
        count = min(len(by_size), _TYPE_FOLDS)
        unseen = [types.is_in(by_size[number::count]).to_numpy() for number in range(count)]

        def folds(seed: int) -> list[Fold]:
            fold_of = self._stratified_folds(_TYPE_FOLDS, seed)
            return [_fold(its | (fold_of == at), self._distinct) for at, its in enumerate(unseen)]

        description = (
            f"Each of {count} folds holds out whole attack types, and a quarter of the other "
            "distinct rows."
        )
        return self._of_distinct(description, folds)

    def by_time(self, argument: str) -> Split:
        table = self.rows.table
        column = columns.named(table, argument) if argument else time_column(table)
        if column is None:
            raise TocsinError("No column looks like a time. Name one, as in --split time:COLUMN.")
        if not is_encodable(table[column]) or (times := sortable(table[column])) is None:
            raise TocsinError(f'The times in "{column}" cannot be read. Write them as ISO 8601.')
        known = (table[column].is_not_null() & times.is_not_null()).to_numpy()
        places = times.rank("min").fill_null(0).to_numpy()
        first_test = (
            np.quantile(places[known], 1 - _TEST_SHARE, method="higher") if known.any() else 0
        )
        fold, lacking = _fold(places >= first_test, known), int((~known).sum())
        description = f'Test rows are the last fifth by "{column}".'
        skipped = f"Left out {lacking:,} rows without a time." * (lacking > 0)
        return Split(self.name, description, lambda _: [fold], self._all_rows, column, skipped)

    def by_group(self, argument: str) -> Split:
        column = columns.named(self.rows.table, argument)
        groups = _codes(self.rows.table[column])
        sizes = np.bincount(groups)
        has_attacks = np.bincount(groups, (self.rows.types != BENIGN).to_numpy()) > 0

        def folds(seed: int) -> list[Fold]:
            tested = np.zeros(len(sizes), bool)
            for kind in (has_attacks, ~has_attacks):  # So that both sides get some of each.
                order = np.random.default_rng(seed).permutation(np.flatnonzero(kind))
                before = sizes[order].cumsum() - sizes[order]
                tested[order[:-1][before[:-1] < _TEST_SHARE * sizes[order].sum()]] = True
            return [_fold(tested[groups])]

        description = (
            f'Test rows are whole groups of "{column}", of which there are {len(sizes):,}, making '
            "a fifth or more. Intervals resample groups."
        )
        return Split(self.name, description, folds, groups, column)

    def _of_distinct(self, description: str, folds: Callable[[int], list[Fold]]) -> Split:
        duplicates = int((~self._distinct).sum())
        skipped = f"Left out {counted(duplicates, 'duplicate row')}." * (duplicates > 0)
        return Split(self.name, description, folds, self._all_rows, skipped=skipped)

    def _stratified_folds(self, count: int, seed: int) -> Integers:
        """Each row's fold, stratified by type. Rows with equal features share a fold."""
        firsts = np.flatnonzero(self.rows.hashes.is_first_distinct().to_numpy())
        shuffled = np.random.default_rng(seed).permutation(firsts)
        by_type = shuffled[np.argsort(_codes(self.rows.types)[shuffled], kind="stable")]
        alike, parts = _codes(self.rows.hashes), np.zeros(len(firsts), np.int64)
        parts[alike[by_type]] = (np.arange(len(firsts)) + seed + 1) % count
        return parts[alike]

    @cached_property
    def _all_rows(self) -> Integers:
        return np.arange(len(self.rows.types))

    @cached_property
    def _distinct(self) -> Flags:
        pairs = pl.DataFrame({"features": self.rows.hashes, "type": self.rows.types})
        return pairs.to_struct().is_first_distinct().to_numpy()


def _fold(is_test: Flags, used: Flags | bool = True) -> Fold:
    return Fold(np.flatnonzero(~is_test & used), np.flatnonzero(is_test & used))


def _codes(values: pl.Series) -> Integers:
    """Integer codes from 0, in order of first appearance. Missing values share one."""
    first = values.to_frame("value").with_row_index().select(pl.col("index").min().over("value"))
    return (first.to_series().rank("dense").cast(pl.Int64) - 1).to_numpy()
