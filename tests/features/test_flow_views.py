from random import Random

import pytest

from tests.traffic import CLIENT, OUTSIDE, SERVER, batch, datagrams, pings, probe, talk
from tocsin.features.flow_context import CONTEXT, SEQUENCES
from tocsin.features.home import PRIVATE, Home
from tocsin.features.kdd_flows import KDD
from tocsin.features.label_leakage import leak
from tocsin.sources.plain import kdd


def features(view, flows):
    rows = view.summary.rows(batch(flows)).collect()
    return view.add_features(rows, Home(PRIVATE, "")).sort("start")


@pytest.mark.parametrize("view", [CONTEXT, SEQUENCES, KDD])
def test_a_view_gives_each_feature_that_it_names_and_none_says_who_or_when(view):
    assert set(view.meanings) <= set(features(view, []).columns)
    table = features(view, [talk(0, CLIENT, SERVER, 80), pings(1, CLIENT, SERVER)])
    assert not [name for name in view.meanings if leak(table[name])]
    assert "label" not in table.columns


def test_context_is_counted_among_the_flows_of_the_same_source():
    flows = [probe(n, CLIENT, f"10.0.1.{n}", 23) for n in range(3)]
    flows += [talk(30, SERVER, OUTSIDE, 23), talk(90, CLIENT, OUTSIDE, 23)]
    first, *_, last = features(CONTEXT, flows).rows(named=True)
    assert (first["minute_hosts"], first["minute_failed"], first["direction"]) == (
        3,
        100,
        "internal",
    )
    assert (last["minute_flows"], last["service_hosts"], last["hour_failed"]) == (1, 4, 75)


def test_a_sequence_holds_only_the_earlier_flows_of_the_same_source():
    flows = [
        talk(0, CLIENT, SERVER, 80),
        talk(1, SERVER, OUTSIDE, 25),
        probe(5, CLIENT, SERVER, 23),
    ]
    table = features(SEQUENCES, flows)
    assert table["port_1"].to_list() == [None, None, 80]
    assert table["pause_0", "failed_0", "failed_1", "failed_2"].row(2) == (5, 1, 0, None)


def test_kdd_has_its_basic_and_traffic_columns_in_its_own_words():
    assert set(KDD.meanings) == {*kdd.FEATURES[:9], *kdd.FEATURES[22:]}
    flows = [
        talk(0, CLIENT, SERVER, 80, src_payload=215),
        datagrams(1, CLIENT, SERVER, 53),
        pings(2, CLIENT, SERVER),
        probe(3, CLIENT, SERVER, 999, refused=True),
    ]
    assert features(KDD, flows)["protocol_type", "service", "flag", "src_bytes"].rows() == [
        ("tcp", "http", "SF", 215),
        ("udp", "domain_u", "SF", 52),
        ("icmp", "eco_i", "SF", 56),
        ("tcp", "private", "REJ", 4),
    ]


def test_kdd_windows_agree_with_a_plain_count():
    random = Random(0)
    flows = [
        random.choice([talk, probe])(n / 8, CLIENT, f"10.0.1.{random.randrange(3)}", port)
        for n, port in enumerate(random.choices([22, 25, 80], k=400))
    ]
    for at, row in enumerate(features(KDD, flows).rows(named=True)):
        for prefix, back in (("", 16), ("dst_host_", 254)):
            window, this = flows[max(at - back, 0) : at + 1], flows[at]
            host = [it for it in window if it["dst_ip"] == this["dst_ip"]]
            service = [it for it in window if it["dst_port"] == this["dst_port"]]
            changes = sum(a["dst_port"] != b["dst_port"] for a, b in zip(host, host[1:]))  # noqa: B905, RUF007
            expected = {
                "count": len(host),
                "srv_count": len(service),
                "srv_serror_rate": sum(it["state"] == "S0" for it in service) / len(service),
                "same_srv_rate": sum(it in service for it in host) / len(host),
                "diff_srv_rate": changes / len(host),
            }
            assert {name: row[prefix + name] for name in expected} == pytest.approx(
                expected, abs=0.0051
            )
