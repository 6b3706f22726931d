import pytest

from tocsin import TocsinError
from tocsin.files import whole_file
from tocsin.state.directory import State


@pytest.mark.parametrize("name", ["tocsin.db", "tocsin.db-wal", "flows", "models/new.model"])
def test_no_output_goes_over_a_state_directorys_own_files(tmp_path, name):
    with State.writing(tmp_path), pytest.raises(TocsinError, match="part of a state directory"):
        whole_file(tmp_path / name).__enter__()


def test_nor_if_the_directory_is_made_meanwhile(tmp_path):
    refusal = pytest.raises(TocsinError, match="part of a state directory")
    with refusal, whole_file(tmp_path / "tocsin.db"), State.writing(tmp_path):
        pass
    assert State(tmp_path).incidents.count() == 0


def test_other_names_in_it_are_free(tmp_path):
    with State.writing(tmp_path), whole_file(tmp_path / "found.jsonl") as draft:
        draft.write_bytes(b"{}")
    assert (tmp_path / "found.jsonl").read_bytes() == b"{}"


@pytest.mark.parametrize(("before", "after"), [(None, 0o600), (0o644, 0o600), (0o640, 0o640)])
def test_a_private_file_is_never_readable_by_everyone(tmp_path, before, after):
    path = tmp_path / "site.model"
    if before:
        path.touch(before)
    with whole_file(path, private=True) as draft:
        assert draft.stat().st_mode & 0o777 == after
    assert path.stat().st_mode & 0o777 == after
