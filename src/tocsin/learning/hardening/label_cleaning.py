"""Label-noise filter: finds attacks that are labelled benign. See docs/robustness.md.

A few of them among the calibration rows lift the threshold above many real attacks. Benign
lookalikes must stay, or the false-positive rate no longer holds. The two differ: lookalikes thin
out towards an attack type's highest scores, while mislabelled rows are spread evenly.
"""

import logging
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from tocsin.features import columns
from tocsin.learning.classifier import in_chunks
from tocsin.learning.examples import Examples
from tocsin.learning.stages.boosting import Boosting
from tocsin.learning.stages.scaling import standardise
from tocsin.records.wording import counted
from tocsin.stored import Doubles, Flags, Integers


class _UniformityTest(NamedTuple):
    """Tests whether benign rows lie evenly in the two top-scoring bands of a group of attacks."""

    band: float  # Share of the group's rows.
    max_rise: float  # From the benign rows in the first band to those in the second.
    chance_rows: int = 2  # In the first band, so many prove nothing.
    max_share: float = 1  # Of the benign rows. A larger estimate fails the test.

    def count(self, attacks_above: Doubles) -> int:
        """How many benign rows belong to the group. 0 if they thin out towards its top."""
        first, second = np.histogram(attacks_above, [0, self.band, 2 * self.band])[0]
        # The second band sharpens the estimate, but only within chance: it may hold lookalikes.
        count = round(min((first + second) / 2, first + 2 * np.sqrt(first)) / self.band)
        is_even = second <= self.max_rise * (first - max(self.chance_rows, np.sqrt(first)))
        return count if is_even and count <= self.max_share * len(attacks_above) else 0


# The narrow test is for a type whose harder half is mixed with lookalikes.
_TYPE_TESTS = (_UniformityTest(0.4, 3), _UniformityTest(0.2, 2, max_share=0.05))
_CLUSTER_TESTS = (_UniformityTest(0.4, 2, chance_rows=4),)
_TOP_SHARE, _MAX_OVERLAP = 0.5, 0.01  # A share of the attacks, and benign rows for each of those.
_STRATA = 10
# A log-likelihood ratio, and the benign rows past it for each row with less. Two normal clouds that
# overlap give 0.2 to 0.4.
_STRONG_EVIDENCE, _MAX_TAIL = 2, 0.42
_SCREENING_MODEL = Boosting(
    60, {"num_leaves": 16, "learning_rate": 0.2, "min_data_in_leaf": 10, "max_bin": 63}
)
_FOLDS, _SCREENING_ROWS = 3, 30_000
# Clusters stand in for types, where the labels name none.
_MAX_CLUSTERS, _CLUSTER_SIZE, _CLUSTERED_ROWS = 32, 250, 5000
_MIN_GROUP_ROWS = 30
# A group's share of the attacks in a leaf. Within these bounds it says where the group lies, and
# beyond them the screening model alone orders the rows.
_SHARE_RANGE = (0.001, 0.25)
# More suspects than this may as well be benign rows that no column tells from the attacks.
_MAX_SHARE_OF_BENIGN, _MAX_PER_ATTACK = 0.3, 1.5
_UNTRUSTED_SHARE = 0.05  # Of the benign rows.
_STRICT_RECALL = 0.85  # The strict rule drops every benign row among this share of the attacks.
_log = logging.getLogger(__name__)


def trusted_labels(examples: Examples, max_fpr: float, strict: bool = False) -> Flags:
    """False for the benign rows to leave out. The classes of `examples` are attack types."""
    is_attack = examples.is_attack
    trusted, benign = np.ones(len(is_attack), bool), np.flatnonzero(~is_attack)
    if is_attack.all() or not is_attack.any():
        return trusted
    is_typed = len(np.unique(examples.classes)) > 2
    groups = examples.classes if is_typed else _clusters(examples)
    enough = max_fpr * len(benign) / 2  # Fewer rows than this do not reach the threshold.
    max_dropped, inseparable = int(_MAX_SHARE_OF_BENIGN * len(benign)), []
    attack, similarities = _out_of_fold_scores(examples, groups)
    ranks = _ranks(attack, is_attack, benign)
    # Where classes overlap, any small cluster holds benign rows evenly.
    overlap = (ranks < _TOP_SHARE).sum() > _MAX_OVERLAP * _TOP_SHARE * is_attack.sum()
    every_attack: tuple[int, Doubles] = 0, np.ones(len(attack))
    for group, similarity in chain([every_attack], similarities if is_typed or not overlap else ()):
        members = groups == group if group else is_attack
        attacks_above = _ranks(attack * similarity, members, benign)
        tests = _TYPE_TESTS if is_typed or not group else _CLUSTER_TESTS
        count = next(filter(None, (test.count(attacks_above) for test in tests)), 0)
        if 0 < count <= min(max_dropped, _MAX_PER_ATTACK * members.sum()):
            trusted[benign] &= ~_suspects(attacks_above, attack[benign], count, ~trusted[benign])
        elif count >= enough:
            inseparable.append(examples.categories[group] if group and is_typed else "")
    found = (~trusted).sum() >= enough
    # Clusters and a heavy tail show that labels are wrong, but not which rows have them.
    is_wrong = not is_typed and not overlap if found else _has_heavy_tail(attack, is_attack, enough)
    if strict or is_wrong:
        plain = benign[(ranks < _STRICT_RECALL) & (attack[benign] > 0.5)]
        trusted[plain[np.argsort(-attack[plain])[:max_dropped]]] = False
    elif not found:
        trusted[:] = True
    _report(int((~trusted).sum()), len(benign), inseparable)
    return trusted


def _ranks(scores: Doubles, members: Flags, benign: Integers) -> Doubles:
    """For each benign row, the share of the members that score higher."""
    return 1 - np.searchsorted(np.sort(scores[members]), scores[benign]) / int(members.sum())


def _has_heavy_tail(attack: Doubles, is_attack: Flags, enough: float) -> bool:
    """Whether the benign rows fail to thin out as the evidence of an attack grows."""
    evidence = logit(attack[~is_attack]) - logit(is_attack.mean())
    weak, strong = np.histogram(evidence, [0, _STRONG_EVIDENCE, np.inf])[0]
    return bool(strong > 2 * enough and strong - 2 * np.sqrt(strong) > _MAX_TAIL * weak)


def _suspects(attacks_above: Doubles, scores: Doubles, count: int, dropped: Flags) -> Flags:
    """`count` benign rows, spread over a group's ranks as its own rows are.

    Taking the highest scores would take the lookalikes too, and loosen the false-positive rate.
    Rows that were `dropped` for another group count first.
    """
    suspects, expected = np.zeros(len(scores), bool), count / _STRATA
    strata = np.minimum(attacks_above * _STRATA, _STRATA - 1).astype(np.int64)
    for stratum in range(_STRATA):
        rows = np.flatnonzero(strata == stratum)
        if len(rows) > expected + 3 * np.sqrt(expected):  # More than chance: some are lookalikes.
            rows = rows[np.lexsort((-scores[rows], ~dropped[rows]))[: round(expected)]]
        suspects[rows] = True
    return suspects


def _report(dropped: int, benign: int, inseparable: list[str]) -> None:
    if dropped:
        rows = counted(dropped, "row")
        _log.warning(f"Left out {rows} labelled benign but scoring like attacks.")
    if inseparable:
        types = [name for name in dict.fromkeys(inseparable) if name]
        attacks = f"attacks ({columns.listed(types)})" if types else "attacks"
        _log.warning(
            f"Warning: the labels cannot be trusted. Many rows labelled benign are just like "
            f"{attacks}, and were kept, so the model may miss those. Correct the labels, or add a "
            "column that tells the rows apart."
        )
    elif dropped > _UNTRUSTED_SHARE * benign:
        _log.warning(
            f"Warning: the labels cannot be trusted. That is {dropped / benign:.0%} of the benign "
            "rows, and others may be wrong too. Check how they were labelled."
        )


def _clusters(examples: Examples) -> Integers:
    """0 for a benign row, else 1 + the attack's cluster."""
    from sklearn.cluster import KMeans

    attacks = examples.rows(examples.is_attack)
    sample = attacks.sample(_CLUSTERED_ROWS)
    scaling = standardise(sample)
    points = scaling.apply(sample.matrix)
    count = min(
        _MAX_CLUSTERS,
        len(attacks.classes) // _CLUSTER_SIZE + 1,
        len(np.unique(points.round(3), axis=0)),
    )
    means = KMeans(count, n_init=1, random_state=examples.seed).fit(points)
    groups = np.zeros(len(examples.classes), np.int64)
    nearest = in_chunks(lambda rows: means.predict(scaling.apply(rows)), attacks.matrix, 1)
    groups[examples.is_attack] = 1 + nearest
    return groups


def _out_of_fold_scores(
    examples: Examples, groups: Integers
) -> tuple[Doubles, Iterator[tuple[int, Doubles]]]:
    """Out of fold: each row's probability of being an attack, and its similarity to each group."""
    from sklearn.tree import DecisionTreeClassifier

    random = np.random.default_rng([examples.seed, 5])
    fold = random.permutation(len(groups)) % _FOLDS
    odds, leaf = np.zeros(len(fold)), np.zeros(len(fold), np.int64)
    shares = np.zeros((1, groups.max() + 1))  # Of each group, among the attacks in each leaf.
    binary = examples.as_binary()
    positions = replace(binary, matrix=np.arange(len(fold)))  # To sample without copying rows.
    for number in range(_FOLDS):
        known, later = positions.rows(fold != number).sample(_SCREENING_ROWS).matrix, fold == number
        odds[later] = _SCREENING_MODEL(binary.rows(known)).apply(rows := examples.matrix[later])[
            :, 0
        ]
        if len(attacks := known[examples.is_attack[known]]):
            namer = DecisionTreeClassifier(min_samples_leaf=10, max_leaf_nodes=64, random_state=0)
            namer.fit(examples.matrix[attacks], groups[attacks])
            leaf[later] = len(shares) + namer.apply(rows)
            shares = np.pad(shares, ((0, namer.tree_.node_count), (0, 0)))
            shares[-namer.tree_.node_count :, namer.classes_] = namer.tree_.value[:, 0]
    attack = expit(odds + 1e-6 * random.random(len(odds)))  # Breaks ties.
    large = 1 + np.flatnonzero(np.bincount(groups)[1:] >= _MIN_GROUP_ROWS)
    return attack, ((int(group), np.clip(shares[leaf, group], *_SHARE_RANGE)) for group in large)
