"""Trains a model under each defence, and runs every evasion and poisoning against it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.labels import BENIGN, Labelling
from tocsin.lab.robustness import black_box, white_box
from tocsin.lab.robustness.poisoning import Poisoner
from tocsin.lab.robustness.target import BlackBox, flagging
from tocsin.learning import metrics
from tocsin.learning.classifier import Classifier
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.defences import DEFENCES, defences_for, defences_named, with_defences
from tocsin.learning.hardening.perturbation import Bounds, Perturber
from tocsin.learning.methods import method_named
from tocsin.learning.training import Training, fit, fit_table
from tocsin.records.tally import Tally
from tocsin.stored import Doubles

WHITE_BOX = {"gradient": white_box.gradient, "tree path": white_box.tree_path}
_SHORT_NAMES: dict[tuple[str, ...], str] = {(): "none", DEFENCES: "all"}
_MAX_TARGETS, _MAX_OWN = 1000, 5000


class Threat(NamedTuple):
    """The threat model."""

    bounds: Bounds = Bounds()
    tries: int = 50  # Changes to each row that a black-box search may submit.
    poison: float = 0.01  # Of the training rows.


class Robustness:
    """Searches learn from one half of the test rows, and change the attacks of the other."""

    def __init__(
        self,
        tables: tuple[pl.DataFrame, pl.DataFrame],
        labelling: Labelling,
        training: Training,
        threat: Threat,
        tally: Tally,
    ) -> None:
        known, self.later = tables
        self.training, self.threat = training, threat
        self.plain = fit_table(known, labelling, training, tally)
        self.later_types = metrics.true_types(self.plain, self.later, None, tally)
        self.encoding = self.plain.encoding
        rows, self.types = labelling.labelled(known, Tally())
        self.features = rows[[feature.name for feature in self.encoding.features]]
        examples = self._examples(self.features, self.types)
        self.perturber = Perturber.of(examples, threat.bounds)
        self.own, self.targets = self._halves()
        self.base = method_named(self.plain.method).fit(examples.rows(examples.part(0.5)))
        if not find_spec("torch"):
            tally.warn('Left out the GAN and reinforcement learning, which need the "deep" extra.')

    def run(self, defences: Sequence[tuple[str, ...]]) -> dict[str, Any]:
        """The results without a defence, and with each set of defences."""
        sets = dict.fromkeys([(), *defences])
        return {_SHORT_NAMES.get(it, "+".join(it)): self._measure(it) for it in sets}

    def _measure(self, defences: tuple[str, ...]) -> dict[str, Any]:
        logging.getLogger(__name__).info(f"Testing with {', '.join(defences) or 'no defence'}")
        training = replace(self.training, harden=defences)
        classifier = fit(self.features, self.types, training) if defences else self.plain
        scored = classifier.score(self.later, training.threads)
        clean = metrics.evaluation(classifier, scored, self.later_types)
        result = {name: clean[name] for name in ("accuracy", "recall", "fpr")}
        if share := self.threat.poison:
            poisoner = Poisoner(self.features, self.types, self.encoding, self.perturber, share)
            result["poisoning"] = poisoner.recalls(classifier, training, self.targets)
        return result | self._evasion(classifier)

    def _evasion(self, classifier: Classifier) -> dict[str, Any]:
        """A search only proposes efforts. Whether they work is decided here, by the model."""
        targets, flags = self.encoding.matrix(self.targets), flagging(classifier)
        found = targets[flags(targets)]
        random = np.random.default_rng([self.training.seed, 4])
        box = BlackBox(found, self.threat.tries, self.perturber, flags, self.own, self.base, random)
        proposed: dict[str, Doubles | None] = {}
        if len(found):
            proposed |= {name: search(box, classifier.scorer) for name, search in WHITE_BOX.items()}
            proposed |= {name: search(box) for name, search in _black_box_searches().items()}
        passed = {
            name: ~self.perturber.scores(flags, found, efforts).all(axis=1)
            for name, efforts in proposed.items()
            if efforts is not None
        }
        return {
            "targets": len(targets),
            "found": len(found),
            "still_found": len(found) - int(np.any(list(passed.values()), axis=0).sum()),
            "evasion": {name: float(rows.mean()) for name, rows in passed.items()},
        }

    def _halves(self) -> tuple[Examples, pl.DataFrame]:
        types = self.later_types
        order = types.is_not_null().arg_true().shuffle(self.training.seed)
        own, rest = order.gather_every(2).head(_MAX_OWN), order.gather_every(2, offset=1)
        examples = self._examples(self.later[own], types.gather(own))
        targets = rest.filter(types.gather(rest) != BENIGN).head(_MAX_TARGETS)
        if targets.is_empty() or len(set(examples.is_attack)) < 2:
            raise TocsinError("The test rows have too few attacks, or too few benign rows.")
        return examples, self.later[targets]

    def _examples(self, table: pl.DataFrame, types: pl.Series) -> Examples:
        matrix, is_attack = self.encoding.matrix(table), (types != BENIGN).to_numpy()
        rows = Examples.of_binary_labels(
            matrix, is_attack, self.encoding.features, self.training.seed
        )
        return replace(rows, threads=self.training.threads)


def chosen_defences(method: str, asked: Sequence[str]) -> list[tuple[str, ...]]:
    """The sets of defences to test. One that does not fit the method fails before the study."""
    possible = defences_for(method)
    sets = [defences_named([text]) for text in asked] or [*zip(possible), possible]
    for defences in sets:
        with_defences(method, defences)
    return sets


def _black_box_searches() -> dict[str, Callable[[BlackBox], Doubles]]:
    searches: dict[str, Callable[[BlackBox], Doubles]] = {
        "random": black_box.at_random,
        "mimicry": black_box.mimicry,
        "surrogate": black_box.surrogate,
        "shared base model": black_box.shared_base,
    }
    if find_spec("torch"):
        from tocsin.lab.robustness import learned_attacks

        searches |= {
            "GAN": learned_attacks.gan,
            "reinforcement learning": learned_attacks.reinforcement,
        }
    return searches
