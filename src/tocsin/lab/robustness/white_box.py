"""White-box evasion: searches that have the model itself, and so unlimited queries."""

import numpy as np

from tocsin.lab.robustness.target import BlackBox
from tocsin.learning.hardening.perturbation import LEVERS, random_efforts
from tocsin.learning.scorers.base import Chain, Direct, Scorer, Step
from tocsin.learning.scorers.fusion import Fusion
from tocsin.learning.scorers.trees import LEAF, Trees
from tocsin.stored import Array, Doubles, Integers

_DRAWN, _STARTS = 100, 3
_WIDTHS = np.geomspace(0.4, 0.02, 10)  # Of the gradient's steps.
_MOVES, _SPLITS, _BISECTIONS = 4, 6, 10


def gradient(box: BlackBox, scorer: Scorer) -> Doubles:
    """Projected gradient descent (PGD), by finite differences wide enough to work on trees."""
    efforts = _starts(box, scorer)
    visited = [efforts]
    for width in _WIDTHS:
        up, down = (
            [box.perturber.scores(scorer.score, box.rows, efforts + step) for step in steps]
            for steps in (width * np.eye(LEVERS), -width * np.eye(LEVERS))
        )
        slope = np.stack(up, axis=2) - np.stack(down, axis=2)
        visited.append(efforts := (efforts - width * np.sign(slope)).clip(0, 1))
    return box.lowest(scorer.score, np.hstack(visited), 1)


def tree_path(box: BlackBox, scorer: Scorer) -> Doubles | None:
    """Step just across the splits whose other branch is most benign, and keep the best step."""
    match scorer:
        case Fusion(trees):
            paths = _Paths(box, Chain(()), trees)
        case Direct(Chain((*before, Trees() as trees))):
            paths = _Paths(box, Chain(tuple(before)), trees)
        case _:
            return None
    ends = []
    for efforts in _starts(box, scorer).swapaxes(0, 1):
        for _ in range(_MOVES):
            moves = np.hstack([efforts[:, None], paths.crossings(efforts)])
            efforts = box.lowest(scorer.score, moves, 1)[:, 0]
        ends.append(efforts)
    return box.lowest(scorer.score, np.stack(ends, axis=1), 1)


def _starts(box: BlackBox, scorer: Scorer) -> Doubles:
    """The row as it is, and the best few of many random changes."""
    efforts = box.lowest(scorer.score, random_efforts(box.random, len(box.rows), _DRAWN), _STARTS)
    efforts[:, -1] = 0
    return efforts


class _Paths:
    def __init__(self, box: BlackBox, before: Step, trees: Trees) -> None:
        self.rows, self.perturber, self.before, self.trees = box.rows, box.perturber, before, trees
        least, most = (
            self._tree_inputs(self.rows, np.full((len(self.rows), LEVERS), e)) for e in (0, 1)
        )
        self.movable = (np.abs(most - least) > 0).any(axis=0)
        votes = trees.value
        self.leaning = votes[:, 0] if votes.shape[1] == 1 else votes[:, 1:].sum(axis=1)

    def crossings(self, efforts: Doubles) -> Doubles:
        """For each promising split and each lever, up or down, the least move that crosses it."""
        directions = np.vstack([np.eye(LEVERS), -np.eye(LEVERS)])
        nodes = self._promising(self._tree_inputs(self.rows, efforts)).repeat(
            len(directions), axis=1
        )
        row = np.arange(len(efforts)).repeat(nodes.shape[1])
        ends = (efforts[:, None] + np.tile(directions, (_SPLITS, 1))).clip(0, 1)
        nodes, near, far = nodes.ravel(), efforts[row], ends.reshape(-1, LEVERS)

        def goes_left(moves: Array, efforts: Doubles) -> Array:
            seen = self._tree_inputs(self.rows[row[moves]], efforts[moves])
            return self._goes_left(seen, np.arange(len(moves)), nodes[moves])

        every = np.arange(len(row))
        side = goes_left(every, near)
        moves = every[goes_left(every, far) != side]
        for _ in range(_BISECTIONS):
            middle = (near + far) / 2
            stays = goes_left(moves, middle) == side[moves]
            near[moves[stays]], far[moves[~stays]] = middle[moves[stays]], middle[moves[~stays]]
        return far.reshape(ends.shape)

    def _promising(self, seen: Array) -> Integers:
        """For each row, the splits on its paths that have most to gain."""
        trees, count = self.trees, len(self.trees.roots)
        node, gain = np.tile(trees.roots, len(seen)), np.zeros(len(seen) * count)
        best, walking = node.copy(), np.arange(len(node))
        while len(walking := walking[trees.feature[node[walking]] != LEAF]):
            at = node[walking]
            left = self._goes_left(seen, walking // count, at)
            taken, other = np.where(left, [at + 1, trees.right[at]], [trees.right[at], at + 1])
            drop = (self.leaning[taken] - self.leaning[other]) * self.movable[trees.feature[at]]
            better = drop > gain[walking]
            gain[walking[better]], best[walking[better]] = drop[better], at[better]
            node[walking] = taken
        order = np.argsort(-gain.reshape(-1, count), axis=1)[:, np.arange(_SPLITS) % count]
        return np.take_along_axis(best.reshape(-1, count), order, axis=1)

    def _goes_left(self, seen: Array, rows: Array, nodes: Array) -> Array:
        values = seen[rows, self.trees.feature[nodes]]
        below = values <= self.trees.threshold[nodes]
        return np.where(np.isnan(values), self.trees.missing_left[nodes], below)

    def _tree_inputs(self, rows: Array, efforts: Array) -> Array:
        return self.before.apply(self.perturber.changed(rows, efforts)).astype(
            np.float32, copy=False
        )
