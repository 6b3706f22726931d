import pytest

from tests.traffic import detect, guessing, port_scan
from tocsin.errors import TocsinError
from tocsin.triage.settings_file import read_settings


@pytest.fixture
def tuning(tmp_path):
    def read(text):
        (path := tmp_path / "tocsin.toml").write_text(text, encoding="utf-8")
        return read_settings(path).tuning

    return read


@pytest.mark.parametrize(
    ("text", "flows", "before", "after"),
    [
        ("[options]\nscan.min_service_ports = 5", port_scan(ports=6), [], ["medium"]),
        ('[options]\n"scan.min_service_ports" = 90', port_scan(ports=20), ["medium"], []),
        ("[weights.scan]\nbias = -10", port_scan(ports=30), ["medium"], ["low"]),
        ("[options]\nverdict.low_from = -0.5", port_scan(ports=12), ["low"], []),
        ("[knowledge]\nlogin_ports = [2200]", guessing(port=2200, count=14), [], ["medium"]),
    ],
    ids=["a lower minimum", "a higher one", "a weight", "low", "a port"],
)
def test_a_setting_changes_the_verdict(tuning, text, flows, before, after):
    assert [it.severity for it in detect(flows)] == before
    assert [it.severity for it in detect(flows, tuning=tuning(text))] == after


def test_knowledge_adds_to_the_list_and_domains_are_made_plain(tuning):
    known = tuning('[knowledge]\nvendor_domains = ["Example.ORG."]').known("vendor_domains")
    assert known[-1] == "example.org"
    assert "microsoft.com" in known


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("[options]\nscan.min_host = 5", 'no key "scan.min_host". Did you mean "scan.min_hosts"'),
        ("[weights]\nscan = 1", 'no key "scan"'),
        ("[knowledge]\nports = [1]", 'no key "ports"'),
        ("weights = 3", "must be a table"),
        ('[weights]\nscan.bias = "-3"', "must be a number"),
        ("[weights]\nscan.bias = nan", "must be a number"),
        ("[options]\nscan.min_hosts = true", "must be a number"),
        ("[options]\nscan.min_hosts = 0", "must be a number above 0"),
        ("[knowledge]\nlogin_ports = 22", "list of whole numbers"),
        ('[knowledge]\nlogin_ports = ["22"]', "list of whole numbers"),
        ("[knowledge]\nlogin_ports = [70000]", "whole numbers from 0 to 65,535"),
        ("[knowledge]\nvendor_domains = [1]", "list of texts"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tuning, text, why):
    with pytest.raises(TocsinError, match=why):
        tuning(text)
