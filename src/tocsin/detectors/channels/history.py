"""What a baseline says of a channel: whether the site has met its server and its program."""

import math
from collections.abc import Iterable

import numpy as np
import polars as pl

from tocsin.features.contacts import CONTACTS
from tocsin.features.conversations import HANDSHAKES, REQUESTS
from tocsin.features.domains import with_domains
from tocsin.features.names import given_names
from tocsin.features.summary import Store, gather
from tocsin.kinds import kind_of
from tocsin.learning.baseline import Baseline, KnownServers
from tocsin.records.finding import Finding
from tocsin.verdict.scorecard import Signal, log_ramp

DEFAULT_BUDGET = 5  # False incidents a day. The shipped weights put the threshold for it at 0.
_MAX_REMEMBERED = 500_000  # Of servers, and of programs. The most used are kept.


def learn(store: Store, findings: Iterable[Finding]) -> KnownServers:
    """From a store without attacks, and the findings that were left out of it."""
    called = gather(
        store,
        lambda shard: (
            shard.unmerged(CONTACTS)
            .filter(pl.col("dialogues") > 0)
            .group_by("dst_ip", "name")
            .agg(pl.col("flows").cast(pl.Int64).sum())
        ),
    )
    resolved = given_names(store, called["dst_ip"]).join(
        called.select("flows", address="dst_ip"), on="address"
    )
    names = pl.concat(it.select("name", "flows") for it in (called, resolved)).drop_nulls()
    servers = pl.concat(
        [
            called.select(pl.col("dst_ip").cast(pl.String).alias("text"), "flows"),
            with_domains(names).select(pl.col("domain").alias("text"), "flows"),
        ]
    )
    programs = gather(
        store,
        lambda shard: pl.concat(
            shard.unmerged(summary).group_by(text=column).agg(flows=pl.len().cast(pl.Int64))
            for summary, column in ((HANDSHAKES, "ja4"), (REQUESTS, "user_agent"))
        ),
    )
    scores = sorted(
        (it.log_odds or 0 for it in findings if kind_of(it.kind).is_channel), reverse=True
    )
    return KnownServers(_most_used(servers), _most_used(programs), np.array(scores, np.float64))


def _most_used(rows: pl.DataFrame) -> str:
    counted = rows.filter(pl.col("text") != "").group_by("text").sum()
    return "\n".join(counted.sort(-pl.col("flows"), "text").head(_MAX_REMEMBERED)["text"].sort())


def with_history(channels: pl.DataFrame, baseline: Baseline | None) -> pl.DataFrame:
    """Add `met_server` and `met_program`, which are null without a baseline."""
    if not (familiar := baseline and baseline.familiar):
        unknown = pl.lit(None, pl.Boolean)
        return channels.with_columns(met_server=unknown, met_program=unknown)
    servers, programs = (pl.lit(it).str.split("\n") for it in (familiar.servers, familiar.programs))
    by_address = pl.col("dst_ip").cast(pl.String).is_in(servers)
    # A large cloud's domain is anyone's, and a claimed name counts only where DNS bears it out.
    has_domain = pl.col("confirmed") & ~pl.col("cloud")
    program = pl.coalesce("ja4", pl.when(pl.col("user_agent") != "").then("user_agent"))
    return channels.with_columns(
        met_server=pl.when(has_domain).then(pl.col("domain").is_in(servers)).otherwise(by_address),
        met_program=pl.when(bool(familiar.programs)).then(program.is_in(programs)),
    )


def threshold(budget: float, baseline: Baseline | None, highest: float) -> float:
    """The log-odds from which a channel is `medium`, for so many false incidents a day.

    Half the budget asks for twice the odds. A site whose own channels passed that more often than
    the budget allows raises it, up to `highest`.
    """
    shipped = math.log(DEFAULT_BUDGET / budget)
    if not (baseline and baseline.familiar):
        return shipped
    allowed = int(budget * max(baseline.observed_seconds / 86_400, 1))
    beyond = baseline.familiar.log_odds[allowed:]
    return max(shipped, min(float(beyond[0]) + 0.01, highest)) if len(beyond) else shipped


_met = pl.col("met_server")
_persists = log_ramp(pl.max_horizontal("flows", "requests"), 2, 50)

SIGNALS = (
    Signal("first_sight", 2.0, ~_met * _persists, "no host called this server during training"),
    Signal(
        "new_program",
        1.0,
        ~pl.col("met_program") & ~_met,
        "no such client program was seen during training",
    ),
    Signal("familiar_server", -2.0, _met, "hosts here called this server during training"),
)
