"""Views of the scored channels, including those below the threshold of an incident."""

import polars as pl

from tocsin.detectors.channels.detector import SCORECARD
from tocsin.hunting import overview
from tocsin.hunting.activity import best
from tocsin.hunting.scope import Scope
from tocsin.records.address import ADDRESS
from tocsin.records.flow import PROTOCOL, TIME
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Tuning

MAX_EXPLAINED = 1_000  # Rows whose reasons are put into words.
_MAX_REASONS = 3
_SHOWN = pl.Schema(
    {
        LOG_ODDS: pl.Float64(),
        "src_ip": ADDRESS,
        "name": pl.String(),
        "dst_ip": ADDRESS,
        "protocol": PROTOCOL,
        "dst_port": pl.UInt16(),
        "flows": pl.Int64(),
        "first_seen": TIME,
        "src_bytes": pl.Int64(),
        "dst_bytes": pl.Int64(),
        "last_seen": TIME,
    }
)
_RHYTHM = pl.Schema({"period": pl.Float64(), "jitter": pl.Float64(), "calls": pl.UInt32()})


def measurements(scope: Scope) -> pl.LazyFrame:
    """Every measurement and signal. Each signal's level is named as its weight is."""
    if (rows := overview.stored_table(scope.state, overview.CHANNELS)) is None:
        return pl.LazyFrame(schema={**_SHOWN, **_RHYTHM})
    rows = scope.of_hosts(rows).filter(scope.is_in_period)
    return rows.select(*_SHOWN, pl.exclude(*_SHOWN, "stored"))


def measured_channels(scope: Scope, limit: int | None) -> pl.DataFrame:
    return best(measurements(scope), limit, -pl.col(LOG_ODDS)).collect()


def channels(scope: Scope, limit: int | None) -> pl.DataFrame:
    found = measured_channels(scope, limit)
    shown = found.select(*_SHOWN, why=_reasons(scope, found))
    return shown.with_columns(_known_name(found), pl.col(LOG_ODDS).round(1))


def beacons(scope: Scope, limit: int | None) -> pl.DataFrame:
    """Ranked by the regularity of the timer, discounted where the scorecard trusts the channel."""
    suspicion = 1 / (1 + ((overview.SUSPECT_LOG_ODDS - pl.col(LOG_ODDS)) / 2).exp())
    timed = measurements(scope).filter(overview.steadiness > 0)
    found = best(timed, limit, -overview.steadiness * suspicion).collect()
    return found.select(*_RHYTHM, *_SHOWN).with_columns(
        _known_name(found), pl.col(LOG_ODDS, "period").round(1), pl.col("jitter").round(2)
    )


def _known_name(channels: pl.DataFrame) -> pl.Series:
    """The SNI or Host header, or else the name that the client resolved."""
    return channels.select(pl.coalesce(pl.col("^(name|known_as)$")).alias("name")).to_series()


def _reasons(scope: Scope, channels: pl.DataFrame) -> pl.Series:
    tuning = Tuning(weights=scope.state.notes.get(overview.WEIGHTS, {}))
    sentences: list[str | None] = []
    for row in channels.head(MAX_EXPLAINED).iter_rows(named=True):
        try:
            levels = {name: row.get(name) or 0 for name in SCORECARD.priors}
            reasons = SCORECARD.reasons(row | levels | {"port": row["dst_port"]}, tuning)
        except (KeyError, TypeError):  # An earlier version measured other things.
            reasons = ()
        accusing = [str(it.value) for it in reasons if (it.weight or 0) > 0]
        sentences.append("; ".join(accusing[:_MAX_REASONS]) or None)
    return pl.Series(sentences, dtype=pl.String).extend_constant(
        None, len(channels) - len(sentences)
    )
