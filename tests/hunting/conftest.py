import pytest

from tests.hunting.samples import store


@pytest.fixture(scope="session")
def stored(tmp_path_factory):
    """For tests that only read."""
    store(folder := tmp_path_factory.mktemp("hunting") / "state")
    return folder
