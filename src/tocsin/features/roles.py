"""What hosts are for: a second, small stage over the summaries."""

from collections.abc import Iterable

import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.summary import Shard, Store, gather

SLOT = 5  # Minutes. How long a host was active is counted in these.
_MIN_CLIENTS = 3
_RELAYED = {53: 53, 25: 25, 587: 25}  # The port that a relay serves, and the one that it calls.
_MIN_PEERS, _MIN_PEER_PORTS = 30, 20

slot = pl.col("minute") // SLOT


def relays(store: Store, hosts: pl.Series) -> pl.DataFrame:
    """The resolvers and mail relays among the hosts: each `src_ip` and the `port` it relays to."""
    return _serving(store, hosts, _RELAYED)


def web_servers(store: Store, hosts: pl.Series, ports: Iterable[int]) -> pl.Series:
    """Those of the hosts that serve the web, as a load balancer or a reverse proxy does."""
    return _serving(store, hosts, dict.fromkeys(ports, 80))["src_ip"]


def _serving(store: Store, hosts: pl.Series, services: dict[int, int]) -> pl.DataFrame:
    if hosts.is_empty():
        return pl.DataFrame(schema={"port": pl.UInt16, "src_ip": hosts.dtype})
    port = pl.col("port")
    served = gather(
        store,
        lambda shard: (
            shard.unmerged(CONTACTS)
            .filter(port.is_in(list(services)), pl.col("dialogues") > 0)
            .filter(pl.col("dst_ip").is_in(hosts.implode()))
            .group_by("dst_ip", port.replace(services))
            .agg(clients=pl.col("src_ip").n_unique())
        ),
    )
    busy = served.group_by("dst_ip", "port").sum().filter(pl.col("clients") >= _MIN_CLIENTS)
    return busy.select("port", src_ip="dst_ip")


def slots_seen(store: Store, hosts: pl.Series) -> pl.DataFrame:
    """For each `dst_ip`, the number of slots in which it began or received a flow: `seen_slots`.

    This is how long that host was watched, which no other host's traffic changes.
    """
    if hosts.is_empty():
        return pl.DataFrame(schema={"dst_ip": hosts.dtype, "seen_slots": pl.UInt32})
    wanted = hosts.unique().implode()

    def slots(shard: Shard) -> pl.LazyFrame:
        sides = (shard.unmerged(CONTACTS).select(slot, dst_ip=it) for it in ("src_ip", "dst_ip"))
        return pl.concat(rows.filter(pl.col("dst_ip").is_in(wanted)) for rows in sides).unique()

    return gather(store, slots).group_by("dst_ip").agg(seen_slots=pl.n_unique("minute"))


def peer_to_peer(contacts: pl.LazyFrame) -> pl.LazyFrame:
    """The `src_ip` of hosts that hold dialogues with many peers, each on a high port of its own."""
    return (
        contacts.filter(pl.col("port") >= 1024, pl.col("dialogues") > 0)
        .group_by("src_ip", "dst_ip")
        .agg(pl.min("port"))
        .group_by("src_ip")
        .agg(peers=pl.len(), ports=pl.col("port").n_unique())
        .filter(pl.col("peers") >= _MIN_PEERS, pl.col("ports") >= _MIN_PEER_PORTS)
        .select("src_ip")
    )
