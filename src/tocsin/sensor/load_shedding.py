"""Keeps a flood from forged sources from filling memory and disk.

Each forged address would cost a row in the summaries. Flows from one-off sources draw on a token
bucket. Once it is empty, a weighted sample of them is kept, so the target's totals stay right. A
host that has completed a handshake, or sends several flows as a scanner does, is never sampled.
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

BUCKET_FLOWS = 200_000
_REFILL_PER_SECOND = 20
_MIN_SOURCES_AT_TARGET, _MIN_SOURCES_OVERALL = 1_000, 20_000
_SAMPLE, _MAX_WEIGHT = 200, 250  # No flow may weigh enough to be a flood by itself.
_MAX_SPOOFABLE_PACKETS = 2  # A forged source cannot finish a handshake.
_HOSTS_REMEMBERED, _HOURS_REMEMBERED = 100_000, 100

_sent = pl.coalesce("src_packets", "packets", 0) // pl.col("sampling_rate").fill_null(1)


@dataclass(frozen=True)
class SampledFlows:
    whole: pl.DataFrame
    sample: pl.DataFrame
    weight: int = 1  # How many flows each in the sample stands for.
    left_out: int = 0


class LoadShedder:
    def __init__(self, hours: Iterable[int]) -> None:
        self.hours = sorted(hours)  # The latest in which flows were left out, counted from 1970.
        self._tokens, self._refilled = float(BUCKET_FLOWS), time.monotonic()
        self._known = pl.Series(dtype=ADDRESS)

    def sampled(self, flows: pl.DataFrame, is_final: bool) -> SampledFlows:
        """Flows that are not final will be given again, so they take no tokens."""
        earlier, self._refilled = self._refilled, time.monotonic()
        refill = (self._refilled - earlier) * _REFILL_PER_SECOND
        self._tokens = min(self._tokens + refill, BUCKET_FLOWS)
        targeted, scattered = self._one_off_flows(flows)
        is_one_off = targeted | scattered
        if (count := int(is_one_off.sum())) <= self._tokens:
            self._tokens -= count * is_final
            return SampledFlows(flows, flows.clear())
        weight = min(math.ceil(count / _SAMPLE), _MAX_WEIGHT)
        sample = flows[targeted.arg_true().gather_every(weight)]
        # One of these says nothing of what its target got from the others, so it counts as itself.
        unweighted = flows[scattered.arg_true().gather_every(weight)]
        hours = sample["start"].dt.epoch("s") // 3600
        self.hours = sorted({*self.hours, *hours})[-_HOURS_REMEMBERED:]
        left_out = count - sample.height - unweighted.height
        return SampledFlows(flows.filter(~is_one_off).vstack(unweighted), sample, weight, left_out)

    def annotated(self, incident: Incident) -> Incident:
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

    def _one_off_flows(self, flows: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Masks of the flows from one-off sources: many at one target in a minute, and the rest."""
        source, one_off = pl.col("src_ip"), pl.col("one_off")
        talkers = flows.select(
            source.filter(_sent > _MAX_SPOOFABLE_PACKETS, pl.col("dst_packets") > 1)
        )
        known = pl.concat([self._known, talkers.to_series().unique()])
        self._known = known.filter(known.is_last_distinct()).tail(_HOSTS_REMEMBERED)
        is_new = source.is_unique() & ~source.is_in(self._known.implode())
        marked = flows.select(
            "dst_ip",
            minute=minute_of(pl.col("start")),
            one_off=is_new & _sent.is_between(1, _MAX_SPOOFABLE_PACKETS),
        )
        is_targeted = one_off & (one_off.sum().over("dst_ip", "minute") >= _MIN_SOURCES_AT_TARGET)
        targeted = marked.select(is_targeted).to_series()
        others = marked["one_off"] & ~targeted
        return targeted, others & (others.sum() >= _MIN_SOURCES_OVERALL)
