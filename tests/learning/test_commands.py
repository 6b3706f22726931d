import json

import polars as pl
import pytest
from typer.testing import CliRunner

from tests.command_line import app
from tests.learning.tables import connections


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    connections().with_row_index("id").write_csv(folder / "train.csv")
    connections(1, normal=300, satan=30, novel=30).write_csv(folder / "test.csv")
    result = run("train", folder / "train.csv", "-o", folder / "model")
    assert "Left out id (an identifier)" in result.stderr
    assert result.stdout == ""
    return folder


def test_only_its_owner_can_read_a_model(folder):
    assert (folder / "model").stat().st_mode & 0o077 == 0


def test_score_writes_a_row_for_each_row_in_order(folder):
    scored = pl.read_csv(run("score", folder / "model", folder / "test.csv").stdout_bytes)
    labels = pl.read_csv(folder / "test.csv")["label"]
    assert ((scored["verdict"] == "attack") == (labels != "normal")).mean() > 0.97
    run("score", folder / "model", folder / "test.csv", "-o", folder / "scores.parquet")
    assert pl.read_parquet(folder / "scores.parquet").equals(scored)


def test_evaluate_shows_the_promise_beside_the_rate(folder):
    arguments = ("evaluate", folder / "model", folder / "test.csv")
    result = json.loads(run(*arguments, "--format", "json").stdout)
    assert result["rows"] == 360
    assert (len(result["provenance"]["inputs"]), result["provenance"]["seeds"]) == (2, [0])
    text = run(*arguments).stdout
    assert f"{result['fpr']:.4f}   promised 0.0100" in text
    assert "novel (unseen)" in text


def test_an_output_never_replaces_an_input(folder):
    table = folder / "test.csv"
    before = table.read_bytes()
    for command in (
        ("train", table),
        ("train", folder / "te*.csv"),
        ("score", folder / "model", table),
    ):
        assert "is also an input" in str(run(*command, "-o", table).exception)
    assert table.read_bytes() == before
