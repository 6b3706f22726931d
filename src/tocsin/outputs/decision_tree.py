"""A model that is one tree, as rules and as a drawing."""

from collections.abc import Iterator
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tocsin.errors import TocsinError
from tocsin.features.encoding import Feature
from tocsin.features.labels import ATTACK, BENIGN
from tocsin.files import whole_file
from tocsin.learning.classifier import Classifier
from tocsin.learning.scorers.base import Chain, Columns, Direct, Step, attack_score
from tocsin.learning.scorers.linear import Dense, Layer
from tocsin.learning.scorers.trees import LEAF, Trees
from tocsin.outputs.text import printable

MAX_LEAVES_DRAWN = 128
DRAWING_FORMATS = (".svg", ".png", ".pdf")
_MAX_LEVELS_NAMED = 4
_LARGEST = float(np.finfo(np.float32).max)  # As a threshold, it splits known from missing.


class _Column(NamedTuple):
    feature: Feature
    level: str | None = None  # If the column only says whether the feature has this value.
    can_be_missing: bool = True


class _Range(NamedTuple):
    low: float = -np.inf  # Not included.
    high: float = np.inf
    missing: bool = True


class TreeNode(NamedTuple):
    parent: int | None
    depth: int
    step: str  # The condition that leads here from the parent.
    rule: str  # All conditions from the root.
    verdict: str
    attacks: float  # The estimated share of attacks.
    rows: int
    is_leaf: bool


def nodes_of(classifier: Classifier) -> list[TreeNode]:
    """The nodes of a single-tree model, in preorder."""
    columns, tree = _single_tree(classifier)
    scores = attack_score(tree.value)
    flagged = classifier.calibration.p_values(scores) <= classifier.promised_fpr
    paths: dict[int, tuple[int | None, str, dict[int, _Range]]] = {0: (None, "all rows", {})}
    nodes: list[TreeNode] = []
    for at, column in enumerate(tree.feature.tolist()):
        parent, step, ranges = paths.get(at, paths[0])
        rule = " and ".join(_condition(columns[c], span) for c, span in ranges.items()) or step
        depth = 0 if parent is None else nodes[parent].depth + 1
        verdict, rows = ATTACK if flagged[at] else BENIGN, int(tree.cover[at])
        nodes.append(TreeNode(parent, depth, step, rule, verdict, scores[at], rows, column == LEAF))
        if column != LEAF:
            (low, high, missing), edge = ranges.get(column, _Range()), float(tree.threshold[at])
            left = _Range(low, min(edge, high), missing and tree.missing_left[at])
            right = _Range(max(edge, low), high, missing and not tree.missing_left[at])
            for child, span in ((at + 1, left), (int(tree.right[at]), right)):
                paths[child] = at, _condition(columns[column], span), {**ranges, column: span}
    return nodes


def rule_lines(nodes: list[TreeNode]) -> Iterator[str]:
    """A rule for each leaf, the leaf with most rows first."""
    leaves = sorted((node for node in nodes if node.is_leaf), key=lambda node: -node.rows)
    for leaf in leaves:
        yield printable(f"{leaf.verdict} if {leaf.rule}  ({_contents(leaf)})")
    yield "Shares are smoothed. A leaf is an attack only where the false-positive rate allows it."
    if any("*" in leaf.rule for leaf in leaves):
        yield "* or the value is missing"


def draw(nodes: list[TreeNode], path: Path) -> None:
    """Draw the tree from left to right, with benign leaves in green and attacks in red."""
    from tocsin.outputs import charts

    if path.suffix.lower() not in DRAWING_FORMATS:
        raise TocsinError(f"{path} must end in one of {', '.join(DRAWING_FORMATS)}.")
    leaves, depth = sum(node.is_leaf for node in nodes), max(node.depth for node in nodes)
    if leaves > MAX_LEAVES_DRAWN:
        raise TocsinError(
            f"This tree has {leaves:,} leaves, and a drawing holds {MAX_LEAVES_DRAWN}. "
            "Train one with --method small-tree."
        )
    heights = _heights(nodes)
    with charts.figure(2.6 * (depth + 1), 0.46 * (leaves + 1)) as figure:
        axes = figure.add_axes((0, 0, 1, 1), xlim=(-0.5, depth + 0.5), ylim=(leaves, -1))
        axes.set_axis_off()
        figure.set_layout_engine("none")
        for node, height in zip(nodes, heights, strict=True):
            colour = charts.RED if node.verdict == ATTACK else charts.GREEN
            if node.parent is not None:
                across = (node.depth - 1, node.depth - 0.5, node.depth - 0.5, node.depth)
                axes.plot(across, (heights[node.parent],) * 2 + (height,) * 2, "-", color="grey")
            summary = f"{node.verdict}: {_contents(node)}" if node.is_leaf else _contents(node)
            fill, ink = (colour, "white") if node.is_leaf else ("white", "black")
            box = {"boxstyle": "round", "facecolor": fill, "edgecolor": colour}
            text = f"{charts.label(node.step)}\n{summary}"
            axes.text(
                node.depth, height, text, size=8, color=ink, ha="center", va="center", bbox=box
            )
        with whole_file(path) as draft:
            figure.savefig(draft, format=path.suffix[1:].lower())


def _heights(nodes: list[TreeNode]) -> list[float]:
    """Leaves take a line each, and a split lies midway between its two children."""
    lines = np.cumsum([node.is_leaf for node in nodes]) - 1
    heights = [float(line) * node.is_leaf for node, line in zip(nodes, lines, strict=True)]
    for at, node in reversed(list(enumerate(nodes))):
        if node.parent is not None:
            heights[node.parent] += heights[at] / 2
    return heights


def _contents(node: TreeNode) -> str:
    return f"{node.rows:,} row{'s' * (node.rows != 1)}, {node.attacks:.0%} attacks"


def _single_tree(classifier: Classifier) -> tuple[list[_Column], Trees]:
    match classifier.scorer:
        case Direct(Chain((*before, Trees() as tree))) if len(tree.roots) == 1 < tree.outputs:
            columns = [_Column(feature) for feature in classifier.encoding.features]
            for step in before:
                columns = _columns_after(step, columns)
            return columns, tree
    raise TocsinError(
        f'This model is "{classifier.method}", not one tree. Train one with --method small-tree.'
    )


def _columns_after(step: Step, columns: list[_Column]) -> list[_Column]:
    match step:
        case Columns():
            return list(compress(columns, step.kept))
        case Dense():
            features = [column.feature for column in columns]
            levels = [_Column(f, level) for f in features for level in f.levels or ()]
            return [_Column(f) for f in features if f.levels is None] + levels
        case Layer():
            names = (f"component {number + 1}" for number in range(len(step.bias)))
            return [_Column(Feature(name), can_be_missing=False) for name in names]
    raise TocsinError("The columns of this tree have no names.")


def _condition(column: _Column, span: _Range) -> str:
    name, levels = column.feature.name, column.feature.levels
    if column.level is not None:
        return f"{name} {'is' if span.low > 0 else 'is not'} {column.level}"
    if span.low >= _LARGEST:
        return f"{name} is missing"
    if levels is not None:
        inside = [v for rank, v in enumerate((*levels, "unseen")) if span.low < rank <= span.high]
        more = len(inside) - _MAX_LEVELS_NAMED
        text = f"{name} is {'/'.join(inside[:_MAX_LEVELS_NAMED])}{f'/{more} more' * (more > 0)}"
    elif span.low == -np.inf:
        text = f"{name} is known" if span.high >= _LARGEST else f"{name} <= {span.high:.7g}"
    elif span.high >= _LARGEST:
        text = f"{name} > {span.low:.7g}"
    else:
        text = f"{span.low:.7g} < {name} <= {span.high:.7g}"
    return text + "*" * bool(span.missing and column.can_be_missing)
