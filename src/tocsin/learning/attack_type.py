"""Multi-class prediction of the attack type, also for binary and one-class methods."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from tocsin.features.labels import BENIGN
from tocsin.learning.classifier import Classifier, in_chunks
from tocsin.learning.examples import Examples
from tocsin.learning.methods import method_named
from tocsin.learning.scorers.base import Direct, Scorer
from tocsin.learning.scorers.fusion import Fusion
from tocsin.learning.scorers.linear import ACTIVATIONS
from tocsin.learning.threads import single_threaded
from tocsin.learning.training import Training
from tocsin.stored import Array, Doubles

_FOR_ONE_CLASS = "boosted-trees"  # A one-class method has no way to tell labels apart.


@dataclass(frozen=True)
class AttackTypeClassifier:
    types: tuple[str, ...]
    own: Fusion | Direct | None = None  # A scorer that predicts every type itself.
    one_against_rest: tuple[Scorer, ...] = ()

    @classmethod
    def fit(
        cls,
        classifier: Classifier,
        table: pl.DataFrame,
        types: pl.Series,
        training: Training,
        weights: Doubles | None,
    ) -> "AttackTypeClassifier":
        is_attack, scorer = types != BENIGN, classifier.scorer
        names = tuple(types.filter(is_attack).unique().sort())
        if len(names) == 1:
            return cls(names)
        if isinstance(scorer, Fusion | Direct) and set(names) <= set(scorer.categories):
            return cls(names, own=scorer)
        method = method_named(classifier.method)
        method = method_named(_FOR_ONE_CLASS) if method.one_class else method
        encoding, attacks = classifier.encoding, types.filter(is_attack)
        matrix = encoding.matrix(table.filter(is_attack))
        scorers = []
        for name in names:
            is_named = (attacks == name).to_numpy()
            examples = Examples.of_binary_labels(matrix, is_named, encoding.features, training.seed)
            if weights is not None:
                examples = examples.repeated(weights[is_attack.to_numpy()])
            with single_threaded():
                scorers.append(method.fit(examples))
        return cls(names, one_against_rest=tuple(scorers))

    def shares(self, matrix: Array) -> Doubles:
        """For each row, the probability of each of `types`, given that it is an attack."""
        return in_chunks(self._shares, matrix, threads=1).reshape(-1, len(self.types))

    def _shares(self, matrix: Array) -> Doubles:
        if self.own is not None:
            columns = [self.own.categories.index(name) for name in self.types]
            if isinstance(self.own, Fusion):
                return ACTIVATIONS["softmax"](self.own.namer.apply(matrix)[:, columns])
            votes = self.own.step.apply(matrix)[:, 1:][:, columns] + 1e-300
            return np.asarray(votes / votes.sum(axis=1, keepdims=True))
        scores = [scorer.score(matrix) for scorer in self.one_against_rest]
        return ACTIVATIONS["softmax"](np.column_stack(scores or [np.zeros(len(matrix))]))
