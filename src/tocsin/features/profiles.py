"""Hourly host profiles: a few interpretable quantities for each internal host and hour."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.home import is_group
from tocsin.features.outcomes import is_icmp, is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard
from tocsin.records.wording import counted, volume
from tocsin.stored import Array

Side = Literal["src_ip", "dst_ip"]

_LOGIN_PORTS = (22, 23, 135, 139, 445, 2222, 2323, 3389, 5900, 5901, 5985, 5986)
_MIN_FLOWS = 3  # An address with fewer, none of them answered, may well be forged.


@dataclass(frozen=True)
class Quantity:
    """A sum or a count of distinct values, over some of a host's contacts."""

    name: str
    deed: str  # For summaries: what the host did, with `{}` for the amount.
    noun: str
    step: float  # Additive smoothing: the smallest meaningful change, added before a ratio.
    where: pl.Expr
    measure: str  # `peer` and `port` are counted, and any other column is summed.
    internal: bool | None = None  # Whether the other end must be at home, or must not.
    side: Side = "src_ip"  # The column that holds the profiled host.
    swing: float = 0.5  # The minimum spread, in log2 units. Bulk transfers vary more.
    technique: str | None = None

    def holds(self, internal: pl.Expr) -> pl.Expr:
        return self.where if self.internal is None else self.where & (internal == self.internal)

    def amount(self, value: float) -> str:
        return volume(round(value)) if self.noun == "byte" else counted(round(value), self.noun)


_port, _talked = pl.col("port"), pl.col("dialogues") > 0
_any = pl.lit(True)
_login = is_tcp & (_port.is_in(_LOGIN_PORTS) | (pl.col("logins") > 0))
_served = is_tcp & _talked & (pl.col("midstream") == 0)  # Only a handshake shows who serves.

# fmt: off
QUANTITIES = (
    Quantity("neighbours logged in to", "opened login or file-sharing sessions with {} here",
             "host", 0.5, _login & _talked, "peer", True, technique="T1021"),
    Quantity("outside login servers", "called login or file-sharing ports of {} outside",
             "host", 3, _login, "peer", False),
    Quantity("mail servers", "called {}", "mail server", 3, is_tcp & (_port == 25), "peer"),
    Quantity("neighbours called", "called {} here", "host", 4, _any, "peer", True),
    Quantity("outside hosts called", "called {} outside", "host", 100, _any, "peer", False),
    Quantity("ports called", "called {}", "different port", 20, _any, "port"),
    Quantity("failed connections", "made {}", "failed connection", 50, _any, "failed"),
    Quantity("login sessions", "opened {}", "login or file-sharing session", 15,
             _login, "dialogues"),
    Quantity("sent to DNS servers", "sent {} to DNS servers", "byte", 30e3,
             _port == 53, "src_bytes"),
    Quantity("sent in ICMP", "sent {} in ICMP", "byte", 100e3, is_icmp, "src_bytes"),
    Quantity("uploaded", "uploaded {} to the outside", "byte", 5e6,
             _any, "src_bytes", False, swing=1),
    Quantity("fetched from neighbours", "fetched {} from hosts here", "byte", 25e6,
             _any, "dst_bytes", True, swing=1),
    Quantity("connections opened", "opened {}", "connection", 500, _any, "flows"),
    Quantity("clients served", "served {}", "client", 1, _served, "peer", side="dst_ip"),
    Quantity("connections served", "served {}", "connection", 5,
             _served, "dialogues", side="dst_ip"),
    Quantity("served to the outside", "served {} to the outside", "byte", 5e6,
             _served, "dst_bytes", False, "dst_ip", swing=1),
)
# fmt: on
NAMES = tuple(quantity.name for quantity in QUANTITIES)

# ARP has no answers worth counting, and a reply whose request was not seen is no call.
is_call = (
    (pl.col("protocol") != "arp")
    & (pl.col("unsolicited") < pl.col("flows"))
    & ~is_group(pl.col("src_ip"))
    & ~is_group(pl.col("dst_ip"))
)


def is_internal(site: Site) -> pl.Expr:
    return site.home.holds("src_ip") & site.home.holds("dst_ip")


def partial_profiles(shard: Shard, site: Site) -> pl.LazyFrame:
    """One shard's part of each profile. Parts add up, since each client is in one shard."""
    calls = (
        shard.unmerged(CONTACTS)
        .filter(is_call)
        .with_columns(src_home=site.home.holds("src_ip"), dst_home=site.home.holds("dst_ip"))
        .with_columns(internal=pl.col("src_home") & pl.col("dst_home"))
    )
    outbound = _hourly_quantities(calls.filter("src_home"), "src_ip", "dst_ip")
    inbound = _hourly_quantities(calls.filter("dst_home", _served), "dst_ip", "src_ip")
    return pl.concat([outbound, inbound], how="diagonal")


def profiles(parts: pl.DataFrame) -> pl.DataFrame:
    """A row for each `host` and `hour`, in that order, with a column for each quantity."""
    # A column at a time, since grouping them all at once takes several times the memory.
    keys = parts.select("host", "hour").with_row_index("row").sort("host", "hour")
    order = keys.drop_in_place("row").to_numpy()
    is_first = pl.any_horizontal(pl.all().ne_missing(pl.all().shift()))
    firsts = keys.select(is_first).to_series().arg_true().to_numpy()

    def merged(name: str, how: np.ufunc = np.add) -> Array:
        return how.reduceat(parts[name].fill_null(0).to_numpy()[order], firsts)

    is_real = (merged("talked") > 0) | (merged("connections opened") >= _MIN_FLOWS)
    return keys[firsts[is_real]].with_columns(
        *(pl.Series(name, merged(name)[is_real].astype(np.float32)) for name in NAMES),
        since=merged("since", np.minimum)[is_real],
        until=merged("until", np.maximum)[is_real],
    )


def whole_hours(hours: pl.DataFrame) -> pl.DataFrame:
    """Drop the partial hours at the ends of the input, which would make every host look quiet."""
    first = pl.col("hour") * HOUR
    covered = (first + HOUR).clip(upper_bound=pl.max("until") + 1) - first.clip(pl.min("since"))
    return hours.filter(2 * covered >= covered.max())


def _hourly_quantities(calls: pl.LazyFrame, side: Side, other: Side) -> pl.LazyFrame:
    quantities = [q for q in QUANTITIES if q.side == side]
    # Hashes make the keys narrow, which more than halves the time. They are never kept.
    key = pl.col("key")
    marks = {"peer": key ^ pl.col(other).hash(1), "port": key ^ _port.hash(2)}

    def value(quantity: Quantity) -> pl.Expr:
        where = quantity.holds(pl.col("internal"))
        if quantity.measure in marks:
            mark = pl.when(where).then(pl.col(f"{quantity.measure}_mark"))
            return mark.is_first_distinct() & where
        return pl.col(quantity.measure) * where

    return (
        calls.with_columns(hour=pl.col("minute") // HOUR)
        .with_columns(key=pl.col(side).hash(3) + pl.col("hour").hash(4))
        .with_columns(mark.alias(f"{name}_mark") for name, mark in marks.items())
        .select(
            "key",
            "hour",
            "minute",
            *(value(quantity).alias(quantity.name) for quantity in quantities),
            host=side,
            talked=_talked,
        )
        .group_by("key")
        .agg(
            pl.first("host", "hour"),
            pl.exclude("host", "hour", "minute").sum(),
            since=pl.min("minute"),
            until=pl.max("minute"),
        )
        .drop("key")
    )
