"""Per-row test outcomes, and the metrics computed from them. Rows may be weighted."""

import math
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from tocsin.stored import Array, Doubles, Flags, Integers

FIXED_RATES = (0.001, 0.01)  # False-positive rates at which every method's recall is read off.
Figures = dict[str, float | None]  # None where a figure has no rows to rest on.


@dataclass(frozen=True)
class Outcomes:
    is_attack: Flags
    is_unseen: Flags  # An attack of a type that training lacked.
    scores: Doubles
    flagged: Flags
    own_flagged: Flags | None  # By the method's own rule, if it has one.
    categories: Integers | None  # Two rows, the true and the given. None if it names none.
    units: Integers  # Rows of one unit, such as a host, are resampled together.

    def figures(self, weights: Array | None = None) -> Figures:
        weights = np.ones(len(self.scores)) if weights is None else weights
        own = self._rates(self.own_flagged, weights) if self.own_flagged is not None else {}
        unseen = weights * self.is_unseen
        return {
            **self._rates(self.flagged, weights),
            "unseen_recall": ratio(float(unseen @ self.flagged), float(unseen.sum())),
            "category_macro_f1": self._category_macro_f1(weights),
            **{f"own_{name}": own.get(name) for name in ("accuracy", "fpr", "recall")},
            **self._ranking_metrics(weights),
        }

    def units_behind(self, figure: str) -> tuple[Integers, ...]:
        """The sets of units that a metric rests on. The smallest bounds its sample size."""
        benign = self.units[~self.is_attack]
        attacks = self.units[self.is_unseen if figure.startswith("unseen") else self.is_attack]
        sides = {"accuracy": (self.units,), "fpr": (benign,), "recall": (attacks,)}
        return sides.get(re.sub("^(own|unseen|majority)_", "", figure), (benign, attacks))

    def _rates(self, flagged: Flags, weights: Array) -> Figures:
        tn, fp, fn, tp = np.bincount(2 * self.is_attack + flagged, weights, 4).tolist()
        return rates_of(tp, fp, fn, tn)

    def _category_macro_f1(self, weights: Array) -> float | None:
        if self.categories is None or not weights.any():
            return None
        true, given = self.categories
        size = max(true.max(), given.max()) + 1
        rows, answers = np.bincount(true, weights, size), np.bincount(given, weights, size)
        right = np.bincount(true, weights * (true == given), size)
        return float(np.mean(2 * right[rows > 0] / (rows + answers)[rows > 0]))

    @cached_property
    def _ranks(self) -> Integers:
        """Dense ranks: 0 for the highest score, and ties share a rank."""
        return np.asarray(np.unique(-self.scores, return_inverse=True)[1])

    def _ranking_metrics(self, weights: Array) -> Figures:
        sides = (~self.is_attack, self.is_attack, self.is_unseen)
        # Rows at or above each place, after a first point at which nothing is flagged.
        false, found, unseen = (
            np.bincount(self._ranks + 1, weights * it, 1).cumsum() for it in sides
        )
        pairs, gained = float(false[-1] * found[-1]), np.diff(found)
        precision = found[1:] / np.maximum((found + false)[1:], 1e-300)
        figures = {
            "roc_auc": ratio(float(np.trapezoid(found, false)), pairs),
            "pr_auc": ratio(float(gained @ precision), float(found[-1])) if pairs else None,
        }
        for rate in FIXED_RATES:
            for name, counts in (("recall", found), ("unseen_recall", unseen)):
                figures[f"{name}_at_fpr_{rate}"] = (
                    _recall_at(rate, false, counts)
                    if rate * self._benign_rows >= 1 and pairs
                    else None
                )
        return figures

    @cached_property
    def _benign_rows(self) -> int:
        return int((~self.is_attack).sum())


def rates_of(tp: float, fp: float, fn: float, tn: float) -> Figures:
    rows = tp + fp + fn + tn
    f1, benign_f1 = ratio(2 * tp, 2 * tp + fp + fn), ratio(2 * tn, 2 * tn + fp + fn)
    return {
        "accuracy": ratio(tp + tn, rows),
        # What always giving the commoner answer would score.
        "majority_accuracy": ratio(max(tp + fn, tn + fp), rows),
        "precision": ratio(tp, tp + fp),
        "recall": ratio(tp, tp + fn),
        "fpr": ratio(fp, fp + tn),
        "fnr": ratio(fn, tp + fn),
        "tnr": ratio(tn, fp + tn),
        "f1": f1,
        "macro_f1": None if f1 is None or benign_f1 is None else (f1 + benign_f1) / 2,
        "mcc": ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
    }


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def _recall_at(rate: float, false: Doubles, found: Doubles) -> float | None:
    """Recall at a false-positive rate, interpolated along the ROC curve where scores tie."""
    last = np.searchsorted(false, allowed := rate * false[-1], "right") - 1
    reached = np.interp(allowed, false[last : last + 2], found[last : last + 2])
    return ratio(float(reached), float(found[-1]))
