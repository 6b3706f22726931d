"""Models that users saved with each release. Never make one again to pass these tests."""

import json
from dataclasses import MISSING, fields
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tocsin
from tocsin.runtime.pipeline import Pipeline
from tocsin.runtime.tiers import learned_tiers
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches
from tocsin.stored import KINDS

FOLDERS = sorted(Path(__file__).parents[1].glob("fixtures/model-*"))
every_release = pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)


def test_the_fixtures_include_the_first_release():
    assert "model-0.1.0" in {folder.name for folder in FOLDERS}


@every_release
def test_an_earlier_model_scores_as_it_did(folder):
    scored = tocsin.load(folder / "office.model").score(folder / "flows.parquet")
    expected = pl.read_parquet(folder / "scores.parquet")
    assert set(expected["verdict"]) == {"benign", "attack"}
    assert_frame_equal(scored[expected.columns], expected)


@every_release
def test_an_earlier_models_baseline_and_classifier_still_detect(folder):
    model, flows = tocsin.load(folder / "office.model"), pl.read_parquet(folder / "flows.parquet")
    assert model.classifier.method == "hybrid"
    assert model.baseline.usual.levels.hours.any()
    detection = Pipeline(learned_tiers(model, budget=100)).run(read_batches(flows, Reading()))
    accused = {host for it in detection if it.kind == "classified" for host in it.sources}
    assert accused >= set(flows.filter(pl.col("label") != "benign")["src_ip"])
    assert not detection.unjudged


def test_no_part_of_any_method_has_lost_a_field_or_gained_a_required_one():
    """`parts.json` lists what the first release could write."""
    tocsin.load(FOLDERS[0] / "office.model")  # Registers every kind.
    released = json.loads((FOLDERS[0] / "parts.json").read_text(encoding="utf-8"))
    for kind, names in released.items():
        own = fields(KINDS[kind])
        required = {it.name for it in own if it.default is it.default_factory is MISSING}
        assert required <= set(names) <= {it.name for it in own}, kind
