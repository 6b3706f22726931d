import csv
import json
import os
import re
from datetime import datetime
from ipaddress import ip_address
from pathlib import Path

import pytest

from tests.outputs.commands import of_kind, run, written
from tests.state.samples import incident
from tocsin.records.selector import Selector

BARE = incident(sources=[], source_count=0, techniques=[], evidence=[], selector=Selector())
CRITICAL = incident(source="2001:db8::1", target="2001:db8::2", severity="critical")


def events(incidents, form):
    return [json.loads(line) for line in written(incidents, form).splitlines()]


@pytest.mark.parametrize("form", ["jsonl", "eve", "ocsf", "ecs"])
def test_incidents_can_be_written_one_at_a_time(found, form):
    assert "".join(written([it], form) for it in found) == written(found, form)
    assert len(events(found, form)) == len(found)
    assert written([], form) == ""


def test_eve_meets_the_published_schema(found):
    jsonschema = pytest.importorskip("jsonschema")
    if not (path := os.environ.get("TOCSIN_EVE_SCHEMA")):
        pytest.skip("set TOCSIN_EVE_SCHEMA to etc/schema.json of Suricata's source")
    validator = jsonschema.Draft202012Validator(json.loads(Path(path).read_text()))
    for event in events([*found, BARE, CRITICAL], "eve"):
        validator.validate(event)
        assert not validator.is_valid(event | {"summary": "an unknown key"})


def test_eve_has_suricatas_times_and_order_of_severity():
    critical, low = events([CRITICAL, incident(severity="low")], "eve")
    assert critical["timestamp"] == "2024-03-04T12:00:00.000000+0000"
    assert (critical["alert"]["severity"], low["alert"]["severity"]) == (1, 3)
    assert (low["src_ip"], low["dest_port"], low["proto"]) == ("10.0.0.1", 22, "TCP")


def test_the_port_of_a_reflected_flood_is_its_sources():
    (event,) = events([incident(port=123, techniques=["T1498.002"])], "eve")
    assert (event["src_port"], event.get("dest_port")) == (123, None)


def test_an_accused_server_stays_the_server():
    called = Selector(("10.0.0.0/24",), ("10.0.0.1",), ("tcp",), (22,))
    served = incident(source="10.0.0.1", target="10.0.0.7", kind="anomaly", selector=called)
    ((eve,), (ecs,), (ocsf,)) = (events([served], form) for form in ("eve", "ecs", "ocsf"))
    assert (eve["src_ip"], eve["dest_ip"], eve["dest_port"]) == ("10.0.0.7", "10.0.0.1", 22)
    assert (ecs["source"], ecs["destination"]) == (
        {"ip": "10.0.0.7"},
        {"ip": "10.0.0.1", "port": 22},
    )
    assert ocsf["evidences"][0]["dst_endpoint"] == {"ip": "10.0.0.1", "port": 22}
    assert [it["value"] for it in ocsf["observables"]] == ["10.0.0.7", "10.0.0.1"]


def test_ocsf_meets_the_published_schema(found):
    jsonschema, ocsf = pytest.importorskip("jsonschema"), pytest.importorskip("ocsf_json_schema")
    findings = events([*found, BARE, CRITICAL], "ocsf")
    schemas = ocsf.OcsfJsonSchemaEmbedded(ocsf.get_ocsf_schema(findings[0]["metadata"]["version"]))
    validator = jsonschema.Draft202012Validator(schemas.get_class_schema("detection_finding"))
    for finding in findings:
        validator.validate(finding)
        assert not validator.is_valid(finding | {"summary": "an unknown key"})


def test_ocsf_counts_milliseconds_and_starts_severity_at_informational():
    (finding,) = events([CRITICAL], "ocsf")
    assert (finding["class_uid"], finding["type_uid"], finding["severity_id"]) == (2004, 200401, 5)
    assert (finding["time"], finding["finding_info"]["uid"]) == (1709553600000, CRITICAL.id)


ECS_TYPES = {
    "keyword": lambda value: isinstance(value, str),
    "match_only_text": lambda value: isinstance(value, str),
    "long": lambda value: isinstance(value, int),
    "date": datetime.fromisoformat,
    "ip": ip_address,
}


def flattened(event, prefix=""):
    for key, value in event.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


def test_ecs_meets_the_published_field_reference(found):
    if not (path := os.environ.get("TOCSIN_ECS_FIELDS")):
        pytest.skip("set TOCSIN_ECS_FIELDS to EcsFlat of the npm package @elastic/ecs, as JSON")
    reference = json.loads(Path(path).read_text())
    for event in events([*found, BARE, CRITICAL], "ecs"):
        del event["tocsin"]  # ECS leaves such names to their owners.
        fields = dict(flattened(event))
        assert {name for name, it in reference.items() if it.get("required")} <= set(fields)
        for name, value in fields.items():
            field, values = reference[name], value if isinstance(value, list) else [value]
            assert isinstance(value, list) == ("array" in field["normalize"]), name
            assert all(map(ECS_TYPES[field["type"]], values)), name
            if allowed := field.get("allowed_values"):
                assert set(values) <= {it["name"] for it in allowed}, name
        for category in reference["event.category"]["allowed_values"]:
            if category["name"] in fields["event.category"]:
                assert set(fields["event.type"]) <= set(category["expected_event_types"])


@pytest.mark.parametrize(
    ("protocol", "keyword"), [("gre", "gre"), ("icmp6", "ipv6-icmp"), ("ip-253", None)]
)
def test_ecs_names_a_transport_only_by_its_iana_keyword(protocol, keyword):
    (event,) = events([incident(selector=Selector(protocols=(protocol,)))], "ecs")
    assert event["network"].get("transport") == keyword
    assert (
        event["network"]["iana_number"] == {"gre": "47", "icmp6": "58", "ip-253": "253"}[protocol]
    )


def test_ecs_is_an_alert_without_nulls(found):
    (event,) = events([of_kind(found, "brute_force")], "ecs")
    assert re.fullmatch(r"2025-03-04T[\d:.]+Z", event["@timestamp"])
    assert (event["event"]["kind"], event["ecs"]["version"]) == ("alert", "8.11.0")
    assert event["source"] == {"ip": "192.168.1.103", "domain": "desk-3"}
    assert event["threat"]["technique"] == {"id": ["T1110"], "subtechnique": {"id": ["T1110.001"]}}
    assert "null" not in written([BARE], "ecs")


def test_csv_is_chosen_by_the_outputs_name(office, found, tmp_path):
    run("detect", office, "-o", tmp_path / "found.csv")
    rows = list(csv.DictReader((tmp_path / "found.csv").read_text().splitlines()))
    assert [(row["id"], row["summary"], row["filter"]) for row in rows] == [
        (it.id, it.summary, it.filter) for it in found
    ]
    assert written([], "csv").count("\n") == 1
