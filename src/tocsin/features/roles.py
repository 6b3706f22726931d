"""What hosts are for: a second, small stage over the summaries."""

from collections.abc import Iterable

import polars as pl

from tocsin.features.actions import ACTIONS, action, name
from tocsin.features.contacts import CONTACTS, of_hosts
from tocsin.features.grouping import Grouping
from tocsin.features.merging import MIN, merge_by_key
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import HOUR, Shard, Store, gather
from tocsin.records.address import within

CONTROLLER, FILE_SERVER, ADMIN_HOST, SCANNER, PROXY = ROLES = (
    "domain_controller", "file_server", "admin_host", "scanner", "proxy",
)  # fmt: skip
SERVERS = (CONTROLLER, FILE_SERVER, PROXY)
ROLE_SUMMARIES = (CONTACTS, ACTIONS)

SLOT = 5  # Minutes. How long a host was active is counted in these.
_MIN_CLIENTS = 3
_RELAYED = {53: 53, 25: 25, 587: 25}  # The port that a relay serves, and the one that it calls.
_MIN_PEERS, _MIN_PEER_PORTS = 30, 20
_SERVED = {
    88: CONTROLLER, 139: FILE_SERVER, 445: FILE_SERVER, 2049: FILE_SERVER,
    1080: PROXY, 3128: PROXY, 8080: PROXY, 8118: PROXY,
}  # fmt: skip
_ADMIN_PORTS = (22, 3389, 5985, 5986)
_MIN_ADMINISTERED, _MIN_PROXIED, _MIN_SCANNED, _MIN_HOURS = 3, 10, 100, 2

slot = pl.col("minute") // SLOT


def is_set(site: Site, role: str, column: str) -> pl.Expr:
    """Whether the settings file gives the role to the addresses of a column."""
    networks = site.tuning.roles.get(role)
    return within(pl.col(column), networks) if networks else pl.lit(False)


def roles_of(store: Store, site: Site, hosts: pl.Series) -> pl.DataFrame:
    """A row for each `address` among the hosts and each `role` of it, and whether that `is_set`.

    The store needs ROLE_SUMMARIES. A host can act like an admin's host or a scanner at will, so
    detectors trust those two roles only where they are set.
    """
    addresses = hosts.drop_nulls().unique().to_frame("address")
    given = (
        addresses.filter(is_set(site, role, "address")).with_columns(role=pl.lit(role), is_set=True)
        for role in ROLES
    )
    inferred = _infer_roles(store, site, addresses["address"]).with_columns(is_set=False)
    found = pl.concat([*given, inferred]).group_by("address", "role").agg(pl.max("is_set"))
    return found.sort("address", "role")


def holders(store: Store, site: Site, hosts: pl.Series, roles: Iterable[str]) -> pl.Series:
    """Those of the hosts that have any of the roles."""
    return roles_of(store, site, hosts).filter(pl.col("role").is_in(list(roles)))["address"]


def _infer_roles(store: Store, site: Site, hosts: pl.Series) -> pl.DataFrame:
    port, target, role = pl.col("port"), pl.col("dst_ip"), pl.col("role")
    talked, at_home = pl.col("dialogues") > 0, site.home.holds("dst_ip")
    signs = {
        ADMIN_HOST: (talked & is_tcp & port.is_in(_ADMIN_PORTS) & at_home, _MIN_ADMINISTERED),
        SCANNER: ((pl.col("probes") > 0) & at_home, _MIN_SCANNED),
        PROXY: (talked & is_tcp & ~at_home, _MIN_PROXIED),
    }

    def served(shard: Shard) -> pl.LazyFrame:
        # Clients find their controller by LDAP over UDP.
        is_locator = (port == 389) & (pl.col("protocol") == "udp")
        return (
            shard.unmerged(CONTACTS)
            .filter(port.is_in(list(_SERVED)) | is_locator, talked, target.is_in(hosts.implode()))
            .group_by(address=target, role=port.replace_strict(_SERVED, default=CONTROLLER))
            .agg(clients=pl.col("src_ip").n_unique())
        )

    def calling(shard: Shard) -> pl.LazyFrame:
        own = of_hosts(shard.unmerged(CONTACTS), hosts)
        hours = (pl.col("minute") // HOUR).n_unique()
        return pl.concat(
            own.filter(sign)
            .group_by(address="src_ip")
            .agg(peers=pl.struct(target, port * (it == SCANNER)).n_unique(), hours=hours)
            .filter(pl.col("peers") >= peers, (pl.col("hours") >= _MIN_HOURS) | (it == PROXY))
            .select("address", role=pl.lit(it))
            for it, (sign, peers) in signs.items()
        )

    servers = gather(store, served).group_by("address", "role").sum()
    servers = servers.filter((pl.col("clients") >= _MIN_CLIENTS) | (role == CONTROLLER))
    by_calls = called_for(store, hosts, site.tuning.known("controller_calls"))
    found = pl.concat(
        [
            servers.drop("clients"),
            gather(store, calling),
            by_calls.to_frame("address").with_columns(role=pl.lit(CONTROLLER)),
        ]
    )
    is_half_a_proxy = (role == PROXY) & (pl.len().over("address", "role") < 2)
    is_for_policies = (role == FILE_SERVER) & (role == CONTROLLER).any().over("address")
    return found.filter(~is_half_a_proxy, ~is_for_policies).unique()


def called_for(store: Store, hosts: pl.Series, calls: list[str]) -> pl.Series:
    """Those of the hosts that received any of the remote calls."""
    return _in_calls(store, hosts, calls, "dst_ip")


def callers_of(store: Store, hosts: pl.Series, calls: list[str]) -> pl.Series:
    return _in_calls(store, hosts, calls, "src_ip")


def _in_calls(store: Store, hosts: pl.Series, calls: list[str], side: str) -> pl.Series:
    is_wanted = (action == "call") & name.is_in(calls) & pl.col(side).is_in(hosts.implode())
    found = gather(store, lambda it: it.unmerged(ACTIONS).filter(is_wanted).select(side).unique())
    return found[side].unique()


def clients(store: Store, hosts: pl.Series, ports: Iterable[int]) -> pl.DataFrame:
    """Each `dst_ip` among the hosts that serves any of the ports, and how many `clients` it has."""
    if hosts.is_empty():
        return pl.DataFrame(schema={"dst_ip": hosts.dtype, "clients": pl.UInt32})
    is_served = pl.col("port").is_in(list(ports)) & pl.col("dst_ip").is_in(hosts.implode())
    counts = gather(
        store,
        lambda shard: (
            shard.unmerged(CONTACTS)
            .filter(is_served, pl.col("dialogues") > 0)
            .group_by("dst_ip")
            .agg(clients=pl.col("src_ip").n_unique())
        ),
    )
    return counts.group_by("dst_ip").sum()


def relays(store: Store, hosts: pl.Series) -> pl.DataFrame:
    """The resolvers and mail relays among the hosts: each `src_ip` and the `port` it relays to."""
    return _busy_servers(store, hosts, _RELAYED)


def web_servers(store: Store, hosts: pl.Series, ports: Iterable[int]) -> pl.Series:
    """Those of the hosts that serve the web, as a load balancer or a reverse proxy does."""
    return _busy_servers(store, hosts, dict.fromkeys(ports, 80))["src_ip"]


def _busy_servers(store: Store, hosts: pl.Series, services: dict[int, int]) -> pl.DataFrame:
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


def peer_to_peer(talks: pl.DataFrame) -> pl.Series:
    """Of contacts with dialogues, the sources with many peers, each on a high port of its own."""
    peers = merge_by_key(talks.filter(pl.col("port") >= 1024), ["src_ip", "dst_ip"], {"port": MIN})
    hosts = Grouping.by(peers, "src_ip")
    has_many = (hosts.sizes() >= _MIN_PEERS) & (hosts.n_unique(peers["port"]) >= _MIN_PEER_PORTS)
    return hosts.first(peers)["src_ip"].filter(has_many)
