import re

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.learning.tables import connections
from tocsin.outputs.charts import GREEN, RED
from tocsin.outputs.decision_tree import draw, nodes_of


def noisy(seed):
    random = np.random.default_rng(seed)
    size, service = random.integers(100, size=3000), random.choice(["dns", "ftp", "http"], 3000)
    attack = ((size > 60) & (service != "dns")) | (size < 5) | (random.random(3000) < 0.02)
    gaps = pl.Series(np.where(random.random(3000) < 0.05, np.nan, size)).fill_nan(None)
    return pl.DataFrame({"size": gaps, "service": service, "label": attack})


def holds(condition, row):
    value = row["service" if "service" in condition else "size"]
    if value is None or condition.endswith(("missing", "known")):
        return (value is None) == condition.endswith(("*", "missing"))
    if match := re.fullmatch(r"service is (not )?([\w/]+)\*?", condition):
        return (value in match[2].split("/")) != bool(match[1])
    low = re.match(r"(\S+) < size", condition) or re.search(r"> ([\d.]+)", condition)
    high = re.search(r"<= ([\d.]+)", condition)
    return (not low or value > float(low[1])) and (not high or value <= float(high[1]))


@pytest.mark.parametrize("method", ["small-tree", "id3", "c4.5"])
def test_the_rules_give_the_models_verdicts(method):
    model, later = tocsin.train(noisy(0), method=method, max_fpr=0.05), noisy(1).head(300)
    leaves = [node for node in nodes_of(model.classifier) if node.is_leaf]
    for row, verdict in zip(later.to_dicts(), model.score(later)["verdict"], strict=True):
        fitting = [n for n in leaves if all(holds(c, row) for c in n.rule.split(" and "))]
        assert [leaf.verdict for leaf in fitting] == [verdict]


def test_the_command_prints_rules_and_draws_each_leaf_in_its_colour(tmp_path):
    tocsin.train(noisy(0), method="small-tree", max_fpr=0.05).save(tmp_path / "model")
    arguments = ["lab", "tree", str(tmp_path / "model"), "--drawing", str(tmp_path / "tree.svg")]
    rules = CliRunner().invoke(app, arguments).stdout
    drawing = (tmp_path / "tree.svg").read_text()
    assert drawing.count(f"fill: {RED}") == rules.count("attack if") > 0
    assert drawing.count(f"fill: {GREEN}") == rules.count("benign if") > 0


def test_principal_components_are_named(tmp_path):
    nodes = nodes_of(tocsin.train(connections(), method="pca-small-tree").classifier)
    assert re.fullmatch(r"component \d <= \S+\d", nodes[1].rule)
    with pytest.raises(tocsin.TocsinError, match=r"\.svg"):
        draw(nodes, tmp_path / "tree.txt")


def test_a_model_that_is_not_one_tree_is_refused():
    with pytest.raises(tocsin.TocsinError, match="--method small-tree"):
        nodes_of(tocsin.train(connections(), method="logistic").classifier)
