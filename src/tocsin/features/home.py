"""Which addresses are the network being defended."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from ipaddress import ip_network

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.summary import HOUR, Store, Summary, gather, minute_of
from tocsin.records.address import PRIVATE as PRIVATE
from tocsin.records.address import Prefix, covering, literal, to_text, within
from tocsin.records.batch import Batch
from tocsin.records.events.arp import ARP

_GROUPS = tuple(map(ip_network, ("224.0.0.0/3", "0.0.0.0/32", "ff00::/8", "::/128")))
_IPV4 = (ip_network("0.0.0.0/0"),)
_MAX_GUESSES, _MIN_SHARE = 4, 0.2
_MIN_FLOWS = 20  # Fewer are strays, unless they are _MIN_SHARE of the whole input.
_SWEPT_WEIGHT = 0.8  # So that a few other flows do not turn a sweep's source into an outsider.
_SIDES = ("src", "dst")


def is_group(address: pl.Expr) -> pl.Expr:
    """Multicast, the limited broadcast, or no address at all: never one host."""
    return within(address, _GROUPS)


def is_ipv4(address: pl.Expr) -> pl.Expr:
    return within(address, _IPV4)


_IS_IPV4 = is_ipv4(pl.first())


def subnet(address: pl.Expr, ipv4_bits: int = 24, ipv6_bits: int = 64) -> pl.Expr:
    """The first address of the prefix of the given length."""
    ipv4_mask, ipv6_mask = (literal(2**128 - 2**n) for n in (32 - ipv4_bits, 128 - ipv6_bits))
    return address & pl.when(is_ipv4(address)).then(ipv4_mask).otherwise(ipv6_mask)


@dataclass(frozen=True)
class Home:
    prefixes: tuple[Prefix, ...]
    description: str

    def holds(self, column: str) -> pl.Expr:
        return _column_within(column, self.prefixes)


@lru_cache(maxsize=16)  # Every detector asks, for every group of shards.
def _column_within(column: str, prefixes: tuple[Prefix, ...]) -> pl.Expr:
    return within(pl.col(column), prefixes)


@cache
def _private_blocks() -> NDArray[np.bool_]:
    """For each /16 of IPv4."""
    is_private = np.zeros(1 << 16, np.bool_)
    for prefix in PRIVATE:
        if prefix.version == 4:
            is_private[int(prefix[0]) >> 16 : (int(prefix[-1]) >> 16) + 1] = True
    return is_private


def _may_be_public(addresses: pl.Series) -> pl.Series:
    """A quick first test."""
    low_bits = addresses.cast(pl.UInt32, wrap_numerical=True).fill_null(0).to_numpy()
    is_private = pl.Series(_private_blocks().take(low_bits >> 16))
    return ~(is_private & addresses.to_frame().select(_IS_IPV4).to_series())


def _block_candidates(batch: Batch) -> pl.DataFrame:
    """Behind NAT there are none."""
    flows = batch.flows["start", "src_ip", "dst_ip", "src_local", "dst_local"]
    if batch.count(ARP):
        # Only a host on the sensor's own link can ask by ARP. A reply may be a proxy's.
        asked = batch.arp.filter(~pl.col("is_reply")).select(
            start="time", src_ip="sender_ip", dst_ip="target_ip", src_local=True, dst_local=False
        )
        flows = flows.vstack(asked)
    src = _may_be_public(flows["src_ip"])
    if not (src.any() or flows["dst_local"].any()):
        return flows.clear()
    dst = _may_be_public(flows["dst_ip"])
    return flows.filter(src & (dst | flows["src_local"]) | dst & flows["dst_local"])


def _has_block_candidates(batch: Batch) -> bool:
    return batch.derived(_block_candidates).height > 0


def _block_rows(batch: Batch) -> pl.LazyFrame:
    """Flows between blocks of addresses, where they can tell of a public home network."""
    flows = batch.derived(_block_candidates).lazy()
    for side in _SIDES:
        address = pl.col(f"{side}_ip")
        is_public = ~_column_within(f"{side}_ip", PRIVATE + _GROUPS)
        flows = flows.with_columns(is_public.alias(f"{side}_public"))
        marked = pl.col(f"{side}_public") & pl.col(f"{side}_local").fill_null(False)
        flows = flows.with_columns(
            marked.alias(f"{side}_marked"),
            subnet(address, 16, 32).alias(f"{side}_block"),
            *(address.alias(f"{side}_{end}") for end in ("min", "max")),
        )
    tells = pl.all_horizontal("src_public", "dst_public") | pl.any_horizontal(
        "src_marked", "dst_marked"
    )
    return (
        flows.filter(tells)
        .with_columns(minute=minute_of(pl.col("start")) // HOUR * HOUR, flows=pl.lit(1, pl.Int64))
        .select(*BLOCKS.keys, *BLOCKS.values)
    )


BLOCKS = Summary(
    "blocks",
    _block_rows,
    keys=("src_block", "dst_block", "src_marked", "dst_marked", "minute"),
    values={
        "flows": SUM,
        "src_min": MIN,
        "dst_min": MIN,
        "src_max": MAX,
        "dst_max": MAX,
    },
    shard_by="minute",
    applies=_has_block_candidates,
)


def find_home(store: Store, given: Sequence[Prefix] = (), flows: int = 0) -> Home:
    """`flows` counts the whole input, against which a few public ones may be mere strays."""
    if given:
        return Home(tuple(given), ", ".join(map(str, given)) + ", as given")
    pairs = gather(store, lambda shard: _by_pair(shard.unmerged(BLOCKS)))
    if pairs.is_empty():
        return Home(PRIVATE, "the private ranges")
    pairs = _by_pair(pairs.lazy()).collect()
    ends = _ends(pairs)
    # Zeek marks special-purpose ranges by itself, so marks need not be the whole of home.
    unexplained = pairs.filter(~pl.col("src_marked"), ~pl.col("dst_marked"))
    busiest = _busiest_blocks(unexplained, min(_MIN_FLOWS, _MIN_SHARE * flows))
    marked = _covering_prefixes(ends.filter("marked"))
    guessed = _covering_prefixes(ends.join(busiest, on="block", how="semi"))
    callers = _busy_callers(unexplained, busiest)
    reasons = (
        (marked, "the sensor marks as local"),
        (guessed, "most other flows touch"),
        (callers, "the sensor sees calling many hosts elsewhere"),
    )
    found = (
        f" and {', '.join(map(str, public))}, which {why}" for public, why in reasons if public
    )
    return Home(PRIVATE + marked + guessed + callers, "the private ranges" + ",".join(found))


def _by_pair(rows: pl.LazyFrame) -> pl.LazyFrame:
    totals = (how(pl.col(name)) for name, how in BLOCKS.values.items())
    return rows.group_by(BLOCKS.keys[:-1]).agg(totals)


def _ends(pairs: pl.DataFrame) -> pl.DataFrame:
    names = ("block", "marked", "min", "max")
    is_sweep = (pl.col("src_min") == pl.col("src_max")) & (pl.col("dst_min") != pl.col("dst_max"))
    return pl.concat(
        pairs.select(
            "flows",
            **{name: f"{side}_{name}" for name in names},
            called=side == "dst",
            swept=is_sweep & (side == "dst"),
        )
        for side in _SIDES
    )


def _busiest_blocks(pairs: pl.DataFrame, min_flows: float) -> pl.DataFrame:
    """Greedily cover the flows, so that a busy server outside is explained by its clients."""
    chosen, flows = [pairs.select(block="src_block").clear()], pl.col("flows")
    for _ in range(_MAX_GUESSES):
        best = (
            _ends(pairs)
            .group_by("block")
            .agg(flows.sum(), (pl.col("called", "swept") * flows).sum())
            .filter(flows >= _MIN_SHARE * int(pairs["flows"].sum()))
            # A site behind NAT has public IPv6 addresses, however little it uses them.
            .filter((flows >= min_flows) | ~is_ipv4(pl.col("block")))
            .sort((1 - _SWEPT_WEIGHT) * pl.col("swept") - flows, "called", "block")
            .head(1)
        )
        if best.is_empty():
            break
        chosen.append(best.select("block"))
        block = literal(best["block"].item())
        pairs = pairs.filter(pl.col("src_block") != block, pl.col("dst_block") != block)
    return pl.concat(chosen)


def _busy_callers(pairs: pl.DataFrame, home_blocks: pl.DataFrame) -> tuple[Prefix, ...]:
    """A host whose calls to many outsiders are seen is on the sensor's side, whatever its share."""
    known = home_blocks["block"].implode()
    callers = (
        pairs.filter(
            ~pl.col("src_block").is_in(known),
            ~pl.col("dst_block").is_in(known),
            pl.col("src_min") == pl.col("src_max"),
        )
        .group_by("src_min")
        .agg(pl.sum("flows"), is_sweep=pl.min("dst_min") != pl.max("dst_max"))
        .filter("is_sweep", pl.col("flows") >= _MIN_FLOWS)
        .sort(-pl.col("flows"), "src_min")
    )
    return tuple(ip_network(to_text(host)) for host in callers["src_min"][:_MAX_GUESSES])


def _covering_prefixes(ends: pl.DataFrame) -> tuple[Prefix, ...]:
    """For each block, the smallest prefix that holds the addresses seen in it."""
    spans = ends.group_by("block").agg(pl.col("min").min(), pl.col("max").max()).sort("block")
    return tuple(filter(None, map(covering, spans["min"], spans["max"])))
