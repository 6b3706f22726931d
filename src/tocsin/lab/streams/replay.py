"""Prequential (test-then-train) evaluation. Every learner gets the labels that the policy picks."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from tocsin.adaptation import policy
from tocsin.adaptation.active_learning import MAX_KNOWN, select_for_labelling
from tocsin.adaptation.feature_space import scaling
from tocsin.adaptation.policy import LabelledRows, RowUse
from tocsin.errors import TocsinError
from tocsin.features.encoding import Encoding
from tocsin.lab.streams.stream import LabelledStream
from tocsin.learning.classifier import Classifier
from tocsin.learning.examples import Examples
from tocsin.learning.scorers.base import Step
from tocsin.learning.scorers.corrected import margins
from tocsin.learning.stages.boosting import Boosting
from tocsin.learning.training import MIN_BENIGN_ROWS, Training
from tocsin.stored import Array, Flags, Integers

_BLOCK_LABELS = 50  # The stream is taken in blocks, each of which earns so many labels.
_HALF_LIFE_LABELS = 300
_RANDOM_SHARE = 0.2  # Of the labels. Only randomly drawn ones can calibrate.
_CALIBRATION_ROWS = 400
_TEST_EVERY = 6
_ERRORS_BEFORE_REVIEW = 5  # Errors that labels have revealed since the last review.
# A request for a label. `was_wrong` is read only once the answer is due.
QUESTION = np.dtype(
    [("place", np.int64), ("at_random", bool), ("was_wrong", bool), ("due", np.int64)]
)


@dataclass(frozen=True)
class LabellingTerms:
    budget: float = 0.01  # The share of the rows that may be labelled, in the warm-up too.
    delay: int = 10_000  # Rows that pass, at the least, before a label arrives.
    warm_up: float = 0.25  # The share of the stream that is learned from, and not scored.

    def __post_init__(self) -> None:
        if not (0 < self.budget <= 1 and 0 < self.warm_up < 1 and self.delay >= 0):
            raise TocsinError("--budget and --warm-up are shares from 0 to 1, and --delay is rows.")

    def first_scored(self, stream: LabelledStream) -> int:
        return int(self.warm_up * len(stream))

    def blocks(self, stream: LabelledStream) -> Iterator[range]:
        size = max(round(_BLOCK_LABELS / self.budget), 1000)
        for start in range(self.first_scored(stream), len(stream), size):
            yield range(start, min(start + size, len(stream)))


class Learner(Protocol):
    """An online learner. Rows are given by their position in the stream."""

    def learn(self, places: Integers) -> None: ...

    def flag(self, places: Integers) -> Flags: ...


class ReplayResult(NamedTuple):
    flagged: Flags  # For each row after the warm-up.
    seconds: float  # Of processor time.


def load_libraries() -> None:
    """Warm up, so that no learner is timed on imports or on loading a compiled kernel."""
    rows = np.eye(2, dtype=np.float32)
    Boosting(1)(Examples.of_binary_labels(rows, np.array([False, True]))).apply(rows)


def replay(learner: Learner, blocks: list[range], arrivals: list[Integers]) -> ReplayResult:
    """`arrivals` holds the labels that have come in just before each block."""
    began, flagged = time.process_time(), []
    for block, places in zip(blocks, arrivals, strict=True):
        if len(places):
            learner.learn(places)
        flagged.append(learner.flag(np.arange(block.start, block.stop)))
    return ReplayResult(np.concatenate(flagged), time.process_time() - began)


class AdaptiveLearner:
    """Tocsin's adaptation policy, with a simulated analyst whose labels are delayed."""

    def __init__(self, stream: LabelledStream, terms: LabellingTerms, training: Training) -> None:
        self._stream, self._terms, self._training = stream, terms, training
        self._random = np.random.default_rng(training.seed)
        self._pool: dict[str, Classifier] = {}
        self._scales: dict[Encoding, Step] = {}
        self.asked = np.zeros(0, QUESTION)
        self.arrivals: list[Integers] = []
        self.promotions: list[tuple[int, bool]] = []  # The row, and whether it was from the pool.

    def run(self, start: Classifier | None = None) -> ReplayResult:
        began, flagged = time.process_time(), []
        self.founder = champion = self._warm_up(start)
        self._known = champion.encoding.matrix(self._stream.rows[self.asked["place"]])
        answered = mistakes = 0
        for block in self._terms.blocks(self._stream):
            answers = self.answers(block.start)
            self.arrivals.append(answers["place"][answered:])
            mistakes += answers["was_wrong"][answered:].sum()
            if mistakes >= _ERRORS_BEFORE_REVIEW:
                champion, mistakes = self._review(champion, answers, block.start), 0
            answered = len(answers)
            flagged.append(self._score_and_ask(champion, block))
        return ReplayResult(np.concatenate(flagged), time.process_time() - began)

    def answers(self, now: int) -> Array:
        """The labels that have arrived by row `now`. Asking of an unlabelled row wastes budget."""
        is_due = self.asked["due"] <= now
        return np.asarray(self.asked[is_due & self._stream.has_label[self.asked["place"]]])

    def _warm_up(self, start: Classifier | None) -> Classifier:
        first = self._terms.first_scored(self._stream)
        places = np.sort(self._random.choice(first, int(self._terms.budget * first), replace=False))
        at_random = self._random.random(len(places)) < _RANDOM_SHARE
        self._ask(places, at_random, np.zeros(len(places), bool), first)
        labelled = self._labelled_rows(self.answers(first))
        benign, attacks = (labelled.mask(it).sum() for it in (policy.calibrates, policy.is_attack))
        if start is None and min(benign, attacks) < MIN_BENIGN_ROWS:
            raise TocsinError(
                f"The {labelled.rows.height:,} labels of the warm-up have too few benign rows or "
                "attacks to start from. Raise --budget or --warm-up, or give more rows."
            )
        return start or policy.train(None, labelled, self._training)

    def _review(self, champion: Classifier, answers: Array, now: int) -> Classifier:
        decision = policy.review(champion, self._pool, self._labelled_rows(answers), self._training)
        winner = self._pool.pop(decision.recalled) if decision.recalled else decision.challenger
        if winner:
            self._pool[f"until {now}"] = champion
            self._pool = dict(deque(self._pool.items(), policy.POOL_SIZE))
            self.promotions.append((now, bool(decision.recalled)))
        return winner or champion

    def _score_and_ask(self, champion: Classifier, block: range) -> Flags:
        encoding = champion.encoding
        matrix = encoding.matrix(self._stream.rows.slice(block.start, len(block)))
        scores = margins(champion, matrix)
        if encoding not in self._scales:
            self._scales[encoding] = scaling(encoding, np.vstack([self._known, matrix]))
        allowed = min(int(self._terms.budget * block.stop) - len(self.asked), len(block))
        drawn = self._random.choice(len(block), int(_RANDOM_SHARE * allowed), replace=False)
        known, count = np.vstack([self._known, matrix[drawn]]), allowed - len(drawn)
        chosen = select_for_labelling(
            self._scales[encoding], matrix, scores, known, count, block.stop
        )
        self._known = np.vstack([known, matrix[chosen]])[-MAX_KNOWN:]
        places = np.union1d(drawn, chosen)
        wrong = (scores[places] > 0) != self._stream.is_attack[block.start + places]
        due = block.stop + self._terms.delay
        self._ask(block.start + places, np.isin(places, drawn), wrong, due)
        return scores > 0

    def _ask(self, places: Integers, at_random: Flags, was_wrong: Flags, due: int) -> None:
        columns = places, at_random, was_wrong, np.full(len(places), due)
        self.asked = np.concatenate([self.asked, np.rec.fromarrays(columns, QUESTION)])

    def _labelled_rows(self, answers: Array) -> LabelledRows:
        places, order = answers["place"], np.arange(len(answers))
        use = np.where(answers["at_random"] | (order % _TEST_EVERY == 0), RowUse.TEST, RowUse.LEARN)
        usable = np.flatnonzero(answers["at_random"] & ~self._stream.is_attack[places])
        use[usable[-_CALIBRATION_ROWS:]] = RowUse.CALIBRATE
        types, age = self._stream.types.gather(places), order[::-1] / _HALF_LIFE_LABELS
        facts = pl.DataFrame({"type": types, "case": types, "use": use, "age": age})
        return LabelledRows(self._stream.rows[places], facts)
