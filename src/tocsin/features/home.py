"""Which addresses are the network being defended."""

from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import ip_network

import polars as pl

from tocsin.features.merging import LEAST, MOST, SUM
from tocsin.features.summary import HOUR, Store, Summary, gather, minute_of
from tocsin.records.address import Prefix, covering, literal, within
from tocsin.records.batch import Batch

PRIVATE = tuple(
    ip_network(prefix)
    for prefix in (
        "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "127.0.0.0/8",
        "169.254.0.0/16", "fc00::/7", "fe80::/10", "::1/128",
    )
)  # fmt: skip
_GROUPS = tuple(map(ip_network, ("224.0.0.0/3", "0.0.0.0/32", "ff00::/8", "::/128")))
_IPV4 = (ip_network("0.0.0.0/0"),)
_MOST_GUESSED, _LEAST_SHARE = 4, 0.2
_SIDES = ("src", "dst")


def is_group(address: pl.Expr) -> pl.Expr:
    """Multicast, the limited broadcast, or no address at all: never one host."""
    return within(address, _GROUPS)


def is_ipv4(address: pl.Expr) -> pl.Expr:
    return within(address, _IPV4)


def subnet(address: pl.Expr, ipv4_bits: int = 24, ipv6_bits: int = 64) -> pl.Expr:
    """The first address of the prefix of the given length."""
    ipv4_mask, ipv6_mask = (literal(2**128 - 2**n) for n in (32 - ipv4_bits, 128 - ipv6_bits))
    return address & pl.when(is_ipv4(address)).then(ipv4_mask).otherwise(ipv6_mask)


@dataclass(frozen=True)
class Home:
    prefixes: tuple[Prefix, ...]
    description: str

    def holds(self, column: str) -> pl.Expr:
        return within(pl.col(column), self.prefixes)


def _block_rows(batch: Batch) -> pl.LazyFrame:
    """Flows between blocks of addresses, where they can tell of a public home network."""
    flows = batch.flows.lazy()
    for side in _SIDES:
        address = pl.col(f"{side}_ip")
        flows = flows.with_columns((~within(address, PRIVATE + _GROUPS)).alias(f"{side}_public"))
        marked = pl.col(f"{side}_public") & pl.col(f"{side}_local").fill_null(False)
        flows = flows.with_columns(
            marked.alias(f"{side}_marked"),
            subnet(address, 16, 32).alias(f"{side}_block"),
            *(address.alias(f"{side}_{end}") for end in ("least", "most")),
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
        "src_least": LEAST,
        "dst_least": LEAST,
        "src_most": MOST,
        "dst_most": MOST,
    },
    shard_by="minute",
)


def find_home(store: Store, given: Sequence[Prefix] = ()) -> Home:
    if given:
        return Home(tuple(given), ", ".join(map(str, given)) + ", as given")
    pairs = gather(
        store,
        lambda shard: (
            shard.unmerged(BLOCKS)
            .group_by(BLOCKS.keys[:-1])
            .agg(how(pl.col(name)) for name, how in BLOCKS.values.items())
        ),
    )
    ends = _ends(pairs)
    if ends["marked"].any():
        public, why = _covering(ends.filter("marked")), "which the sensor marks as local"
    else:
        busiest = ends.join(_busiest_blocks(pairs), on="block", how="semi")
        public, why = _covering(busiest), "which most other flows touch"
    description = f" and {', '.join(map(str, public))}, {why}" if public else ""
    return Home(PRIVATE + public, "the private ranges" + description)


def _ends(pairs: pl.DataFrame) -> pl.DataFrame:
    names = ("block", "marked", "least", "most")
    return pl.concat(
        pairs.select("flows", **{name: f"{side}_{name}" for name in names}, called=side == "dst")
        for side in _SIDES
    )


def _busiest_blocks(pairs: pl.DataFrame) -> pl.DataFrame:
    """Greedily cover the flows, so that a busy server outside is explained by its clients."""
    chosen, least = (
        [pairs.select(block="src_block").clear()],
        _LEAST_SHARE * int(pairs["flows"].sum()),
    )
    for _ in range(_MOST_GUESSED):
        best = (
            _ends(pairs)
            .group_by("block")
            .agg(pl.col("flows").sum(), called=(pl.col("flows") * pl.col("called")).sum())
            .filter(pl.col("flows") >= least)
            .sort(-pl.col("flows"), "called", "block")
            .head(1)
        )
        if best.is_empty():
            break
        chosen.append(best.select("block"))
        block = literal(best["block"].item())
        pairs = pairs.filter(pl.col("src_block") != block, pl.col("dst_block") != block)
    return pl.concat(chosen)


def _covering(ends: pl.DataFrame) -> tuple[Prefix, ...]:
    """For each block, the smallest prefix that holds the addresses seen in it."""
    spans = ends.group_by("block").agg(pl.col("least").min(), pl.col("most").max()).sort("block")
    return tuple(filter(None, map(covering, spans["least"], spans["most"])))
