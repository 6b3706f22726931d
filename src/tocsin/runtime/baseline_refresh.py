"""Refreshes a baseline, with limits that keep an attacker from poisoning it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tocsin.features.direction_correction import with_corrected_direction
from tocsin.features.site import survey
from tocsin.features.summary import Store
from tocsin.kinds import kind_of
from tocsin.learning.baseline import Baseline
from tocsin.learning.budget import CLEANED
from tocsin.learning.host_baseline import MIN_HOURS, HostBaseline, HostLevels
from tocsin.records.address import Prefix
from tocsin.records.incident import Incident
from tocsin.runtime.baseline_learning import hourly_profiles, without
from tocsin.runtime.stored_traffic import belongs

_MAX_LOG2_RISE = 1  # From one baseline to the next.


def refresh_baseline(
    baseline: Baseline, store: Store, home: Sequence[Prefix], suspects: Sequence[Incident]
) -> Baseline | None:
    """Relearn the host baseline without the suspects' traffic. None if too little is left.

    The routines stay as they were, since a new one could only be learned from flagged traffic.
    """
    site = survey(store, home)
    suspected = pl.any_horizontal(pl.lit(False), *(belongs(_widen(it)) for it in suspects))
    clean = without(with_corrected_direction(store), suspected)
    hours = hourly_profiles(clean, site)
    if hours.height < MIN_HOURS:
        return None
    usual = HostBaseline.fit(hours, CLEANED)
    if baseline.usual:
        usual = replace(usual, levels=_with_capped_rise(usual.levels, baseline.usual.levels))
    seconds = site.observed_seconds
    return replace(baseline, usual=usual, observed_seconds=seconds, left_out=len(suspects))


def _widen(incident: Incident) -> Incident:
    """Widen lateral movement to all targets in those hours: brief attempts raise no incident."""
    if kind_of(incident.kind).tactic != "lateral movement" or not incident.selector.ports:
        return incident
    return replace(
        incident,
        start=incident.start.replace(minute=0),
        end=incident.end.replace(minute=59),
        selector=replace(incident.selector, targets=()),
    )


def _with_capped_rise(new: HostLevels, old: HostLevels) -> HostLevels:
    """Cap each level's rise, so that a host just under the threshold cannot drag it upwards."""
    row = old.addresses.search_sorted(new.addresses).clip(0, len(old.hours) - 1)
    is_known = (old.addresses.gather(row) == new.addresses).to_numpy()
    before = np.maximum(old.own[row.to_numpy()] * is_known[:, None], old.peers)
    return replace(
        new,
        own=np.minimum(new.own, before + _MAX_LOG2_RISE),
        peers=np.minimum(new.peers, old.peers + _MAX_LOG2_RISE),
    )
