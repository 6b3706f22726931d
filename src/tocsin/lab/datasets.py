"""Finding the public data sets in a user's folder, and reading and splitting tables."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.encoding import Encoding
from tocsin.features.flow_context import CONTEXT
from tocsin.features.flow_features import flow_features
from tocsin.features.flow_view import ORDER
from tocsin.features.label_leakage import unfit_columns
from tocsin.features.labels import Labelling, check_benign
from tocsin.features.user_data import Data
from tocsin.learning.training import check_classes
from tocsin.sources.format import Reading
from tocsin.sources.inputs import Inputs, each_input
from tocsin.stored import Flags

# Each set's published file names, the preferred one first.
FILES = {
    "Kaggle": ("Train_data.csv",),
    "KDDTrain+": ("KDDTrain+.txt", "KDDTrain+.arff", "KDDTrain+.csv"),
    "KDDTest+": ("KDDTest+.txt", "KDDTest+.arff", "KDDTest+.csv"),
    "KDDTest-21": ("KDDTest-21.txt", "KDDTest-21.arff", "KDDTest-21.csv"),
    "KDD Cup 99": ("kddcup.data_10_percent", "kddcup.data_10_percent_corrected"),
    "corrected": ("corrected",),
    "UNSW-NB15": ("UNSW_NB15_testing-set.csv", "UNSW_NB15_training-set.csv"),
}
_SPLIT_COLUMNS = ("start", "src_ip", "dst_ip")  # Kept to split traffic on. Not features.
_COMPRESSED = re.compile(r"\.(gz|xz|bz2|zst|zip)$")


def find(folder: Path) -> dict[str, Path]:
    """The public data sets anywhere below a folder, compressed or not, in any letter case."""
    if not folder.is_dir():
        raise TocsinError(f"{folder} is not a folder. Name the one that holds the data sets.")
    paths = sorted((path for path in folder.rglob("*") if path.is_file()), reverse=True)
    by_name = {_COMPRESSED.sub("", path.name.lower()): path for path in paths}
    return {
        name: by_name[file.lower()]
        for name, files in FILES.items()
        for file in reversed(files)
        if file.lower() in by_name
    }


def examples(
    inputs: Sequence[str],
    reading: Reading,
    label: str | None,
    benign: Sequence[str],
    as_table: bool,
) -> tuple[pl.DataFrame, Labelling | None]:
    """A table as it is, or traffic as the features that `train` gives each flow."""
    return _examples(Data.open(inputs, reading, label), label, tuple(benign), as_table)


def labelled_examples(
    inputs: Sequence[str],
    reading: Reading,
    label: str | None,
    benign: Sequence[str],
    as_table: bool,
) -> tuple[pl.DataFrame, Labelling]:
    table, labelling = examples(inputs, reading, label, benign, as_table)
    return table, _required(labelling)


def _examples(
    source: Data, label: str | None, benign: tuple[str, ...], as_table: bool, *also: str
) -> tuple[pl.DataFrame, Labelling | None]:
    if as_table or not source.is_traffic:
        table = source.table()
        labelling = Labelling.find(table, label, benign)
        check_benign(table, labelling, benign)
        return table, labelling
    flows = pl.concat(flow_features(CONTEXT, source.flows(), home=())).sort(*ORDER, "label")
    if not flows["label"].count():
        return flows.select(*CONTEXT.meanings), None
    return flows.select(*also, *CONTEXT.meanings, "label"), Labelling("label", benign=benign)


def _required(labelling: Labelling | None, what: str = "input") -> Labelling:
    if labelling is None:
        raise TocsinError(f"The {what} has no label column. Name it with --label.")
    return labelling


@dataclass(frozen=True)
class LabelledTable:
    """The rows of a table that have labels."""

    name: str
    table: pl.DataFrame
    labelling: Labelling
    keep: tuple[str, ...]  # Columns to learn from although they look like leaks.
    skipped: str = ""  # A sentence on the columns that were left out.

    @cached_property
    def types(self) -> pl.Series:
        return self.labelling.types(self.table)

    @cached_property
    def features(self) -> list[str]:
        rest = self.table.drop(self.labelling.columns)
        unfit = unfit_columns(rest.drop(columns.named(rest, it) for it in self.keep), self.types)
        if len(unfit) == rest.width:
            raise TocsinError("No column is left to learn from. --keep COLUMN forces one in.")
        return rest.drop(unfit).columns

    @cached_property
    def hashes(self) -> pl.Series:
        """Equal for rows that a method cannot tell apart, whatever their times and identifiers."""
        return self.table.select(self.features).hash_rows()


@dataclass(frozen=True)
class ColumnSelection:
    """Which columns of an input are labels and features."""

    label: str | None
    benign: tuple[str, ...]
    keep: tuple[str, ...]
    as_table: bool

    def read(self, inputs: Inputs, reading: Reading) -> LabelledTable:
        return self._rows(inputs, Data.open(inputs, reading, self.label), self.as_table)

    def read_with_test(
        self, inputs: Inputs, test: Inputs, reading: Reading
    ) -> tuple[LabelledTable, int]:
        """Both as one table of the features that they share, and its number of training rows."""
        source, other = Data.open(inputs, reading, self.label), Data.open(test, reading)
        as_table = self.as_table or not (source.is_traffic and other.is_traffic)
        known = self._rows(inputs, source, as_table)
        if as_table or self.keep:
            later = other.table()
            label = columns.find(later, known.labelling.column)
            labelling = Labelling.find(later, label, self.benign)
        else:
            other = Data.open(test, reading, self.label) if self.label else other
            later, labelling = _examples(other, self.label, self.benign, as_table=False)
        later, types = _required(labelling, "test input").labelled(later, reading.tally)
        spellings = {name: columns.find(later, name) for name in known.features}
        shared = {name: spelt for name, spelt in spellings.items() if spelt is not None}
        if not shared:
            raise TocsinError(
                f"The test rows have none of the columns {columns.listed([*spellings])}."
            )
        skipped = ""
        if lacking := [name for name in spellings if name not in shared]:
            skipped = (
                f"The tables share {len(shared)} of {len(spellings)} features. Left out "
                f"{columns.listed(lacking)}."
            )
            reading.tally.warn(skipped)
        tested = pl.DataFrame({name: later[spelt] for name, spelt in shared.items()})
        sides = known.table.select(*shared), tested
        Encoding.fit(sides[0]).matrix(tested, reading.tally)  # Refuses words in place of numbers.
        label = known.labelling.column
        table = pl.concat(map(_plain, sides), how="vertical_relaxed")
        table = table.with_columns(pl.concat([known.types, types]).alias(label))
        keep = tuple(name for name in self.keep if columns.find(table, name))
        name = f"{known.name} to {_name_of(test)}"
        return LabelledTable(name, table, Labelling(label), keep, skipped), len(known.types)

    def _rows(self, inputs: Inputs, source: Data, as_table: bool) -> LabelledTable:
        as_table = as_table or bool(self.keep)
        table, found = _examples(source, self.label, self.benign, as_table, *_SPLIT_COLUMNS)
        types = (labelling := _required(found)).types(table)
        source.reading.tally.skip("unlabelled_row", types.null_count())
        check_classes(types.drop_nulls(), labelling)
        return LabelledTable(
            _name_of(inputs), table.filter(types.is_not_null()), labelling, self.keep
        )


def _plain(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))


def _name_of(inputs: Inputs) -> str:
    first, *others = each_input(inputs)
    if not isinstance(first, str | os.PathLike):
        return "table"
    name = Path(_COMPRESSED.sub("", Path(first).name or "input")).stem
    return name + f" and {len(others)} more" * bool(others)


def random_fifth(rows: int, seed: int) -> Flags:
    return np.asarray(np.random.default_rng(seed).permutation(rows) % 5 == 0)


def split(table: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A random 80/20 split into training and test rows."""
    fifth = random_fifth(table.height, seed)
    return table.filter(~fifth), table.filter(fifth)
