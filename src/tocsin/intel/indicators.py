"""Classifies the entries of a feed, and normalises them to the form seen in traffic."""

from ipaddress import ip_network

import idna
import polars as pl

from tocsin.intel.entries import OTHER_TYPE, changed_where
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.address_text import parse_addresses
from tocsin.records.masking import MASK, masked_urls

TYPE = pl.Enum(["network", "domain", "url", "fingerprint"])  # An address is a network of one.
ADDRESS_BITS = 128
BLOCK_SIZES = pl.Series([0] + [1 << ADDRESS_BITS - n for n in range(1, 129)], dtype=ADDRESS)
NOT_AN_INDICATOR, RESERVED = "not_an_indicator", "reserved_network"

_DEFANGED = (
    (r"(?i)\s?[\[({]\s?(?:\.|dot)\s?[\])}]\s?|\\\.", "."),
    (r"\[(://|:|/)\]", "${1}"),
    (r"(?i)^(?:h[x*_]{2}p|hxtp|htxp|fxp)(s?):", "http${1}:"),
)
_SCHEME = r"^[A-Za-z][\w+.-]*://"
_DOMAIN = r"^(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9-]{1,62}$"
_FINGERPRINT = r"^(?:[0-9a-f]{32}|[tqd][0-9a-z]{2}[di][0-9]{4}[0-9a-z]{2}(?:_[0-9a-f]{12}){2})$"
_FILE_HASH = r"^(?:[0-9a-f]{40}|[0-9a-f]{64}|[0-9a-f]{128})$"
# Firewalls' lists hold these whole, and would then accuse every host at home.
_RESERVED_BLOCKS = (
    "0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "169.254.0.0/16", "172.16.0.0/12", "192.168.0.0/16",
    "224.0.0.0/4", "fc00::/7", "fe80::/10", "ff00::/8",
    "0.0.0.0/32", "127.0.0.1/32", "255.255.255.255/32", "::/128", "::1/128", "127.0.0.0/8",
)  # fmt: skip
_RESERVED = [
    (to_number(it[0]), it.prefixlen + ADDRESS_BITS - it.max_prefixlen)
    for it in map(ip_network, _RESERVED_BLOCKS)
]
_MIN_BITS = 8


def refang(texts: pl.Series) -> pl.Series:
    """`hxxp://bad[.]example` becomes `http://bad.example`."""

    def refang(some: pl.Series) -> pl.Series:
        for pattern, replacement in _DEFANGED:
            some = some.str.replace_all(pattern, replacement)
        return some

    return changed_where(texts, r"[\[({\\]|[xX*_t][xXt*_]?[pP][sS]?:", refang)


def indicators(entries: pl.DataFrame, is_own: bool = False) -> pl.DataFrame:
    """Add each entry's `type`, its `value` as text, and a network's `first` address and `bits`.

    An entry of no use gets a reason in `skipped`. The user's own may be a whole suffix or block.
    """
    texts = refang(entries["text"].str.strip_chars(" \t\"'<>"))
    parts = texts.str.replace(_SCHEME, "").str.splitn("/", 2).struct.unnest()
    hosts, paths = _hosts(parts.to_series(0)), parts.to_series(1)
    is_numeric = hosts.str.contains(r"^[0-9.]+$|:").fill_null(False)
    addresses = pl.Series([None], dtype=ADDRESS).new_from_index(0, len(hosts))
    if is_numeric.any():
        addresses.scatter(is_numeric.arg_true(), parse_addresses(hosts.filter(is_numeric)))
    rows = entries.with_columns(host=hosts, path=paths, first=addresses, text=texts)
    host, path, is_address = pl.col("host"), pl.col("path"), pl.col("first").is_not_null()
    is_domain = host.str.contains(_DOMAIN) & (host.str.contains(".", literal=True) | is_own)
    length = pl.when(~pl.col("text").str.contains("://", literal=True)).then(path)
    bits = length.cast(pl.UInt16, strict=False) + 96 * ~host.str.contains(":", literal=True)
    rows = rows.with_columns(bits=pl.when(is_address).then(bits)).with_columns(
        type=pl.when(host.str.contains(_FINGERPRINT) & path.is_null())
        .then(pl.lit("fingerprint", TYPE))
        .when(pl.col("bits").is_not_null())
        .then(pl.when(pl.col("bits").is_between(1, ADDRESS_BITS)).then(pl.lit("network", TYPE)))
        .when((is_address | is_domain) & (path != ""))
        .then(pl.lit("url", TYPE))
        .when(is_address)
        .then(pl.lit("network", TYPE))
        .when(is_domain)
        .then(pl.lit("domain", TYPE)),
        bits=pl.col("bits").fill_null(ADDRESS_BITS).clip(1, ADDRESS_BITS).cast(pl.UInt8),
    )
    rows = rows.with_columns(
        first=first_addresses(rows["first"], rows["bits"]), value=_values(rows)
    )
    return rows.with_columns(skipped=_reasons_to_skip(rows, is_own)).drop("host", "path")


def _reasons_to_skip(rows: pl.DataFrame, is_own: bool) -> pl.Series:
    """Only the few rows that may have a new reason are tested in full."""
    is_unknown, is_huge = pl.col("type").is_null(), pl.col("bits") < _MIN_BITS
    firsts = pl.Series([first for first, _ in _RESERVED], dtype=ADDRESS)
    may_fail = is_unknown | is_huge | pl.col("first").is_in(firsts.implode())
    doubtful = rows.with_row_index().filter(pl.col("skipped").is_null(), may_fail)
    holds_reserved = pl.any_horizontal(
        (pl.col("first") == pl.lit(first, ADDRESS)) & (pl.col("bits") <= bits)
        for first, bits in _RESERVED
    )
    reason = (
        pl.when(is_unknown & pl.col("host").str.contains(_FILE_HASH))
        .then(pl.lit(OTHER_TYPE))
        .when(is_unknown)
        .then(pl.lit(NOT_AN_INDICATOR))
        .when(pl.col("type").eq("network") & (is_huge | holds_reserved) & (not is_own))
        .then(pl.lit(RESERVED))
    )
    return rows["skipped"].clone().scatter(doubtful["index"], doubtful.select(reason).to_series())


def first_addresses(addresses: pl.Series, bits: pl.Series) -> pl.Series:
    """Each address masked to a prefix of so many bits."""
    if (bits == ADDRESS_BITS).all():
        return addresses
    return addresses - addresses % BLOCK_SIZES.gather(bits)


def is_exact(urls: pl.Expr) -> pl.Expr:
    """Whether a URL has no masked part, so that a match with a stored request is exact."""
    return ~urls.str.contains(MASK, literal=True)


def _hosts(authorities: pl.Series) -> pl.Series:
    """Without credentials, port and wildcard, in lower case and in ASCII."""

    def bare(some: pl.Series) -> pl.Series:
        some = some.str.replace(r"^[^@]*:[^@]*@|^\|\||^\*?\.|\?.*", "").str.strip_chars_end(".^")
        return some.str.replace(r"^(?:\[(.*)\](?::[0-9]+)?|([^:]*):[0-9]+)$", "${1}${2}")

    hosts = changed_where(authorities.str.to_lowercase(), r"[^a-z0-9._-]|^\.|\.$", bare)
    return changed_where(
        hosts, r"[^ -~]", lambda some: pl.Series(map(_in_ascii, some), dtype=pl.String)
    )


def _in_ascii(name: str) -> str:
    try:
        return idna.encode(name, uts46=True).decode()
    except UnicodeError:
        return ""


def _values(rows: pl.DataFrame) -> pl.Series:
    """A URL is its host and its target, without the scheme and the port."""
    values = rows.select(pl.when(type="network").then("text").otherwise("host")).to_series()
    if len(urls := (rows["type"] == "url").arg_true()):
        targets = "/" + rows["path"].gather(urls).str.splitn("#", 2).struct[0]
        values = values.scatter(urls, values.gather(urls) + masked_urls(targets))
    return values
