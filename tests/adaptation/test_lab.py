import json
from importlib.util import find_spec

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from tests.command_line import app
from tests.learning.tables import connections
from tocsin.errors import TocsinError
from tocsin.features.labels import Labelling
from tocsin.lab.streams.replay import AdaptiveLearner, LabellingTerms
from tocsin.lab.streams.stream import LabelledStream
from tocsin.lab.streams.study import area_under_time
from tocsin.learning.training import Training

TERMS = LabellingTerms(budget=0.05, delay=1000)


def drifting():
    """Halfway, rows that only a label can tell from attacks start to be benign."""
    later = connections(1, normal=3000, neptune=2000, satan=3000)
    later = later.with_columns(
        pl.col("label").replace("satan", "normal"),
        pl.col("count") * pl.when(pl.col("label") == "satan").then(50).otherwise(1),
    )
    rows = pl.concat([connections(normal=6000, neptune=2000), later])
    return rows.with_columns(time_start=1_600_000_000 + 7 * pl.int_range(pl.len()))


def study(*arguments):
    result = CliRunner().invoke(app, ["lab", "drift", *map(str, arguments)], catch_exceptions=False)
    return json.loads(result.stdout)


def test_labels_keep_to_the_budget_and_the_delay():
    stream = LabelledStream.in_time_order(drifting(), Labelling("label"))
    policy = AdaptiveLearner(stream, TERMS, Training(threads=1))
    policy.run()
    assert len(policy.asked) == len(set(policy.asked["place"])) <= 0.05 * len(stream)
    blocks = list(TERMS.blocks(stream))
    for block, places in list(zip(blocks, policy.arrivals, strict=True))[1:]:
        assert (places < block.start - TERMS.delay).all()


def test_the_policy_recovers_where_a_frozen_model_decays(tmp_path):
    drifting().sample(fraction=1, shuffle=True, seed=0).write_csv(tmp_path / "rows.csv")
    options = "--budget", 0.05, "--delay", 1000, "--format", "json", "--work", tmp_path
    result = study(tmp_path / "rows.csv", *options, "--report", tmp_path / "report.html")
    learners = result["learners"]
    assert len(learners) == (9 if find_spec("river") else 6)
    assert learners["tocsin"]["last"]["fpr"] < 0.02 < learners["frozen"]["last"]["fpr"]
    assert all(it["periods"][0]["f1"] > 0.9 for it in learners.values())
    assert 8000 < result["alarms"][0]["row"] < 10_500 and not any(result["alarms_when_shuffled"])
    assert "Decay" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(
    ("drift", "shares"),
    [("sudden", [0, 0, 1, 1]), ("gradual", [0, 0.2, 0.8, 1]), ("recurring", [0, 1, 1, 0])],
)
def test_rows_are_arranged_to_drift(drift, shares):
    rows = pl.DataFrame({"size": [1, 1000] * 5000, "label": ["normal"] * 10_000})
    sizes = LabelledStream.in_time_order(rows, Labelling("label")).arranged(drift, 0).rows["size"]
    changed = (sizes != sizes[0]).to_numpy()
    places = (1000, 4300, 6700, 9000) if drift != "recurring" else (1000, 4300, 7000, 5600)
    assert [np.mean(changed[at - 200 : at + 200]) for at in places] == pytest.approx(
        shares, abs=0.1
    )


def test_area_under_time_is_by_the_trapezoid_rule():
    assert area_under_time([1, None, 0.5, 0.5]) == 0.625 and area_under_time([1]) is None


def test_a_stream_too_short_to_start_from_is_refused(tmp_path):
    connections().write_csv(tmp_path / "rows.csv")
    with pytest.raises(TocsinError, match="Raise --budget"):
        study(tmp_path / "rows.csv", "--work", tmp_path)


def test_luflow_recovers_from_its_drift(real_data, tmp_path):
    options = "--learner", "frozen", "--format", "json", "--work", tmp_path
    result = study(real_data / "tables" / "luflow", *options)
    last = result["learners"]["tocsin"]["last"]
    assert (
        last["fpr"] < 0.01 and last["recall"] >= 0.97 and result["labels"] <= result["rows"] / 100
    )
    assert result["alarms"] and sum(result["alarms_when_shuffled"]) <= 2
