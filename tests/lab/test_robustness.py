import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.command_line import app
from tests.learning.flows import flows
from tocsin import TocsinError
from tocsin.features.encoding import Feature
from tocsin.lab.robustness import black_box, white_box
from tocsin.lab.robustness.target import BlackBox
from tocsin.learning.examples import Examples
from tocsin.learning.hardening.perturbation import Bounds, Perturber
from tocsin.learning.scorers.base import Chain, Direct
from tocsin.learning.scorers.linear import Layer
from tocsin.learning.tree_import import Tree, join

FEATURES = tuple(map(Feature, ("src_bytes", "src_packets", "duration", "kind")))


def study(*arguments):
    command = ["lab", "robustness", "rows.csv", "--threads", "1", *arguments]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    flows().write_csv("rows.csv")


def gap(low, high):
    """One tree, which calls benign the rows with bytes above `low`, up to `high`."""
    nodes = [
        (1, 2, 0, low, True, [1.0], 1),
        (-1, -1, 0, 0, True, [2.0], 1),
        (3, 4, 0, high, True, [0.0], 1),
        (-1, -1, 0, 0, True, [-1.0], 1),
        (-1, -1, 0, 0, True, [2.0], 1),
    ]
    return Direct(Chain((join([Tree(*map(np.array, zip(*nodes, strict=True)))]),)), ("attack",))


def box_around(scorer, tries=1):
    """Attacks of about 100 bytes, and benign rows of 950."""
    random = np.random.default_rng(0)
    classes = np.arange(400) % 2
    sizes = np.where(classes, 100, 950) + random.integers(10, size=400)
    matrix = np.column_stack([sizes, np.full(400, 2), random.random(400), classes]).astype("f4")
    own = Examples(matrix, FEATURES, classes, ("benign", "attack"), 0, 1)
    perturber = Perturber.of(own, Bounds())
    return BlackBox(
        matrix[1::4], tries, perturber, lambda rows: scorer.score(rows) > 0, own, scorer, random
    )


def passed(box, efforts):
    assert efforts.shape[1] <= box.tries and 0 <= efforts.min() <= efforts.max() <= 1
    return (~box.perturber.scores(box.flags, box.rows, efforts)).any(axis=1).mean()


def test_the_tree_path_finds_a_gap_that_chance_misses():
    box = box_around(scorer := gap(500, 504))
    assert passed(box, white_box.tree_path(box, scorer)) > 0.9
    assert passed(box, black_box.at_random(box)) < 0.05


def test_the_gradient_reaches_a_corner_that_chance_misses():
    scorer = Direct(Layer(np.array([[-1.0], [-10], [-10], [0]]), np.array([2400.0])), ("attack",))
    box = box_around(scorer)
    assert passed(box, white_box.gradient(box, scorer)) > 0.9
    assert passed(replace(box, tries=50), black_box.at_random(replace(box, tries=50))) < 0.05
    assert white_box.tree_path(box, scorer) is None


@pytest.mark.parametrize("name", ["mimicry", "surrogate", "shared_base", "gan", "reinforcement"])
def test_each_black_box_search_beats_chance(name):
    searches = black_box
    if not hasattr(black_box, name):
        pytest.importorskip("torch")
        from tocsin.lab.robustness import learned_attacks as searches
    box = box_around(gap(900, 5000), tries=8)
    chance = passed(box, black_box.at_random(box))
    assert passed(box, getattr(searches, name)(box)) > chance + 0.15


def test_the_study_shows_what_a_defence_stops(table):
    options = "--method boosted-trees --harden all --tries 10 --poison 0.03"
    results = json.loads(study(*options.split(), "--format", "json"))
    plain, hardened = results["none"], results["all"]
    assert len(plain["evasion"]) == (8 if find_spec("torch") else 6)
    assert (
        0
        < plain["evasion"]["random"]
        < min(plain["evasion"][it] for it in ("surrogate", "gradient"))
    )
    assert all(plain["evasion"].values())
    assert set(hardened["evasion"].values()) == {0}
    assert plain["still_found"] < hardened["still_found"] == hardened["found"]
    assert plain["poisoning"]["flipped"] > 0.9
    assert plain["poisoning"]["backdoor"] < 0.5 < plain["poisoning"]["trigger"]


def test_nothing_passes_if_nothing_may_be_added(table, monkeypatch):
    monkeypatch.setattr("tocsin.lab.robustness.study.find_spec", lambda _: None)
    options = "--method logistic --harden clean-labels --padding 0 --packets 0 --delay 0"
    lines = study(*options.split(), "--report", "page.html").splitlines()
    searches = [line.split()[-2:] for line in lines if " box: " in line]
    assert searches == [["0.0%", "0.0%"]] * 5
    assert "after a backdoor" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda rows: rows.drop("label"), "", "no label column"),
        (lambda rows: rows["count", "label"], "", "that a sender can add to"),
        (lambda rows: rows, "--harden monotone", "is for hybrid"),
        (lambda rows: rows, "--report rows.csv", "also an input"),
        (lambda rows: rows, "--test benign.csv", "too few attacks"),
    ],
)
def test_bad_usage_names_its_cause(table, change, options, message):
    change(flows()).write_csv("rows.csv")
    flows().filter(pl.col("label") == "normal").write_csv("benign.csv")
    with pytest.raises(TocsinError, match=message):
        study("--method", "logistic", *options.split())
