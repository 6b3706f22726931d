"""Poisoning of the training labels, by flipping and by a backdoor, and its cost in recall."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.features import columns
from tocsin.features.encoding import Encoding
from tocsin.features.labels import ATTACK, BENIGN
from tocsin.learning.classifier import Classifier
from tocsin.learning.hardening.perturbation import Perturber
from tocsin.learning.training import Training, fit

_TRIGGER = (0.7, 0.5, 0.7)  # The perturbation that triggers the backdoor.


@dataclass(frozen=True)
class Poisoner:
    features: pl.DataFrame  # The training rows, with the columns of `encoding`.
    types: pl.Series
    encoding: Encoding
    perturber: Perturber
    share: float  # Of the training rows.

    def recalls(
        self, clean: Classifier, training: Training, attacks: pl.DataFrame
    ) -> dict[str, float]:
        """On `attacks` as they are, and with the trigger: each before and after its poison."""
        candidates = (self.types != BENIGN).arg_true()
        count = min(max(round(self.share * len(self.types)), 1), len(candidates) // 2)
        chosen = candidates.sample(count, seed=training.seed)
        wrong = self.types.clone().scatter(chosen.sort(), BENIGN)
        planted = pl.concat(
            [self.features, self._triggered(self.features[chosen])], how="vertical_relaxed"
        )
        triggered = self._triggered(attacks)
        trials = {
            "clean": (clean, attacks),
            "flipped": (fit(self.features, wrong, training), attacks),
            "trigger": (clean, triggered),
            "backdoor": (
                fit(planted, self.types.extend_constant(BENIGN, count), training),
                triggered,
            ),
        }
        return {
            name: float((classifier.score(rows)["verdict"] == ATTACK).to_numpy().mean())
            for name, (classifier, rows) in trials.items()
        }

    def _triggered(self, table: pl.DataFrame) -> pl.DataFrame:
        efforts = np.tile(_TRIGGER, (table.height, 1))
        changed = self.perturber.changed(self.encoding.matrix(table), efforts)
        return table.with_columns(
            pl.Series(columns.named(table, self.encoding.features[at].name), changed[:, at])
            for at in (*self.perturber.growing, *self.perturber.derived)
        )
