"""What the rest of the input says of the servers that suspects call: their names and callers."""

from collections.abc import Sequence

import polars as pl

from tocsin.detectors.vendors import is_public_resolver, is_vendor
from tocsin.features.channels import SERVER
from tocsin.features.contacts import CONTACTS
from tocsin.features.messages import QUERIES
from tocsin.features.names import breadths, given_names
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store

MOST_CALLERS = 3  # More hosts than this share a service.
PROXY_PORTS = (3128, 8080)
# Time, names, discovery, mail, monitoring, printing, directories, push, calls and file sharing.
HOUSEKEEPING_PORTS = (
    25, 37, 53, 67, 68, 88, 123, 135, 137, 138, 139, 161, 162, 389, 427, 445, 500, 514, 515, 546,
    547, 631, 636, 853, 1900, 3268, 3478, 3544, 3702, 4500, 4661, 4662, 4672, 5060, 5222, 5223,
    5228, 5269, 5351, 5353, 5355, 5666, 6969, 7680, 9100, 10050, 10051, 19302, 51413,
    *range(6881, 6890),
)  # fmt: skip
MAIL_PORTS = (110, 143, 465, 587, 993, 995)
_COMMON_PORTS = (21, 22, 80, 443, 1883, 8883, *PROXY_PORTS, *MAIL_PORTS)
_ESTABLISHED_NAMES = 4  # A domain with this many names in use is more than a command server.
_SAMPLED_SERVERS, _LEAST_UNNAMED = 60, 10

_name, _port = pl.col("name"), pl.col("port")
is_odd_port = is_tcp & ~_port.is_in(_COMMON_PORTS)
is_by_proxy = _name.is_not_null() & _port.is_in(PROXY_PORTS)


def with_server_facts(calls: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    """To rows of `src_ip`, `dst_ip`, `port` and the SERVER columns, add:

    - `callers`: the hosts at home that call the server, and `hosts`: those that call anything.
    - `known_as`: its name, from the connection or from DNS.
    - `unnamed`: the client is seen to look up its other servers, but not this one.
    - `outward`: it is outside, though perhaps behind a proxy.
    - `vendor`: it is one where software checks in as a matter of course.
    - `obscure`: it is outside, and its domain has hardly any other names.
    """
    shares = list(store.map(lambda shard: _survey(shard, calls, site)))
    callers, resolving, web_servers, hosts = map(pl.concat, zip(*shares, strict=True))
    names = given_names(store, pl.concat([calls["dst_ip"], web_servers["dst_ip"]]))
    calls = _with_names(calls, names, _open_resolvers(resolving, web_servers, names))
    known = breadths(store, calls["known_as"]).rename({"name": "known_as"})
    is_public = pl.col("is_public").fill_null(False) | pl.col("unnamed")
    outward = ~site.home.holds("dst_ip") | (is_by_proxy & is_public)
    return (
        calls.join(callers.group_by(SERVER).sum(), on=SERVER, nulls_equal=True)
        .join(known, on="known_as", how="left")
        .with_columns(
            hosts=hosts["src_ip"].sum(),
            outward=outward,
            vendor=is_vendor(pl.col("known_as")) | is_public_resolver(pl.col("dst_ip")),
            obscure=outward & (pl.col("breadth").fill_null(0) < _ESTABLISHED_NAMES),
        )
    )


def by_server(stories: pl.DataFrame) -> Sequence[pl.DataFrame]:
    """The members to trace: by name where there is one, and otherwise by address."""
    return stories.filter(_name.is_null()), stories.filter(_name.is_not_null()).drop("dst_ip")


def _survey(shard: Shard, calls: pl.DataFrame, site: Site) -> list[pl.DataFrame]:
    """A shard's share of the callers, the clients whose look-ups show, their servers, and hosts."""
    client, address = pl.col("src_ip"), pl.col("dst_ip")
    is_suspect = client.is_in(calls["src_ip"].unique().implode())
    contacts = shard.unmerged(CONTACTS).select("src_ip", "dst_ip", "name", "port", "dialogues")
    contacts = contacts.filter(site.home.holds("src_ip")).collect().lazy()
    callers = [
        contacts.filter(column.is_in(calls[key].drop_nulls().unique().implode()))
        .group_by(column.alias(key))
        .agg(callers=client.n_unique())
        for key, column in zip(SERVER, (address, _name), strict=True)
    ]
    resolving = shard.unmerged(QUERIES).filter(
        is_suspect, pl.col("answered") > 0, pl.col("dst_port") == 53
    )
    web_servers = (
        contacts.filter(is_suspect, _port == 443, pl.col("dialogues") > 0)
        .filter(~site.home.holds("dst_ip"))
        .unique(["src_ip", "dst_ip"])
        .sort(address % 251, address)  # A draw that favours no network.
        .group_by("src_ip")
        .head(_SAMPLED_SERVERS)
    )
    return pl.collect_all(
        [
            pl.concat(callers, how="diagonal"),
            resolving.select(client.unique()),
            web_servers.select("src_ip", "dst_ip"),
            contacts.select(client.n_unique()),
        ]
    )


def _open_resolvers(
    resolving: pl.DataFrame, web_servers: pl.DataFrame, names: pl.DataFrame
) -> pl.Series:
    """The clients whose look-ups show, less those whose browser resolves over HTTPS."""
    is_unnamed = ~pl.col("dst_ip").is_in(names["address"].implode())
    hidden = (
        web_servers.group_by("src_ip")
        .agg(unnamed=is_unnamed.sum(), servers=pl.len())
        .filter(pl.col("unnamed") >= _LEAST_UNNAMED, pl.col("unnamed") * 2 > pl.col("servers"))
    )
    return resolving.join(hidden, on="src_ip", how="anti")["src_ip"]


def _with_names(calls: pl.DataFrame, names: pl.DataFrame, resolving: pl.Series) -> pl.DataFrame:
    names = names.rename({"address": "dst_ip"})
    best = names.unique("dst_ip", keep="first").rename({"name": "resolved"})
    looks_up = pl.col("src_ip").is_in(resolving.implode())
    # Malware writes a famous name in its HTTP requests. No look-up of that name gave the address.
    is_forged = looks_up & pl.col("confirmed").is_null() & (_port != 443) & ~is_by_proxy
    known_as = pl.coalesce(pl.when(~is_forged).then(_name), "resolved")
    is_bare_address = known_as.str.contains(r"^[\d.:]+$").fill_null(False)
    return (
        calls.join(best, on="dst_ip", how="left")
        .join(names.unique().with_columns(confirmed=True), on=["dst_ip", "name"], how="left")
        .with_columns(known_as=known_as, unnamed=(known_as.is_null() & looks_up) | is_bare_address)
        .drop("resolved", "confirmed")
    )
