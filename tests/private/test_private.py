import json
import subprocess
import sys
import zipfile
from functools import cache
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

import tocsin
from tests.command_line import app
from tests.learning.tables import connections
from tocsin import TocsinError, private
from tocsin.learning import archive
from tocsin.private import ckks
from tocsin.private.client_form import Form
from tocsin.sources.format import Reading

pytest.importorskip("tenseal")


@cache
def trained(method="logistic", seed=0):
    if method == "square-network":
        pytest.importorskip("torch")
    return tocsin.train(connections(seed), method=method)


def run(command):
    return CliRunner().invoke(app, ["private", *command.split()], catch_exceptions=False)


def privately(model, rows, reading=None):
    private.write_form(model, "form")
    private.encrypt("form", rows, "key", "request", reading)
    private.score(model, "request", "reply")
    return private.decrypt("form", "reply", "key")


@pytest.fixture(autouse=True)
def _folder_with_a_key(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    private.make_key("key")


@pytest.fixture
def exchanged():
    trained().save("model")
    return privately(trained(), connections(1))


def parts(name):
    with zipfile.ZipFile(name) as parcel:
        return [(member, parcel.read(member)) for member in parcel.namelist()]


def repack(name, members):
    with zipfile.ZipFile(name, "w") as parcel:
        for member, content in members:
            parcel.writestr(member, content)


@pytest.mark.parametrize("method", ["logistic", "softmax", "elastic-net", "square-network"])
def test_encrypted_rows_get_the_plain_answers(method):
    rows = connections(1, normal=ckks.ROWS, neptune=200, satan=100, novel=20)
    rows = rows.with_columns(pl.when(pl.int_range(pl.len()) % 50 > 0).then("count"))
    plain, hidden = trained(method).score(rows), privately(trained(method), rows)
    np.testing.assert_allclose(hidden["score"], plain["score"], atol=2e-3)
    assert hidden.schema == plain.schema
    assert (hidden["category"] == plain["category"]).mean() >= 0.999
    assert set(hidden["verdict"]) == {"benign", "attack"}


def test_the_server_needs_only_the_model_and_the_request(tmp_path):
    (server := tmp_path / "server").mkdir()
    trained().save("server/model")
    connections(1).write_csv("rows.csv")
    run("form server/model -o form")
    run("encrypt form rows.csv --key key -o server/request")
    command = [
        sys.executable,
        "-m",
        "tocsin",
        "private",
        "score",
        "model",
        "request",
        "-o",
        "reply",
    ]
    subprocess.run(command, cwd=server, check=True)
    run("decrypt form server/reply --key key -o verdicts.csv")
    assert pl.read_csv("verdicts.csv")["verdict"].equals(trained().score("rows.csv")["verdict"])


def test_the_parameters_have_128_bit_security():
    scheme = ckks.Scheme()
    data = scheme.context.key_context_data()
    assert data.qualifiers().sec_level == scheme.seal.SEC_LEVEL_TYPE.TC128
    assert data.total_coeff_modulus_bit_count() <= 218  # The standard's figure for degree 8,192.


def test_equal_rows_encrypt_differently_and_the_form_lacks_the_weights(exchanged):
    private.encrypt("form", connections(1), "key", "again")
    (_, *first), (_, *second) = parts("request"), parts("again")
    assert not set(first) & set(second)
    weights = trained().classifier.scorer.step.steps[-1].weights.tobytes()
    assert any(weights in content for _, content in parts("model"))
    assert not any(weights in content for _, content in parts("form"))


def test_an_extreme_row_does_not_spoil_its_neighbours():
    nearly_constant = pl.col("error_rate") * 1e-6
    model = tocsin.train(connections().with_columns(nearly_constant), method="logistic")
    rows, reading = connections(1).with_columns(nearly_constant), Reading()
    rows[0, "error_rate"] = 1e38
    hidden, plain = privately(model, rows, reading), model.score(rows)
    assert plain["score"][0] > 2 * ckks.ROWS * ckks.LARGEST_RESULT / 100
    assert hidden["verdict"].equals(plain["verdict"])
    assert "too extreme" in reading.tally.warnings[0]
    assert archive.read(Path("form"), Form).limit > 1000


def test_a_key_is_private_and_is_never_replaced(exchanged):
    assert Path("key").stat().st_mode & 0o777 == 0o600
    before = Path("key").read_bytes()
    for command in (
        "key -o key",
        "encrypt form - --key key -o key",
        "decrypt form reply --key key -o key",
    ):
        with pytest.raises(TocsinError, match=r"exists|also an input"):
            run(command)
    assert Path("key").read_bytes() == before
    Path("key").chmod(0o644)
    with pytest.raises(TocsinError, match="chmod 600"):
        private.decrypt("form", "reply", "key")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decrypt form reply --key other-key", "another key"),
        ("decrypt form request --key key", "is a request, and this step takes a reply"),
        ("decrypt model reply --key key", "is no form"),
        ("decrypt form reply --key text", "is no key"),
        ("score other-model request -o out", "form of another model"),
        ("score model form -o out", "not a request"),
        ("score model key -o out", "not a request"),
    ],
)
def test_mixed_up_files_are_named(exchanged, command, message):
    private.make_key("other-key")
    trained(seed=1).save("other-model")
    Path("text").touch(0o600)
    with pytest.raises(TocsinError, match=message):
        run(command)


def relabelled(members, **fields):
    label = json.loads(members[0][1])
    label["fields"] |= fields
    return [(members[0][0], json.dumps(label)), *members[1:]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda members: members[:-1],
        lambda members: [*members, ("more", members[-1][1])],
        lambda members: [*members[:-1], ("cut", members[-1][1][:1000])],
        lambda members: [*members[:-1], ("empty", b"")],
        lambda members: [*members[:-1], ("huge", bytes(5_000_000))],
        lambda members: [*members[:-1], ("of another level", parts("reply")[-1][1])],
        lambda members: [(members[0][0], "[" * 100_000), *members[1:]],
        lambda members: relabelled(members, rows=10**15),
        lambda members: relabelled(members, rows="many"),
    ],
)
def test_a_damaged_request_is_refused_and_leaves_no_reply(exchanged, damage):
    repack("request", damage(parts("request")))
    with pytest.raises(TocsinError, match="damaged"):
        private.score(trained(), "request", "out")
    assert not Path("out").exists()


def test_a_changed_bit_in_a_reply_is_noticed(exchanged):
    content = bytearray(Path("reply").read_bytes())
    content[len(content) // 2] ^= 1
    Path("reply").write_bytes(content)
    with pytest.raises(TocsinError, match="damaged"):
        private.decrypt("form", "reply", "key")


def test_another_key_cannot_read_a_reply_that_names_it(exchanged):
    private.make_key("other-key")
    private.encrypt("form", connections(1), "other-key", "request")
    fingerprint = json.loads(parts("request")[0][1])["fields"]["key"]
    repack("reply", relabelled(parts("reply"), key=fingerprint))
    with pytest.raises(TocsinError, match="out of range"):
        private.decrypt("form", "reply", "other-key")


@pytest.mark.parametrize("method", ["boosted-trees", "naive-bayes", "knn"])
def test_other_models_are_refused_with_what_to_train(method):
    with pytest.raises(TocsinError, match="square-network"):
        private.write_form(trained(method), "form")


def test_a_missing_extra_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tenseal", None)
    with pytest.raises(TocsinError, match=r"\.\[private\]"):
        private.make_key("new")
