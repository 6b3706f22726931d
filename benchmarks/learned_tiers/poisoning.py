"""What attacks in the training traffic cost. Real attacks are moved onto hosts of benign sites."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl

from benchmarks.learned_tiers import cases
from benchmarks.learned_tiers.cases import BUDGET, CAMPUS, SETTINGS, SMALL_SITES, Case, Corpus
from tocsin.detectors.behaviours import behaviours
from tocsin.features.home import is_group
from tocsin.features.site import survey
from tocsin.learning.model import Model
from tocsin.outputs.study_report import ReportTable
from tocsin.records.address import literal, to_number, to_text, within
from tocsin.records.batch import Batch
from tocsin.runtime.pipeline import find
from tocsin.runtime.tiers import assemble, learned_tiers

_KINDS = ("scan", "brute_force", "flood")
_HOUR = timedelta(hours=1)
_POISON = 0.05
_MAX_FLOWS = 5_000
_CLEAN, _SPREAD, _RAMP = _TRAININGS = ("clean", "5% attack flows, spread evenly", "a slow ramp")
_SITES = (CAMPUS, *(site for site in SMALL_SITES if site != "iot23-5-1"))  # That one is too idle.


def recall_table(corpus: Corpus) -> ReportTable:
    attacks, found = dict(_attacks(corpus)), Counter[tuple[str, str]]()
    for site in _SITES:
        early, late = cases.halves(corpus.benign_site(site))
        hosts, clean = _busy_hosts(early, late), cases.baseline_of(early)
        # A campus has room for all the attacks at once. A small site gets one at a time.
        for chosen in [list(attacks)] if site == CAMPUS else [[case] for case in attacks]:
            planted = {
                replace(case, source=to_text(host)): attacks[case].with_columns(
                    src_ip=literal(host)
                )
                for case, host in zip(chosen, hosts[len(hosts) // 10 :], strict=False)
            }
            models = {_CLEAN: clean}
            for training in (_SPREAD, _RAMP):
                poison = [_poison(training, it, early, len(planted)) for it in planted.values()]
                models[training] = cases.baseline_of(_with(early, poison))
            found += _found(planted, models, late)
    trials = len(attacks) * len(_SITES)
    rows = [
        [training, *(f"{found[training, tiers] / trials:.1%}" for tiers in ("all", "anomaly"))]
        for training in _TRAININGS
    ]
    note = (
        f"{trials} trials: {len(attacks)} attacks on each of {len(_SITES)} sites. The host that "
        "attacks in the second half is the one that poisons the first, with the same attack."
    )
    return ReportTable(
        "Recall after training", ["Trained on", "All tiers", "Anomaly alone"], rows, note
    )


def _attacks(corpus: Corpus) -> Iterator[tuple[Case, pl.DataFrame]]:
    """The start of each attack that one host makes, if it has flows enough to thin out."""
    for case in corpus.cases:
        if case.kind in _KINDS and case.source != "-" and case.input != CAMPUS:
            flows = corpus[case.input].flows.sort("start")
            for side, host in (("src_ip", case.source), ("dst_ip", case.target)):
                flows = (
                    flows if host == "-" else flows.filter(pl.col(side) == literal(to_number(host)))
                )
            flows = flows.filter(pl.col("start") < pl.min("start") + _HOUR / 2).head(_MAX_FLOWS)
            if flows.height >= 20:
                yield case, flows.with_columns(label=pl.lit(None, pl.Categorical))


def _busy_hosts(early: Batch, late: Batch) -> list[int]:
    """Those at home that are active in both halves, busiest first."""
    flows = early.flows.filter(within(pl.col("src_ip"), SETTINGS.home), ~is_group(pl.col("dst_ip")))
    counts = flows.join(late.flows, on="src_ip", how="semi")["src_ip"].value_counts()
    return counts.sort("count", "src_ip", descending=True)["src_ip"].to_list()


def _found(
    planted: dict[Case, pl.DataFrame], models: dict[str, Model], late: Batch
) -> Counter[tuple[str, str]]:
    first, last = cases.period(late)
    onset = first + (last - first) / 3
    judged = _with(late, [_moved(flows, onset) for flows in planted.values()])
    found = Counter[tuple[str, str]]()
    with cases.summarised(judged) as store:
        site = survey(store, SETTINGS.home)
        named, _ = find(behaviours(), site, store)
        for training, model in models.items():
            odd, _ = find(learned_tiers(model, BUDGET), site, store)
            incidents = assemble(SETTINGS, model, BUDGET).triage(named + odd, site, store, {})
            timely = {
                str(it.sources) for it in odd if it.start <= onset + _HOUR and it.end >= onset
            }
            for case in planted:
                found[training, "all"] += any(map(case.is_met_by, incidents))
                found[training, "anomaly"] += case.source in timely
    return found


def _poison(training: str, attack: pl.DataFrame, early: Batch, attackers: int) -> pl.DataFrame:
    (first, last), random = cases.period(early), np.random.default_rng(0)
    if training == _RAMP:  # From one flow an hour to the whole attack, by a steady factor.
        hourly = np.geomspace(1, attack.height, max((last - first) // _HOUR, 2)).round().astype(int)
        places = (np.repeat(range(len(hourly)), hourly) + random.random(hourly.sum())) / len(hourly)
    else:
        places = random.random(round(_POISON / (1 - _POISON) * early.flows.height / attackers))
    drawn = attack[
        random.permutation(max(len(places), attack.height))[: len(places)] % attack.height
    ]
    times = pl.Series(
        [first + (last - first) * place for place in places], dtype=drawn["start"].dtype
    )
    return drawn.with_columns(start=times)


def _moved(flows: pl.DataFrame, onset: datetime) -> pl.DataFrame:
    return flows.with_columns(start=pl.col("start") - pl.min("start") + onset)


def _with(batch: Batch, flows: list[pl.DataFrame]) -> Batch:
    return replace(batch, flows=pl.concat([batch.flows, *flows]))
