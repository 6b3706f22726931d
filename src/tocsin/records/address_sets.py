"""Sets of addresses as bytes, for incidents with more hosts than a list should hold.

Each address takes 16 bytes, high byte first, and they are sorted and distinct.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.records.address import Prefix, to_number
from tocsin.records.address_text import to_words

ADDRESS_BYTES = 16


def pack(addresses: Iterable[str]) -> bytes:
    return b"".join(sorted({to_number(it).to_bytes(ADDRESS_BYTES) for it in addresses}))


def pack_column(addresses: pl.Series) -> bytes:
    return np.column_stack(to_words(addresses.unique().sort())).astype(">u8").tobytes()


def bounds(network: Prefix) -> tuple[bytes, bytes]:
    """Its first and last address."""
    return pack([str(network[0])]), pack([str(network[-1])])


def size(packed: bytes) -> int:
    return len(packed) // ADDRESS_BYTES


def union(sets: Iterable[bytes]) -> bytes:
    return np.unique(_array(b"".join(sets))).tobytes()


def is_subset(inner: bytes, outer: bytes) -> bool:
    return inner == outer or (len(inner) < len(outer) and union([inner, outer]) == outer)


def has_any_between(packed: bytes, first: bytes, last: bytes) -> bool:
    start = ADDRESS_BYTES * int(_array(packed).searchsorted(_array(first))[0])
    return start < len(packed) and packed[start : start + ADDRESS_BYTES] <= last


def _array(packed: bytes) -> NDArray[np.bytes_]:
    return np.frombuffer(packed, f"S{ADDRESS_BYTES}")
