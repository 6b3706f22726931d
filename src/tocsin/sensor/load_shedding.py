"""Keeps a flood from forged sources from filling memory and disk.

Each forged address would cost a row in the summaries. Once an allowance for crowds of strangers is
spent, only a sample of each crowd is kept, and counts for the rest, so the target's totals stay
right. A host that has held a conversation, or sends several flows as a scanner does, is untouched.
"""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import polars as pl

from tocsin.features.summary import minute_of
from tocsin.kinds import kind_of
from tocsin.records.address import ADDRESS
from tocsin.records.finding import MAX_HOSTS_LISTED, Evidence
from tocsin.records.incident import Incident

ALLOWANCE = 200_000
_REFILL_PER_SECOND = 20
_CROWD_AT_ONE_TARGET, _CROWD_AT_ANY = 1_000, 20_000
_SAMPLE, _MAX_WEIGHT = 200, 250  # No flow may weigh enough to be a flood by itself.
_MAX_UNPROVEN_PACKETS = 2  # A forged source cannot finish a handshake.
_HOSTS_REMEMBERED, _HOURS_REMEMBERED = 100_000, 100

_sent = pl.coalesce("src_packets", "packets", 0) // pl.col("sampling_rate").fill_null(1)


@dataclass(frozen=True)
class ShedCounts:
    whole: pl.DataFrame
    sample: pl.DataFrame
    weight: int = 1  # How many flows each in the sample stands for.
    left_out: int = 0


class LoadShedder:
    def __init__(self, hours: Iterable[int]) -> None:
        self.hours = sorted(hours)  # The latest in which flows were left out, counted from 1970.
        self._allowance, self._refilled = float(ALLOWANCE), time.monotonic()
        self._known = pl.Series(dtype=ADDRESS)

    def thinned(self, flows: pl.DataFrame, is_final: bool) -> ShedCounts:
        """Flows that will come again spend nothing."""
        earlier, self._refilled = self._refilled, time.monotonic()
        refill = (self._refilled - earlier) * _REFILL_PER_SECOND
        self._allowance = min(self._allowance + refill, ALLOWANCE)
        aimed, scattered = self._crowds(flows)
        in_crowd = aimed | scattered
        if (crowd := int(in_crowd.sum())) <= self._allowance:
            self._allowance -= crowd * is_final
            return ShedCounts(flows, flows.clear())
        weight = min(math.ceil(crowd / _SAMPLE), _MAX_WEIGHT)
        sample = flows[aimed.arg_true().gather_every(weight)]
        # One of these says nothing of what its target got from the others, so it counts as itself.
        strays = flows[scattered.arg_true().gather_every(weight)]
        hours = sample["start"].dt.epoch("s") // 3600
        self.hours = sorted({*self.hours, *hours})[-_HOURS_REMEMBERED:]
        left_out = crowd - sample.height - strays.height
        return ShedCounts(flows.filter(~in_crowd).vstack(strays), sample, weight, left_out)

    def qualified(self, incident: Incident) -> Incident:
        """Say so if a flood had more sources than were kept."""
        first, last = (moment.timestamp() // 3600 for moment in (incident.start, incident.end))
        is_wide_flood = (
            kind_of(incident.kind).is_volumetric and incident.source_count > MAX_HOSTS_LISTED
        )
        if not (is_wide_flood and any(first <= hour <= last for hour in self.hours)):
            return incident
        note = Evidence("sources kept", "a sample, as so many were used once and probably forged")
        count = f"{incident.source_count:,} hosts"
        summary = incident.summary.replace(count, f"at least {count}", 1)
        return replace(
            incident, summary=summary[0].upper() + summary[1:], evidence=[*incident.evidence, note]
        )

    def _crowds(self, flows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Which flows are of strangers who crowd one target in a minute, and which of the rest."""
        source, stranger = pl.col("src_ip"), pl.col("stranger")
        talkers = flows.select(
            source.filter(_sent > _MAX_UNPROVEN_PACKETS, pl.col("dst_packets") > 1)
        )
        known = pl.concat([self._known, talkers.to_series().unique()])
        self._known = known.filter(known.is_last_distinct()).tail(_HOSTS_REMEMBERED)
        is_new = source.is_unique() & ~source.is_in(self._known.implode())
        marked = flows.select(
            "dst_ip",
            minute=minute_of(pl.col("start")),
            stranger=is_new & _sent.is_between(1, _MAX_UNPROVEN_PACKETS),
        )
        is_aimed = stranger & (stranger.sum().over("dst_ip", "minute") >= _CROWD_AT_ONE_TARGET)
        aimed = marked.select(is_aimed).to_series()
        others = marked["stranger"] & ~aimed
        return aimed, others & (others.sum() >= _CROWD_AT_ANY)
