"""Learning a site's baseline from its summaries, without the attacks in them."""

from collections.abc import Sequence

import polars as pl

from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.channels import history
from tocsin.detectors.intrusion.routine import learn_routine
from tocsin.errors import TocsinError
from tocsin.features import profiles
from tocsin.features.contacts import CONTACTS
from tocsin.features.direction_correction import with_corrected_direction
from tocsin.features.site import Site, survey
from tocsin.features.summary import DerivedStore, Shard, Store, Summary, gather
from tocsin.learning.baseline import Baseline, Channels
from tocsin.learning.budget import CLEANED
from tocsin.learning.host_baseline import MIN_HOURS, HostBaseline
from tocsin.learning.model import BASELINE, Model
from tocsin.records.finding import Finding, Severity
from tocsin.runtime.pipeline import find
from tocsin.triage.routine import as_flows, belongs_to, find_channels, find_habits
from tocsin.triage.settings import Settings
from tocsin.triage.stories import without_side_alerts


def learn_baseline(store: Store, settings: Settings, suspected: pl.Expr | None = None) -> Model:
    """Learn a baseline from a store that has the summaries of the model-free pipeline."""
    site = survey(store, settings.home, settings.tuning)
    baseline, _ = learn(store, site, settings, suspected)
    if baseline.usual is None:
        raise TocsinError("There is too little traffic to learn a baseline from.")
    read = f"{site.flows:,} flows from {site.start:%F %R} to {site.end:%F %R} UTC."
    return Model.made_now({BASELINE: baseline}, read=read)


def learn(
    store: Store, site: Site, settings: Settings, suspected: pl.Expr | None = None
) -> tuple[Baseline, pl.Expr]:
    """The baseline, and a predicate for the flows that were excluded from it.

    For a period that nobody chose as normal, `suspected` selects the contacts of its stored
    incidents. They are left out too, and nothing is taken for routine.
    """
    store = with_corrected_direction(store)
    findings, _ = find(behaviours(settings.intel), site, store)
    stories = without_side_alerts(findings)
    routine, explained = learn_routine(store, site, stories) if suspected is None else (None, [])
    stories = [story for story in stories if story not in explained]
    habits = find_habits(stories, store, site) if suspected is None else {}
    attacks = [story for story in stories if story not in habits]
    flagged = _any_of(attacks, site) | (False if suspected is None else suspected)
    clean = without(store, flagged)
    hours = hourly_profiles(clean, site)
    baseline = Baseline(
        usual=HostBaseline.fit(hours, CLEANED) if hours.height >= MIN_HOURS else None,
        habits=tuple(sorted(habits.values(), key=lambda habit: habit.summary)),
        channels=find_channels(clean, site) if suspected is None else Channels.none(),
        observed_seconds=site.observed_seconds,
        left_out=len(attacks),
        routine=routine,
        administration=tuple(sorted(it.summary for it in explained if it.severity > Severity.LOW)),
        familiar=history.learn(clean, attacks),
    )
    return baseline, flagged


def hourly_profiles(store: Store, site: Site) -> pl.DataFrame:
    """A profile for each host and whole hour."""
    parts = gather(store, lambda shard: profiles.partial_profiles(shard, site))
    return profiles.whole_hours(profiles.profiles(parts))


def _any_of(findings: Sequence[Finding], site: Site) -> pl.Expr:
    return pl.any_horizontal(pl.lit(False), *(belongs_to(finding, site) for finding in findings))


def without(store: Store, unwanted: pl.Expr) -> Store:
    """A store without some of its contacts."""

    def load(shard: Shard, summary: Summary) -> pl.LazyFrame:
        rows = shard.unmerged(summary)
        return as_flows(rows).filter(~unwanted) if summary == CONTACTS else rows

    return DerivedStore(store, load)
