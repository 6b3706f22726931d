"""A sample of a model's training rows: the reference window for drift detection."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.features.encoding import Encoding
from tocsin.features.labels import ATTACK
from tocsin.learning.classifier import Classifier
from tocsin.stored import Flags, Floats, Stored, require

REFERENCE = "reference"  # Its name among a model's parts.
_MAX_ROWS = 2048


@dataclass(frozen=True)
class Reference(Stored, kind="reference"):
    encoding: Encoding
    rows: Floats  # In random order.
    flagged: Flags  # The classifier's verdicts, which stand in for labels.

    def __post_init__(self) -> None:
        shape = (self.flagged.size, len(self.encoding.features))
        require(self.flagged.ndim == 1 and self.rows.shape == shape, "the reference is incomplete")
        require(len(self.rows) > 1 and not np.isinf(self.rows).any(), "the reference is amiss")

    @classmethod
    def of(cls, table: pl.DataFrame, classifier: Classifier | None) -> "Reference":
        """Without a classifier, every column is a feature."""
        rows = table.sample(min(table.height, _MAX_ROWS), shuffle=True, seed=0)
        if classifier is None:
            encoding, flagged = Encoding.fit(rows), np.zeros(rows.height, bool)
        else:
            encoding = classifier.encoding
            flagged = (classifier.score(rows)["verdict"] == ATTACK).to_numpy()
        return cls(encoding, encoding.matrix(rows), flagged)
