"""Adapts a classifier to new examples by boosting from its margins, without its training data."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import polars as pl

from tocsin.adaptation.feature_space import unlabelled
from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.encoding import Encoding, Feature
from tocsin.features.labels import ATTACK, BENIGN, Labelling
from tocsin.learning.calibration import Calibration, hold_out
from tocsin.learning.classifier import Classifier, in_chunks
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.defences import HardenedMethod
from tocsin.learning.hybrid.synthetic_rows import synthetic_anomalies
from tocsin.learning.recall import hold_out_attacks, with_recall
from tocsin.learning.scorers.corrected import (
    MAX_INDICATORS,
    ConstantScorer,
    Corrected,
    Indicators,
    founder_margins,
)
from tocsin.learning.scorers.trees import Trees
from tocsin.learning.stages.boosting import reproducible_settings
from tocsin.learning.training import MAX_TYPES, MIN_BENIGN_ROWS, Training, trusted_rows
from tocsin.learning.tree_import import from_lightgbm
from tocsin.records.tally import Tally
from tocsin.stored import Array, Doubles, Flags, Floats

_ROUNDS, _CATEGORY_ROUNDS = 20, 10
_ANCHORS = (400, 20_000)  # Minimum and maximum.
_ANCHOR_WEIGHT = 0.01  # The anchors' total weight, where the examples together weigh 1.
_MAX_INDICATORS_PER_FEATURE = 16


def base_classifier(classifier: Classifier) -> Classifier:
    """Strip a provisional correction, so that a model does not grow each time it adapts."""
    scorer = classifier.scorer
    return scorer.founder if isinstance(scorer, Corrected) and scorer.is_provisional else classifier


def prior_classifier(table: pl.DataFrame, types: pl.Series, max_fpr: float) -> Classifier:
    """A classifier that predicts the base rate of attacks for every row."""
    benign = int((types == BENIGN).sum())
    odds = np.log((len(types) - benign + 1) / (benign + 1))
    scorer, calibration = ConstantScorer(float(odds)), Calibration(np.array([odds]))
    return Classifier("boosted-trees", Encoding.fit(table), scorer, calibration, max_fpr, {}, {})


def fit_correction(
    start: Classifier,
    table: pl.DataFrame,
    types: pl.Series,
    held_out: Flags,
    training: Training,
    weights: Doubles | None = None,
) -> Classifier:
    """Add trees that correct the errors of `start`, and calibrate on the benign `held_out` rows.

    They get the defences that `start` has. `weights` come from a memory of examples, which makes
    the correction provisional.
    """
    benign = (types == BENIGN).to_numpy()
    if (held_out & benign).sum() < MIN_BENIGN_ROWS or held_out.all():
        raise TocsinError(f"{benign.sum():,} benign rows are too few to adapt a model. Label more.")
    if weights is None:
        held_out = held_out | hold_out_attacks(types, training.seed)
    fitted, fitted_types = table.filter(~held_out), types.filter(~held_out)
    encoding = _extended(start.encoding, fitted)
    matrix, is_attack = encoding.matrix(fitted), ~benign[~held_out]
    before = founder_margins(start, matrix, training.threads)
    marks = _indicators(encoding, matrix[(before > 0) != is_attack])
    # Anchors are synthetic rows whose target leaves the margin unchanged. Without them, a few false
    # alarms could be corrected by calling everything benign.
    count = int(np.clip(len(matrix) // 8, *_ANCHORS))
    anchors = marks.apply(synthetic_anomalies(unlabelled(encoding, matrix, training.seed), count))
    weight = np.ones(len(matrix)) if weights is None else weights[~held_out]
    correction = _CorrectionMethod(start, marks, anchors, weight, training)
    examples = Examples.of_binary_labels(matrix, is_attack, encoding.features, training.seed)
    corrected = cast("Corrected", HardenedMethod(correction, start.defences).fit(examples))
    attacks = marks.apply(matrix[is_attack])
    namer, categories = _category_trees(
        start, attacks, fitted_types.filter(is_attack), anchors, training
    )
    scorer = replace(
        corrected, namer=namer, categories=categories, is_provisional=weights is not None
    )
    calibrating = encoding.matrix(table.filter(held_out & benign))
    counts = Counter(start.trained_on) + Counter(dict(types.rename("type").value_counts().rows()))
    adapted = replace(
        start,
        encoding=encoding,
        scorer=scorer,
        calibration=Calibration.fit(in_chunks(scorer.score, calibrating, training.threads)),
        max_fpr=training.max_fpr,
        trained_on=dict(sorted(counts.items(), key=lambda it: (-it[1], it[0]))),
    )
    return with_recall(adapted, table, types, held_out, training.threads)


@dataclass(frozen=True)
class _CorrectionMethod:
    """Fits the correcting trees. It is a `Method`, so that hardening can wrap it."""

    start: Classifier
    marks: Indicators
    anchors: Array
    weights: Doubles  # Of the first examples. Adversarial copies after them get the mean.
    training: Training
    summary = "Trees that correct a classifier."
    one_class = False

    def fit(self, examples: Examples) -> Corrected:
        rows, count = self.marks.apply(examples.matrix), len(self.anchors)
        before = founder_margins(self.start, examples.matrix, self.training.threads)
        weights = np.pad(self.weights, (0, len(rows) - len(self.weights)), "mean")
        anchors, constraints = self.anchors, []
        if examples.monotone_features:
            anchors = np.where(np.isnan(rows).all(axis=0), np.nan, anchors)  # The blanked ratios.
            constraints = [int(it.name in examples.monotone_features) for it in examples.features]
            constraints += [0] * len(self.marks.columns)
        trees = _boost(
            np.vstack([rows, anchors]),
            np.append(np.abs(examples.classes - examples.label_smoothing), np.full(count, 0.5)),
            self.training,
            constraints=constraints,
            weight=np.append(weights, np.full(count, _ANCHOR_WEIGHT * weights.sum() / count)),
            init_score=np.append(before, np.zeros(count)),
        )
        return Corrected(self.start, self.marks, trees, None, self.start.scorer.categories)


def adapt_to_table(
    start: Classifier,
    table: pl.DataFrame,
    labelling: Labelling | None,
    training: Training,
    tally: Tally,
) -> Classifier:
    if labelling:
        table, types = labelling.labelled(table, tally)
        training = replace(training, harden=start.defences)
        trusted = trusted_rows(start.encoding.matrix(table), start.encoding, types, training)
        table, types = table.filter(trusted), types.filter(trusted)
    elif start.labelling:
        raise TocsinError(
            "The table has no label column, and its attacks would be learned as benign. "
            "Name it with --label. `tocsin model ask` picks the rows that are worth labelling."
        )
    else:
        types = pl.repeat(BENIGN, table.height, eager=True)
    held_out = hold_out((types == BENIGN).to_numpy(), training.max_fpr, training.seed)
    adapted = replace(fit_correction(start, table, types, held_out, training), labelling=labelling)
    if adapted.promised_fpr == training.max_fpr:
        return adapted
    attacks = hold_out_attacks(types, training.seed)
    return with_recall(relax_threshold(adapted, 0.5), table, types, attacks, training.threads)


def relax_threshold(classifier: Classifier, fpr_limit: float) -> Classifier:
    """Raise the false-positive rate, up to `fpr_limit`, to flag rows of positive log-odds.

    Among few labels, one or two benign rows that look like attacks would otherwise lift the
    threshold over all those attacks.
    """
    needed = float(classifier.calibration.p_values(np.zeros(1))[0])
    return replace(classifier, max_fpr=max(classifier.max_fpr, min(needed, fpr_limit)))


def _extended(encoding: Encoding, table: pl.DataFrame) -> Encoding:
    """Append new categories, such as services, to an encoding. Known ones keep their codes."""

    def extend(feature: Feature) -> Feature:
        name = columns.find(table, feature.name)
        if feature.levels is None or name is None:
            return feature
        (found,) = Encoding.fit(table.select(name)).features
        return replace(feature, levels=tuple(dict.fromkeys(feature.levels + (found.levels or ()))))

    return Encoding(tuple(map(extend, encoding.features)))


def _indicators(encoding: Encoding, misjudged: Floats) -> Indicators:
    """One-hot features for the ports and categories most common among the misclassified rows."""
    places: list[int] = []
    values: list[float] = []
    for column, feature in enumerate(encoding.features):
        if feature.levels is not None or columns.key(feature.name).endswith("port"):
            found, counts = np.unique(misjudged[:, column], return_counts=True)
            commonest = found[np.argsort(-counts, kind="stable")[:_MAX_INDICATORS_PER_FEATURE]]
            values += commonest[~np.isnan(commonest)].tolist()
            places += [column] * (len(values) - len(places))
    return Indicators(
        np.array(places[:MAX_INDICATORS], np.int64), np.array(values[:MAX_INDICATORS], np.float32)
    )


def _category_trees(
    start: Classifier, attacks: Array, types: pl.Series, anchors: Array, training: Training
) -> tuple[Trees | None, tuple[str, ...]]:
    """Trees that assign attack categories, new ones too. Anchors keep their old category."""
    inherited = start.scorer.categories
    named = {kind: training.categorise(kind) for kind in types.unique().sort()}
    if set(named) <= {ATTACK}.intersection(inherited):
        return None, inherited
    categories = tuple(dict.fromkeys([*inherited, *named.values()]))[: len(inherited) + MAX_TYPES]
    numbers = {kind: categories.index(it) + 1 for kind, it in named.items() if it in categories}
    classes = types.replace_strict(numbers, default=0).to_numpy()
    if isinstance(start.scorer, ConstantScorer):  # It has no categories to keep.
        anchors = anchors[:0]
    classes = np.append(classes, np.zeros(len(anchors), np.int64))
    # Balanced class weights.
    weight = len(classes) / np.bincount(classes)[classes] / len(categories)
    rows = np.vstack([attacks, anchors])
    return _boost(rows, classes, training, len(categories) + 1, weight=weight), categories


def _boost(
    rows: Array,
    targets: Array,
    training: Training,
    classes: int = 1,
    constraints: Sequence[int] = (),
    **per_row: Doubles,
) -> Trees:
    import lightgbm

    settings = {
        "objective": "cross_entropy" if classes == 1 else "multiclass",
        "num_class": classes,
        "learning_rate": 0.5,
        "num_leaves": 16,
        "min_data_in_leaf": 2,
        "min_data_in_bin": 1,
        "max_bin": 127,
        "lambda_l2": 0.3,
        "max_delta_step": 3,
        "feature_fraction": 0.5,
        **reproducible_settings(training.seed, training.threads, rows.size),
    }
    if constraints:
        settings["monotone_constraints"] = list(constraints)
    examples = lightgbm.Dataset(rows, targets, **per_row)  # type: ignore[arg-type]
    rounds = _ROUNDS if classes == 1 else _CATEGORY_ROUNDS
    return from_lightgbm(lightgbm.train(settings, examples, rounds, keep_training_booster=True))
