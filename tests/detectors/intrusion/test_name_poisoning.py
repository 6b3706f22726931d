"""False answers, and rogue DHCP servers and routers."""

import pytest

from tests.detectors.intrusion.events import announce, found, login
from tests.traffic import CLIENT, SERVER

GATEWAY, RELAYED, ROGUE6 = "10.0.0.1", "10.0.0.9", "fe80::bad"


def answers(protocol, *names, **columns):
    return [announce(protocol, "answer", name=name, **columns) for name in names]


def offer(src, router=GATEWAY, mac=7, **columns):
    return announce("dhcp", "offer", src, mac=mac, router=router, **{"address": CLIENT} | columns)


def dhcpv6(address):
    return announce("dhcpv6", "offer", ROGUE6, "fe80::1234", address=address, resolver=ROGUE6)


ADVERT = announce("ndp", "router", ROGUE6, "ff02::1", router=ROGUE6)
CASES = {
    "many names": (answers("llmnr", "fileserv", "printr", "xkqjz"), "many_names", SERVER),
    "many NetBIOS names": (answers("nbns", *"abcdef"), "many_names", SERVER),
    "the proxy's name": (answers("mdns", "wpad.local"), "proxy_name", SERVER),
    "another identity": (
        [*answers("llmnr", "fileserv"), login("ana", False, server="WIN-8Q2", at=1)],
        "other_identity",
        SERVER,
    ),
    "another identity, at its IPv6 address": (
        [
            *answers("llmnr", "fileserv", address=ROGUE6),
            login("ana", False, dst=ROGUE6, server="WIN-8Q2"),
        ],
        "other_identity",
        SERVER,
    ),
    "a rival to the gateway": ([offer(GATEWAY), offer(SERVER, SERVER)], "rival_offer", SERVER),
    "a rival to an older server": (
        [offer(RELAYED, mac=8, at=-3_600), offer(RELAYED), offer(SERVER, resolver=SERVER)],
        "rival_offer",
        SERVER,
    ),
    "mitm6": ([dhcpv6("fe80::77:1")], "link_local_lease", ROGUE6),
}
ORDINARY = {
    "its own name": [*answers("llmnr", "files"), login("ana", server="FILES", at=1)],
    "an address that changed hands": [*answers("llmnr", "one"), *answers("llmnr", "two", at=9_000)],
    "its domain": answers("nbns", "dc1", "corp", "??__msbrowse__"),
    "a WINS server": answers("nbns", *"abcdefgh", "wpad", address=RELAYED),
    "a device's aliases": answers("mdns", "tv.local", "tv-2.local", "a1b2.local", "cast.local"),
    "a failover pair": [offer(SERVER), offer(RELAYED)],
    "a boot server": [offer(GATEWAY), offer(SERVER, None, address=None)],
    "two networks": [offer(GATEWAY), offer(SERVER, SERVER, mac=8)],
    "a home router": [dhcpv6("2001:db8::5"), ADVERT],
}


@pytest.mark.parametrize("case", CASES)
def test_the_poisoner_alone_is_accused(case):
    things, signal, host = CASES[case]
    (incident,) = found(things)
    assert (incident.kind, incident.severity) == ("name_poisoning", "medium")
    assert incident.sources == [host]
    assert incident.signals[f"name_poisoning.{signal}"] == 1


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_answers_are_not_reported(case):
    assert found(ORDINARY[case]) == []


def test_the_victim_and_its_account_are_named():
    (incident,) = found(CASES["another identity"][0])
    assert (incident.targets, incident.accounts) == ([CLIENT], ["ana"])


def test_rivals_that_nothing_tells_apart_are_one_incident():
    (incident,) = found([offer(RELAYED), offer(SERVER, SERVER)])
    assert set(incident.sources) == {RELAYED, SERVER}


def test_a_resolver_that_is_no_router_is_low():
    assert [it.severity for it in found([dhcpv6("2001:db8::5")])] == ["low"]
