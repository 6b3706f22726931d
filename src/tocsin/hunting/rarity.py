"""Views of low prevalence and first sightings, measured against all stored traffic."""

import polars as pl

from tocsin.hunting import rollups
from tocsin.hunting.rollups import BYTES, MAX_CLIENTS, SPAN, total
from tocsin.hunting.scope import Scope
from tocsin.verdict.tuning import Tuning

_ABOUT_DESTINATIONS = ("src_ip", "domain", "name", "dst_ip", "dst_port", "hosts", "flows", *BYTES)
_TIMES = ("first_seen", "last_seen")
_first, _client = pl.col("first_seen"), pl.col("src_ip")
_NEWEST = -_first.dt.epoch()


def rare_destinations(scope: Scope, limit: int | None) -> pl.DataFrame:
    order = pl.col("is_vendor"), -pl.col("flows")
    found = _ranked(scope, _outward(scope), ["flows", *BYTES], order, limit)
    return found.select(*_ABOUT_DESTINATIONS, *_TIMES)


def first_seen(scope: Scope, limit: int | None) -> pl.DataFrame:
    found = _ranked(scope, _outward(scope), ["flows", *BYTES], None, limit)
    return found.select("first_seen", *_ABOUT_DESTINATIONS, "last_seen")


def new_services(scope: Scope, limit: int | None) -> pl.DataFrame:
    rows = scope.ever(rollups.SERVICES).filter(scope.at_home("dst_ip"))
    keys = ["dst_ip", "protocol", "dst_port"]
    found = _ranked(scope, rows, ["flows", *BYTES], None, limit)
    return found.select("first_seen", *keys, "src_ip", "hosts", "flows", *BYTES, "last_seen")


def rare_tls_clients(scope: Scope, limit: int | None) -> pl.DataFrame:
    return _rare_clients(scope, scope.ever(rollups.FINGERPRINTS), "fingerprint", limit)


def rare_user_agents(scope: Scope, limit: int | None) -> pl.DataFrame:
    return _rare_clients(scope, scope.ever(rollups.AGENTS), "user_agent", limit)


def _rare_clients(scope: Scope, rows: pl.LazyFrame, key: str, limit: int | None) -> pl.DataFrame:
    """Only home hosts are listed, since nearly every outside client is rare."""
    own = rows.filter(scope.at_home("src_ip") | _client.is_null())
    found = _ranked(scope, own, ["count"], (pl.col("count"),), limit)
    return found.select(key, "hosts", "count", "src_ip", "name", "dst_ip", "dst_port", *_TIMES)


def _outward(scope: Scope) -> pl.LazyFrame:
    on_proxy_port = pl.col("dst_port").is_in(Tuning().known("proxy_ports"))
    is_by_proxy = on_proxy_port & pl.col("is_by_name")
    return scope.ever(rollups.DESTINATIONS).filter(scope.outside("dst_ip") | is_by_proxy)


def _ranked(
    scope: Scope,
    sightings: pl.LazyFrame,
    sums: list[str],
    order: tuple[pl.Expr, ...] | None,
    limit: int | None,
) -> pl.DataFrame:
    """Each key's totals, with the details of its first sighting.

    Keys with the fewest hosts come first, and then by `order`. With no `order`, the newest do.
    """
    keys = _leading_keys(scope, sightings, sums, order, limit)
    rows = sightings.filter(pl.col("key").is_in(keys.implode())).collect().lazy()
    examples = (
        scope.of_hosts(rows.filter(_client.is_not_null()))
        .sort("first_seen", "src_ip")
        .unique("key", keep="first")
        .drop(*sums, *_TIMES)
    )
    totals = rows.group_by("key").agg(*SPAN, *total(*sums), hosts=_host_count(_client))
    found = keys.to_frame().lazy().join(totals, "key", maintain_order="left")
    return found.join(examples, "key", maintain_order="left").collect()


def _leading_keys(
    scope: Scope,
    sightings: pl.LazyFrame,
    sums: list[str],
    order: tuple[pl.Expr, ...] | None,
    limit: int | None,
) -> pl.Series:
    """The keys of the first `limit` rows. It scans every row, so it reads few columns."""
    asked, client = scope.asked, pl.col("client")
    ranked_by = {name for it in order or () for name in it.meta.root_names()}
    values = [pl.min("first_seen"), *(pl.sum(it) if it in sums else pl.max(it) for it in ranked_by)]
    wanted = [scope.is_in_period]
    if asked.since or asked.until:
        values.append(pl.max("last_seen"))
    if asked.since and order is None:
        wanted.append(_first >= asked.since)
    if asked.hosts:
        is_asked = _client.is_not_null() & scope.is_of_hosts("src_ip", "dst_ip")
        sightings = sightings.with_columns(is_asked=is_asked)
        values.append(pl.max("is_asked"))
        wanted.append(pl.col("is_asked"))
    if order is not None:
        sightings = sightings.with_columns(
            client=pl.when(_client.is_not_null()).then(_client.hash() | 1).otherwise(0)
        )
        values += [client.min().alias("low"), client.max().alias("high")]
    totals = sightings.group_by("key").agg(values).filter(wanted).collect()
    if order is not None:
        # Counting hosts is slow, and those with one host mostly fill the page.
        lone = totals.filter(pl.col("low") == pl.col("high"), pl.col("low") > 0)
        if limit is not None and lone.height >= limit:
            totals = lone
        else:
            counts = sightings.group_by("key").agg(hosts=_host_count(client.replace(0, None)))
            totals, order = totals.join(counts.collect(), "key"), (pl.col("hosts"), *order)
    by = [*(order or ()), _NEWEST, pl.col("key")]
    return (totals if limit is None else totals.bottom_k(limit, by=by)).sort(by)["key"]


def _host_count(client: pl.Expr) -> pl.Expr:
    """Distinct clients, capped at MAX_CLIENTS + 1. A null client stands for the overflow."""
    count = client.n_unique().clip(upper_bound=MAX_CLIENTS + 1)
    return pl.when(client.null_count() > 0).then(MAX_CLIENTS + 1).otherwise(count)
