"""Views of what is rare or new. Each is judged against all that is stored."""

from functools import reduce
from operator import xor

import polars as pl

from tocsin.hunting import rollups
from tocsin.hunting.rollups import BYTES, MAX_CLIENTS, SPAN, total
from tocsin.hunting.scope import Scope
from tocsin.records.selector import under
from tocsin.verdict.tuning import Tuning

_DESTINATION = ["domain", "address"]
_ABOUT_DESTINATIONS = ("src_ip", "domain", "name", "dst_ip", "dst_port", "hosts", "flows", *BYTES)
_TIMES = ("first_seen", "last_seen")
_first, _client = pl.col("first_seen"), pl.col("src_ip")
_NEWEST = -_first.dt.epoch()


def rare_destinations(scope: Scope, limit: int | None) -> pl.DataFrame:
    is_vendor = under(pl.col("domain"), Tuning().known("vendor_domains")).fill_null(False)
    order = pl.col("hosts"), is_vendor, -pl.col("flows")
    found = _ranked(scope, _outward(scope), _DESTINATION, ["flows", *BYTES], order, limit)
    return found.select(*_ABOUT_DESTINATIONS, *_TIMES)


def first_seen(scope: Scope, limit: int | None) -> pl.DataFrame:
    found = _ranked(scope, _outward(scope), _DESTINATION, ["flows", *BYTES], None, limit)
    return found.select("first_seen", *_ABOUT_DESTINATIONS, "last_seen")


def new_services(scope: Scope, limit: int | None) -> pl.DataFrame:
    rows = scope.ever(rollups.SERVICES).filter(scope.at_home("dst_ip"))
    keys = ["dst_ip", "protocol", "dst_port"]
    found = _ranked(scope, rows, keys, ["flows", *BYTES], None, limit)
    return found.select("first_seen", *keys, "src_ip", "hosts", "flows", *BYTES, "last_seen")


def rare_tls_clients(scope: Scope, limit: int | None) -> pl.DataFrame:
    return _rare_clients(scope, scope.ever(rollups.FINGERPRINTS), "fingerprint", limit)


def rare_user_agents(scope: Scope, limit: int | None) -> pl.DataFrame:
    return _rare_clients(scope, scope.ever(rollups.AGENTS), "user_agent", limit)


def _rare_clients(scope: Scope, rows: pl.LazyFrame, key: str, limit: int | None) -> pl.DataFrame:
    """The Internet's visitors are all rare, so only programs on home hosts are listed."""
    own = rows.filter(scope.at_home("src_ip") | _client.is_null())
    order = pl.col("hosts"), pl.col("count")
    found = _ranked(scope, own, [key], ["count"], order, limit)
    return found.select(key, "hosts", "count", "src_ip", "name", "dst_ip", "dst_port", *_TIMES)


def _outward(scope: Scope) -> pl.LazyFrame:
    on_proxy_port = pl.col("dst_port").is_in(Tuning().known("proxy_ports"))
    is_by_proxy = on_proxy_port & pl.col("domain").is_not_null()
    return scope.ever(rollups.DESTINATIONS).filter(scope.outside("dst_ip") | is_by_proxy)


def _ranked(
    scope: Scope,
    sightings: pl.LazyFrame,
    keys: list[str],
    sums: list[str],
    order: tuple[pl.Expr, ...] | None,
    limit: int | None,
) -> pl.DataFrame:
    """Each key's totals, with the details of its first sighting. With no `order`, newest first.

    `hosts` stops at MAX_CLIENTS + 1, which stands for that many or more.
    """
    key = reduce(xor, (pl.col(name).hash(seed) for seed, name in enumerate(keys))).alias("key")
    rows, is_named = sightings.with_columns(key), _client.is_not_null()
    # Ranked on a few narrow columns. Only the rows of those that are shown are then read whole.
    ranked_by = {name for it in order or () for name in it.meta.root_names()} - {"hosts"}
    narrow = rows.select(
        "key",
        *_TIMES,
        *ranked_by,
        client=pl.when(is_named).then(_client.hash()).otherwise(0),
        is_asked=is_named & scope.is_of_hosts("src_ip", "dst_ip"),
    ).collect()
    totals = (
        narrow.lazy()
        .group_by("key")
        .agg(
            *SPAN,
            *(pl.sum(name) if name in sums else pl.first(name) for name in ranked_by),
            pl.max("is_asked"),
            hosts=pl.n_unique("client"),
            has_more=pl.min("client") == 0,
        )
    )
    most = MAX_CLIENTS + 1
    hosts = pl.when("has_more").then(most).otherwise(pl.col("hosts").clip(upper_bound=most))
    wanted = totals.with_columns(hosts=hosts).filter("is_asked", scope.is_in_period)
    if order is None and scope.asked.since:
        wanted = wanted.filter(_first >= scope.asked.since)
    by = [*(order or ()), _NEWEST, pl.col("key")]
    best = (wanted if limit is None else wanted.bottom_k(limit, by=by)).sort(by).collect()
    shown = rows.filter(key.is_in(best["key"].implode())).collect().lazy()
    examples = (
        scope.of_hosts(shown.filter(is_named))
        .sort("first_seen", "src_ip")
        .unique("key", keep="first")
        .drop(*sums, *_TIMES)
    )
    found = best.lazy().select("key", "hosts", *_TIMES)
    for more in (shown.group_by("key").agg(total(*sums)), examples):
        found = found.join(more, "key", maintain_order="left")
    return found.collect()
