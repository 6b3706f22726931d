"""What the rest of the input says of the servers that suspects call: their names and callers."""

from collections.abc import Sequence

import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.domains import with_domains
from tocsin.features.grouping import Grouping, count_by, distinct, left_join
from tocsin.features.home import subnet
from tocsin.features.merging import SUM, merge_by_key
from tocsin.features.messages import HOST_NAMES, QUERIES
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.selector import under

SERVER = ("server", "name")  # A server with a name is one on all its addresses, and behind a proxy.
_SAMPLED_SERVERS, _MIN_UNRESOLVED = 60, 10
_name, _client, _address = pl.col("name"), pl.col("src_ip"), pl.col("dst_ip")
_block = subnet(_address, 24, 48)

is_address_literal = _name.str.contains(r"^[\d.]+$") | _name.str.contains(":", literal=True)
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
    addresses = pl.concat([calls["dst_ip"], calls["other_ip"], web_servers["dst_ip"]])
    answers = _answers(store, pl.col("address").is_in(addresses.implode()))
    rows = _with_names(calls, answers)
    rows = rows.with_columns(pl.col("confirmed") | is_by_proxy(site), block=_block)
    neighbours = count_by(distinct(in_use).select(block=_block), ["block"], "neighbours")
    for facts, key in (
        (merge_by_key(at_address, ["dst_ip"], {"at_address": SUM}), "dst_ip"),
        (merge_by_key(at_name, ["name"], {"at_name": SUM}), "name"),
        (neighbours, "block"),
        (_domains(rows["known_as"], site, store), "known_as"),
    ):
        rows = left_join(rows, facts, [key])
    return rows.with_columns(
        # Anybody can claim a popular name, so it counts only where DNS bears it out.
        callers=pl.when(_name.is_not_null() & pl.col("confirmed"))
        .then("at_name")
        .otherwise(pl.min_horizontal("at_name", "at_address"))
        .fill_null(1),
        resolves=_client.is_in(_clients_with_visible_dns(asking, web_servers, answers).implode()),
    ).drop("at_address", "at_name", "block")


def by_server(stories: pl.DataFrame) -> Sequence[pl.DataFrame]:
    """The members to trace: by name where there is one, and otherwise by address."""
    by_address, by_name = stories.filter(_name.is_null()), stories.filter(_name.is_not_null())
    return by_address.drop("name"), by_name.drop("dst_ip")


def _survey(shard: Shard, calls: pl.DataFrame, site: Site) -> list[pl.DataFrame]:
    """A shard's share of the callers, the servers in use, and the suspects' own calls."""

    def is_called(column: pl.Expr) -> pl.Expr:
        return column.is_in(calls.select(column.drop_nulls().unique()).to_series().implode())

    talks = shard.unmerged(CONTACTS).filter(pl.col("dialogues") > 0)
    rows = talks.select("src_ip", "dst_ip", "name", "port").collect()
    near = distinct(rows["src_ip", "dst_ip"].filter(is_called(_block)))
    at_address = count_by(near, ["dst_ip"], "at_address")
    to_web = rows["src_ip", "dst_ip", "port"].filter(pl.col("port") == 443, is_called(_client))
    web_servers = distinct(to_web.drop("port")).filter(~site.home.holds("dst_ip"))
    asked = shard.unmerged(QUERIES).filter(pl.col("answered") > 0, pl.col("dst_port") == 53)
    return [
        at_address.filter(is_called(_address)),
        count_by(rows["src_ip", "name"].filter(is_called(_name)), ["name"], "at_name", "src_ip"),
        at_address.select("dst_ip"),
        distinct(asked.select("src_ip").collect()).filter(is_called(_client)),
        _sample_servers(web_servers),
    ]


def _sample_servers(servers: pl.DataFrame) -> pl.DataFrame:
    """Some of each client's servers, by a draw that favours no network."""
    clients = Grouping.by(servers, "src_ip")
    has_many = clients.spread(clients.sizes() > _SAMPLED_SERVERS)
    drawn = servers.filter(has_many).sort(_address % 251, _address)
    return servers.filter(~has_many).vstack(
        drawn.filter(Grouping.by(drawn, "src_ip").places() < _SAMPLED_SERVERS)
    )


def _answers(store: Store, wanted: pl.Expr) -> pl.DataFrame:
    def answers(shard: Shard) -> pl.DataFrame:
        names = shard.unmerged(HOST_NAMES).filter(wanted, pl.col("origin") == "dns")
        rows = names.select("name", "count", dst_ip="address").collect()
        return merge_by_key(rows, ["name", "dst_ip"], {"count": SUM})

    return pl.concat(store.map(answers))


def _clients_with_visible_dns(
    asking: pl.DataFrame, web_servers: pl.DataFrame, answers: pl.DataFrame
) -> pl.Series:
    """The clients whose look-ups show, less those whose browser resolves over HTTPS."""
    clients = Grouping.by(web_servers, "src_ip")
    unresolved = clients.sum(~web_servers["dst_ip"].is_in(answers["dst_ip"].implode()))
    is_hidden = (unresolved >= _MIN_UNRESOLVED) & (unresolved * 2 > clients.sizes())
    hidden = clients.first(web_servers)["src_ip"].filter(is_hidden)
    return asking["src_ip"].filter(~asking["src_ip"].is_in(hidden.implode()))


def _with_names(calls: pl.DataFrame, answers: pl.DataFrame) -> pl.DataFrame:
    best = distinct(answers.sort(-pl.col("count"), "name"), "dst_ip")
    pairs = answers.select(pl.struct("dst_ip", "name").hash()).to_series().implode()
    is_given = pl.any_horizontal(
        pl.struct(dst_ip=address, name="name").hash().is_in(pairs)
        for address in ("dst_ip", "other_ip")
    )
    resolved = pl.col("resolved")
    return (
        left_join(calls, best.select("dst_ip", resolved="name"), ["dst_ip"])
        .with_columns(
            known_as=pl.coalesce(_name, resolved),
            confirmed=pl.when(_name.is_null()).then(resolved.is_not_null()).otherwise(is_given),
        )
        .drop("resolved")
    )


def _domains(names: pl.Series, site: Site, store: Store) -> pl.DataFrame:
    domains = with_domains(names.drop_nulls().unique().to_frame("name"))
    below = under(_name, domains["domain"].unique().to_list())

    def resolved(shard: Shard) -> pl.DataFrame:
        return distinct(shard.unmerged(HOST_NAMES).select("name").collect()).filter(below)

    seen = distinct(pl.concat(store.map(resolved))) if domains.height else domains[["name"]]
    breadths = count_by(with_domains(seen), ["domain"], "breadth")
    vendors = site.tuning.known("vendor_domains") + site.tuning.known("security_domains")
    return (
        left_join(domains, breadths, ["domain"])
        .with_columns(vendor=under(_name, vendors))
        .rename({"name": "known_as"})
    )
