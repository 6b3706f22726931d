"""Turns raw HTTP requests into what may be kept. Packets and logs both come through here."""

import numpy as np
import polars as pl

from tocsin.records.attack_syntax import attack_syntax
from tocsin.records.masking import MAX_URL_LENGTH, host_of_url, masked_urls
from tocsin.records.text_arrays import joined_bytes

_ROWS_AT_ONCE = 1024  # Their counts of each byte fit in the processor's cache.
_RANDOM_BITS = 6  # For each character of Base64.


def safe_requests(requests: pl.DataFrame) -> pl.DataFrame:
    """Mask the `uri`, and derive `syntax`, `uri_length` and `uri_entropy` from it first.

    Optional columns: `host` and `referrer`, as they were sent, become bare host names. `body`, the
    start of the request's body as text, is searched for `syntax` and dropped. Others are kept.
    """
    targets = requests["uri"].cast(pl.String)
    bodies = requests["body"].cast(pl.String) if "body" in requests else None
    hosts = (
        host_of_url(pl.col(it).cast(pl.String)) for it in ("host", "referrer") if it in requests
    )
    return requests.drop("body", strict=False).with_columns(
        *hosts,
        uri=masked_urls(targets),
        uri_length=targets.str.len_bytes(),
        uri_entropy=_entropy(targets),
        syntax=attack_syntax(targets, bodies),
    )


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
