"""Sanitises HTTP requests from packets and logs: masks secrets, and derives features first."""

from collections.abc import Callable

import numpy as np
import polars as pl

from tocsin.records.attack_syntax import attack_syntax, may_be_attack
from tocsin.records.masking import MAX_URL_LENGTH, host_of_url, masked_urls
from tocsin.records.text_arrays import joined_bytes

_ROWS_AT_ONCE = 1024  # Their counts of each byte fit in the processor's cache.
_RANDOM_BITS = 6  # For each character of Base64.


def safe_requests(requests: pl.DataFrame) -> pl.DataFrame:
    """Mask the `uri`, and derive `syntax`, `uri_length` and `uri_entropy` from it first.

    Optional columns: `host` and `referrer`, as they were sent, become bare host names. `body`, the
    start of the request's body as text, and `odd_headers`, lines of its head, are searched for
    `syntax` and dropped. Others are kept. A `user_agent` and a `referrer` are searched too.
    """
    targets = requests["uri"].cast(pl.String)
    bodies = requests.get_column("body", default=targets.clear(len(targets))).cast(pl.String)
    raw = pl.DataFrame({"uri": targets, "body": bodies, "headers": _odd_headers(requests)})
    safe = _per_distinct_value(raw, _masked)
    for name in {"host", "referrer"}.intersection(requests.columns):
        safe = safe.hstack(_per_distinct_value(requests[[name]].cast(pl.String), _hosts))
    return requests.drop("body", "odd_headers", strict=False).with_columns(safe.get_columns())


def _odd_headers(requests: pl.DataFrame) -> pl.Series:
    """Null for a request whose headers hold nothing like an attack."""
    odd = pl.Series(dtype=pl.String).clear(requests.height)
    for name in filter(requests.__contains__, ("odd_headers", "user_agent", "referrer")):
        values = requests[name].cast(pl.String)
        if values.count() and (is_odd := may_be_attack(values).fill_null(False)).any():
            odd = (odd.fill_null("") + "\n" + values).zip_with(is_odd, odd)
    return odd


def _masked(raw: pl.DataFrame) -> pl.DataFrame:
    targets = raw["uri"]
    return pl.DataFrame(
        {
            "uri": masked_urls(targets),
            "uri_length": targets.str.len_bytes(),
            "uri_entropy": _entropy(targets),
            "syntax": attack_syntax(targets, raw["body"], raw["headers"]),
        }
    )


def _hosts(urls: pl.DataFrame) -> pl.DataFrame:
    return urls.select(host_of_url(pl.first()))


def _per_distinct_value(
    texts: pl.DataFrame, work: Callable[[pl.DataFrame], pl.DataFrame]
) -> pl.DataFrame:
    """Apply `work` once to each distinct row, since most requests repeat a host or a target."""
    distinct = texts.unique()
    if 4 * len(distinct) > 3 * len(texts):
        return work(texts)
    numbered = distinct.with_row_index("number")
    found = texts.join(numbered, texts.columns, nulls_equal=True, maintain_order="left")
    return work(distinct)[found["number"]]


def _entropy(texts: pl.Series) -> pl.Series:
    """Shannon entropy of each text's bytes, as a share of that of random Base64."""
    data, lengths = joined_bytes(texts.str.slice(0, MAX_URL_LENGTH))
    offsets, bits = np.append(0, np.cumsum(lengths, dtype=np.int64)), np.zeros(len(texts))
    for first in range(0, len(texts), _ROWS_AT_ONCE):
        sizes = lengths[first : first + _ROWS_AT_ONCE]
        rows = np.repeat(np.arange(len(sizes)), sizes)
        cells = rows * 256 + data[offsets[first] : offsets[first + len(sizes)]]
        logs = np.log2(np.bincount(cells)[cells].astype(np.float32))
        sizes = np.maximum(sizes, 1)
        mean_logs = np.bincount(rows, logs, len(sizes)) / sizes
        bits[first : first + len(sizes)] = np.log2(sizes) - mean_logs
    entropy = pl.Series((bits / _RANDOM_BITS).clip(0, 1).round(2), dtype=pl.Float32)
    return entropy.set(texts.is_null(), None) if texts.has_nulls() else entropy
