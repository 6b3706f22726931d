"""Stores what the views need from a detection run: the home network, roles and scored channels."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from tocsin.detectors.channels.detector import SCORECARD, ChannelDetector
from tocsin.features.contacts import CONTACTS
from tocsin.features.roles import ROLE_SUMMARIES, roles_of
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store, Summary, gather
from tocsin.records.address import Prefix, parse_networks
from tocsin.records.flow import TIME
from tocsin.state.directory import State
from tocsin.triage.settings import Settings
from tocsin.verdict.scorecard import LOG_ODDS

MAX_CHANNELS = 10_000  # The most suspect are kept, and as many of the steadiest.
SUSPECT_LOG_ODDS = -4  # Too low for an incident, but far above everyday traffic.
HOME, ROLES, CHANNELS, WEIGHTS = "home", "roles", "channels", "weights"
_INTERNAL = (
    "channel", "way", "party", "other_ip", "since", "until", "times", "gaps", "seconds",
    "smallness", "is_timed", "likeness", "regularity", "timer", "persistence",
)  # fmt: skip
_RENAMED = {"port": "dst_port", "first": "first_seen", "last": "last_seen"}

# Near 1 for a timer that has run for many calls. Chance has a jitter of 1.6.
steadiness = (1 - pl.col("jitter") / 1.6).clip(0) * (1 - 2 / pl.col("calls").sqrt()).clip(0.01)


class Overview:
    """Pass `take` to a pipeline as its observer, and call `save` once its result is stored."""

    def __init__(
        self,
        summaries: Sequence[Summary],
        settings: Settings,
        max_channels: int | None = MAX_CHANNELS,
    ) -> None:
        self._has_roles = set(ROLE_SUMMARIES) <= set(summaries)
        self._is_given = bool(settings.home)
        self._max_channels = max_channels
        self._tables: dict[str, pl.DataFrame] = {}
        self._site: Site | None = None

    def take(self, site: Site, store: Store, scored: Mapping[str, pl.DataFrame]) -> None:
        channels = scored.get(ChannelDetector.name, pl.DataFrame())
        self._site = site
        self._tables = {
            HOME: pl.DataFrame(
                {"network": list(map(str, site.home.prefixes)), "is_given": self._is_given}
            ),
            CHANNELS: channels.drop(_INTERNAL, strict=False).rename(_RENAMED, strict=False),
        }
        if self._has_roles:
            self._tables[ROLES] = roles_of(store, site, _home_hosts(site, store))

    def save(self, state: State) -> None:
        """Rows from outside the period that was judged stay until they pass retention."""
        if not (site := self._site) or not site.start:
            return
        period = {"first_seen": pl.lit(site.start, TIME), "last_seen": pl.lit(site.end, TIME)}
        is_apart = (pl.col("last_seen") < site.start) | (pl.col("first_seen") > site.end)
        for name, rows in self._tables.items():
            dated = rows if name == CHANNELS else rows.with_columns(**period)
            parts = [dated.with_columns(stored=time.time())] if rows.height else []
            if (earlier := stored_table(state, name)) is not None:
                parts.append(earlier.filter(is_apart).collect())
            if parts:
                table = pl.concat(parts, how="diagonal_relaxed")
                table = self._most_telling(table) if name == CHANNELS else table
                state.rollups.save(_path(state, name), table)
        state.notes.put(WEIGHTS, SCORECARD.weights(site.tuning))

    def _most_telling(self, channels: pl.DataFrame) -> pl.DataFrame:
        if self._max_channels is None:
            return channels
        ranks = (it.rank("ordinal", descending=True) for it in (pl.col(LOG_ODDS), steadiness))
        return channels.filter(pl.min_horizontal(ranks) <= self._max_channels)


def stored_table(state: State, name: str) -> pl.LazyFrame | None:
    if not (path := _path(state, name)).exists():
        return None
    # Read at once, since a sensor may replace the file.
    rows = pl.scan_parquet(path.read_bytes())
    return rows.filter(pl.col("stored") >= state.retention.cutoff)


def given_home(state: State) -> tuple[Prefix, ...]:
    """The home networks given to the latest run. Empty if it inferred them."""
    if (rows := stored_table(state, HOME)) is None:
        return ()
    latest = rows.filter("is_given", pl.col("stored") == pl.max("stored"))
    return parse_networks(latest.collect()["network"])


def _home_hosts(site: Site, store: Store) -> pl.Series:
    def hosts(shard: Shard) -> pl.LazyFrame:
        contacts = shard.unmerged(CONTACTS)
        servers = contacts.filter(pl.col("dialogues") > 0).select(address=pl.col("dst_ip").unique())
        clients = contacts.select(address=pl.col("src_ip").unique())
        return pl.concat([servers, clients]).filter(site.home.holds("address"))

    return gather(store, hosts)["address"]


def _path(state: State, name: str) -> Path:
    return state.rollups.folder / f"{name}.parquet"
