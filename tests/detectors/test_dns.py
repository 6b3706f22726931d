from datetime import timedelta
from random import Random

import polars as pl
import pytest

from tests.traffic import CLIENT, OUTSIDE, RESOLVER, START, detect, query, talk, told
from tocsin.features.domains import with_domains

TUNNEL, DGA = [("dns_tunnel", "medium", CLIENT)], [("dga", "medium", CLIENT)]
BASE32 = "abcdefghijklmnopqrstuvwxyz234567"


def lookups(template, count=100, length=50, alphabet="0123456789abcdef", **columns):
    random = Random(2)
    labels = ("".join(random.choices(alphabet, k=length)) for _ in range(count))
    return [query(n, template.format(label), **columns) for n, label in enumerate(labels)]


def generated(template="{}.com", count=60, response_code=3):
    return lookups(template, count, 12, BASE32[:26], response_code=response_code)


def browsing(count=400):
    """Domains that are spelt as words are."""
    return lookups("www.{}.com", count, 9, "abcdefghilmnoprstu")


@pytest.mark.parametrize(
    "queries",
    [
        lookups("{}.t.example.co.uk"),
        lookups("{}.example.org", length=8, query_type=16),
        lookups("{}.example.org", length=20, count=800),
        lookups("tool.{}"),
        lookups("{}.example.org", query_type=16) + [query(0, "poll.example.org")] * 2_000,
        lookups("{}.example.org", count=60, length=30, alphabet=BASE32),
        lookups("{0}.{0}.{0}.example.org", count=12, length=60),
        lookups("{0}.{0}.{0}.{0}.example.org", length=8),
        lookups("{}.example.org", alphabet="abcdefghijklmnop"),
        lookups("_{}.example.org"),
        lookups("{}.microsoft.com", query_type=10),
    ],
    ids=[
        "long names",
        "short TXT",
        "many plain",
        "no domain",
        "mostly idle",
        "base32",
        "a small file",
        "short labels",
        "letters alone",
        "like a service",
        "a famous domain",
    ],
)
def test_kinds_of_tunnel(queries):
    assert told(detect(queries=queries)) == TUNNEL


def test_the_resolver_that_forwards_a_tunnel_is_not_accused():
    forwarded = lookups("{}.example.org", src=RESOLVER, dst=OUTSIDE)
    assert told(detect(queries=lookups("{}.example.org") + forwarded)) == TUNNEL


@pytest.mark.parametrize(
    "queries",
    [
        lookups("{}.avqs.mcafee.com"),
        lookups("{}.cloudfront.net", count=900, length=14),
        [query(n, f"{n}.2.0.192.list.example.org", query_type=16) for n in range(250)],
        [query(n, f"{n}.2.0.192.in-addr.arpa", query_type=12) for n in range(250)],
        lookups("{}.example.org", count=1) * 500,
        lookups("{}.local", dst_port=5353),
        lookups("{}.static.assets.content.deliver.net.corp.example.org", 90, 8, "aeilnorst"),
        [query(n, f"desktop-{n:04}.example.org") for n in range(900)],
    ],
    ids=[
        "antivirus",
        "cdn",
        "block list",
        "reverse",
        "one odd name",
        "mdns",
        "search suffix",
        "desks",
    ],
)
def test_look_ups_that_are_no_tunnels(queries):
    assert not detect(queries=queries)


def test_a_look_up_service_that_many_hosts_use_is_one_low_incident():
    queries = [row for n in range(9) for row in lookups("{}.example.org", src=f"10.0.3.{n}")]
    assert [it.severity for it in detect(queries=queries)] == ["low"]


def test_a_tunnel_seen_at_its_server_comes_from_many_resolvers():
    queries = [row for n in range(9) for row in lookups("{}.example.org", src=f"198.51.100.{n}")]
    assert [it.severity for it in detect(queries=queries)] == ["medium"]


def test_a_trackers_identifiers_among_a_hosts_browsing_rank_low():
    queries = lookups("{}.example.org", length=32) + browsing()
    assert told(detect(queries=queries)) == [("dns_tunnel", "low", CLIENT)]
    assert told(detect(queries=lookups("{}.example.org", length=60) + browsing())) == TUNNEL


@pytest.mark.parametrize(
    "queries",
    [
        generated(count=40) + browsing(),
        generated(response_code=0),
        generated(response_code=None),
        [row | {"time": START + timedelta(minutes=20 * n)} for n, row in enumerate(generated())],
        lookups("{}.net", 30, 14, "abcdefghilmnoprstu", response_code=3),
    ],
    ids=["while browsing", "all sunk", "answers unseen", "three an hour", "like words"],
)
def test_generated_domains(queries):
    assert told(detect(queries=queries)) == DGA


def test_odd_domains_among_many_ordinary_ones_are_not_generated():
    assert not detect(queries=generated(response_code=0) + browsing())


@pytest.mark.parametrize("template", ["{}", "{}.corp", "{}.example.com"])
def test_a_browsers_probes_for_a_lying_resolver_are_not_generated_domains(template):
    assert not detect(queries=generated(template))


def test_without_queries_the_detectors_say_that_they_could_not_judge():
    unjudged = detect([talk(0, CLIENT, OUTSIDE, 443)]).unjudged
    assert unjudged["dns_tunnel"] == unjudged["dga"] == "the input has no DNS queries"


@pytest.mark.parametrize(
    ("name", "domain"),
    [
        ("a.b.example.co.uk", "example.co.uk"),
        ("example.com", "example.com"),
        ("x.mine.duckdns.org", "mine.duckdns.org"),
        ("a.b.c.ck", "b.c.ck"),
        ("a.www.ck", "www.ck"),
        ("a.b.xn--p1ai", "b.xn--p1ai"),
        ("pc.office.lan", "office.lan"),
    ],
)
def test_registered_domains(name, domain):
    assert with_domains(pl.DataFrame({"name": [name]}))["domain"].item() == domain


def test_numbered_domains_are_no_gibberish():
    assert not detect(queries=[query(n, f"site{n:04}.com") for n in range(200)])


def test_many_hosts_with_generated_domains_give_a_short_list():
    queries = [row | {"src_ip": row["src_ip"] + n} for n in range(20) for row in generated()]
    detection = detect(queries=queries)
    assert (len(detection), sum(it.source_count for it in detection)) == (6, 20)


def test_a_short_tunnel_is_charted_by_the_minute():
    (incident,) = detect(queries=lookups("{}.example.org") * 2)
    assert [names for _, names in incident.chart.points] == [60, 40]


def test_a_mail_filters_hashed_look_ups_carry_nothing_out():
    hashes = lookups("{}.email.example.org", 900, 40, response_code=3)
    listings = [query(n, f"{n}.2.0.192.list.example.net", response_code=3) for n in range(250)]
    assert not detect(queries=hashes + listings)


@pytest.mark.parametrize(
    "queries",
    [
        lookups("{}.example.org", 3_000, 32, response_code=3),
        lookups("1.2.0.192.{0}.{0}.{0}.example.org", 1_500, 60, query_type=16),
        lookups("{0}.{0}.avqs.mcafee.com", 900, dst=OUTSIDE),
    ],
    ids=["like hashes", "like a block list", "a vendor's domain at another server"],
)
def test_a_tunnel_outweighs_its_disguise(queries):
    (incident,) = detect(queries=queries)
    assert incident.kind == "dns_tunnel"
    assert incident.severity in ("medium", "high")


def test_a_short_search_by_a_host_that_asks_for_little_else():
    assert told(detect(queries=lookups("{}.com", 8, 12, "jkqvwxyzae", response_code=3))) == DGA
