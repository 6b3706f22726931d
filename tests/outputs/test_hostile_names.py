"""Whatever a DNS or TLS name holds, it stays text."""

import csv
import json
import re
from dataclasses import replace
from html.parser import HTMLParser
from random import Random

import pytest

import tocsin
from benchmarks.other_tools import alerted_incidents, shown
from tests.outputs.commands import of_kind, written
from tocsin.api.detection import report_page
from tocsin.api.explanation import explain
from tocsin.api.extraction import extract
from tocsin.api.rules import make_rules
from tocsin.outputs.explanation import as_json, as_words
from tocsin.outputs.formats import FORMATS
from tocsin.records.finding import Evidence
from tocsin.records.selector import name_pattern
from tocsin.simulation.office import ROUTER, WORKSTATIONS, look_up, remote
from tocsin.simulation.packets import write_pcap
from tocsin.simulation.wire import Wire

LABEL = "=1+1;<script>x</script>\"'){{7*7}}[b]\x1b[2j\x9b\u202e\n|\\é"
START = 1_741_078_800


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    wire, bot = Wire(Random(0)), WORKSTATIONS[0]
    server = remote("198.51.100.9", f"{LABEL}.net")
    look_up(wire, START, bot, server)
    for count in range(260):
        wire.tls(START + 1 + 60 * count, bot, server, [(240, 120)])
    for count in range(60):
        wire.dns(START + count, (bot, ROUTER), f"{count:060}.{LABEL}.com", b"data")
        wire.dns(START + count, (bot, ROUTER), "ordinary.com", ROUTER)
    write_pcap(path := tmp_path_factory.mktemp("hostile") / "names.pcap", wire.frames)
    return path


@pytest.fixture(scope="module")
def detection(capture):
    found = tocsin.detect(capture)
    assert all("<script>" in of_kind(found, kind).summary for kind in ("beacon", "dns_tunnel"))
    # Logs keep the control characters that a capture's reader replaces.
    logged = replace(
        of_kind(found, "dns_tunnel"),
        id="0" * 12,
        summary=LABEL,
        evidence=[Evidence(LABEL, LABEL, usual=LABEL)],
        names={WORKSTATIONS[0].address: LABEL},
    )
    return replace(found, incidents=[*found, logged])


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def output(form, detection, capture):
    if form in FORMATS:
        return written(detection, form)
    if form.startswith("explain"):
        found = replace(explain(WORKSTATIONS[0].address, capture), name=LABEL, detection=detection)
        return as_words(found) if form == "explain" else as_json(found)
    return report_page(detection, LABEL) if form == "report" else str(make_rules(detection[::-1]))


@pytest.mark.parametrize("form", [*FORMATS, "report", "rules", "explain", "explain as JSON"])
def test_a_hostile_name_stays_text(detection, capture, form):
    text = output(form, detection, capture)
    lines = text.removesuffix("\n").split("\n")
    assert all(line.isprintable() for line in lines)
    assert "{{7*7}}[b]" in text
    if form == "report":
        page = Page(text)
        assert "script" not in page.tags
        assert "<script>x</script>" in page.text
    elif form == "csv":
        rows = list(csv.reader(lines))
        assert {len(row) for row in rows} == {len(rows[0])}
        assert not any(re.search(r'(^|;)[\s"]*[=+@-]', cell) for row in rows for cell in row)
    elif form == "rules":
        assert all(line.startswith(("#", "alert ")) for line in lines if line)
        assert not any("<script>" in line for line in lines if line.startswith("alert"))
    elif form not in ("text", "explain"):
        assert any(json.dumps(LABEL) in json.dumps(json.loads(line)) for line in lines)


def test_the_filter_finds_a_hostile_name(detection, capture, tool, tmp_path):
    tool("tshark")
    tunnel = of_kind(detection, "dns_tunnel")
    assert extract(tunnel, capture, output=tmp_path / "tunnel.pcap") == 120
    assert shown(capture, tunnel.filter) == shown(tmp_path / "tunnel.pcap")


def test_rules_find_a_hostile_name(detection, capture, tool):
    tool("suricata")
    named = [of_kind(detection, kind) for kind in ("beacon", "dns_tunnel")]
    assert set(alerted_incidents(make_rules(named), capture)) == {it.id for it in named}


@pytest.mark.parametrize("label", ["$$$", "*", "\xff\xfe", ";", "\x01"])
def test_a_domain_of_odd_characters_matches_no_ordinary_name(label, tool, tmp_path):
    wire, bot = Wire(Random(0)), WORKSTATIONS[0]
    for count in range(60):
        wire.dns(START + count, (bot, ROUTER), f"{count:060}.{label}.com", b"data")
    write_pcap(odd := tmp_path / "odd.pcap", wire.frames)
    wire = Wire(Random(0))
    wire.dns(START, (bot, ROUTER), "www.ordinary.com", ROUTER)
    write_pcap(ordinary := tmp_path / "ordinary.pcap", wire.frames)
    tunnel = of_kind(tocsin.detect(odd), "dns_tunnel")
    assert not re.search(name_pattern(tunnel.selector.domains), "www.ordinary.com")
    if label in ("$$$", "\xff\xfe"):  # The tools are slow to start.
        tool("tshark")
        tool("suricata")
        assert (len(shown(odd, tunnel.filter)), len(shown(ordinary, tunnel.filter))) == (120, 0)
        assert set(alerted_incidents(make_rules([tunnel]), odd)) == {tunnel.id}
        assert not alerted_incidents(make_rules([tunnel]), ordinary)
