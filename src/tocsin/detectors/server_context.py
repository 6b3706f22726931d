"""What the rest of the input says of the servers that suspects call: their names and callers."""

from collections.abc import Sequence

import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.domains import with_domains
from tocsin.features.home import subnet
from tocsin.features.messages import HOST_NAMES, QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.selector import under

SERVER = ("server", "name")  # A server with a name is one on all its addresses, and behind a proxy.
_SAMPLED_SERVERS, _MIN_UNRESOLVED = 60, 10
_name, _client, _address = pl.col("name"), pl.col("src_ip"), pl.col("dst_ip")
_block = subnet(_address, 24, 48)

is_address_literal = _name.str.contains(r"^[\d.]+$|:")
# For contacts: the address of a server, where no name stands for it.
server = pl.when(_name.is_null()).then("dst_ip").alias("server")


def is_by_proxy(site: Site) -> pl.Expr:
    on_port = pl.col("port").is_in(site.tuning.known("proxy_ports"))
    return _name.is_not_null() & on_port & site.home.holds("dst_ip")


def with_server_facts(calls: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    """To rows of `src_ip`, `dst_ip`, `other_ip` (another of its addresses), `port` and `name`, add:

    - `known_as`: the name claimed, or else looked up, with its `domain` and `is_public`.
    - `confirmed`: DNS gave the address for that name, or a proxy looked it up.
    - `resolves`: the client's look-ups are seen, so that one which is missing means something.
    - `vendor`: the name is one where software checks in as a matter of course.
    - `breadth`: the names resolved under the domain.
    - `callers`: the hosts that talk to the server.
    - `neighbours`: the servers in use in its /24 or /48, itself included.
    """
    shares = zip(*store.map(lambda shard: _survey(shard, calls, site)), strict=True)
    at_address, at_name, in_use, asking, web_servers = map(pl.concat, shares)
    addresses = pl.concat([calls["dst_ip"], calls["other_ip"], web_servers["dst_ip"]]).unique()
    answers = _answers(store, pl.col("address").is_in(addresses.implode()))
    named = _with_names(calls, answers).with_columns(pl.col("confirmed") | is_by_proxy(site))
    neighbours = in_use.unique().group_by(block=_block).len("neighbours")
    return (
        named.lazy()
        .join(at_address.lazy().group_by("dst_ip").sum(), on="dst_ip", how="left")
        .join(at_name.lazy().group_by("name").sum(), on="name", how="left")
        .with_columns(block=_block)
        .join(neighbours.lazy(), on="block", how="left")
        .join(_domains(named["known_as"], site, store), on="known_as", how="left")
        .with_columns(
            # Anybody can claim a popular name, so it counts only where DNS bears it out.
            callers=pl.when(_name.is_not_null() & pl.col("confirmed"))
            .then("at_name")
            .otherwise(pl.min_horizontal("at_name", "at_address"))
            .fill_null(1),
            resolves=_client.is_in(_resolving(asking, web_servers, answers).implode()),
        )
        .drop("at_address", "at_name", "block")
        .collect()
    )


def by_server(stories: pl.DataFrame) -> Sequence[pl.DataFrame]:
    """The members to trace: by name where there is one, and otherwise by address."""
    by_address, by_name = stories.filter(_name.is_null()), stories.filter(_name.is_not_null())
    return by_address.drop("name"), by_name.drop("dst_ip")


def _survey(shard: Shard, calls: pl.DataFrame, site: Site) -> list[pl.DataFrame]:
    """A shard's share of the callers, the servers in use, and the suspects' own calls."""

    def is_called(column: pl.Expr) -> pl.Expr:
        return column.is_in(calls.select(column.drop_nulls().unique()).to_series().implode())

    talks = shard.unmerged(CONTACTS).filter(pl.col("dialogues") > 0)
    talks = talks.select("src_ip", "dst_ip", "name", "port").collect().lazy()
    hosts, is_answered = _client.n_unique(), pl.col("answered") > 0
    web_servers = (
        talks.filter(pl.col("port") == 443, is_called(_client), ~site.home.holds("dst_ip"))
        .select("src_ip", "dst_ip")
        .unique()
        .sort(_address % 251, _address)  # A draw that favours no network.
        .group_by("src_ip")
        .head(_SAMPLED_SERVERS)
    )
    asked = shard.unmerged(QUERIES).filter(is_answered, pl.col("dst_port") == 53)
    return pl.collect_all(
        [
            talks.filter(is_called(_address)).group_by("dst_ip").agg(at_address=hosts),
            talks.filter(is_called(_name)).group_by("name").agg(at_name=hosts),
            talks.select(_address.unique()).filter(is_called(_block)),
            asked.select(_client.unique()).filter(is_called(_client)),
            web_servers,
        ]
    )


def _answers(store: Store, wanted: pl.Expr) -> pl.DataFrame:
    def answers(shard: Shard) -> pl.DataFrame:
        names = shard.unmerged(HOST_NAMES).filter(wanted, pl.col("origin") == "dns")
        return names.group_by("name", dst_ip="address").agg(pl.sum("count")).collect()

    return pl.concat(store.map(answers))


def _resolving(asking: pl.DataFrame, web_servers: pl.DataFrame, answers: pl.DataFrame) -> pl.Series:
    """The clients whose look-ups show, less those whose browser resolves over HTTPS."""
    unresolved = (~_address.is_in(answers["dst_ip"].implode())).sum()
    is_hidden = (unresolved >= _MIN_UNRESOLVED) & (unresolved * 2 > pl.len())
    hidden = web_servers.group_by("src_ip").agg(hidden=is_hidden).filter("hidden")
    return asking.join(hidden, on="src_ip", how="anti")["src_ip"]


def _with_names(calls: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    best = answers.sort(-pl.col("count"), "name").unique("dst_ip", keep="first")
    pairs = answers.select(pl.struct("dst_ip", "name").hash()).to_series().implode()
    is_given = pl.any_horizontal(
        pl.struct(dst_ip=address, name="name").hash().is_in(pairs)
        for address in ("dst_ip", "other_ip")
    )
    resolved = pl.col("resolved")
    return (
        calls.join(best.select("dst_ip", resolved="name"), on="dst_ip", how="left")
        .with_columns(
            known_as=pl.coalesce(_name, resolved),
            confirmed=pl.when(_name.is_null()).then(resolved.is_not_null()).otherwise(is_given),
        )
        .drop("resolved")
    )


def _domains(names: pl.Series, site: Site, store: Store) -> pl.LazyFrame:
    domains = with_domains(names.drop_nulls().unique().to_frame("name").lazy()).collect()
    below = under(_name, domains["domain"].unique().to_list())
    seen = store.map(
        lambda shard: shard.unmerged(HOST_NAMES).select(_name.unique()).filter(below).collect()
    )
    breadths = with_domains(pl.concat(seen).lazy().unique()).group_by("domain").len("breadth")
    vendors = site.tuning.known("vendor_domains") + site.tuning.known("security_domains")
    return (
        domains.lazy()
        .join(breadths, on="domain", how="left")
        .with_columns(vendor=under(_name, vendors))
        .rename({"name": "known_as"})
    )
