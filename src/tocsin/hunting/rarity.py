"""Views of what is rare or new. Each is judged against all that is stored."""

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
    rows = sightings.collect().lazy()
    named = scope.of_hosts(rows.filter(_client.is_not_null()))
    hosts = pl.when(_client.has_nulls()).then(MAX_CLIENTS + 1).otherwise(_client.n_unique())
    if scope.asked.hosts:
        rows = rows.join(named, keys, "semi", nulls_equal=True)
    totals = rows.group_by(keys).agg(
        *SPAN, *total(*sums), hosts=hosts.clip(upper_bound=MAX_CLIENTS + 1), named=_client.count()
    )
    began_in_period = _first >= scope.asked.since if scope.asked.since else pl.lit(True)
    wanted = totals.filter(
        scope.is_in_period, pl.col("named") > 0, order is not None or began_in_period
    )
    by = [*(order or ()), _NEWEST, *map(pl.col, keys)]
    best = (wanted if limit is None else wanted.bottom_k(limit, by=by)).collect().lazy()
    examples = (
        named.join(best, keys, "semi", nulls_equal=True)
        .sort("first_seen", "src_ip")
        .unique(keys, keep="first")
        .drop(*sums, *_TIMES)
    )
    return best.join(examples, keys, nulls_equal=True).sort(by).collect()
