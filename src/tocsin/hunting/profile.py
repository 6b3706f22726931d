"""The activity of one host or network over the stored period."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import polars as pl

from tocsin.hunting import activity, rollups
from tocsin.hunting.inventory import inventory
from tocsin.hunting.rollups import ACCESS_PORTS, SPAN, total
from tocsin.hunting.scope import Scope

MAX_ROWS, MAX_TIMELINE = 8, 30
_SUMS = ("flows", "sent", "received")
_bytes = pl.sum_horizontal("sent", "received")
_pool = ThreadPoolExecutor(thread_name_prefix="tocsin-profile")


@dataclass(frozen=True)
class HostProfile:
    hosts: pl.DataFrame  # Rows of the inventory.
    peers: int
    by_bytes: pl.DataFrame
    by_count: pl.DataFrame
    services: pl.DataFrame
    reached: pl.DataFrame  # Home hosts that it opened remote access to, the latest first.
    downloads: pl.DataFrame
    logins: pl.DataFrame
    timeline: pl.DataFrame  # The newest notable events, in order of time.


def profile(scope: Scope) -> HostProfile:
    hosts = _pool.submit(inventory, scope)
    downloads = _pool.submit(activity.downloads, scope, MAX_TIMELINE)
    logins = _pool.submit(activity.logins, scope, None)
    links = scope.rows(rollups.PEERS, "address").collect().lazy()
    opened, port = pl.col("opened"), pl.col("dst_port")
    peers = links.group_by("peer").agg(*total(*_SUMS), name=pl.when(opened).then("name").min())
    services = links.group_by("opened", "protocol", "dst_port").agg(total(*_SUMS))
    reached = (
        links.filter(opened, port.is_in(ACCESS_PORTS), pl.col("protocol") == "tcp")
        .filter(scope.at_home("peer"), (pl.col("received") > 0).fill_null(True))
        .group_by("peer", "dst_port")
        .agg(*SPAN, *total(*_SUMS))
        .sort("first_seen", "peer", "dst_port", descending=True)
    )
    every, used, inside = pl.collect_all([peers, services, reached.head(MAX_ROWS)])

    def top(rows: pl.DataFrame, first: pl.Expr, *keys: str) -> pl.DataFrame:
        by = [-first, *map(pl.col, keys)]
        return rows.bottom_k(MAX_ROWS, by=by).sort(by)

    return HostProfile(
        hosts.result(),
        every.height,
        top(every, _bytes, "peer"),
        top(every, pl.col("flows"), "peer"),
        top(used, pl.col("flows"), "opened", "protocol", "dst_port"),
        inside,
        downloads.result().head(MAX_ROWS),
        logins.result().head(MAX_ROWS),
        _timeline(scope, downloads.result(), logins.result()),
    )


def _timeline(scope: Scope, downloads: pl.DataFrame, logins: pl.DataFrame) -> pl.DataFrame:
    """Notable actions (`what`) between a `src_ip` and a `dst_ip`, each at its first time."""
    content, user = pl.col("content"), pl.col("user")
    place = pl.concat_str("name", "uri", ignore_nulls=True)
    fetched = downloads.lazy().filter(content.is_in(["program", "script"]))
    entered = scope.of_hosts(logins.lazy(), "src_ip").filter(pl.col("succeeded") > 0, user != "")
    parts = [
        fetched.with_columns(what="fetched a " + content + ", " + place),
        entered.with_columns(what="logged in as " + user),
        *(scope.rows(it) for it in (rollups.FILE_ACTIONS, rollups.CALLS, rollups.ALARMS)),
    ]
    keys = "src_ip", "dst_ip", "what"
    found = pl.concat(it.select(*keys, "first_seen") for it in parts).group_by(keys).min()
    return found.sort("first_seen", *keys).tail(MAX_TIMELINE).collect()
