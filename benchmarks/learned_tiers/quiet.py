"""How quiet Tocsin is on benign traffic that it was not trained on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from scipy.stats import chi2

from benchmarks.learned_tiers import cases
from benchmarks.learned_tiers.cases import BUDGET, CAMPUS, SETTINGS, SMALL_SITES, Corpus, halves
from tocsin.detectors.anomaly import Anomaly
from tocsin.detectors.behaviours import behaviours
from tocsin.detectors.detector import CannotJudge, Detector
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import survey
from tocsin.features.summary import gather
from tocsin.files import whole_file
from tocsin.kinds import kind_of
from tocsin.learning.model import Model
from tocsin.outputs import charts
from tocsin.outputs.study_report import ReportTable
from tocsin.records.address import within
from tocsin.records.batch import Batch
from tocsin.records.finding import Finding
from tocsin.runtime.pipeline import find
from tocsin.runtime.tiers import assemble, learned_tiers

BUDGETS = (1, 5, 20, 100, 500)
_RATES_MARKED = (0, 1, 10, 100, 1000)
_LONG = timedelta(hours=4)
_NEW_HOSTS = 3  # One in so many of the campus's hosts is kept out of training.


def second_halves(corpus: Corpus) -> ReportTable:
    rows = []
    for case in corpus.cases:
        if case.kind != "none" or case.input.startswith(".."):
            continue
        first, last = cases.period(corpus[case.input])
        if last - first < _LONG:
            continue
        early, late = halves(corpus[case.input])
        counts = []
        for model in (None, cases.baseline_of(early)):
            incidents = assemble(SETTINGS, model, BUDGET).run([late])
            counts += [sum(map(case.is_met_by, incidents)), len(incidents)]
        rows.append([case.input, f"{(last - first) / timedelta(hours=1):.0f}", *map(str, counts)])
    header = ["Log", "Hours", "Medium, no model", "All", "Medium, trained", "All"]
    note = "Medium counts the incidents of that severity or above that accuse a benign host."
    return ReportTable("The second half of each long benign log", header, rows, note)


@dataclass
class Alarms:
    """False incidents at each of BUDGETS, and the time that they were raised in."""

    counts: list[int] = field(default_factory=lambda: [0] * len(BUDGETS))
    days: float = 0.0

    def add(self, benign: Batch, model: Model | None) -> None:
        with cases.summarised(benign, model) as store:
            site, tiers = survey(store, SETTINGS.home), _tiers(model, BUDGET)
            named, _ = find(behaviours(), site, store)
            screened = [gather(store, partial(tier.screen, site=site)) for tier in tiers]
            for index, budget in enumerate(BUDGETS):
                pipeline, odd = assemble(SETTINGS, model, budget), list[Finding]()
                for tier, suspects in zip(_tiers(model, budget), screened, strict=True):
                    odd += tier.judge(suspects, site, store)
                incidents = pipeline.triage(named + odd, site, store, {})
                self.counts[index] += sum(kind_of(it.kind).is_learned for it in incidents)
        self.days += site.observed_seconds / 86_400

    def rates(self) -> np.ndarray:
        """Incidents a day, and the ends of the exact Poisson 95% interval."""
        counts = np.array(self.counts)
        least = np.nan_to_num(chi2.ppf(0.025, 2 * counts)) / 2
        most = chi2.ppf(0.975, 2 * counts + 2) / 2
        return np.asarray(np.array([counts, least, most]) / self.days)


def false_alarms(corpus: Corpus) -> dict[str, Alarms]:
    alarms: dict[str, Alarms] = {}
    for name, benign, model in _trials(corpus):
        with suppress(CannotJudge):  # Time in which a tier was blind is not counted as quiet.
            alarms.setdefault(name, Alarms()).add(benign, model)
    return {name: alarms[name] for name in sorted(alarms) if alarms[name].days}


def _trials(corpus: Corpus) -> Iterator[tuple[str, Batch, Model | None]]:
    """Each half of a site is judged by a model of its other half."""
    for site in (CAMPUS, *SMALL_SITES):
        size, benign = "campus" if site == CAMPUS else "small sites", corpus.benign_site(site)
        yield f"no model, {size}", benign, None
        for turn, (learned, judged) in enumerate(_both_ways(benign)):
            learned = _without_some_hosts(learned, turn) if site == CAMPUS else learned
            yield f"baseline, {size}", judged, cases.baseline_of(learned)
    for site in (CAMPUS, "iot23-34-1", "exposed-host-008", "exposed-host-010"):
        size = "campus" if site == CAMPUS else "small sites"
        for learned, judged in _both_ways(corpus[site]):
            model = cases.trained_on([learned])
            yield f"baseline and classifier, {size}", _benign_part(judged, site), model


def _both_ways(batch: Batch) -> tuple[tuple[Batch, Batch], ...]:
    early, late = halves(batch)
    return (early, late), (late, early)


def _benign_part(batch: Batch, site: str) -> Batch:
    """On the campus, most flows have no label. All but the bot's are taken to be benign."""
    return (
        cases.without_host(batch, cases.CAMPUS_BOT)
        if site == CAMPUS
        else cases.labelled_benign(batch)
    )


def _without_some_hosts(batch: Batch, turn: int) -> Batch:
    is_new = within(pl.col("src_ip"), SETTINGS.home) & (pl.col("src_ip") % _NEW_HOSTS == turn)
    new = batch.flows.filter(is_new)["src_ip"].unique().implode()
    served = pl.col("dst_ip").is_in(new) & is_tcp
    return Batch(batch.flows.filter(~is_new & ~served))


def budget_table(alarms: dict[str, Alarms]) -> ReportTable:
    rows = [
        [
            name,
            f"{24 * it.days:.0f}",
            *(f"{r:.3g} ({lo:.2g}-{hi:.3g})" for r, lo, hi in it.rates().T),
        ]
        for name, it in alarms.items()
    ]
    header = ["Tiers and network", "Hours", *(f"Budget {budget}" for budget in BUDGETS)]
    return ReportTable(
        "False incidents a day from the learned tiers, with 95% intervals", header, rows
    )


def draw_budget(alarms: dict[str, Alarms], path: Path) -> None:
    with charts.figure(7.5, 3.2) as drawn, whole_file(path) as draft:
        for plot, size in zip(
            drawn.subplots(1, 2, sharey=True), ("campus", "small sites"), strict=True
        ):
            sized = {name: it for name, it in alarms.items() if name.endswith(size)}
            for place, (name, it) in enumerate(sized.items()):
                rate, least, most = it.rates()
                apart, bars = np.array(BUDGETS) * 1.12 ** (place - 1), [rate - least, most - rate]
                plot.errorbar(apart, rate, bars, fmt="o", ms=4, label=name.rpartition(",")[0])
            line = np.geomspace(BUDGETS[0], BUDGETS[-1], 20)
            plot.plot(line, line, "-", color="grey", lw=1, label="promised")
            plot.plot(line, 2 * line, ":", color="grey", lw=1, label="twice that")
            plot.set(title=size.capitalize(), xlabel="--budget", xscale="log")
            plot.set_yscale("symlog", linthresh=1)
            plot.set_xticks(BUDGETS, list(map(str, BUDGETS)))
            plot.set_yticks(_RATES_MARKED, list(map(str, _RATES_MARKED)))
            plot.minorticks_off()
        drawn.axes[0].set(ylabel="false incidents a day", ylim=(-0.2, None))
        drawn.legend(
            *drawn.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=5
        )
        draft.write_bytes(charts.svg(drawn))


def _tiers(model: Model | None, budget: float) -> list[Detector]:
    return learned_tiers(model, budget) or [Anomaly(budget)]
