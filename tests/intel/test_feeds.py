"""Feeds as they are published give the same indicators."""

import gzip
import json
import logging
import pickle
from ipaddress import ip_address, ip_network

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tocsin import TocsinError
from tocsin.intel import loading
from tocsin.intel.loading import read_intel
from tocsin.intel.watchlist import watchlist
from tocsin.records.address import ADDRESS, to_number

JA3, JA4 = "e7d705a3286e19ea42f587b344ee6865", "t13d1516h2_8daaf6152771_02713d6af862"


@pytest.fixture
def read(tmp_path, caplog):
    caplog.set_level(logging.INFO)

    def read(content, name="feed"):
        text = content if isinstance(content, str) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode())
        return listed(read_intel(tmp_path / name))

    return read


def listed(intel):
    rows = (row for index in intel.indexes for row in index.table["value", "description"].rows())
    return {value: description or None for value, description in rows}


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("203.0.113.9", "203.0.113.9"),
        ("203[.]0[.]113[.]9", "203.0.113.9"),
        ("2001:db8::/32", "2001:db8::/32"),
        ("Bad.Example.", "bad.example"),
        ("*.bad.example", "bad.example"),
        ("||bad.example^", "bad.example"),
        ('"bad.example"', "bad.example"),
        ("bad [.] example", "bad.example"),
        ("bad[dot]example", "bad.example"),
        ("stra\u00dfe.example", "xn--strae-oqa.example"),
        ("https://bad.example/", "bad.example"),
        ("hxxps[://]bad[.]example:8443/A.exe#x", "bad.example/A.exe"),
        ("http://me:pw@203.0.113.9/24", "203.0.113.9/24"),
        ("bad.example/a,b.php?token=s3cret", "bad.example/a,b.php?token=***"),
        (JA3.upper(), JA3),
        (JA4, JA4),
    ],
)
def test_a_line_of_a_list(read, line, value):
    content = f"\ufeff# Title\r\n\r\n{line}\r\nother.example\r\n"
    assert read(content) == {value: None, "other.example": None}


def test_remarks_become_descriptions_and_what_is_of_no_use_is_counted(read, caplog):
    lines = [
        "; Title", "198.51.100.0/24 ; SBL1", "bad.example # C2, old", "two words", "999.1.1.1",
        "a" * 64, "10.0.0.0/8", "0.0.0.0/0", "224.0.0.0/3", "10.1.2.3", "a@b.example", "1.2.3.4/33",
    ]  # fmt: skip
    found = read("\n".join(lines))
    assert found == {"198.51.100.0/24": "SBL1", "bad.example": "C2, old", "10.1.2.3": None}
    assert "Read 3 indicators" in caplog.text
    assert "Skipped 8 entries" in caplog.text
    assert "not_an_indicator: 4 (first at feed, line 4); reserved_network: 3" in caplog.text


def test_a_hosts_file(read, caplog):
    stock = "127.0.0.1 localhost\n::1 ip6-localhost ip6-loopback\n255.255.255.255\tbroadcasthost\n"
    found = read(
        f"{stock}0.0.0.0 0.0.0.0\n0.0.0.0\ta.example  b.example # ads\n127.0.0.1 c.example"
    )
    assert found == {"a.example": "ads", "b.example": "ads", "c.example": None}
    assert "Skipped" not in caplog.text


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (
            '####\n# "first_seen","ioc_id","ioc_value","ioc_type","malware_printable","reference"\n'
            '"2025-01-01", "1", "203.0.113.9:443", "ip:port", "Bot, v2", "https://blog.example/a"\n'
            f'"2025-01-01", "2", "{JA3}", "md5_hash", "Bot", "None"\n# Number of entries: 2',
            {"203.0.113.9:443": "Bot, v2"},
        ),
        (
            "# id,dateadded,url,url_status,threat,urlhaus_link\n"
            '"1","2025-01-01","http://bad.example/a,b","online","malware","https://list.example/1/"',
            {"bad.example/a,b": "malware"},
        ),
        (
            "first_seen_utc,dst_ip,dst_port,malware\n2025-01-01,203.0.113.9,443,Bot",
            {"203.0.113.9": "Bot"},
        ),
        (
            f"# ja3_md5,Firstseen,Lastseen,Listingreason\n{JA3},2025-01-01,2025-01-02,Bot",
            {JA3: "Bot"},
        ),
        (
            'Domain;IP;Comment\na.example;203.0.113.9;"open quote\n;198.51.100.1;Two',
            {"a.example": "open quote", "203.0.113.9": "open quote", "198.51.100.1": "Two"},
        ),
        ("url,ip\nhttp://shared.example/a,203.0.113.9", {"shared.example/a": None}),
        (
            "bad.example,Used by a bot,2025-01-01,http://list.example/bot.txt",
            {"bad.example": "Used by a bot"},
        ),
        ("source,what\nlist.example,bad.example", {"bad.example": None}),
        ("203.0.113.9\t7\n198.51.100.1\t3", {"203.0.113.9": None, "198.51.100.1": None}),
        ("203.0.113.9, bad.example", {"203.0.113.9": None, "bad.example": None}),
        (
            "type,value,comment,to_ids\ndomain,a.example,One,1\ndomain,b.example,,0\nfilename,c.exe,,1",
            {"a.example": "One"},
        ),
        (
            "#fields\tindicator\tindicator_type\tmeta.source\tmeta.desc\n"
            '203.0.113.0/24\tIntel::SUBNET\tours\tA "net"work\nbad.example/a\tIntel::URL\tours\t-\n'
            f"{JA3}\tIntel::JA3\tours\tHello\nevil.exe\tIntel::FILE_NAME\tours\t-\n",
            {"203.0.113.0/24": 'A "net"work', "bad.example/a": "ours", JA3: "Hello"},
        ),
    ],
)
def test_tables(read, content, expected):
    assert read(content) == expected


def stix(pattern, **more):
    return {"type": "indicator", "pattern_type": "stix", "pattern": pattern, "name": "Bot"} | more


def test_stix(read, caplog):
    objects = [
        {"type": "malware", "name": "Bot"},
        stix(
            "[ipv4-addr:value = '203.0.113.9' OR domain-name:value='a.example']", description="C2"
        ),
        stix("[ipv6-addr:value ISSUBSET '2001:db8::/32']"),
        stix(r"[url:value IN ('http://b.example/it\'s', 'http://c.example/x')]"),
        stix(
            "[network-traffic:dst_ref.type = 'ipv4-addr' AND "
            "network-traffic:dst_ref.value = '198.51.100.1']"
        ),
        stix("[domain-name:value != 'good.example']"),
        stix("[domain-name:value NOT IN ('good.example')]"),
        stix("[domain-name:value = 'old.example']", revoked=True),
        stix(f"[file:hashes.MD5 = '{JA3}']"),
        stix("rule { url:value = 'http://d.example/x' }", pattern_type="yara"),
    ]
    assert read({"type": "bundle", "objects": objects}) == {
        "203.0.113.9": "Bot: C2",
        "a.example": "Bot: C2",
        **dict.fromkeys(("2001:db8::/32", "b.example/it's", "c.example/x", "198.51.100.1"), "Bot"),
    }
    assert "Skipped 5 entries" in caplog.text


def attribute(type, value, **more):
    return {"type": type, "value": value, "to_ids": True, "comment": ""} | more


EVENT = {
    "info": "Campaign",
    "Attribute": [
        attribute("ip-dst|port", "203.0.113.9|443", comment="C2"),
        attribute("domain", "good.example", to_ids=False),
        attribute("domain", "gone.example", deleted=True),
        attribute("filename", "evil.exe"),
    ],
    "Object": [{"Attribute": [attribute("domain|ip", "a.example|198.51.100.1")]}],
}


@pytest.mark.parametrize(
    "export", [{"Event": EVENT}, {"response": [{"Event": EVENT}]}, [{"Event": EVENT}], [EVENT]]
)
def test_misp(read, export):
    assert read(export) == {
        "203.0.113.9": "Campaign: C2",
        **dict.fromkeys(("a.example", "198.51.100.1"), "Campaign"),
    }


def test_a_folder_with_packed_feeds_notes_and_the_indexes_of_misp(tmp_path):
    (tmp_path / "misp").mkdir()
    (tmp_path / "misp" / "manifest.json").write_text('{"1": {"info": "Campaign"}}')
    (tmp_path / "misp" / "hashes.csv").write_text(f"{JA3},1")
    (tmp_path / "misp" / "1.json").write_text(json.dumps({"Event": EVENT}))
    (tmp_path / "README.md").write_text("https://list.example/about")
    (tmp_path / "list.txt.gz").write_bytes(gzip.compress(b"a.example\n"))
    intel = read_intel(tmp_path)
    assert len(listed(intel)) == 3
    feeds = intel.names(pl.Series(["www.a.example"]))["feed"]
    assert sorted(feeds) == ["list.txt.gz", "misp/1.json"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("<html>\nToo many requests\n</html>", "holds no indicator"),
        ('{"objects": [', "not one whole JSON"),
        ('{"error": "denied"}', "neither STIX"),
        ("a\0.\0", "not text in UTF-8"),
    ],
)
def test_what_is_no_feed_is_refused(read, content, cause):
    with pytest.raises(TocsinError, match=cause):
        read(content)


@pytest.mark.parametrize("content", ["", "# Nothing today\n", "ip,malware\n", '{"objects": []}'])
def test_a_feed_that_is_empty_today_is_a_warning(read, caplog, content):
    assert read(content) == {}
    assert "holds no indicator" in caplog.text


def test_a_large_feed_is_parsed_once_until_it_changes(read, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda name: tmp_path / "cache")
    monkeypatch.setattr(loading, "_MIN_CACHED_BYTES", 0)
    assert read("a.example # One\nnonsense") == {"a.example": "One"}
    loading._latest.clear()
    caplog.clear()
    with monkeypatch.context() as patch:
        patch.delattr(loading, "_parsed")
        assert listed(read_intel(tmp_path / "feed")) == {"a.example": "One"}
    assert "Skipped 1 entry" in caplog.text
    assert read("b.example") == {"b.example": None}
    assert [it.stat().st_mode & 0o077 for it in (tmp_path / "cache" / "intel").iterdir()] == [0, 0]


addresses = st.one_of(
    st.integers(0, 300).map(lambda n: ip_address("203.0.113.0") + n),
    st.integers(0, 300).map(lambda n: ip_address("2001:db8::") + n),
)
networks = st.builds(
    lambda it, free: ip_network((it, it.max_prefixlen - free), strict=False),
    addresses,
    st.integers(0, 9),
)


@given(st.sets(networks, min_size=1), st.lists(addresses))
def test_an_address_finds_every_network_that_holds_it(networks, addresses):
    intel = pickle.loads(pickle.dumps(watchlist({"addresses": list(networks)})))
    found = intel.addresses(pl.Series(map(to_number, addresses), dtype=ADDRESS))
    naive = {(to_number(it), str(net)) for it in addresses for net in networks if it in net}
    assert sorted(found["value", "indicator"].rows()) == sorted(naive)


def test_a_domain_is_found_above_any_number_of_labels():
    names = ["a." * count + "bad.example" for count in range(40)]
    found = watchlist({"domains": ["bad.example"]}).names(
        pl.Series([*names, "notbad.example", None])
    )
    assert sorted(found["value"]) == sorted(names)
