"""The way from batches to incidents, which files, live traffic and a cluster all take."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import polars as pl

from tocsin.detectors.detector import CannotJudge, Detector
from tocsin.detectors.flow_counts import with_flows_counted
from tocsin.detectors.scored import ScoredDetector
from tocsin.detectors.screening import screen_store
from tocsin.detectors.tracing import UnkeyedStore
from tocsin.features.actions import ACTIONS
from tocsin.features.direction_correction import CORRECTION_SUMMARIES, with_corrected_direction
from tocsin.features.messages import HOST_NAMES
from tocsin.features.names import names_of
from tocsin.features.site import SITE_SUMMARIES, Site, survey
from tocsin.features.summary import ResidentStore, Rows, Store, Summary
from tocsin.features.summary_store import LocalStore, store_from_rows, summarise_batches
from tocsin.features.users import users_of
from tocsin.parallel import all_in_parallel
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.finding import Finding
from tocsin.triage.extent import Exemption
from tocsin.triage.intrusions import with_intrusions
from tocsin.triage.ranking import rank_incidents
from tocsin.triage.settings import Settings
from tocsin.triage.stories import as_story, without_side_alerts


def _unchanged(findings: list[Finding]) -> list[Finding]:
    return findings


@dataclass(frozen=True)
class Pipeline:
    detectors: Sequence[Detector]
    settings: Settings = field(default_factory=Settings)
    discount_routine: Callable[[list[Finding]], list[Finding]] = _unchanged  # From a baseline.
    threads: int = field(default_factory=pl.thread_pool_size)
    exceptions: Sequence[Exemption] = ()  # Those of a state directory.
    # Is shown each judgement's scored tables, by detector.
    observer: Callable[[Site, Store, dict[str, pl.DataFrame]], None] | None = None
    # Whether stories list their contacts, by which a state directory finds their flows.
    keys_contacts: bool = True

    @property
    def summaries(self) -> list[Summary]:
        read = [summary for detector in self.detectors for summary in detector.reads]
        return list(dict.fromkeys([*SITE_SUMMARIES, *CORRECTION_SUMMARIES, HOST_NAMES, *read]))

    def run(self, batches: Iterable[Batch]) -> Detection:
        with summarise_batches(self.summaries, batches, self.threads) as store:
            return self.judge(store)

    def run_on_summaries(self, parts: Iterable[Rows]) -> Detection:
        with store_from_rows(self.summaries, parts, self.threads) as store:
            return self.judge(store)

    def judge(self, store: Store) -> Detection:
        threads, store = _threads_of(store), _resident_if_small(store)
        site = survey(store, self.settings.home, self.settings.tuning)
        tables: dict[str, pl.DataFrame] = {}
        search = _Search(site, tables if self.observer else None, self.keys_contacts)
        findings, unjudged = search.run(self.detectors, store, threads)
        if self.observer:
            self.observer(site, store, tables)
        return self.triage(findings, site, store, unjudged)

    def triage(
        self, findings: list[Finding], site: Site, store: Store, unjudged: dict[str, str]
    ) -> Detection:
        sides = [side for finding in findings for side in (finding.sources, finding.targets)]
        hosts = {host for side in sides for host in side.addresses}
        names = names_of(store, hosts)
        users = users_of(store, site, hosts) if ACTIONS in self.summaries else {}
        # Side alerts go first: what an allowed scanner stirs up is allowed with it.
        kept = self.discount_routine(without_side_alerts(findings))
        stories = [as_story(it, names, users) for it in with_flows_counted(kept, store)]
        allowed = [*map(Exemption, self.settings.allow), *self.exceptions]
        queue = rank_incidents(stories, dict(enumerate(allowed)))
        hidden = [it.incident for it in queue if it.allowed_by is not None]
        return Detection(
            incidents=with_intrusions([it.incident for it in queue if it.allowed_by is None]),
            home=site.home.description,
            unjudged=unjudged,
            start=site.start,
            end=site.end,
            observed_seconds=site.observed_seconds,
            allowed=len(hidden),
            hidden=hidden,
            stories=stories,
        )


def find(
    detectors: Sequence[Detector], site: Site, store: Store
) -> tuple[list[Finding], dict[str, str]]:
    """Every detector's findings, and the reasons of those that could not judge."""
    return _Search(site).run(detectors, _resident_if_small(store), _threads_of(store))


def _threads_of(store: Store) -> int:
    return store.threads if isinstance(store, LocalStore) else 1


def _resident_if_small(store: Store) -> Store:
    shard = store.as_one_shard() if isinstance(store, LocalStore) else None
    return ResidentStore(shard.in_memory(_threads_of(store))) if shard else store


@dataclass(frozen=True)
class _Search:
    """Runs detectors on a store, several at a time."""

    site: Site
    tables: dict[str, pl.DataFrame] | None = None  # Gets the scored tables, by detector.
    keys_contacts: bool = True

    def run(
        self, detectors: Sequence[Detector], store: Store, threads: int
    ) -> tuple[list[Finding], dict[str, str]]:
        unjudged = {it.name: why for it in detectors if (why := it.lacks(self.site))}
        able = [detector for detector in detectors if detector.name not in unjudged]
        corrected = with_corrected_direction(store)
        if isinstance(store, ResidentStore):
            # Threads share out the detectors and not the rows, so no query is planned twice.
            if corrected is not store:
                corrected = ResidentStore(*corrected.map(lambda it: it.in_memory(threads)))
            suspects, costs = None, [len(detector.reads) for detector in able]
        else:
            suspects = screen_store(able, self.site, corrected)
            costs = [int(rows.estimated_size()) for rows in suspects]

        def judged(place: int) -> list[Finding] | CannotJudge:
            detector = able[place]
            rows = (
                suspects[place] if suspects else screen_store([detector], self.site, corrected)[0]
            )
            return self._run_judge(detector, rows, corrected) if rows.width else []

        # The costliest start first, so that the threads end together.
        places = sorted(range(len(able)), key=lambda place: -costs[place])
        results = dict(zip(places, all_in_parallel(judged, places, threads), strict=True))
        findings: list[Finding] = []
        for place, detector in enumerate(able):
            if isinstance(result := results[place], CannotJudge):
                unjudged[detector.name] = str(result)
            else:
                findings += result
        return findings, unjudged

    def _run_judge(
        self, detector: Detector, suspects: pl.DataFrame, store: Store
    ) -> list[Finding] | CannotJudge:
        site, tables = self.site, self.tables
        store = store if self.keys_contacts else UnkeyedStore(store)
        try:
            if tables is not None and isinstance(detector, ScoredDetector) and suspects.height:
                tables[detector.name] = detector.scored(suspects, site, store)
                return list(detector.findings_in(tables[detector.name], site, store))
            return list(detector.judge(suspects, site, store))
        except CannotJudge as reason:
            return reason
