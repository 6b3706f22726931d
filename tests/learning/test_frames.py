"""Tables and options as Python callers give them."""

import pandas as pd
import polars as pl
import pytest

import tocsin
from tests.learning.tables import connections
from tocsin.api.adaptation import drift

TABLE = connections()


def scores(data, **options):
    return tocsin.train(data, method="cart", **options).score(TABLE)


@pytest.mark.parametrize(
    "dress",
    [
        lambda table: table.to_arrow().to_reader(),
        lambda table: [table[:500], table[500:].to_pandas()],
        lambda table: table.to_pandas().astype({"count": "Sparse[int]", "service": "category"}),
        lambda table: table.to_pandas().astype(object),
        lambda table: table.to_pandas().set_index(table["count"].to_pandas().rename("sample")),
        lambda table: table.with_columns(group="label"),
    ],
)
def test_the_form_of_a_table_changes_no_score(dress):
    assert scores(dress(TABLE)).equals(scores(TABLE))


def test_pandas_columns_may_be_numbered_mixed_or_binned():
    table = TABLE.to_pandas().set_axis(range(5), axis=1)
    table[4] = (table[4] == "normal").astype(int)
    table[5], table[6] = pd.cut(table[1], 3), [1, "x"] * (len(table) // 2)
    model = tocsin.train(table, method="cart", label=4, benign=1)
    assert model.classifier.trained_on == {"benign": 1000, "attack": 300}
    assert tocsin.evaluate(model, table)["accuracy"] > 0.98


def test_a_long_table_is_scored_and_evaluated_in_parts(monkeypatch):
    model = tocsin.train(TABLE, method="cart")
    whole = model.score(TABLE), tocsin.evaluate(model, TABLE)
    monkeypatch.setattr("tocsin.features.user_data.SLICE_ROWS", 500)
    assert model.score(TABLE).equals(whole[0])
    assert tocsin.evaluate(model, TABLE) == whole[1]
    assert model.score(TABLE.clear()).schema == whole[0].schema
    words = pl.when(pl.int_range(pl.len()) >= 1000).then(pl.lit("many")).otherwise("count")
    with pytest.raises(tocsin.TocsinError, match='row 1,001: count is "many"'):
        model.score(TABLE.with_columns(count=words))


def test_a_test_table_may_have_its_own_word_for_benign(caplog):
    model = tocsin.train(TABLE, method="cart")
    other = TABLE.with_columns(pl.col("label").replace("normal", "fine"))
    assert tocsin.evaluate(model, other, benign="Fine") == tocsin.evaluate(model, TABLE)
    assert not caplog.text
    tocsin.evaluate(model, other)
    assert 'Every label was read as an attack: "fine"' in caplog.text


def test_what_is_skipped_is_logged(caplog):
    scores(TABLE.with_columns(pl.col("label").replace("satan", None)))
    assert "Read 1,300 rows" in caplog.text
    assert "unlabelled_row: 100" in caplog.text


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (TABLE.to_pandas().set_axis([*"aabc", "label"], axis=1), {}, 'one column called "a"'),
        (TABLE.to_pandas().iloc[0], {}, "not a Series"),
        (TABLE, {"benign": "satna"}, '--benign names "satna", and the labels are "neptune"'),
        (TABLE.with_columns(y=pl.lit([1])), {"label": "y"}, "neither numbers nor text"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(tocsin.TocsinError, match=message):
        tocsin.train(data, **options)


def test_a_model_remembers_its_label_column_for_later_tables():
    table = TABLE.rename({"label": "truth"}).with_columns(pl.col("truth").replace("normal", "fine"))
    model = tocsin.train(table, method="cart", label="truth", benign="fine")
    assert tocsin.train(table, start=model).classifier.labelling == model.classifier.labelling
    assert "of 1,300 labels" in " ".join(drift(model, table)["sentences"])


def test_an_adapted_model_keeps_its_benign_label_and_defences():
    coded = TABLE.with_columns(pl.col("label").replace_strict({"normal": 2}, default=0))
    start = tocsin.train(coded, method="boosted-trees", benign=2, harden="monotone")
    adapted = tocsin.train(coded, start=start).classifier
    assert (adapted.defences, adapted.trained_on["benign"]) == (("monotone",), 2000)
