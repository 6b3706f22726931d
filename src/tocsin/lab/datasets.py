"""Finding the public data sets in a user's folder, and reading and splitting tables."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.each_flow import flow_features
from tocsin.features.flow_context import CONTEXT
from tocsin.features.flow_view import ORDER
from tocsin.features.labels import Labelling, check_benign
from tocsin.features.user_data import Data
from tocsin.sources.format import Reading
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
_COMPRESSED = re.compile(r"\.(gz|xz|bz2|zst|zip)$")


def find(folder: Path) -> dict[str, Path]:
    """The sets that lie anywhere below a folder, compressed or not, in any letter case."""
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
    source = Data.open(inputs, reading, label)
    if as_table or not source.is_traffic:
        table = source.table()
        labelling = Labelling.find(table, label, tuple(benign))
        check_benign(table, labelling, tuple(benign))
        return table, labelling
    flows = pl.concat(flow_features(CONTEXT, source.flows(), home=())).sort(*ORDER, "label")
    if not flows["label"].count():
        return flows.select(*CONTEXT.meanings), None
    return flows.select(*CONTEXT.meanings, "label"), Labelling("label", benign=tuple(benign))


def labelled_examples(
    inputs: Sequence[str],
    reading: Reading,
    label: str | None,
    benign: Sequence[str],
    as_table: bool,
) -> tuple[pl.DataFrame, Labelling]:
    table, labelling = examples(inputs, reading, label, benign, as_table)
    if labelling is None:
        raise TocsinError("The input has no label column. Name it with --label.")
    return table, labelling


def random_fifth(rows: int, seed: int) -> Flags:
    return np.asarray(np.random.default_rng(seed).permutation(rows) % 5 == 0)


def split(table: pl.DataFrame, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """80% and 20%, at random."""
    fifth = random_fifth(table.height, seed)
    return table.filter(~fifth), table.filter(fifth)
