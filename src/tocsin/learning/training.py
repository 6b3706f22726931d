"""From a table to a calibrated classifier, the same way for every method."""

import logging
import os
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.attack_types import category_of
from tocsin.features.encoding import Encoding
from tocsin.features.label_leakage import unfit_columns
from tocsin.features.labels import ATTACK, BENIGN, Labelling
from tocsin.learning.calibration import Calibration, hold_out
from tocsin.learning.classifier import HARDENED, Classifier, in_chunks
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.defences import CLEAN_LABELS, with_defences
from tocsin.learning.hardening.label_cleaning import trusted_labels
from tocsin.learning.methods import WITH_LABELS, WITHOUT_LABELS, method_named
from tocsin.learning.recall import hold_out_attacks, with_recall
from tocsin.learning.recipe import Method
from tocsin.learning.threads import single_threaded
from tocsin.records.tally import Tally
from tocsin.stored import Doubles, Flags, Floats, Integers

MIN_BENIGN_ROWS = 10
MAX_TYPES = 64  # Rarer attack types are learned together, as `attack`.


@dataclass(frozen=True)
class Training:
    """The options of training."""

    method: str | None = None  # By default the hybrid, or a baseline if there are no labels.
    max_fpr: float = 0.01
    seed: int = 0
    threads: int = os.cpu_count() or 1
    categorise: Callable[[str], str] = category_of  # From an attack's type.
    harden: tuple[str, ...] = ()  # Names of defences.
    outside: Method | None = None  # An estimator that is not ours. `method` is then only its name.

    def __post_init__(self) -> None:
        if not 0 < self.max_fpr < 1:
            raise TocsinError(f"--max-fpr is a rate between 0 and 1, not {self.max_fpr:g}.")
        if not 0 <= self.seed < 2**31:
            raise TocsinError(f"--seed is a number from 0 to {2**31 - 1}, not {self.seed}.")
        if self.method is not None and self.outside is None:
            method_named(self.method)

    @property
    def chosen(self) -> Method:
        return self.outside or with_defences(self.method or WITH_LABELS, self.harden)


def fit_table(
    table: pl.DataFrame,
    labelling: Labelling | None,
    training: Training,
    tally: Tally,
    keep: tuple[str, ...] = (),
) -> Classifier:
    """Train on a raw table: drop unlabelled rows and columns that leak the label, then `fit`."""
    types = None
    if labelling:
        table, types = labelling.labelled(table, tally)
        check_classes(types, labelling, needs_attacks=training.method is None)
    left_out = unfit_columns(table.drop(columns.named(table, name) for name in keep), types)
    if len(left_out) == table.width and (table.height or labelling):
        raise TocsinError("No column is left to learn from. --keep COLUMN forces one in.")
    classifier = fit(table.drop(left_out), types, training, tally=tally)
    return replace(classifier, left_out=left_out, labelling=labelling)


def fit(
    features: pl.DataFrame,
    types: pl.Series | None,
    training: Training,
    held_out: Flags | None = None,
    tally: Tally | None = None,
    weights: Doubles | None = None,
) -> Classifier:
    """Train on every column. `types` gives `benign` or an attack's type for each row.

    `held_out` marks the rows to calibrate on, such as those of whole hosts. By default they are
    drawn at random. Rows that are learned from are repeated in proportion to their `weights`.
    """
    name = training.method or (WITHOUT_LABELS if types is None else WITH_LABELS)
    method = replace(training, method=name).chosen
    types = pl.repeat(BENIGN, features.height, eager=True) if types is None else types
    benign = (types == BENIGN).to_numpy()
    _check_rows(benign, name, method)
    if held_out is None:
        held_out = hold_out(benign, training.max_fpr, training.seed)
    held_out = held_out | (~benign if method.one_class else hold_out_attacks(types, training.seed))
    fitted = ~held_out
    # Fitted without the held-out rows, whose rare categories must look as new as a later row's.
    encoding = Encoding.fit(column.filter(pl.Series(fitted)) for column in features)
    matrix = encoding.matrix(features, tally)
    trusted = trusted_rows(matrix, encoding, types, training)
    fitted, calibrating = fitted & trusted, held_out & benign & trusted
    counts = _counts(types.filter(trusted & benign if method.one_class else trusted))
    classes, categories = _classes(types.filter(fitted), counts, training.categorise)
    examples = Examples(
        matrix[fitted], encoding.features, classes, categories, training.seed, training.threads
    )
    with nullcontext() if training.outside else single_threaded():
        scorer = method.fit(examples if weights is None else examples.repeated(weights[fitted]))
    threads = 1 if training.outside else training.threads  # Outside code may not be thread-safe.
    calibration = Calibration.fit(in_chunks(scorer.score, matrix[calibrating], threads))
    if calibration.min_p_value > training.max_fpr:
        logging.getLogger(__name__).warning(
            f"Warning: {benign.sum():,} benign rows can promise a false-positive rate of "
            f"{calibration.min_p_value:.2g}, not {training.max_fpr:g}, which takes about "
            f"{np.ceil(2 / training.max_fpr):,.0f}."
        )
    if training.harden:
        name += HARDENED + ", ".join(training.harden)
    classifier = Classifier(name, encoding, scorer, calibration, training.max_fpr, counts, {})
    if examples.losses:
        classifier = replace(classifier, losses=np.array(examples.losses))
    return with_recall(classifier, features, types, held_out, threads)


def trusted_rows(matrix: Floats, encoding: Encoding, types: pl.Series, training: Training) -> Flags:
    """False for the rows that are labelled benign and seem to be attacks."""
    classes, names = _classes(types, _counts(types), categorise=str)
    examples = Examples(matrix, encoding.features, classes, names, training.seed, threads=1)
    with single_threaded():
        return trusted_labels(examples, training.max_fpr, strict=CLEAN_LABELS in training.harden)


def _counts(types: pl.Series) -> dict[str, int]:
    """The number of rows of each type, commonest first."""
    return dict(Counter(dict(sorted(types.rename("type").value_counts().rows()))).most_common())


def _classes(
    types: pl.Series, counts: dict[str, int], categorise: Callable[[str], str]
) -> tuple[Integers, tuple[str, ...]]:
    """Each row's class, which is 0 if it is benign, and each class's category."""
    names = [BENIGN, *(kind for kind in counts if kind != BENIGN)]
    if len(names) > MAX_TYPES:
        names = list(dict.fromkeys([*names[:MAX_TYPES], ATTACK]))
    numbers = {kind: names.index(kind if kind in names else ATTACK) for kind in counts}
    classes = types.replace_strict(numbers, return_dtype=pl.Int64).to_numpy()
    return classes, (BENIGN, *map(categorise, names[1:]))


def _check_rows(benign: Flags, name: str, method: Method) -> None:
    if benign.sum() < MIN_BENIGN_ROWS:
        raise TocsinError(
            f"Training needs at least {MIN_BENIGN_ROWS} benign rows, and has {benign.sum()}."
        )
    if benign.all() and not method.one_class:
        raise TocsinError(
            f'The method "{name}" needs labelled attacks. Name the label column with --label, '
            f"or learn what is usual with --method {WITHOUT_LABELS}."
        )


def check_classes(types: pl.Series, labelling: Labelling, needs_attacks: bool = False) -> None:
    found = list(_counts(types))
    if not found:
        raise TocsinError(f'No row has a label in "{labelling.column}". Drop it, or use --label.')
    if BENIGN not in found:
        raise TocsinError(
            f'No label in "{labelling.column}" means benign: it has {columns.listed(found)}. '
            "Add benign rows, or name their label with --benign."
        )
    if found == [BENIGN] and needs_attacks:
        raise TocsinError(
            f'"{labelling.column}" has one class only: every row is benign. Add attacks, '
            f"or learn what is usual with --method {WITHOUT_LABELS}."
        )
