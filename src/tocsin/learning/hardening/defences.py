"""The defences that `train --harden` can add to a method."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from tocsin.errors import TocsinError
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.perturbation import Bounds, Perturber, random_efforts
from tocsin.learning.methods import method_named
from tocsin.learning.parameters import parse_call
from tocsin.learning.recipe import Method
from tocsin.learning.scorers.base import Scorer

DEFENCES = ("adversarial", "monotone", "soft-labels", "clean-labels")
ADVERSARIAL, MONOTONE, SOFT_LABELS, CLEAN_LABELS = DEFENCES  # `training.fit` does the last.
BOOSTED_METHODS = ("hybrid", "boosted-trees")
_LABEL_SMOOTHING = 0.01
_ROUNDS, _TRIES = 2, 16
# The attacks perturbed in each round. Perturbing all would crowd out the real ones.
_ADVERSARIAL_SHARE, _ADVERSARIAL_ROWS = 0.15, (500, 20_000)  # Minimum and maximum.


def defences_named(names: Iterable[str]) -> tuple[str, ...]:
    """Parse defence names, given in any order and perhaps joined by commas."""
    asked = {name.strip().lower() for text in names for name in text.split(",")}
    if unknown := sorted(asked - {*DEFENCES, "all"}):
        raise TocsinError(f'There is no defence "{unknown[0]}". Try {", ".join(DEFENCES)} or all.')
    return tuple(name for name in DEFENCES if asked & {name, "all"})


def defences_for(method: str) -> tuple[str, ...]:
    if method_named(method).one_class:
        return ()
    return DEFENCES if parse_call(method)[0] in BOOSTED_METHODS else (ADVERSARIAL, CLEAN_LABELS)


def with_defences(method: str, defences: tuple[str, ...]) -> Method:
    possible = defences_for(method)
    if defences and not possible:
        raise TocsinError(f'Hardening needs labelled attacks, and "{method}" learns from none.')
    if unfit := [name for name in defences if name not in possible]:
        raise TocsinError(
            f'The defence {unfit[0]} is for {" and ".join(BOOSTED_METHODS)}. "{method}" can be '
            f"hardened with {' and '.join(possible)}."
        )
    return HardenedMethod(method_named(method), defences) if defences else method_named(method)


@dataclass(frozen=True)
class HardenedMethod:
    method: Method
    defences: tuple[str, ...]
    summary = "A method with defences."
    one_class = False

    def fit(self, examples: Examples) -> Scorer:
        if SOFT_LABELS in self.defences:
            examples = replace(examples, label_smoothing=_LABEL_SMOOTHING)
        if MONOTONE in self.defences:
            examples = _monotone(examples)
        scorer = self.method.fit(examples)
        if ADVERSARIAL not in self.defences or not examples.is_attack.any():
            return scorer
        perturber, attacks = Perturber.of(examples, Bounds()), examples.rows(examples.is_attack)
        random = np.random.default_rng([examples.seed, 3])
        count = int(np.clip(_ADVERSARIAL_SHARE * len(attacks.classes), *_ADVERSARIAL_ROWS))
        for _ in range(_ROUNDS):
            drawn = attacks.rows(random.integers(len(attacks.classes), size=count))
            copies = _adversarial_examples(drawn, scorer, perturber, random)
            if not len(copies.classes):
                break
            examples = replace(
                examples,
                matrix=np.vstack([examples.matrix, copies.matrix]),
                classes=np.append(examples.classes, copies.classes),
            )
            scorer = self.method.fit(examples)
        return scorer


def _monotone(examples: Examples) -> Examples:
    """Add monotone constraints, and blank the ratios, which an attacker can move either way."""
    perturber = Perturber.of(examples, Bounds())
    matrix = examples.matrix.copy()
    matrix[:, perturber.derived] = np.nan
    monotone = frozenset(examples.features[column].name for column in perturber.growing)
    return replace(examples, matrix=matrix, monotone_features=monotone)


def _adversarial_examples(
    attacks: Examples, scorer: Scorer, perturber: Perturber, random: np.random.Generator
) -> Examples:
    """Each attack under the best of some random perturbations, if that lowers its score."""
    efforts = random_efforts(random, len(attacks.classes), _TRIES)
    scores = perturber.scores(scorer.score, attacks.matrix, efforts)
    best = efforts[np.arange(len(efforts)), scores.argmin(axis=1)]
    copies = replace(attacks, matrix=perturber.changed(attacks.matrix, best))
    return copies.rows(scores.min(axis=1) < scorer.score(attacks.matrix))
