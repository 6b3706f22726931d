"""What hosts are for: a second, small stage over the summaries."""

import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.summary import Store, gather

WEB_PORTS = (80, 443, 3000, 5000, 8000, 8008, 8080, 8081, 8443, 8888)
_LEAST_CLIENTS = 3
_RELAYED = {53: 53, 25: 25, 587: 25}  # The port that a relay serves, and the one that it calls.
_LEAST_PEERS, _LEAST_PEER_PORTS = 30, 20


def relays(store: Store, hosts: pl.Series) -> pl.DataFrame:
    """The resolvers and mail relays among the hosts: each `src_ip` and the `port` it relays to."""
    return _serving(store, hosts, _RELAYED)


def web_servers(store: Store, hosts: pl.Series) -> pl.Series:
    """Those of the hosts that serve the web, as a load balancer or a reverse proxy does."""
    return _serving(store, hosts, dict.fromkeys(WEB_PORTS, 80))["src_ip"]


def _serving(store: Store, hosts: pl.Series, services: dict[int, int]) -> pl.DataFrame:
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
    busy = served.group_by("dst_ip", "port").sum().filter(pl.col("clients") >= _LEAST_CLIENTS)
    return busy.select("port", src_ip="dst_ip")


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
