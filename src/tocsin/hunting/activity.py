"""Views of what hosts did in a period: long connections, uploads, downloads, logins and access."""

import polars as pl

from tocsin.hunting import overview, rollups
from tocsin.hunting.rollups import BYTES, DOWNLOADS, ENDS, SPAN, total
from tocsin.hunting.scope import Scope
from tocsin.records.selector import Selector
from tocsin.state.flow_search import FlowFilter
from tocsin.state.rollups import Rollup
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Tuning

_TIMES = ("first_seen", "last_seen")
_PAIR = ("src_ip", "dst_ip")
_NEWEST = -pl.col("first_seen").dt.epoch()
_MAX_ACTIONS = 5
_MIN_BINARY = 50_000  # Bytes. Smaller bodies of unknown type count only on a suspect channel.


def best(rows: pl.LazyFrame, limit: int | None, *order: pl.Expr) -> pl.LazyFrame:
    """The first `limit` rows in ascending `order`. Ties go to the newest."""
    by = [*order, _NEWEST, *map(pl.col, _PAIR), pl.col("dst_port")]
    return (rows if limit is None else rows.bottom_k(limit, by=by)).sort(by, nulls_last=True)


def long_connections(scope: Scope, limit: int | None) -> pl.DataFrame:
    """The pieces of a connection that an active timeout cut are added up."""
    if asked := scope.asked.hosts:  # A host's longest need not be among a segment's.
        search = FlowFilter(Selector(tuple(map(str, asked))), scope.asked.since, scope.asked.until)
        rows = rollups.LONG.make(scope.state.flows.matching(search))
    else:
        rows = scope.rows(rollups.LONG)
    found = (
        rows.group_by(*ENDS, "src_port")
        .agg(*SPAN, *total("duration", *BYTES), pl.min("name"))
        .with_columns(pl.col("duration").round())
    )
    is_inner = ~scope.outside("src_ip") & ~scope.outside("dst_ip")
    shown = "duration", "src_ip", "name", "dst_ip", "protocol", "dst_port", *BYTES, *_TIMES
    return best(found, limit, is_inner, -pl.col("duration")).select(shown).collect()


def uploads(scope: Scope, limit: int | None) -> pl.DataFrame:
    name = pl.col("name")
    is_by_proxy = pl.col("dst_port").is_in(Tuning().known("proxy_ports")) & name.is_not_null()
    found = (
        scope.rows(rollups.UPLOADS)
        .filter(scope.at_home("src_ip"), scope.outside("dst_ip") | is_by_proxy)
        .group_by(
            "src_ip", "name", "protocol", "dst_port", at=pl.when(name.is_null()).then("dst_ip")
        )
        .agg(*SPAN, *total("flows", *BYTES), pl.min("dst_ip"))
    )
    shown = "src_bytes", "src_ip", "name", "dst_ip", "protocol", "dst_port", "flows", "dst_bytes"
    return best(found, limit, -pl.col("src_bytes")).select(*shown, *_TIMES).collect()


def downloads(scope: Scope, limit: int | None) -> pl.DataFrame:
    """Those of the most suspect channels come first, and the others by kind of content."""
    content, declared, log_odds = pl.col("content"), pl.col("declared"), pl.col(LOG_ODDS)
    is_disguised = content.is_in(["program", "archive"]) & declared.str.contains("^(image|text)/")
    found = (
        scope.rows(rollups.FETCHES)
        .filter(scope.at_home("src_ip"))
        .with_columns(_suspect_log_odds(scope).alias(LOG_ODDS))
        .filter(log_odds.is_not_null() | (content != "binary") | (pl.col("bytes") >= _MIN_BINARY))
        .group_by(*_PAIR, "dst_port", "name", "uri", "content", LOG_ODDS)
        .agg(*SPAN, pl.sum("count"), pl.max("bytes"), pl.min("declared"))
        .with_columns(
            hosts=pl.col("src_ip").n_unique().over(pl.coalesce("name", pl.lit("")), "uri")
        )
    )
    rank = content.replace_strict(DOWNLOADS, range(len(DOWNLOADS)))
    order = (
        -log_odds.fill_null(float("-inf")),
        rank,
        ~is_disguised.fill_null(False),
        pl.col("hosts"),
    )
    shown = "content", "src_ip", "name", "uri", "dst_ip", "dst_port", "declared", "bytes", "count"
    return best(found, limit, *order).select(*shown, *_TIMES).collect()


def _suspect_log_odds(scope: Scope) -> pl.Expr:
    """The log-odds of each row's channel, or null if the channel is not suspect."""
    if (channels := overview.stored_table(scope.state, overview.CHANNELS)) is None:
        return pl.lit(None, pl.Float64)
    key = rollups.hashed(*_PAIR, "dst_port").alias("key")
    suspects = channels.filter(pl.col(LOG_ODDS) >= overview.SUSPECT_LOG_ODDS)
    keys, log_odds = suspects.group_by(key).agg(pl.max(LOG_ODDS)).collect()
    return key.replace_strict(keys, log_odds, default=None, return_dtype=pl.Float64)


def logins(scope: Scope, limit: int | None) -> pl.DataFrame:
    succeeded, failed = pl.col("succeeded"), pl.col("failed")
    found = (
        scope.rows(rollups.LOGINS)
        .group_by("user", *_PAIR, "protocol", "dst_port")
        .agg(*SPAN, pl.sum("succeeded", "failed", "count"))
    )
    is_anonymous = pl.col("user").fill_null("") == ""
    order = ~((succeeded > 0) & (failed > succeeded)), -failed, is_anonymous
    shown = "user", *_PAIR, "protocol", "dst_port", "succeeded", "failed", "count", *_TIMES
    return best(found, limit, *order).select(shown).collect()


def lateral(scope: Scope, limit: int | None) -> pl.DataFrame:
    """Clients that wrote or ran something come first, then servers that few hosts reach."""
    keys, asked = [*_PAIR, "dst_port"], scope.asked

    def inside(rollup: Rollup) -> pl.LazyFrame:
        rows = scope.state.rollups.scan(rollup, asked.since, asked.until)
        return rows.filter(scope.at_home("src_ip"), scope.at_home("dst_ip"))

    acted = pl.concat(map(inside, (rollups.FILE_ACTIONS, rollups.CALLS))).collect().lazy()
    actions = (
        acted.sort("first_seen", "what")
        .group_by(keys)
        .agg(did=pl.col("what").unique(maintain_order=True).head(_MAX_ACTIONS).str.join("; "))
    )
    users = (
        scope.rows(rollups.LOGINS)
        .filter(pl.col("succeeded") > 0, pl.col("user") != "")
        .group_by(keys)
        .agg(pl.min("user"))
    )
    # WMI and other remote calls use ports that the server chooses, so they add rows of their own.
    pairs = (
        pl.concat([inside(rollups.ACCESS), acted.select(*keys, *_TIMES)], how="diagonal")
        .group_by(keys)
        .agg(*SPAN, *total("flows", *BYTES))
    )
    found = scope.of_hosts(pairs.with_columns(hosts=pl.len().over("dst_ip", "dst_port")))
    for more in (actions, users):
        found = found.join(more, on=keys, how="left")
    shown = *keys, "user", "did", "hosts", "flows", *BYTES, *_TIMES
    return best(found, limit, pl.col("did").is_null(), pl.col("hosts")).select(shown).collect()


def top_talkers(scope: Scope, limit: int | None) -> pl.DataFrame:
    order = [-pl.sum_horizontal("sent", "received"), -pl.col("flows_opened"), pl.col("address")]
    found = (
        host_totals(scope, pl.any_horizontal(scope.home_places), scope.at_home("address"))
        .filter("exists")
        .sort(order)
    )
    shown = "address", "sent", "received", "flows_opened", "flows_received", *_TIMES
    return found.select(shown).slice(0, limit).collect()


def host_totals(scope: Scope, *wanted: pl.Expr) -> pl.LazyFrame:
    rows = scope.rows(rollups.TOTALS, "address").filter(wanted).group_by("address")
    return rows.agg(*SPAN, *total("sent", "received"), pl.max("exists"), pl.sum("^flows_.*$"))
