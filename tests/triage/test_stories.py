import json

from tests.traffic import (
    CLIENT,
    OUTSIDE,
    SERVER,
    calls,
    datagrams,
    detect,
    guessing,
    named,
    port_scan,
    query,
    talk,
    told,
)
from tocsin.intel.watchlist import watchlist
from tocsin.records.incident import Incident


def test_two_stages_on_one_host_are_high_and_three_are_critical():
    two = port_scan() + guessing(at=600)
    assert {it.severity for it in detect(two)} == {"high"}
    assert {it.severity for it in detect(two + calls())} == {"critical"}


def test_the_host_with_several_kinds_ranks_above_a_larger_scan():
    detection = detect(port_scan() + calls() + port_scan("10.0.0.99", ports=5_000))
    assert [it.sources[0] for it in detection] == [CLIENT, CLIENT, "10.0.0.99"]


def test_guessing_absorbs_the_beacon_that_it_also_is():
    flows = guessing(dst=OUTSIDE, port=2222, count=300)
    assert told(detect(flows)) == [("brute_force", "medium", CLIENT)]


def test_one_hosts_many_floods_stay_a_short_list_that_names_every_target():
    targets = [f"203.0.113.{n}" for n in range(1, 21)]
    detection = detect([datagrams(0, CLIENT, dst, 80, 9_000, duration=2.0) for dst in targets])
    assert len(detection) == 6
    assert sorted(dst for it in detection for dst in it.targets) == sorted(targets)


def test_an_id_stays_as_its_incident_grows():
    assert detect(port_scan(ports=100))[0].id == detect(port_scan(ports=900))[0].id


def test_an_incident_survives_json_whole():
    (incident,) = detect(port_scan(), names=[named(SERVER, "files.example.org")])
    assert incident.names == {SERVER: "files.example.org"}
    assert Incident.from_dict(json.loads(json.dumps(incident.to_dict()))) == incident


def test_the_watchlist_takes_any_number_of_networks():
    bad = watchlist({"addresses": [*(f"198.18.{n}.0/24" for n in range(200)), "203.0.113.0/28"]})
    flows = [talk(0, CLIENT, OUTSIDE, 443), talk(0, SERVER, "203.0.113.16", 443)]
    assert told(detect(flows, intel=bad)) == [("watchlist", "high", CLIENT)]


def test_a_listed_domain_covers_its_names_and_no_look_alike():
    queries = [query(0, "a.bad.example"), query(0, "notbad.example", src=SERVER)]
    queries.append(query(0, "bad.example.org", src=SERVER))
    assert told(detect(queries=queries, intel=watchlist({"domains": ["bad.example"]}))) == [
        ("watchlist", "medium", CLIENT)
    ]
