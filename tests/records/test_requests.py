import math
from collections import Counter
from random import Random
from string import ascii_letters, digits, hexdigits

import polars as pl
import pytest

from tocsin.records.attack_syntax import VOCABULARY
from tocsin.records.masking import masked_urls
from tocsin.records.requests import safe_requests

MASKED = {
    "/index.html": "/index.html",
    "/a?user=bob&x=S3CRET&page=2&debug=true&q=": "/a?user=***&x=***&page=2&debug=true&q=",
    "/a?pin=12&apiKey=1&keyword=1": "/a?pin=***&apiKey=***&keyword=1",
    "/a?S3CRET": "/a?***",
    "/a?UzNDUkVUMTI=": "/a?***",
    "/a?x=S3;CRET&S3CRET": "/a?x=***&***",
    "/a#access_token=S3CRET": "/a?access_token=***",
    "ftp://u:S3/CRET@a.example/b": "ftp://***@a.example/b",
    "http://a.example:81/b?to=S3@CRET": "http://a.example:81/b?to=***",
    "/a;jsessionid=S3CRET/b": "/a;jsessionid=***/b",
    "/a%3Btoken%3DS3CRET/b": "/a%3Btoken%3D***/b",
    "http://bob:S3?CRET@example.org/a": "http://***@example.org/a",
    "https://S3CRET@example.org/a": "https://***@example.org/a",
    "bob:S3CRET@example.org:443": "***@example.org:443",
    "/bot123:S3CRET/send": "/bot123:***/send",
    "/v/eyJhbGciOiJI.S3CRET.S3CRET/x": "/v/***/x",
    "/password-reset/S3CRETS3CRETS3": "/password-reset/***",
    "http://u:p@S3?CRET@host/a": "http://***@host/a",
    "http://u:p@S3/CRET@a.example/b?to=c@d.example": "http://***@a.example/b?to=***",
    "ftp://u:12/S3CRET@a.example/b": "ftp://***@a.example/b",
    "ftp://first.last:12/S3CRET@10.0.0.1": "ftp://***@10.0.0.1",
    "ftp://u:12/S3?CRET@a.example/b": "ftp://***@a.example/b",
    "ftp://u@b.example:S3/CRET@a.example:21/c@d.example": "ftp://***@a.example:21/c@d.example",
    "http://a.example:81/npm/left-pad@1.3.0/x": "http://a.example:81/npm/left-pad@1.3.0/x",
    "http://a.example:81/b?to=c@d.example": "http://a.example:81/b?to=***",
    "/s/9f86d081884c7d659a2feaa0c55ad015/photo.jpg": "/s/***/photo.jpg",
    "/ping/3f2504e0-4f89-41d3-9a0c-0305e82c3301": "/ping/***",
    "/hooks/xK9mP2qLw8Zr4TbN?a=1": "/hooks/***?a=1",
    "/v1/sk_live_4eC39HqLyjWDarjtT1zd/x": "/v1/***/x",
    "/calendar/Qm9iIGlzIGhlcmUgbm93.ics": "/calendar/***.ics",
    "/r/MQ.aB3dE6gH9jK2.mN5pQ8sT1vW4yZ7": "/r/***",
    "/l/qzkxwvbnrtplmhgd": "/l/***",
    **{
        plain: plain
        for plain in (
            "/api/getUserProfileById/1700000000000123456",
            "/news/2025/how-to-patch-windows-11_internationalization",
            "/static/main.9f86d081884c7d659a2f.js",
            "/drop/xK9mP2qLw8Zr4TbN.exe",
            "http://d1a2b3c4d5e6f7g8h9.cdn.example/a",
            "/..%2f..%2f..%2fAdministrator%2fetc%2fpasswd",
        )
    },
    "/img/logo@2x.png": "/img/logo@2x.png",
    "": "",
    None: None,
}


def safe(uri, **columns):
    frame = pl.DataFrame([{"uri": uri, **columns}])
    return safe_requests(frame).row(0, named=True)


def test_values_and_credentials_are_masked_and_masking_again_changes_nothing():
    masked = masked_urls(pl.Series(list(MASKED)))
    assert masked.to_list() == list(MASKED.values())
    assert masked_urls(masked).equals(masked)


@pytest.mark.parametrize(
    "alphabet", [hexdigits[:16], ascii_letters + digits, ascii_letters + digits + "-_"]
)
def test_random_tokens_in_a_path_are_masked(alphabet):
    random = Random(0)
    paths = pl.Series(f"/share/{''.join(random.choices(alphabet, k=32))}/x" for _ in range(2000))
    assert (masked_urls(paths) == "/share/***/x").mean() > 0.995


@pytest.mark.parametrize("password", ["S3/CRET", "12/S3CRET", "p@S3/CRET", "p@S3?CRET"])
def test_no_part_of_a_password_passes_for_a_host(password):
    assert safe("/", referrer=f"http://u:{password}@b.example/c")["referrer"] == "b.example"


def test_hosts_lose_credentials_ports_and_paths_and_the_body_is_dropped():
    row = safe("/", host="A.example:81", referrer="http://u:S3CRET@b.example/?t=S3CRET", body="x")
    assert (row["host"], row["referrer"]) == ("a.example", "b.example")
    assert "body" not in row


@pytest.mark.parametrize(
    ("uri", "body", "terms"),
    [
        ("/video/identity.html?sort=order", None, ""),
        (
            "/?id=1%27+UNION%20%20SELECT+1--",
            None,
            "mark:' shape:quote_break shape:union sql:-- sql:select sql:union sql:union_select",
        ),
        ("/?f=%252e%252e%252Fetc/passwd", None, "path:../ path:/etc/passwd"),
        ("/x.php?c=whoami", None, "shape:command shell:whoami"),
        ("/", "a=${jndi:ldap://x}", "java:jndi java:ldap:// mark:{ shape:lookup template:${"),
        ("/", "v=rO0ABXNy", "java:ro0ab"),
        ("/?password=select'", "user=bob&api_key=union(", ""),
        ("/", '{"password": "select \\" union"}', "mark:{ shape:password"),
        ("/", "user=bob&pw=a;id|'", "shape:password"),
        ("/", "pass=%40eval(1)", "mark:( php:eval( shape:code shape:password"),
        ("/", "a=" + "Zm9v%2B" * 9 + "%3D", "shape:encoded"),
    ],
)
def test_syntax_is_found_in_decoded_text_but_not_in_secret_fields(uri, body, terms):
    assert safe(uri, body=body)["syntax"] == terms


def test_every_term_of_the_vocabulary_can_be_found():
    terms = [(group, term) for group, words in VOCABULARY.items() for term in words.split()]
    texts = ["/?a=: " + term.replace("~", " ").replace("…", "x") for _, term in terms]
    found = safe_requests(pl.DataFrame({"uri": texts}))["syntax"]
    for (group, term), syntax in zip(terms, found, strict=True):
        assert f"{group}:{term.rstrip('…').replace('~', '_')}" in syntax.split()


def test_length_and_entropy_are_those_of_the_raw_target():
    targets = ["/aaaa", "", "/?k=Zm9vYmFyQmF6UXV4MTIz", None, "/é"] * 300

    def entropy(data):
        return -sum(n / len(data) * math.log2(n / len(data)) for n in Counter(data).values()) / 6

    rows = safe_requests(pl.DataFrame({"uri": targets})).select("uri_length", "uri_entropy").rows()
    for target, (length, share) in zip(targets, rows, strict=True):
        if target is None:
            assert length is share is None
        else:
            assert length == len(target.encode())
            assert share == pytest.approx(entropy(target.encode()), abs=0.006)
