from datetime import datetime

import numpy as np
import polars as pl
import pytest

from tocsin.features.label_leakage import leak
from tocsin.features.labels import Labelling


def types_of(**columns):
    table = pl.DataFrame(columns)
    return Labelling.find(table).types(table).to_list()


@pytest.mark.parametrize(
    ("labels", "types"),
    [
        (["normal.", "Smurf.", None], ["benign", "smurf", None]),
        ([" BENIGN", "DDoS", ""], ["benign", "ddos", None]),
        (["benign", "malicious", "outlier"], ["benign", "attack", None]),
        (["normal", "abnormal", "not normal"], ["benign", "attack", "attack"]),
        ([0, 1, 10], ["benign", "attack", "10"]),
        ([0, 1, -1], ["benign", "attack", "-1"]),
        (["Non-Malicious", "not attack", "Attack"], ["benign", "benign", "attack"]),
        ([0.0, 1.0, np.nan], ["benign", "attack", None]),
        ([False, True], ["benign", "attack"]),
        (
            ["flow=From-Normal-V47-Jist", "flow=To-Background-UDP", "flow=From-Botnet"],
            ["benign", None, "flow=from-botnet"],
        ),
    ],
)
def test_labels_are_understood(labels, types):
    assert types_of(label=labels) == types


@pytest.mark.parametrize("name", [" Label", "class", "protocol_class", "xAttack", "result"])
def test_the_label_column_is_found(name):
    assert Labelling.find(pl.DataFrame({name: ["normal", "dos"], "n": [0, 1]})).column == name


@pytest.mark.parametrize(
    ("labels", "benign", "types"),
    [
        ([0, 1, 2], ("2",), ["attack", "attack", "benign"]),
        ([0, 1, 2], ("0", "2"), ["benign", "attack", "benign"]),
        ([1, -1], ("1",), ["benign", "-1"]),
        ([True, False], ("true",), ["benign", "attack"]),
        (["0", "backup", "dos"], ("Backup",), ["benign", "benign", "dos"]),
    ],
)
def test_zero_is_an_attack_where_another_code_is_benign(labels, benign, types):
    assert Labelling("y", benign=benign).types(pl.DataFrame({"y": labels})).to_list() == types


@pytest.mark.parametrize(
    ("name", "values", "is_label"),
    [
        ("group", ["Normal", "DoS", "Probe"], True),
        ("subcategory", [None, "TCP", "OS"], True),
        ("serror_rate", [0, 1, 1], False),
        ("service", ["http", "private", "private"], False),
        ("type", ["tcp", "tcp", "udp"], False),
    ],
)
def test_a_column_that_restates_the_label_is_a_leak(name, values, is_label):
    types = pl.Series(["benign", "smurf", "nmap"] * 20)
    assert leak(pl.Series(name, values * 20), types) == ("another label" if is_label else None)


def test_a_feature_is_not_taken_for_the_label():
    assert Labelling.find(pl.DataFrame({"traffic_class": [0, 32], "logged_in": [0, 1]})) is None


def test_a_second_column_names_the_attacks():
    assert types_of(attack_cat=[None, " Worms", None], label=[0, 1, 1]) == [
        "benign", "worms", "attack",
    ]  # fmt: skip
    assert types_of(type=["tcp", "tcp"], label=[0, 1]) == ["benign", "attack"]


@pytest.mark.parametrize(
    "name",
    [
        "difficulty", "id", "Unnamed: 0", "Flow ID", "attack_cat", "sttl", "ct_state_ttl", "srcip",
        " Source IP", "dest_ip", "id.orig_h", "IPV4_DST_ADDR", "DstAddr", "sport", "Src Port",
        "id.orig_p", "L4_SRC_PORT", "Stime", "time_end", "StartTime", "Timestamp", "ts",
    ],
)  # fmt: skip
def test_leaks_are_known_by_name(name):
    assert leak(pl.Series(name, [3, 1, 2]))


@pytest.mark.parametrize(
    "name",
    [
        "dst_port", "dsport", "duration", "dst_host_count", "dst_host_same_src_port_rate",
        "is_sm_ips_ports", "ct_dst_sport_ltm", "Idle Mean", "src_bytes", "throttle", "rtt",
    ],
)  # fmt: skip
def test_features_are_not_taken_for_leaks(name):
    assert leak(pl.Series(name, [3, 1, 2])) is None


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (["10.0.0.1", "fe80::1:2"], "an address"),
        (["2024/01/02 03:04:05"], "a time"),
        (["02.01.2024 03:04"], "a time"),
        (["Jan  2 03:04:05"], "a time"),
        ([datetime(2024, 1, 2)], "a time"),
        ([1_700_000_000_000 + 7 * n for n in range(100)], "a time"),
        (list(range(100)), "an identifier"),
        ([f"C{n:x}" for n in range(100)], "an identifier"),
        ([str(n * n) for n in range(100)], None),
    ],
)
def test_leaks_are_known_by_value(values, reason):
    assert leak(pl.Series("column", values)) == reason
