"""A pytest plug-in by which several runs share the tests: each leaves out those that have run."""

import os
from pathlib import Path

_DONE = Path(os.environ["TESTS_DONE"])
# These are meant for pytest and its workers, not for the processes that the tests start.
_OWN_VARIABLES = ("PYTEST_PLUGINS", "PYTHONPATH", "PYTHONWARNDEFAULTENCODING", "TESTS_DONE")


def pytest_addoption(parser):
    parser.addoption("--with-fixture", help="run only the tests that use this fixture")


def pytest_collection_modifyitems(config, items):
    for name in _OWN_VARIABLES:
        os.environ.pop(name, None)
    done = set(_DONE.read_text(encoding="utf-8").split("\n"))
    if fixture := config.getoption("with_fixture"):
        done |= {item.nodeid for item in items if fixture not in item.fixturenames}
    config.hook.pytest_deselected(items=[item for item in items if item.nodeid in done])
    items[:] = [item for item in items if item.nodeid not in done]


def pytest_runtest_logreport(report):
    if report.when == "call" and not report.skipped:
        with _DONE.open("a", encoding="utf-8") as file:
            print(report.nodeid, file=file)
