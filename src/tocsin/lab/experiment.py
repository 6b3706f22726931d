"""Training and testing methods on one table, under one split."""

import time
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.labels import BENIGN
from tocsin.lab.datasets import LabelledTable
from tocsin.lab.importance import importance
from tocsin.lab.journal import Journal, Result, fingerprint
from tocsin.lab.splits import Fold, Split
from tocsin.learning import archive
from tocsin.learning.classifier import Classifier, own_verdicts
from tocsin.learning.metrics import outcomes_of
from tocsin.learning.outcomes import Outcomes
from tocsin.learning.training import MIN_BENIGN_ROWS, Training, fit_table
from tocsin.outputs.evaluation_report import with_curves
from tocsin.records.tally import Tally
from tocsin.stored import Integers

_SHARES = (1 / 64, 1 / 16, 1 / 4)  # Of the training rows, for learning curves.
_WARM_UP_ROWS = 64
_JOURNALLED = ("is_attack", "is_unseen", "scores", "flagged", "own_flagged", "categories")


@dataclass(frozen=True)
class Experiment:
    rows: LabelledTable
    split: Split
    methods: Mapping[str, Training]  # By the name to show. The seed is set for each run.
    seeds: int
    journal: Journal
    with_importance: bool = False

    @property
    def title(self) -> str:
        return f"{self.rows.name}, {self.split.name}"

    @cached_property
    def folds(self) -> list[list[Fold]]:
        """For each seed."""
        return [self.split.folds(seed) for seed in range(self.seeds)]

    def check(self) -> None:
        """Fail before any trial, not in the middle of a long study."""
        is_benign = (self.rows.types == BENIGN).to_numpy()
        needs_attacks = any(not training.chosen.one_class for training in self.methods.values())
        for fold in (fold for folds in self.folds for fold in folds):
            benign = int(is_benign[fold.training].sum())
            if not len(fold.test):
                lack = "no test row"
            elif benign < MIN_BENIGN_ROWS:
                lack = f"{benign} benign rows to train on, and it takes {MIN_BENIGN_ROWS}"
            elif needs_attacks and benign == len(fold.training):
                lack = "no attack to train on, and a method needs labelled attacks"
            else:
                continue
            raise TocsinError(f"The split {self.split.name} of {self.rows.name} leaves {lack}.")

    @cached_property
    def overlap(self) -> float:
        """The share of test rows whose features are exactly those of a training row."""
        hashes = (
            self.rows.table.select(self.rows.features)
            .drop(self._split_features)
            .hash_rows()
            .to_numpy()
        )
        every = (fold for folds in self.folds for fold in folds)
        seen = [np.isin(hashes[fold.test], hashes[fold.training]) for fold in every]
        return float(np.concatenate(seen).mean())

    def trials(self, method: str) -> list[list[tuple[Result, Outcomes]]]:
        """For each seed and fold, the evaluation and the outcome of each row."""
        return [
            [self._trial(method, seed, number) for number in range(len(folds))]
            for seed, folds in enumerate(self.folds)
        ]

    def learning_curve(self, method: str) -> Sequence[Result]:
        """The first run again, on growing shares of its training rows."""
        benign = int((self.rows.types[self.folds[0][0].training] == BENIGN).sum())
        enough = max(2 / self.methods[method].max_fpr + 2, MIN_BENIGN_ROWS)
        return [
            self._trial(method, 0, 0, share)[0] for share in _SHARES if share * benign >= enough
        ]

    @cached_property
    def _split_features(self) -> list[str]:
        """The feature split on. It is dropped, since each of its test values would be new."""
        kept = [columns.named(self.rows.table, name) for name in self.rows.keep]
        return [it for it in self.rows.features if it == self.split.column and it not in kept]

    @cached_property
    def _inputs(self) -> object:
        rows = self.rows
        return fingerprint(rows.table), rows.labelling, rows.keep, self.split.name

    def _trial(
        self, method: str, seed: int, number: int, share: float = 1
    ) -> tuple[Result, Outcomes]:
        training, fold = replace(self.methods[method], seed=seed), self.folds[seed][number]
        task = f"Training {training.method}, seed {seed}"
        task += f", fold {number + 1}" * (len(self.folds[seed]) > 1)
        task += f", on {share:.1%} of the rows" * (share < 1)
        inputs = (
            self._inputs,
            len(fold.test),
            training.max_fpr,
            training.threads,
            self.with_importance,
        )
        # An outside estimator's code may have changed, so its trials are not kept.
        measure = partial(self._measure, training, fold, share)
        result = self.journal.result(task, inputs, measure, keep=training.outside is None)
        outcomes = _unpacked(result.pop("outcomes"), self.split.units[fold.test])
        return result | {"seed": seed, "fold": number}, outcomes

    def _measure(self, training: Training, fold: Fold, share: float) -> Result:
        rows = self.rows
        place = pl.int_range(pl.len()).shuffle(training.seed) < share * pl.len()
        chosen = rows.types[fold.training].to_frame("type").select(place.over("type")).to_series()
        table = rows.table.drop(self._split_features)
        train_rows, test_rows = table[fold.training].filter(chosen), table[fold.test]
        train_types, types = rows.types[fold.training].filter(chosen), rows.types[fold.test]
        start = time.perf_counter()
        classifier = fit_table(train_rows, rows.labelling, training, Tally(), rows.keep)
        train_seconds = time.perf_counter() - start
        threads = 1 if training.outside else training.threads  # It may not be safe for threads.
        classifier.score(test_rows.head(_WARM_UP_ROWS))
        start = time.perf_counter()
        scored = classifier.score(test_rows, threads)
        rows_per_second = test_rows.height / (time.perf_counter() - start)
        # The same types count as unseen for every method, also for one that learns no attack.
        judged = replace(
            classifier, trained_on=dict(train_types.rename("type").value_counts().rows())
        )
        matrix, is_attack = classifier.encoding.matrix(test_rows), (types != BENIGN).to_numpy()
        outcomes = replace(
            outcomes_of(judged, scored, types),
            own_flagged=own_verdicts(classifier, matrix, threads),
        )
        result = with_curves(judged, scored, types) | outcomes.figures()
        if self.with_importance and share == 1:
            result["importance"] = importance(classifier, matrix, is_attack, training.seed)
        return result | {
            "training_rows": train_rows.height,
            "doubted_rows": judged.trained_on[BENIGN] - classifier.trained_on[BENIGN],
            "left_out": classifier.left_out,
            "train_seconds": train_seconds,
            "rows_per_second": rows_per_second,
            "model_bytes": None if training.outside else _size(classifier),
            "outcomes": _packed(outcomes),
        }


def _size(classifier: Classifier) -> int:
    with TemporaryDirectory() as folder:
        archive.write(classifier, path := Path(folder, "model"))
        return path.stat().st_size


def _packed(outcomes: Outcomes) -> str:
    """As text, for the journal."""
    arrays = {
        name: it for name, it in vars(outcomes).items() if name in _JOURNALLED and it is not None
    }
    np.savez_compressed(file := BytesIO(), **arrays)
    return b64encode(file.getvalue()).decode()


def _unpacked(text: str, units: Integers) -> Outcomes:
    with np.load(BytesIO(b64decode(text)), allow_pickle=False) as arrays:
        return Outcomes(**{name: arrays.get(name) for name in _JOURNALLED}, units=units)
