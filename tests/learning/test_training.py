import polars as pl
import pytest
from polars.testing import assert_frame_equal

import tocsin
from tests.learning.tables import connections
from tocsin import TocsinError
from tocsin.features.label_leakage import leak
from tocsin.outputs.evaluation import training_lines
from tocsin.sources.format import Reading
from tocsin.sources.plain.tables import read_table


@pytest.fixture(scope="module")
def hybrid():
    return tocsin.train(connections(normal=3000, neptune=300, satan=100))


def test_known_attacks_get_their_category_and_new_ones_are_unknown(hybrid):
    result = tocsin.evaluate(hybrid, connections(1, normal=100, neptune=50, satan=50, novel=50))
    confusion = result["category_confusion"]
    assert confusion["dos"] == {"dos": 50}
    assert confusion["probe"] == {"probe": 50}
    assert confusion["novel"] == {"unknown": 50}
    assert (result["unseen_rows"], result["unseen_recall"]) == (50, 1)


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_the_promised_rate_holds_on_like_traffic(rate):
    """With a method whose scores do not tie, since ties can only lower the rate."""
    model = tocsin.train(connections(normal=4000, neptune=200), method="baseline", max_fpr=rate)
    result = tocsin.evaluate(model, connections(1, normal=20_000))
    assert result["promised_fpr"] == rate
    assert rate / 2 < result["fpr"] < rate * 1.6


def test_the_hybrid_spends_less_than_the_rate_where_attacks_are_plain():
    table, later = connections(normal=4000, neptune=200), connections(1, normal=20_000)
    low, high = (tocsin.evaluate(tocsin.train(table, max_fpr=r), later)["fpr"] for r in (0.01, 0.1))
    assert 0 < low < 0.01
    assert low < high < 0.1


def test_too_few_rows_weaken_the_promise_and_say_so(caplog):
    model = tocsin.train(connections(normal=38, neptune=20))
    result = tocsin.evaluate(model, connections(1, neptune=50))
    assert (result["promised_fpr"], result["recall"]) == (0.05, 1)
    assert "can promise a false-positive rate of 0.05" in caplog.text


def test_a_table_without_labels_gives_a_baseline():
    model = tocsin.train(connections(normal=1000).drop("label"))
    assert model.classifier.method == "baseline"
    assert set(model.score(connections(1, novel=20))["category"]) == {"unknown"}


def test_every_kind_of_table_scores_alike(hybrid):
    table = connections(1)
    for other in (table.to_pandas(), table.to_arrow(), table.lazy()):
        assert_frame_equal(hybrid.score(other), hybrid.score(table))
    assert hybrid.score(table.clear()).columns == ["verdict", "score", "p_value", "category"]


def test_scores_do_not_depend_on_threads_or_neighbouring_rows(hybrid):
    table = connections(1, normal=9000, satan=500)
    whole = hybrid.score(table, threads=3)
    assert_frame_equal(hybrid.score(table[8190:8195], threads=1), whole[8190:8195])


def test_leaks_and_unlabelled_rows_are_left_out_and_reported():
    table = connections().with_row_index("id").with_columns(sttl=pl.col("label").str.len_chars())
    table = table.with_columns(pl.col("label").replace("satan", "outlier"))
    reading = Reading()
    classifier = tocsin.train(table, method="boosted-trees", reading=reading).classifier
    assert classifier.left_out == {"id": "an identifier", "sttl": "a time to live"}
    assert classifier.trained_on == {"benign": 1000, "neptune": 200}
    assert reading.tally.skipped == {"unlabelled_row": 100}
    kept = tocsin.train(table, method="boosted-trees", keep="STTL").classifier
    assert list(kept.left_out) == ["id"]


def test_a_named_label_and_benign_value_are_remembered():
    table = connections().select(pl.exclude("label"), truth=pl.col("label").replace("normal", "a"))
    model = tocsin.train(table, method="boosted-trees", label="Truth", benign="a")
    assert tocsin.evaluate(model, table)["per_class"]["benign"]["rows"] == 1000


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (connections(normal=50), {}, "one class only.*--method baseline"),
        (connections(neptune=50), {}, 'means benign: it has "neptune"'),
        (connections(normal=3, neptune=50), {}, "at least 10 benign rows"),
        (connections().drop("label"), {"method": "hybrid"}, "needs labelled attacks.*--label"),
        (connections(), {"label": "lable"}, 'Did you mean "label"'),
        (connections(), {"method": "hybird"}, "Try one of: hybrid"),
        (connections(), {"max_fpr": 1}, "between 0 and 1"),
        (connections().select("label"), {}, "No column is left"),
        ({"a": [1]}, {}, "not a dict"),
    ],
)
def test_bad_input_says_what_to_do(table, options, message):
    with pytest.raises(TocsinError, match=message):
        tocsin.train(table, **options)


def test_evaluating_needs_labels(hybrid):
    with pytest.raises(TocsinError, match="no label column"):
        tocsin.evaluate(hybrid, connections().drop("label"))


def test_training_reports_recall_on_attacks_that_it_held_out():
    """Half of the attacks are just like benign rows, and a full tree learns them by heart."""
    hidden = connections(2, normal=60).with_columns(label=pl.lit("spy"))
    table = pl.concat([connections(normal=4000, neptune=60), hidden])
    model = tocsin.train(table, method="cart")
    assert (model.classifier.held_out_attacks, model.classifier.recall) == (12, 0.5)
    assert "its recall is 0.500, on 12 held-out attacks." in "\n".join(training_lines(model))


def test_a_model_that_flags_no_attack_is_refused():
    table = pl.DataFrame({"size": 1, "label": ["normal", "normal", "satan"] * 200})
    with pytest.raises(TocsinError, match=r"flags 0\.0% of the labelled attacks.*no model"):
        tocsin.train(table, method="small-tree")


def test_a_model_that_misses_most_attacks_says_so(caplog):
    hidden = connections(2, normal=300).with_columns(label=pl.lit("spy"))
    tocsin.train(pl.concat([connections(normal=4000, neptune=60), hidden]), method="logistic")
    assert "misses most attacks" in caplog.text


def test_a_small_tree_works_where_nearly_all_rows_are_attacks(real_data):
    table = real_data / "tables" / "nf-bot-iot"
    result = tocsin.evaluate(tocsin.train(table, method="small-tree"), table)
    assert result["recall"] > 0.9 and result["fpr"] < 0.02


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_addresses_are_no_numbers_with_thousands_points(separator, mark, tmp_path):
    peer = pl.format("192.168.100.{}", 140 + pl.col("label").str.len_chars())
    table = connections().with_columns(pl.col("error_rate").round(3) + 1, peer=peer, load=0.25)
    table.write_csv(path := tmp_path / "rows.csv", separator=separator, decimal_comma=mark == ",")
    assert_frame_equal(read_table(path, Reading()), table)
    assert tocsin.train(path, method="cart").classifier.left_out == {"peer": "an address"}


@pytest.mark.parametrize(
    "address", ["10.0.0.1:443", "10.0.0.0/24", "::ffff:10.0.0.1", "fe80::1", "0A-1B-2C-3D-4E-5F"]
)
def test_addresses_are_left_out_however_they_are_written(address):
    assert leak(pl.Series("peer", [address] * 3)) == "an address"


def test_a_second_label_is_left_out_though_the_two_disagree_on_some_rows():
    table = connections().with_columns(remark="label")
    table = table.with_columns(table["label"].clone().scatter(range(20), "normal"))
    assert tocsin.train(table, method="cart").classifier.left_out == {"remark": "another label"}
