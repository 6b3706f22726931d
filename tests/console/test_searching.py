import html
import re
from dataclasses import replace

import polars as pl
import pytest

import tocsin
from tests.console.samples import BEACON, FLOOD, REPEAT, SCAN
from tests.console.test_requests import ids
from tests.state.samples import NOON, incident, random_flows, spreading
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.flow import FLOW
from tocsin.simulation.scenario import write_office
from tocsin.triage.allow_list import Allowance


def name_hosts(state, **addresses):
    rows = [(name, it) for name, some in addresses.items() for it in some]
    given = pl.DataFrame({"name": [f"{name}.office.example" for name, _ in rows]}).with_columns(
        address=pl.Series([to_number(it) for _, it in rows], dtype=ADDRESS),
        time=NOON,
        origin=pl.lit("dns"),
    )
    state.events.add({HOST_NAME: HOST_NAME.conform(given)})


def test_search_finds_kinds_names_users_and_notes(client, state):
    beacon, hop, upload = spreading()
    state.incidents.put([beacon, hop, upload])
    state.verdicts.record(FLOOD, True, "syn", "Ticket für ÜBERSEE")
    state.exceptions.add(Allowance("scan", reason="Our inventory"))
    for text, expected in {
        "Data leaving": [upload.id],
        "lateral_movement": [hop.id],
        "DESK-6": [hop.id, upload.id],
        "alice": [beacon.id, hop.id],
        "helpdesk": [hop.id],
        "übersee": [FLOOD],
        "inventory": [SCAN, REPEAT],
    }.items():
        assert sorted(ids(client, f"show=all&text={text}")) == expected, text
    page = client.get("/?show=all").text
    for words in ("Ticket für ÜBERSEE", "Our inventory", "10.0.0.4 is desk-4, used by alice"):
        assert words in page
    state.verdicts.undo(FLOOD)
    assert ids(client, "text=ticket") == []


def test_host_fields_take_names(client, state):
    name_hosts(state, scanner=["10.0.0.1"], laptop=["10.0.0.2", "10.0.0.3"])
    assert ids(client, "host=Scanner") == [SCAN, REPEAT]
    assert ids(client, "host=laptop.office.example.") == [SCAN, REPEAT, BEACON]
    by_name, by_address = (
        client.get(f"/api/flows?{query}").json()
        for query in ("host=scanner&peer=laptop", "host=10.0.0.1&peer=10.0.0.2/31")
    )
    assert by_name == by_address != []
    assert "from 10.0.0.1" in client.get("/allow?source=scanner").text
    assert "several addresses" in client.get("/allow?source=laptop").text
    assert "name of a stored host" in client.get("/flows?host=scan").text
    state.incidents.put(spreading())
    assert len(ids(client, "host=desk-6")) == 2


def test_flows_are_filtered_and_sorted_by_state_size_and_service(client, state):
    turn = pl.int_range(pl.len())
    varied = random_flows(300, seed=1, seconds=1).with_columns(
        pl.col("start").dt.truncate("100ms"),
        state=turn.mod(3).replace_strict({0: "S0", 1: "REJ", 2: None}),
        service=turn.mod(4).replace_strict({0: "ssh", 1: "ssl", 2: "smtp,ssl", 3: None}),
        src_bytes=turn.mod(5) * 1_000_000,
        dst_bytes=pl.when(turn % 2 == 0).then(0),
    )
    state.flows.add(FLOW.conform(varied))
    for query, count in {
        "state=rej": 100, "service=SSL": 150, "min_size=3 MB": 120, "max_size=0": 60,
        "state=S0&service=ssh&min_size=1000000": 20,
    }.items():  # fmt: skip
        assert client.get(f"/api/flows?{query}").headers["X-Total-Count"] == str(count), query
    newest = client.get("/api/flows?limit=9999").json()
    for order, key in {
        "size": lambda it: -it["src_bytes"] - (it["dst_bytes"] or 0),
        "state": lambda it: (it["state"] is None, it["state"]),
        "service": lambda it: (it["service"] is None, it["service"]),
    }.items():
        expected = sorted(newest, key=key)
        for offset in (0, 37, 2290, 2300):
            found = client.get(f"/api/flows?order={order}&limit=37&offset={offset}").json()
            assert found == expected[offset : offset + 37], (order, offset)
    assert "largest first" in client.get("/flows?order=size").text
    lines = client.get("/api/flows.csv?order=state").text.splitlines()
    assert len(lines) == 2301 and ",REJ," in lines[1]


@pytest.mark.parametrize(
    ("query", "sentence"),
    [
        ("port=ssh", 'The port must be a whole number, not "ssh".'),
        ("port=70000", 'The port must be at most 65,535, not "70000".'),
        ("min_size=big", 'The min size must be a size such as 500 kB or 2 GB, not "big".'),
        ("hots={x}", 'There is no parameter "hots". The API page lists them.'),
        ("order=up", "The order must be 'newest', 'size', 'state' or 'service', not \"up\"."),
    ],
)
def test_errors_are_sentences(client, query, sentence):
    assert client.get(f"/api/flows?{query}").json() == {"error": sentence}


def test_next_to_review_keeps_the_filter_and_the_order(client, state):
    def following(id, query):
        page = html.unescape(client.get(f"/incidents/{id}?{query}").text)
        return re.search(r'href="./incidents/(.*?)" data-key="j"', page)[1]

    assert following(REPEAT, "kind=scan") == f"{SCAN}?kind=scan"
    assert following(REPEAT, "order=newest") == f"{SCAN}?order=newest"
    assert following(FLOOD, "order=newest") == f"{BEACON}?order=newest"


def test_the_link_of_an_exception_lists_its_own_incidents(client, state):
    for kind in ("scan", "flood"):
        state.exceptions.add(Allowance(kind))
    links = re.findall(
        r'href="\.(/\?show=allowed.*?)"', html.unescape(client.get("/exceptions").text)
    )
    listed = [re.findall(r'id="open-(\w+)"', client.get(link).text) for link in links]
    assert listed == [[FLOOD], [SCAN, REPEAT]]


def test_the_api_page_shows_defaults(client):
    page = client.get("/api").text
    for words in ("<code>unreviewed</code>", "<code>50</code>", "<code>false</code>"):
        assert f"Default: {words}" in page
    assert "Required." in page


def test_a_chart_of_a_part_says_so(client, state):
    whole = incident(9)
    start = whole.start.timestamp()
    chart = replace(whole.chart, points=tuple((start + n, 1.0) for n in range(30)))
    state.incidents.put([replace(whole, chart=chart)])
    assert "only part" not in client.get(f"/incidents/{whole.id}").text
    state.incidents.put([replace(whole, chart=chart, end=whole.end.replace(hour=15))])
    assert "only part of the incident: 2024-03-04 12:09:00 to 12:09:29" in (
        client.get(f"/incidents/{whole.id}").text
    )


def test_an_intrusion_is_on_the_queue_on_its_incidents_and_in_the_api(client, state):
    state.incidents.put(incidents := spreading())
    (found,) = client.get("/api/intrusions").json()
    for path in ("/", "/intrusions", f"/incidents/{incidents[0].id}", f"/intrusions/{found['id']}"):
        assert found["summary"] in client.get(path).text, path
    assert sorted(ids(client, f"intrusion={found['id']}")) == [it.id for it in incidents]
    state.verdicts.record(incidents[1].id, False)
    assert "No such intrusion" in client.get(f"/intrusions/{found['id']}").text


def test_health_names_the_input_of_a_run(tmp_path, serve):
    write_office(capture := tmp_path / "tuesday.pcap", minutes=1)
    tocsin.detect(capture, state=tmp_path / "own")
    httpx2 = pytest.importorskip("httpx2")
    link = serve(tmp_path / "own").link.replace("/?", "/health?")
    with httpx2.Client(trust_env=False, follow_redirects=True, timeout=120) as visitor:
        assert str(capture) in visitor.get(link).text
