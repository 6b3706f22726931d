"""What hosts are for: a second, small stage over the summaries."""

import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.summary import Store, gather

_LEAST_CLIENTS = 3
_ROLES = {53: "resolver", 25: "mail relay", 587: "mail relay", 1080: "proxy", 3128: "proxy"}
_LEAST_PEERS, _LEAST_PEER_PORTS = 30, 20


def relays(store: Store, hosts: pl.Series) -> dict[int, set[str]]:
    """Which of the hosts speak for others, by what they serve to several clients."""
    served = gather(
        store,
        lambda shard: (
            shard.unmerged(CONTACTS)
            .filter(pl.col("port").is_in(list(_ROLES)), pl.col("dialogues") > 0)
            .filter(pl.col("dst_ip").is_in(hosts.implode()))
            .group_by("dst_ip", "port")
            .agg(clients=pl.col("src_ip").n_unique())
        ),
    )
    busy = served.group_by("dst_ip", "port").agg(pl.sum("clients"))
    roles: dict[int, set[str]] = {}
    for host, port, _ in busy.filter(pl.col("clients") >= _LEAST_CLIENTS).iter_rows():
        roles.setdefault(host, set()).add(_ROLES[port])
    return roles


def peer_to_peer(contacts: pl.LazyFrame) -> pl.LazyFrame:
    """The `src_ip` of hosts that hold dialogues with many peers, each on a high port of its own."""
    return (
        contacts.filter(pl.col("port") >= 1024, pl.col("dialogues") > 0)
        .group_by("src_ip", "dst_ip")
        .agg(pl.min("port"))
        .group_by("src_ip")
        .agg(peers=pl.len(), ports=pl.col("port").n_unique())
        .filter(pl.col("peers") >= _LEAST_PEERS, pl.col("ports") >= _LEAST_PEER_PORTS)
        .select("src_ip")
    )
