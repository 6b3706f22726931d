import csv
import html
import json
import re
import time
from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest

from tests.console.samples import BEACON, FLOOD, HOSTILE, PAGES, REPEAT, SCAN, report_health
from tests.state.samples import NOON, incident, random_flows
from tocsin.outputs.text import printable
from tocsin.records.address import literal, to_number
from tocsin.records.flow import FLOW
from tocsin.triage.allow_list import Allowance


def ids(client, query=""):
    return [it["id"] for it in client.get(f"/api/incidents?{query}").json()["incidents"]]


def test_incidents_are_filtered_ordered_and_paged(client, state):
    for query, expected in {
        "kind=&host=+&since=": [FLOOD, SCAN, REPEAT, BEACON],
        "kind=Flood&kind=beacon": [FLOOD, BEACON],
        "severity=high,low&order=newest": [BEACON, FLOOD],
        "host=10.0.0.2/31": [SCAN, REPEAT, BEACON],
        "since=2024-03-04 12:01&until=2024-03-04T13:02%2B01:00": [SCAN, REPEAT],
        "text=CALLED": [BEACON],
        "text=%25": [],
        "offset=1&limit=2": [SCAN, REPEAT],
    }.items():
        assert ids(client, query) == expected, query
    for offset in (0, 3, 4, 9):
        assert client.get(f"/api/incidents?limit=2&offset={offset}").json()["total"] == 4
    as_lines = json.loads(json.dumps(state.incidents[SCAN].to_dict()))
    assert client.get(f"/api/incidents/{SCAN}").json() == as_lines


def test_the_kind_of_a_plugged_in_detector_can_be_chosen_and_allowed(client, state):
    state.incidents.put([own := incident(9, kind="telnet")])
    assert ids(client, "kind=telnet") == [own.id]
    assert '<option value="telnet"' in client.get("/").text
    assert client.post("/api/exceptions", json={"kind": "telnet"}).json()["hides"] == 1


def test_verdicts_and_exceptions_are_made_and_undone(client):
    verdict = f"/api/incidents/{FLOOD}/verdict"
    client.post(verdict, json={"is_attack": True, "label": "syn"})
    client.post(verdict, json={"is_attack": False})
    assert ids(client, "show=false") == [FLOOD]
    assert client.delete(verdict).status_code == 204
    assert ids(client, "show=true") == [FLOOD]
    assert [it["label"] for it in client.get(f"{verdict}s").json()] == ["syn", ""]

    preview = client.get("/api/exceptions/preview?source=10.0.0.0/24&port=22").json()
    assert [it["id"] for it in preview["hidden"]] == [SCAN, REPEAT]
    assert client.get("/api/exceptions").json() == []
    granted = client.post(f"/api/incidents/{SCAN}/allow").json()
    assert (granted["hides"], ids(client)) == (2, [BEACON])
    assert "already" in client.post(f"/api/incidents/{REPEAT}/allow").json()["error"]
    client.delete(f"/api/exceptions/{granted['number']}")
    assert ids(client) == [SCAN, REPEAT, BEACON]


def test_flows_are_searched_as_a_plain_filter_would(client, state):
    stored = pl.concat(state.flows.frames()).sort("start", descending=True)
    one, two = (
        pl.any_horizontal(pl.col("src_ip", "dst_ip") == literal(to_number(f"10.0.0.{n}")))
        for n in (1, 2)
    )
    for query, wanted in {
        "host=10.0.0.1&peer=10.0.0.2": one & two,
        "peer=10.0.0.2&port=80&protocol=TCP": two & (pl.col("dst_port") == 80),
        "name=<IMG": pl.col("dst_port") == 443,
        "until=2024-03-04 12:00:05": pl.col("start") <= NOON + timedelta(seconds=5),
    }.items():
        found = client.get(f"/api/flows?{query}&offset=2&limit=30").json()
        assert [it["src_port"] for it in found] == list(stored.filter(wanted)["src_port"][2:32])
        assert list(found[0]) == FLOW.schema.names()
    found = client.get(f"/api/flows?incident={SCAN}").json()
    assert len(found) == state.flows.of_incident(state.incidents[SCAN]).height > 0
    assert client.get("/api/flows?protocol=udp").json() == []


def test_every_flow_can_be_reached_and_downloaded(client, state):
    state.flows.add(random_flows(9_000, start=NOON + timedelta(days=1)))
    assert "10,951 to 11,000 of 11,000" in client.get("/flows?offset=10950").text
    assert client.get("/api/flows?limit=5").headers["X-Total-Count"] == "11000"
    for query, rows in {"": 11_000, "offset=10990": 10, "limit=7": 7, "port=1": 0}.items():
        assert len(client.get(f"/api/flows.csv?{query}").text.splitlines()) == 1 + rows


def test_a_date_in_until_includes_that_day(client):
    assert len(ids(client, "since=2024-03-04&until=2024-03-04")) == 4
    assert ids(client, "until=2024-03-03") == ids(client, "until=2024-03-04 00:00") == []
    assert client.get("/api/flows?until=2024-03-04").headers["X-Total-Count"] == "2000"


def test_a_stale_page_changes_nothing(client, state):
    url = f"/api/incidents/{FLOOD}"
    seen = {"seen": client.get(url).headers["ETag"]}
    state.incidents.put([replace(state.incidents[FLOOD].incident, flows=999)])
    mine = client.post(f"{url}/verdict", json={"is_attack": False} | seen).json()
    theirs = state.verdicts.record(FLOOD, True)
    for response in (
        client.post(f"{url}/verdict", json={"is_attack": False} | seen),
        client.post(f"{url}/allow", json=seen),
        client.delete(f"{url}/verdict?number={mine['number']}"),
    ):
        assert response.status_code == 409
    assert (state.verdicts.standing(), state.exceptions.standing()) == ([theirs], ())


def test_one_click_hides_one_row_or_leads_to_a_preview(client):
    refused = client.post(f"/api/incidents/{SCAN}/allow", json={"alone": True})
    assert (refused.status_code, len(ids(client))) == (409, 4)
    assert f"open-{REPEAT}" in client.get(refused.json()["preview"][1:]).text
    assert client.post(f"/api/incidents/{FLOOD}/allow", json={"alone": True}).json()["hides"] == 1


def test_a_first_look_never_passes_for_the_whole_search(client, state, monkeypatch):
    monkeypatch.setattr("tocsin.console.queries.QUICK_FLOWS", 50)
    state.flows.add(random_flows(60, start=NOON + timedelta(days=1)))
    for query, goes_on in {"limit=20": False, "limit=60": True, "port=1": True}.items():
        page = client.get(f"/flows?{query}").text
        assert ("Searching the older flows" in page) == goes_on
        assert "No stored flow" not in page
    assert "No stored flow" in client.get("/flows?port=1&whole=1").text


def test_a_sorted_page_is_of_all_flows_or_says_that_it_goes_on(client, state, monkeypatch):
    monkeypatch.setattr("tocsin.console.queries.QUICK_FLOWS", 50)
    monkeypatch.setattr("tocsin.state.leading_flows.MAX_LEADING", 10)
    state.flows.add(random_flows(1).with_columns(src_bytes=7_770_000_000))
    state.flows.add(random_flows(60, start=NOON + timedelta(days=1)))
    for limit, goes_on in {5: False, 20: True}.items():
        page = client.get(f"/flows?order=size&limit={limit}").text
        assert ("Searching the older flows" in page, "7.8 GB" in page) == (goes_on, not goes_on)


def test_bad_values_are_named_on_pages_and_in_the_api(client):
    for page, endpoint, query, words in [
        ("/", "incidents", "host=10.0.0.999", '"10.0.0.999" is not an address'),
        ("/", "incidents", "severity=urgent", "Choose from critical, high, medium, low"),
        ("/", "incidents", "kind=scna", 'no kind "scna"'),
        ("/", "incidents", "since=yesterday", '"yesterday" is not a time'),
        ("/", "incidents", "since=2025-01-02&until=2025-01-01", "after it begins"),
        ("/", "incidents", "hots=10.0.0.1", 'no parameter "hots"'),
        ("/", "incidents", f"offset={10**30}", "The offset must be at most"),
        ("/flows", "flows", "port=70000", "The port must be at most 65,535"),
        ("/flows", "flows", "protocol=tpc", 'no protocol "tpc"'),
        ("/flows", "flows", "limit=0", "The limit must be at least 1"),
        ("/allow", "exceptions/preview", "source=&reason=x", "would hide every incident"),
        ("/allow", "exceptions/preview", "domain=*", "not a domain"),
    ]:
        shown, answered = client.get(f"{page}?{query}"), client.get(f"/api/{endpoint}?{query}")
        assert (shown.status_code, answered.status_code) == (400, 400), query
        assert words in html.unescape(shown.text) and "<form" in shown.text
        assert words in answered.json()["error"]
    assert client.get("/hosts/nobody").status_code == 400
    assert client.get("/incidents/nothing").status_code == 404


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"{}", rb'{"is_attack":true,"note":"\ud800"}'])
def test_a_bad_body_changes_nothing(client, state, body):
    headers = {"Content-Type": "application/json"}
    response = client.post(f"/api/incidents/{SCAN}/verdict", content=body, headers=headers)
    assert (response.status_code, state.verdicts.standing()) == (400, [])


def test_a_hostile_name_stays_text(client, state):
    state.verdicts.record(BEACON, True, HOSTILE, HOSTILE)
    state.exceptions.add(Allowance(domain="other.example", reason=HOSTILE))
    report_health(state, source=HOSTILE, problems=[HOSTILE])
    state.notes.put("drift", {"updated": 0, "drifting": True, "sentences": [HOSTILE]})
    echoes = {"/": "text", "/flows": "name", "/allow": "domain"}
    responses = [client.get(path, params={name: HOSTILE}) for path, name in echoes.items()]
    for response in responses + [client.get(path) for path in PAGES]:
        assert response.status_code == 200
        assert not re.search("<img|\x1b|\x9b|\u202e", response.text), response.url
    for path in ("/?show=all", f"/incidents/{BEACON}", "/hosts/10.0.0.3", "/flows", "/health"):
        assert printable(HOSTILE) in html.unescape(client.get(path).text), path
    assert client.get("/api/flows?port=443").json()[0]["server_name"] == HOSTILE
    rows = list(csv.DictReader(client.get("/api/flows.csv?port=443").text.splitlines()))
    assert len(rows) > 100 and all(row["server_name"].startswith("'=") for row in rows)


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({}, "watching"),
        ({"problems": ["The disk is full."]}, "failing"),
        ({"running": False}, "stopped"),
        ({"updated": time.time() - 3600}, "silent"),
    ],
)
def test_the_queue_is_green_only_under_a_well_sensor(client, state, changes, status):
    state.exceptions.add(Allowance(address="0.0.0.0/0"))
    report_health(state, **changes)
    assert client.get("/api/health").json()["pulse"]["status"] == status
    page = client.get("/").text
    assert ("verdict good" in page) == (status == "watching")
    assert "1 detector could not judge" in page


def test_a_blind_sensor_does_not_say_that_nothing_was_lost(client, state):
    report_health(state, problems=["No file is a log."], metrics={})
    assert "Unknown, while the sensor has a problem" in client.get("/health").text
    report_health(state, metrics={"unusable_total": 30})
    assert "30 records damaged or refused" in client.get("/health").text


def test_health_tells_of_losses_drift_and_blind_spots(client, state):
    report_health(state, metrics={"dropped_packets_total": 1200, "evicted_flows_total": 0})
    state.notes.put("drift", {"updated": 0, "drifting": True, "sentences": ["Uploads grew."]})
    page = client.get("/health").text
    for words in ("1,200 packets dropped", "Uploads grew.", "the input has no DNS"):
        assert words in page
    assert "ended early" not in page
    assert "has drifted" in client.get("/").text


def test_the_schema_describes_every_operation_and_the_fields_that_are_sent(client):
    schema = client.get("/api/openapi.json").json()
    assert all(it["description"] for path in schema["paths"].values() for it in path.values())
    described = schema["components"]["schemas"]["StoredIncident"]["properties"]
    assert set(described) == set(client.get(f"/api/incidents/{SCAN}").json())
