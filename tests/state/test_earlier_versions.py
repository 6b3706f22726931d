"""Every version must open the state directories that earlier ones made."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from fastapi.testclient import TestClient

import tocsin
from tests.state.test_runs import FLOODS, run
from tests.traffic import guessing, port_scan
from tocsin.api.detection import plan
from tocsin.console.guard import Guard
from tocsin.console.server import application
from tocsin.features.summary_store import schemas
from tocsin.outputs.flows import format_flows
from tocsin.simulation.scenario import write_office
from tocsin.state.directory import State
from tocsin.state.incidents import EVERYTHING
from tocsin.state.schema import MIGRATIONS

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(params=range(1, len(MIGRATIONS) + 1))
def old(request, tmp_path):
    return State(shutil.copytree(FIXTURES / f"state-{request.param}", tmp_path / "state"))


def by_kind(state):
    return {entry.kind: entry for entry in state.incidents.page(EVERYTHING)}


def test_incidents_verdicts_exceptions_and_flows_are_all_there(old):
    found = by_kind(old)
    assert tocsin.incidents(old.path) == []
    assert [(it.incident, it.is_attack, it.label) for it in old.verdicts.standing()] == [
        (found["brute_force"].id, True, "ssh guessing"),
        (found["arp_spoofing"].id, False, ""),
    ]
    assert old.flows.of_incident(found["brute_force"]).height >= found["brute_force"].flows
    assert f"tocsin_id {found['brute_force'].id}" in str(tocsin.make_rules(state=old.path))
    (granted,) = old.exceptions.history()
    assert (granted.allowance.reason, granted.hides) == ("Our inventory", 1)
    tocsin.feedback(old.path, found["scan"].id, "undo")
    assert [it.kind for it in tocsin.incidents(old.path)] == ["scan"]


def test_the_console_shows_it(old):
    token = "0123456789abcdef"
    client = TestClient(
        application(old, Guard(token)),
        "http://127.0.0.1",
        headers={"Authorization": f"Bearer {token}"},
    )
    incidents = [f"/incidents/{entry.id}" for entry in by_kind(old).values()]
    for page in ["/", "/flows", "/exceptions", "/health", *incidents]:
        assert client.get(page).status_code == 200, page


def test_a_sensor_goes_on_with_its_model(old, tmp_path):
    before, model = by_kind(old), old.models.active
    assert old.models.load(model).baseline.usual
    later = before["scan"].start.replace(hour=15)
    write_office(path := tmp_path / "later.pcap", ["syn_flood"], minutes=2, start=later)
    with path.open("rb") as capture:
        assert "flood" in {it.kind for it in tocsin.watch(capture, state=old.path)}
    health = old.notes.get("health")
    assert (health["model"], health["problems"]) == (model, [])
    assert old.incidents[before["brute_force"].id].verdict is True


def test_a_checkpoint_goes_on_and_counts_nothing_twice(old):
    before, flows = by_kind(old), pl.concat(old.flows.frames())
    tocsin.detect(format_flows(flows), state=old.path)
    assert by_kind(old)["brute_force"].flows == before["brute_force"].flows
    later = flows.with_columns(pl.col("start") + timedelta(hours=1))
    tocsin.detect(format_flows(later), state=old.path)
    after = by_kind(old)
    assert (after["brute_force"].flows, after["brute_force"].verdict) == (
        2 * before["brute_force"].flows,
        True,
    )
    assert after["arp_spoofing"].verdict is False


def test_renamed_columns_of_a_checkpoint_are_read_under_todays_names(old):
    current = {it.name: schema for it, schema in schemas(plan().summaries).items()}
    for piece in old.checkpoint.pieces():
        tables, layout = old.checkpoint.tables(piece), old.checkpoint.layout(piece)
        assert {"unsolicited", "no_exchange"} <= set(tables["contacts"].columns)
        assert tables["coverage"]["with_state"].sum() > 0
        for name in {"pressure", "blocks", "disguised_pressure"} & set(tables):
            assert set(layout[name]) == set(tables[name].columns) <= set(current[name])
    assert old.checkpoint.pieces()


def test_what_detect_stored_folded_and_corroborated_stays_as_it_was(tmp_path):
    """Version 1 made this directory from the same traffic, and the scan was marked false."""
    state = State(shutil.copytree(FIXTURES / "state-1-files", tmp_path / "state"))

    def rows():
        return {it.id: (it.severity, it.flows, it.verdict) for it in state.incidents.page()}

    before = state.incidents.page(EVERYTHING)
    assert sorted(it.kind for it in before) == ["brute_force", *["flood"] * 6, "scan"]
    for entry in before:
        state.exceptions.undo(tocsin.feedback(state.path, entry.id, "allow").allowed_by)
        assert [it.incident for it in state.incidents.page()] == [it.incident for it in before]
    stored = rows()
    run(state.path, FLOODS + port_scan() + guessing(at=600))
    assert rows() == stored
