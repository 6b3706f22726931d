"""The watchlist of the settings file, as one more feed."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from ipaddress import ip_network

import polars as pl

from tocsin.errors import TocsinError
from tocsin.intel.entries import entries
from tocsin.intel.index import OWN_FEED, Index, Intel
from tocsin.intel.indicators import indicators

WATCHLIST_TYPES = {
    "addresses": "network", "domains": "domain", "urls": "url", "fingerprints": "fingerprint",
}  # fmt: skip
_EXAMPLES = {
    "network": "an address or a network, such as 192.168.0.0/16",
    "domain": "a domain, such as bad.example",
    "url": "a URL with a path, such as http://bad.example/a.exe",
    "fingerprint": "a JA3 or JA4 fingerprint",
}


def watchlist(lists: Mapping[str, Sequence[object]]) -> Intel:
    """`lists` has keys of WATCHLIST_TYPES. An entry that could never match is refused."""
    checked = [own_indicators(texts, WATCHLIST_TYPES[key]) for key, texts in lists.items() if texts]
    if not checked:
        return Intel()
    return Intel((Index.of(pl.concat(checked).with_columns(feed=pl.lit(OWN_FEED))),))


def own_indicators(texts: Sequence[object], type: str) -> pl.DataFrame:
    found = indicators(
        entries(pl.DataFrame({"text": list(map(_without_netmask, texts))})), is_own=True
    )
    for text, actual in zip(texts, found["type"], strict=True):
        if actual != type:
            what = f"{_EXAMPLES[actual].partition(',')[0]}, not" if actual else "not"
            raise TocsinError(f'"{text}" is {what} {_EXAMPLES[type]}.')
    return found


def _without_netmask(entry: object) -> str:
    """10.0.0.0/255.0.0.0 becomes 10.0.0.0/8."""
    with suppress(ValueError):
        if "." in str(entry).partition("/")[2]:
            return str(ip_network(str(entry), strict=False))
    return str(entry)
