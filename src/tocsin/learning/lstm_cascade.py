"""Adds a second stage to a flow classifier: an LSTM over each host's latest flows."""

from dataclasses import replace

import numpy as np
import polars as pl

from tocsin.features.encoding import Encoding, Feature
from tocsin.features.flow_context import CONTEXT, SEQUENCES, STEPS
from tocsin.features.labels import BENIGN
from tocsin.learning.calibration import Calibration
from tocsin.learning.classifier import Classifier, in_chunks
from tocsin.learning.examples import Examples
from tocsin.learning.recall import hold_out_attacks, with_recall
from tocsin.learning.scorers.base import Chain
from tocsin.learning.scorers.cascade import Cascade, Sequences
from tocsin.learning.stages.networks import RecurrentNetwork
from tocsin.learning.stages.scaling import standardise
from tocsin.learning.training import Training
from tocsin.stored import Flags

_UNCERTAIN_FACTOR = 10  # The LSTM gets flows whose p-value is within this factor of the threshold.
_MAX_ROWS = 4_000  # Of each class.
_UNITS = 32


def with_lstm_cascade(
    classifier: Classifier, rows: pl.DataFrame, held_out: Flags, training: Training
) -> Classifier:
    """`rows` and `held_out` are those that the classifier was trained with."""
    steps = tuple(Feature(name) for name in SEQUENCES.meanings if name not in CONTEXT.meanings)
    matrix, is_attack = Encoding(steps).matrix(rows), (rows["type"] != BENIGN).to_numpy()
    examples = Examples.of_binary_labels(matrix, is_attack, steps, training.seed)
    attacks = hold_out_attacks(rows["type"], training.seed)
    examples = examples.rows(~held_out & ~attacks).capped(_MAX_ROWS)
    width = len(steps) // STEPS
    latest = replace(examples, matrix=examples.matrix[:, -width:], features=steps[-width:])
    folding = Sequences(STEPS, replace(standardise(latest), imputes=False))
    lstm = RecurrentNetwork("lstm", _UNITS)(
        replace(examples, matrix=folding.apply(examples.matrix))
    )
    rates = np.clip(
        [training.max_fpr * _UNCERTAIN_FACTOR, training.max_fpr / _UNCERTAIN_FACTOR], 0, 1
    )
    low, high = map(float, np.quantile(classifier.calibration.scores, 1 - rates))
    first, features = classifier.scorer, classifier.encoding.features
    scorer = Cascade(first, len(features), Chain((folding, lstm)), low, high, first.categories)
    encoding = Encoding((*features, *steps))
    scores = in_chunks(scorer.score, encoding.matrix(rows.filter(held_out)), training.threads)
    cascade = replace(
        classifier,
        method=f"{classifier.method} with an LSTM",
        encoding=encoding,
        scorer=scorer,
        calibration=Calibration.fit(scores),
    )
    return with_recall(cascade, rows, rows["type"], attacks, training.threads)
