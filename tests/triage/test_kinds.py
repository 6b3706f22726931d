import re
from pathlib import Path

import pytest

import tocsin
from tocsin import kinds
from tocsin.detectors.behaviours import behaviours
from tocsin.kinds import Kind, declared, kind_of
from tocsin.kinds.techniques import TECHNIQUES

SOURCE = Path(tocsin.__file__).parent
CONTRACT = """
    scan flood brute_force beacon dns_tunnel dga exfiltration arp_spoofing anomaly classified
    malware lateral_movement credential_attack discovery name_poisoning web_attack tunnel signature
"""


def source_of(*folders):
    files = [file for folder in folders for file in (SOURCE / folder).rglob("*.py")]
    return {file.relative_to(SOURCE): file.read_text(encoding="utf-8") for file in files}


@pytest.fixture
def plug_in(monkeypatch):
    declared.cache_clear()
    yield lambda *added: monkeypatch.setattr(kinds, "load_plugins", lambda group: added)
    declared.cache_clear()


def test_every_kind_that_is_promised_reported_or_absorbed_is_declared():
    reported = {kind for detector in behaviours() for kind in detector.kinds}
    absorbed = {name for kind in declared().values() for name in kind.absorbs | kind.mirrors}
    assert {*CONTRACT.split(), *reported, *absorbed} <= declared().keys()


def test_triage_the_outputs_and_the_sensor_know_no_kind_by_name():
    names = "|".join(declared())
    compared = re.compile(rf'kind (==|!=|in|not in) [({{\[]?"({names})"')
    sources = source_of("triage", "outputs", "sensor", "console", "state")
    assert [file for file, text in sources.items() if compared.search(text)] == []


def test_every_technique_that_a_detector_gives_has_a_name():
    given = set(re.findall(r'"(T1\d{3}(?:\.\d{3})?)"', "".join(source_of("detectors").values())))
    assert given and given <= TECHNIQUES.keys()


def test_what_absorbs_a_beacon_absorbs_malware():
    absorbing = [
        it for it in declared().values() if "beacon" in it.absorbs and it.name != "malware"
    ]
    assert absorbing and all("malware" in kind.absorbs for kind in absorbing)


def test_a_plug_in_may_declare_its_kind_and_otherwise_gets_a_default(plug_in):
    plug_in(Kind("telnet", "Telnet login", is_urgent=True))
    assert kind_of("telnet").is_urgent
    assert (kind_of("open_proxy").title, kind_of("open_proxy").is_urgent) == ("Open proxy", False)


@pytest.mark.parametrize("added", [Kind("scan", "mine"), "telnet"])
def test_a_plug_in_cannot_replace_a_kind_or_register_something_else(plug_in, added):
    plug_in(added)
    with pytest.raises(tocsin.TocsinError, match="Kind with a new name"):
        declared()
