import io
import json
import subprocess
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pytest

import tocsin
from tests.learning.tables import connections
from tocsin import TocsinError
from tocsin.learning import archive


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "model"
    tocsin.train(connections(normal=200, neptune=50, satan=50)).save(path)
    return path


def members_of(path):
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def zipped(members, path):
    with zipfile.ZipFile(path, "w") as file:
        for name, content in members.items():
            file.writestr(name, content)
    return path


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_scoring_imports_no_training_library(saved, tmp_path):
    connections().write_parquet(tmp_path / "rows")
    program = (
        "import sys, polars, tocsin;"
        "tocsin.load(sys.argv[1]).score(polars.read_parquet(sys.argv[2]));"
        "print({'lightgbm', 'sklearn', 'torch', 'pandas'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, saved, tmp_path / "rows"]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_what_is_no_model_is_named(saved, tmp_path):
    (tmp_path / "text").write_text("a,b\n")
    (tmp_path / "cut").write_bytes(saved.read_bytes()[:2000])
    zipped({"other": "1"}, tmp_path / "zip")
    for name in ("text", "cut", "zip", "absent"):
        with pytest.raises(TocsinError, match=f"/{name}"):
            tocsin.load(tmp_path / name)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "Upgrade Tocsin"),
        ('"kind": "trees"', '"kind": "os.system"', "knows no part"),
        (
            '"kind": "trees"',
            '"kind": "encoding"',
            "part 'encoding'.*missing required field `features`",
        ),
        ('"max_fpr": 0.01', '"max_fpr": "0.01"', r"Expected `float`, got `str` - at `\$.max_fpr`"),
        ("arrays/1.npy", "arrays/0.npy", "is missing"),
    ],
)
def test_an_edited_document_is_refused(saved, tmp_path, old, new, message):
    members = members_of(saved)
    members["model.json"] = members["model.json"].decode().replace(old, new)
    with pytest.raises(TocsinError, match=message):
        tocsin.load(zipped(members, tmp_path / "edited"))


@pytest.mark.parametrize("field", ["encoding", "scorer", "calibration"])
def test_a_sound_part_in_the_wrong_place_is_refused(saved, tmp_path, field):
    members = members_of(saved)
    document = json.loads(members["model.json"])
    part = document["model"]["fields"]["parts"]["classifier"]
    assert field in part["fields"]
    part["fields"][field] = {"kind": "model", "fields": {"parts": {}, "provenance": {}}}
    with pytest.raises(TocsinError, match=f"Expected.*{field}"):
        tocsin.load(zipped(members | {"model.json": json.dumps(document)}, tmp_path / "edited"))


def test_a_pickled_array_is_not_opened(saved, tmp_path):
    members = members_of(saved) | {"arrays/0.npy": npy(np.array([print], object))}
    with pytest.raises(TocsinError, match="Object arrays"):
        tocsin.load(zipped(members, tmp_path / "pickled"))


def test_a_file_that_unpacks_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(archive, "MAX_BYTES", 1000)
    with pytest.raises(TocsinError, match="unpacks to over"):
        tocsin.load(saved)


def test_any_altered_array_is_refused_or_harmless(saved, tmp_path):
    members, rows = members_of(saved), connections(normal=20, neptune=20)
    assert json.loads(members["model.json"])["format"] == "tocsin-model"
    for name in members.keys() - {"model.json"}:
        array = np.load(io.BytesIO(members[name]))
        extreme = array.copy()
        extreme.flat[:1] = 2**40
        for altered in (array[:-1], array[::-1], array[None], extreme):
            with suppress(TocsinError):
                model = tocsin.load(zipped(members | {name: npy(altered)}, tmp_path / "altered"))
                assert model.score(rows).height == rows.height
