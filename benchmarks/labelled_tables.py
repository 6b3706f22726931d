"""The training rows of five families of public table, for the studies of the default method.

No official test set is read here. UNSW-NB15 has one file, so a fixed fifth of it is set aside.
"""

from pathlib import Path

import polars as pl

from tocsin.features.label_leakage import unfit_columns
from tocsin.features.labels import Labelling
from tocsin.lab.datasets import random_fifth
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.plain.tables import read_table

FILES = {
    "NSL-KDD": "KDDTrain+.txt*",
    "KDD Cup 99": "kddcup.data_10_percent*",
    "UNSW-NB15": "UNSW_NB15_testing-set.csv*",
    "NF-BoT-IoT": "botiot*.csv*",
    "CIC-IDS2017": "cicids2017*.csv*",
}


def training_rows(folder: Path, family: str) -> pl.DataFrame:
    """The features that `train` would use, and each row's type as `label`."""
    table = read_table(min(folder.rglob(FILES[family])), Reading())
    if family == "UNSW-NB15":
        table = table.filter(~random_fifth(table.height, seed=0))
    labelling = Labelling.find(table)
    assert labelling is not None
    features, types = labelling.labelled(table, Tally())
    return features.drop(unfit_columns(features, types)).with_columns(label=types)
