"""Each page of the manual is followed from top to bottom, on simulated files.

Every block of shell or Python is run, as is a whole `tocsin` command in the running text. Only
installs, `python -m benchmarks...` and `python -m tocsin.lab...` are not: their names and options
are checked, like those of a command that is merely mentioned. Absolute paths are moved below the
test's folder, and `sudo` is dropped.
"""

import os
import re
from itertools import islice
from unittest.mock import patch

import platformdirs
import pytest

import tocsin
from benchmarks import reference_tables
from tests.manual.inputs import Inputs
from tests.manual.pages import PAGES, ROOT, Block, anchors, blocks, mentions
from tests.manual.reader import Reader, check_usage, check_without_running, write_programs

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    return Inputs(tmp_path_factory.mktemp("inputs"))


@pytest.fixture
def reader(inputs, tool, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    watch = tocsin.watch
    monkeypatch.setattr(tocsin, "watch", lambda *given, **named: first(watch(*given, **named)))
    programs = write_programs(tmp_path_factory.mktemp("programs"))
    kernels = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("tocsin")
    folders = {"NUMBA_CACHE_DIR": kernels, "XDG_CACHE_HOME": tmp_path, "CURL_HOME": programs}
    with patch.dict(os.environ, {name: str(folder) for name, folder in folders.items()}):
        os.environ.pop("SUDO_USER", None)
        os.environ["JAVA_TOOL_OPTIONS"] = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"  # Quicker.
        yield Reader(inputs, programs, tool)


def first(changes):
    """A loop over `tocsin.watch` would never end."""
    yield from islice(changes, 1)
    changes.close()


@each_page
def test_the_page_can_be_followed(page, reader):
    for block in blocks(page):
        reader.follow(block)


@pytest.mark.parametrize(
    "block",
    [
        Block("sh", "tocsin detect absent.log"),
        Block("sh", "tocsin flows office.pcap --no-such-option | cat"),
        Block("sh", "python -m benchmarks.absent"),
        Block("sh", 'pip install ".[absent]"'),
        Block("python", 'tocsin.read_flows("office.pcap")["absent"]'),
    ],
    ids=lambda block: block.text,
)
def test_a_wrong_example_fails(block, reader):
    with pytest.raises(Exception, match=r"absent|no-such-option"):
        reader.follow(block)


@each_page
def test_mentioned_commands_and_options_exist(page):
    for line in mentions(page):
        (check_usage if line.startswith("tocsin") else check_without_running)(line)


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text("utf-8")):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", PAGES[0].read_text("utf-8"))
    assert set(linked) == {page.name for page in PAGES[1:]}


@pytest.mark.parametrize("name", ["architecture.md", "extending.md"])
def test_named_source_files_exist(name):
    text = (ROOT / "docs" / name).read_text("utf-8")
    paths = re.findall(r"(?<!\[)`([a-z][\w/]*(?:/|\.py))`", text)
    assert paths
    for path in paths:
        assert (ROOT / "src/tocsin" / path).exists() or (ROOT / path).exists(), path


def test_the_reference_tables_are_current():
    texts = [page.read_text("utf-8") for page in PAGES]
    shown = [found[2] for text in texts for found in reference_tables.GENERATED.finditer(text)]
    assert sorted(shown) == sorted(reference_tables.TABLES)
    for text in texts:
        assert text == reference_tables.regenerated(text), "python -m benchmarks.reference_tables"
