"""Which contacts a finding counted, so that exactly their flows can be listed later.

A key is a contact's minute followed by a hash of the rest of its identity. Keys are stored, so the
hash is plain arithmetic that no library can change.
"""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.contacts import as_contacts
from tocsin.features.direction_correction import reverse_flows
from tocsin.features.flow_arrays import Outcome
from tocsin.features.outcomes import ClassifiedFlows, classify_flows
from tocsin.records.address import literal

MAX_FLOWS_KEYED = 1_000_000  # A larger finding is listed by its selector alone.
_HASH_BITS = 36
_MIXER = pl.lit(0x9E3779B97F4A7C15, pl.UInt64)


def contact_key() -> pl.Expr:
    """For rows of the contacts summary."""
    addresses = pl.col("src_ip"), pl.col("dst_ip")
    service = pl.col("protocol").to_physical(), pl.col("port"), pl.col("name").str.len_bytes()
    mixed = pl.lit(0, pl.UInt64)
    networks = (it // literal(1 << 64) for it in addresses)
    for part in (*addresses, *networks, *service, pl.col("outcome")):
        mixed = (mixed + part.cast(pl.UInt64, wrap_numerical=True).fill_null(0)) * _MIXER
    minute = pl.col("minute").clip(0).cast(pl.UInt64)
    return (minute * (1 << _HASH_BITS) + mixed // (1 << (64 - _HASH_BITS))).alias("key")


def pack_keys(keys: pl.Series | NDArray[np.uint64]) -> bytes:
    ordered = np.sort(keys).astype("<u8")
    later: bytes = ordered[1:][ordered[1:] != ordered[:-1]].tobytes()
    return ordered[:1].tobytes() + later


def joined_keys(sets: Iterable[bytes]) -> bytes:
    return pack_keys(_unpack(b"".join(sets)))


def period_of(keys: bytes) -> tuple[datetime, datetime]:
    """That in which their flows start."""
    first, last = _unpack(keys[:8] + keys[-8:]) // 2**_HASH_BITS
    epoch = datetime.fromtimestamp(0, UTC)
    return epoch + timedelta(minutes=first), epoch + timedelta(minutes=last + 1)


def are_counted(flows: pl.DataFrame, keys: bytes) -> pl.Series:
    """Whether each flow is in one of the contacts, as it is or as a probe that was turned round."""

    def among_keys(rows: ClassifiedFlows) -> pl.Series:
        return as_contacts(rows).select(contact_key().is_in(_unpack(keys).implode())).to_series()

    rows = classify_flows(flows)
    counted = among_keys(rows)
    if (is_doubtful := rows.are(Outcome.DOUBTFUL)).any():
        counted |= pl.Series(is_doubtful) & among_keys(reverse_flows(flows))
    return counted


def _unpack(keys: bytes) -> pl.Series:
    return pl.Series(np.frombuffer(keys, "<u8"), dtype=pl.UInt64)
