"""Feature selection: information gain, SVM-RFE and CFS."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, Limit
from tocsin.learning.scorers.base import Columns
from tocsin.learning.stages.information import (
    contingency,
    discretise,
    gain,
    symmetric_uncertainty,
)
from tocsin.learning.stages.scaling import standardise

_PATIENCE = 5  # Subsets that best-first search expands without improvement before it stops.

Subset = tuple[int, ...]


@dataclass(frozen=True)
class InformationGain:
    columns: Count

    def __call__(self, examples: Examples) -> Columns:
        gains = np.array([gain(contingency(c, examples.classes)) for c in discretise(examples)])
        return _kept(np.argsort(-gains, kind="stable")[: self.columns].tolist(), examples)


@dataclass(frozen=True)
class SvmElimination:
    """Recursive feature elimination by a linear SVM's weights (SVM-RFE). For two classes."""

    columns: Count

    def __call__(self, examples: Examples) -> Columns:
        from sklearn.svm import LinearSVC

        dense = standardise(examples)
        matrix, kept = dense.apply(examples.matrix), np.ones(len(examples.features), bool)
        while kept.sum() > self.columns:
            active = kept[dense.sources]
            weights = LinearSVC(C=0.1, dual=False).fit(matrix[:, active], examples.classes).coef_[0]
            importance = np.bincount(dense.sources[active], weights**2, len(kept))
            kept[np.where(kept, importance, np.inf).argmin()] = False
        return Columns(kept)


@dataclass(frozen=True)
class Cfs:
    """Hall's correlation-based feature selection: relevant to the class, and not redundant."""

    columns: Limit = None  # Select this many by greedy forward search. None searches best-first.

    def __call__(self, examples: Examples) -> Columns:
        subsets = _Subsets(examples)
        if self.columns is None:
            return _kept(subsets.with_local_predictors(subsets.best_first()), examples)
        chosen: Subset = ()
        for _ in range(min(self.columns, len(subsets.useful))):
            chosen = max(subsets.extensions(chosen), key=subsets.merit)
        return _kept(chosen, examples)


class _Subsets:
    def __init__(self, examples: Examples) -> None:
        columns = discretise(examples)
        self.relevance = np.array([symmetric_uncertainty(c, examples.classes) for c in columns])
        self.useful: list[int] = np.flatnonzero(self.relevance > 0).tolist() or [0]
        self.overlap = np.eye(len(columns))
        for pair in combinations(self.useful, 2):
            shared = symmetric_uncertainty(columns[pair[0]], columns[pair[1]])
            self.overlap[pair] = self.overlap[pair[::-1]] = shared

    def merit(self, subset: Subset) -> float:
        redundancy = self.overlap[np.ix_(subset, subset)].sum()
        return float(self.relevance[list(subset)].sum() / np.sqrt(redundancy))

    def extensions(self, subset: Subset) -> list[Subset]:
        return [tuple(sorted((*subset, column))) for column in self.useful if column not in subset]

    def best_first(self) -> Subset:
        merits: dict[Subset, float] = {(): -1.0}
        best: Subset = ()
        waiting, stale = [best], 0
        while waiting and stale < _PATIENCE:
            waiting.remove(subset := max(waiting, key=merits.__getitem__))
            stale += 1
            for larger in (s for s in self.extensions(subset) if s not in merits):
                merits[larger] = self.merit(larger)
                waiting.append(larger)
                if merits[larger] > merits[best] + 1e-5:
                    best, stale = larger, 0
        return best

    def with_local_predictors(self, subset: Subset) -> Subset:
        """Add locally predictive columns: those of a small class hardly move the merit."""
        for column in np.argsort(-self.relevance, kind="stable").tolist():
            if self.overlap[column, list(subset)].max() < self.relevance[column]:
                subset = (*subset, column)
        return subset


def _kept(columns: Sequence[int], examples: Examples) -> Columns:
    return Columns(np.isin(np.arange(len(examples.features)), columns))
