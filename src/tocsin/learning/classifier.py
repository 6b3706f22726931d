"""A fitted method with its encoding and calibration, ready to score the rows of a table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tocsin.features import columns
from tocsin.features.encoding import Encoding
from tocsin.features.labels import ATTACK, BENIGN, Labelling
from tocsin.learning.calibration import Calibration
from tocsin.learning.scorers.base import Scorer
from tocsin.parallel import in_parallel
from tocsin.records.tally import Tally
from tocsin.stored import Array, Doubles, Flags, Stored, require

CHUNK_ROWS = 2048  # Keeps each step's intermediate results in the processor's cache.
HARDENED = " hardened by "  # In a method's name, before its defences.


@dataclass(frozen=True)
class Classifier(Stored, kind="classifier"):
    method: str
    encoding: Encoding
    scorer: Scorer
    calibration: Calibration
    max_fpr: float
    trained_on: dict[str, int]  # Rows of `benign` and of each attack type.
    left_out: dict[str, str]  # Columns that were not used as features, and why.
    labelling: Labelling | None = None
    recall: float | None = None  # At the threshold, on the attacks held out of training.
    held_out_attacks: int = 0  # If none could be spared, `recall` is on those that it learned from.
    losses: Doubles | None = None  # Of a network: training and validation loss, for each epoch.

    def __post_init__(self) -> None:
        require(0 < self.max_fpr < 1, "the false-positive rate is out of range")
        require(self.losses is None or self.losses.shape[1:] == (2,), "the losses are amiss")
        # Steps that do not fit together fail here, not in the middle of a run.
        row = np.zeros((1, len(self.encoding.features)), np.float32)
        score = self.scorer.score(row)
        require(score.shape == (1,) and np.isfinite(score[0]), "the scorer gives no score")
        require(self.scorer.categorise(row).shape == (1,), "the scorer gives no category")

    @property
    def defences(self) -> tuple[str, ...]:
        """Those that it was hardened with."""
        return tuple(filter(None, self.method.partition(HARDENED)[2].split(", ")))

    @property
    def promised_fpr(self) -> float:
        """`max_fpr`, unless there were too few benign rows to promise that."""
        return max(self.max_fpr, self.calibration.min_p_value)

    @cached_property
    def threshold(self) -> float:
        """Rows that score higher are attacks."""
        return self.calibration.threshold(self.promised_fpr, self.scorer.gives_log_odds)

    def labelling_of(
        self, table: pl.DataFrame, label: str | None, benign: tuple[str, ...] = ()
    ) -> Labelling | None:
        """Find a table's labels: where training had them, unless `label` or `benign` is given."""
        if trained := self.labelling:
            label = columns.find(table, trained.column) if label is None else label
            benign = benign or trained.benign
        return Labelling.find(table, label, benign)

    def score(
        self, table: pl.DataFrame, threads: int = 1, tally: Tally | None = None, first_row: int = 1
    ) -> pl.DataFrame:
        """For each row its `verdict`, `score`, `p_value` and `category`."""
        judged = in_chunks(self._judge, self.encoding.matrix(table, tally, first_row), threads)
        scores, p_values, categories = judged.reshape(-1, 3).T
        category = categories.astype(np.uint32)
        return pl.DataFrame(
            {
                "verdict": pl.Series([BENIGN, ATTACK]).gather(category.clip(max=1)),
                "score": scores,
                "p_value": p_values,
                "category": pl.Series([BENIGN, *self.scorer.categories]).gather(category),
            }
        )

    def _judge(self, rows: Array) -> Array:
        """Each row's score, p-value and category, which is 0 if it is benign."""
        scores, categories = self.scorer.judge(rows, self.threshold)
        category = np.zeros(len(rows))
        category[scores > self.threshold] = 1 + categories
        return np.column_stack([scores, self.calibration.p_values(scores), category])


def own_verdicts(classifier: Classifier, matrix: Array, threads: int) -> Flags | None:
    """Predictions by the method's own decision rule, uncalibrated. None if it has no rule."""
    decide: Callable[[Array], Any] = classifier.scorer.own_verdicts
    return None if decide(matrix[:1]) is None else in_chunks(decide, matrix, threads)


def in_chunks(function: Callable[[Array], Array], matrix: Array, threads: int) -> Array:
    """Apply a function that gives a result for each row, in bounded memory."""
    chunks = [matrix[start : start + CHUNK_ROWS] for start in range(0, len(matrix), CHUNK_ROWS)]
    if len(chunks) <= 1:
        return function(matrix) if chunks else np.empty(0)
    return np.concatenate(list(in_parallel(function, chunks, threads)))
