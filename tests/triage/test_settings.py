from ipaddress import ip_network

import pytest

from tests.traffic import CLIENT, SERVER, calls, detect, hosts, port_scan, probe
from tocsin.errors import TocsinError
from tocsin.intel.watchlist import watchlist
from tocsin.triage.allow_list import Allowance
from tocsin.triage.settings import Settings
from tocsin.triage.settings_file import read_settings


@pytest.mark.parametrize(
    ("conditions", "hidden"),
    [
        ({"source": CLIENT}, True),
        ({"source": "10.0.0.0/8", "kind": "beacon"}, True),
        ({"source": CLIENT, "kind": "scan"}, False),
        ({"target": CLIENT}, False),
        ({"address": "203.0.113.0/24"}, True),
        ({"address": "2001:db8::/32"}, False),
        ({"port": 4444}, True),
        ({"port": 443}, False),
        ({"domain": "Example.org."}, True),
        ({"domain": "*.app.example.org"}, True),
        ({"domain": "ample.org"}, False),
    ],
)
def test_exceptions(conditions, hidden):
    detection = detect(calls(server_name="app.example.org"), allow=(Allowance(**conditions),))
    assert (len(detection), detection.allowed) == (int(not hidden), int(hidden))


def test_allowing_one_host_does_not_hide_those_beside_it():
    sources = hosts(20, "10.9")
    flows = [probe(1, src, f"10.0.1.{n}", 445) for src in sources for n in range(25)]
    assert detect(flows, allow=(Allowance(source=sources[0]),))


def test_an_allowed_incident_raises_no_other():
    (incident,) = detect(port_scan() + calls(), allow=(Allowance(target=SERVER),))
    assert incident.severity == "medium"


def test_the_settings_file(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text(
        '\ufeffhome = ["10.1.2.3/16"]\n[[allow]]\nport = 161\nreason = "Monitoring"\n'
        '[watchlist]\naddresses = ["203.0.113.9"]\ndomains = ["*.Bad.Example"]\n',
        encoding="utf-8",
    )
    assert read_settings(path) == Settings(
        (ip_network("10.1.0.0/16"),),
        (Allowance(port=161, reason="Monitoring"),),
        watchlist({"addresses": ["203.0.113.9"], "domains": ["bad.example"]}),
    )


@pytest.mark.parametrize(
    ("entry", "name"),
    [
        ("bad[.]example", "www.bad.example"),
        ("hxxps://Bad(dot)example/", "bad.example"),
        ("bad.example:8443", "bad.example"),
        ("b\u00fccher.example", "xn--bcher-kva.example"),
        ("onion", "abc.onion"),
    ],
)
def test_a_domain_matches_however_it_is_written(tmp_path, entry, name):
    path, flows = tmp_path / "site.toml", calls(server_name=name, count=1)
    path.write_text(f'[watchlist]\ndomains = ["{entry}"]', encoding="utf-8")
    (hit,) = detect(flows, intel=(intel := read_settings(path).intel))
    assert hit.summary.endswith(f"{name}, on your watchlist.")
    path.write_text(f'[[allow]]\ndomain = "{entry}"', encoding="utf-8")
    assert detect(flows, intel=intel, allow=read_settings(path).allow).allowed == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[[allow]]\nsorce = "10.0.0.1"', 'no key "sorce"'),
        ('[[allow]]\nreason = "all"', "would hide every incident"),
        ('[[allow]]\nsource = ""', "not an address"),
        ('[[allow]]\nport = "22"', "whole number"),
        ('home = "10.0.0.0/8"', "must be a list"),
        ('home = ["10.0.0/33"]', "not an address or a network"),
        ("home = [", "Invalid"),
        ('[[allow]]\nkind = "portscan"', 'no kind "portscan".*scan'),
        ("[[allow]]\nport = 70000", '"port" in .*allow.* must be a whole number from 0 to 65,535'),
        ("home = [10]", '"home" in the file must be a list of texts'),
        ("[allow]\nport = 22", '"allow" in the file must be a list of tables'),
        ("colour = 1", 'no key "colour". Its keys are home, allow'),
        ('[[allow]]\ndomain = ""', "not a domain"),
        ('[[allow]]\ndomain = "https://ok.example/a"', "a URL with a path, not a domain"),
        ('[watchlist]\ndomains = ["http://bad.example/a"]', "a URL with a path, not a domain"),
        ('[watchlist]\ndomains = ["203.0.113.9"]', "an address or a network, not a domain"),
        ('[watchlist]\ndomains = ["a.example, b.example"]', "not a domain"),
        ('[watchlist]\ndomains = ["bad*.example"]', "not a domain"),
        ('[watchlist]\naddresses = ["bad.example"]', "a domain, not an address"),
    ],
)
def test_a_faulty_settings_file_names_itself_and_the_cause(tmp_path, text, cause):
    path = tmp_path / "site.toml"
    path.write_text(text)
    with pytest.raises(TocsinError, match=f"site.toml: .*{cause}"):
        read_settings(path)
