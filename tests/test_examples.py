import sys
import tomllib
from pathlib import Path

import pytest

import tocsin
from tests.sources.zeek_samples import as_json, as_tsv, row, write_logs
from tests.traffic import CLIENT, SERVER, detect, talk
from tocsin.sources.readers.zeek_logs import all_logs

ROOT = Path(__file__).parent.parent

# The fixture is the example as users copied it. Never edit it to pass these tests.
every_release = pytest.mark.parametrize("package", ["examples", "tests/fixtures/plugin-0.1.0"])


@pytest.fixture
def package():
    return "examples"


@pytest.fixture
def installed(package, tmp_path, monkeypatch):
    """The example package, as `pip install` would leave it."""
    project = tomllib.loads((ROOT / package / "pyproject.toml").read_text())["project"]
    info = tmp_path / "site" / "tocsin_examples-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: tocsin-examples\nVersion: 1\n")
    lines = []
    for group, points in project["entry-points"].items():
        lines += [f"[{group}]", *(f"{name} = {target}" for name, target in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.syspath_prepend(ROOT / package)
    all_logs.cache_clear()
    yield
    for module in (ROOT / package).glob("*.py"):
        sys.modules.pop(module.stem, None)
    all_logs.cache_clear()


@every_release
def test_a_detector_is_found_through_its_entry_point(installed, package):
    (incident,) = detect([talk(0, CLIENT, SERVER, 23), talk(0, CLIENT, SERVER, 22)])
    assert incident.summary == f"{CLIENT} logged in to {SERVER} over Telnet."
    assert incident.flows == 1
    assert Path(sys.modules["telnet_logins"].__file__).parent == ROOT / package


@every_release
def test_a_source_is_found_through_its_entry_point(installed, package, tmp_path):
    rows = (f"2025-03-04 09:00,TCP,{CLIENT},5000,{SERVER},{n},1,60,0,drop" for n in range(1, 500))
    log = tmp_path / "sessions.csv"
    log.write_text(
        "Time,Proto,Client,Client port,Server,Server port,Packets,Sent,Received,Action\n"
        + "\n".join(rows)
    )
    assert tocsin.read_flows(log)["state"].to_list() == ["S0"] * 499
    assert Path(sys.modules["firewall_log"].__file__).parent == ROOT / package
    assert [incident.kind for incident in tocsin.detect(log)] == ["scan"]
    assert next(tocsin.watch(follow=log, state=tmp_path / "state")).kind == "scan"


@pytest.mark.parametrize("write", [as_tsv, as_json])
def test_a_type_of_event_is_found_through_its_entry_points(installed, write, tmp_path):
    rows = [row(0, 1, 502, func="READ_COILS"), row(1, 1, 502, func="WRITE_SINGLE_COIL")]
    logs = write_logs(tmp_path / "logs", write, {"modbus": rows, "copy": rows[::-1]})
    events = tocsin.read_events(logs, type="modbus")
    assert events["is_write"].to_list() == [False, True]
    assert tocsin.detect(logs, state=tmp_path / "state").tally.read["Modbus messages"] == 2
    for source in (tmp_path / "state", events):
        assert tocsin.read_events(source, type="modbus").equals(events)


def test_an_addition_that_cannot_be_loaded_is_named(installed, monkeypatch):
    monkeypatch.setitem(sys.modules, "telnet_logins", None)
    with pytest.raises(tocsin.TocsinError, match='Cannot load "telnet"'):
        detect([talk(0, CLIENT, SERVER, 23)])


@pytest.mark.parametrize("name", ["telnet_logins.py", "firewall_log.py"])
def test_the_manual_shows_each_example_as_it_is(name):
    assert (ROOT / "examples" / name).read_text() in (ROOT / "docs/extending.md").read_text()
