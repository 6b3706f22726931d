"""Reproduces published results, with the official test sets beside them."""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.attack_types import category_of
from tocsin.features.labels import ATTACK, BENIGN, Labelling
from tocsin.lab import datasets
from tocsin.lab.journal import Journal, Result, fingerprint
from tocsin.lab.published import (
    CFS_FEATURES,
    CLAIMS,
    MAX_ERROR_RATIO,
    OFFICIAL_TESTS,
    THESES,
    Claim,
)
from tocsin.learning.classifier import Classifier, own_verdicts
from tocsin.learning.methods import require_libraries
from tocsin.learning.metrics import rates, true_types
from tocsin.learning.scorers.base import Chain, Columns, Direct, Step
from tocsin.learning.scorers.neighbours import NeighbourVotes
from tocsin.learning.training import Training, fit_table
from tocsin.outputs.study_report import ReportTable
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.plain.tables import read_table

RANDOM_SPLIT = "random split"
_SHOWN = ("accuracy", "recall", "fpr")
_CLASSES: dict[str, Callable[[str], str]] = {
    "two classes": lambda _: ATTACK,
    "categories": category_of,
    "attack types": str,
}


class Reproduction:
    def __init__(
        self, paths: dict[str, Path], journal: Journal, reading: Reading, seed: int
    ) -> None:
        if paths.keys().isdisjoint(OFFICIAL_TESTS):
            names = ", ".join(datasets.FILES[name][0] for name in OFFICIAL_TESTS)
            raise TocsinError(f"Found none of {names}. docs/lab.md says where to get them.")
        for name in (name for name in datasets.FILES if name not in paths):
            reading.tally.warn(f"Found no {datasets.FILES[name][0]}, so its figures are left out.")
        self.journal, self.seed, self.threads = journal, seed, reading.threads
        self.tables = {name: read_table([str(path)], reading) for name, path in paths.items()}
        self.fingerprints = {name: fingerprint(table) for name, table in self.tables.items()}

    def run(self) -> Result:
        claims = [claim for claim in CLAIMS if claim.data in self.tables]
        require_libraries(claim.method for claim in claims)
        result: Result = {"claims": [self._claim(claim) for claim in claims]}
        result["theses"] = list(_theses(result["claims"]))
        if "KDDTrain+" in self.tables:
            inputs = self.fingerprints["KDDTrain+"], self.seed
            result["cfs"] = self.journal.result("Selecting by CFS", inputs, self._selection)
            result["search"] = self.journal.result("Timing neighbours", inputs, self._searches)
        return result

    def _claim(self, claim: Claim) -> Result:
        tests = [name for name in OFFICIAL_TESTS[claim.data] if name in self.tables]
        inputs = [self.fingerprints[name] for name in (claim.data, *tests)], claim.rows, self.seed
        task = f"Training {claim.method} on {claim.data}"
        ours = self.journal.result(task, inputs, partial(self._measure, claim, tests))
        return {**claim._asdict(), "outcome": claim.outcome(ours[RANDOM_SPLIT]), "ours": ours}

    def _measure(self, claim: Claim, tests: list[str]) -> Result:
        classifier, later = self._fit(claim)
        parts = {RANDOM_SPLIT: later, **{name: self.tables[name] for name in tests}}
        return {name: self._own_rates(classifier, table) for name, table in parts.items()}

    def _fit(
        self, claim: Claim, categorise: Callable[[str], str] = category_of
    ) -> tuple[Classifier, pl.DataFrame]:
        """Train on 80% of the rows, and give the rest too."""
        table = self.tables[claim.data]
        if claim.rows and claim.rows < table.height:
            table = table[np.random.default_rng(self.seed).permutation(table.height)[: claim.rows]]
        if not (labelling := Labelling.find(table)):
            raise TocsinError(f"{datasets.FILES[claim.data][0]} has no label column.")
        known, later = datasets.split(table, self.seed)
        training = Training(
            claim.method, seed=self.seed, threads=self.threads, categorise=categorise
        )
        return fit_table(known, labelling, training, Tally()), later

    def _own_rates(self, classifier: Classifier, table: pl.DataFrame) -> Result:
        """Papers use a method's own decision rule, not a calibrated threshold."""
        types = true_types(classifier, table, None, Tally())
        matrix = classifier.encoding.matrix(table.filter(types.is_not_null()))
        flagged = own_verdicts(classifier, matrix, self.threads)
        assert flagged is not None
        return rates((types.drop_nulls() != BENIGN).to_numpy(), flagged)

    def _selection(self) -> Result:
        """How many columns CFS keeps depends on the classes that it is given."""
        result: Result = {}
        for name, categorise in _CLASSES.items():
            classifier, _ = self._fit(Claim("KDDTrain+", "cfs-forest", {}), categorise)
            selection = _steps(classifier)[0]
            assert isinstance(selection, Columns)
            result[name] = [f.name for f in compress(classifier.encoding.features, selection.kept)]
        return result

    def _searches(self) -> Result:
        classifier, later = self._fit(next(c for c in CLAIMS if c.method == "partial-knn"))
        scaling, votes = _steps(classifier)
        assert isinstance(votes, NeighbourVotes)
        queries = scaling.apply(classifier.encoding.matrix(later))
        indexes = {"full": replace(votes.index, partial=False), "partial": votes.index}
        found, seconds = {}, dict.fromkeys(indexes, np.inf)
        for name in [*indexes] * 3:
            start = time.thread_time()
            found[name] = indexes[name].nearest(queries)[1]
            seconds[name] = min(seconds[name], time.thread_time() - start)
        same = int((found["full"] == found["partial"]).all(axis=1).sum())
        return {"queries": len(queries), "same": same, "seconds": seconds}


def tables(result: Result) -> Iterator[ReportTable]:
    for data in OFFICIAL_TESTS:
        if claims := [claim for claim in result["claims"] if claim["data"] == data]:
            yield _claims_table(data, claims)
    if result["theses"]:
        yield _theses_table(result["theses"])
    if "cfs" in result:
        rows = [[name, str(len(kept))] for name, kept in result["cfs"].items()]
        note = f"Published: {CFS_FEATURES}."
        yield ReportTable(
            "Columns of KDDTrain+ that CFS keeps", ["Telling apart", "Ours"], rows, note
        )
        yield _search_table(result["search"])


def _theses(claims: list[Result]) -> Iterator[Result]:
    found = {(claim["data"], claim["method"]): claim for claim in claims}
    for thesis in THESES:
        pair = [found.get((thesis.data, method)) for method in (thesis.better, thesis.worse)]
        if pair[0] and pair[1]:
            published = [pair[0]["figures"]["fpr"], pair[1]["figures"]["fpr"]]
            ours = [pair[0]["ours"][RANDOM_SPLIT]["fpr"], pair[1]["ours"][RANDOM_SPLIT]["fpr"]]
            holds = ours[0] < MAX_ERROR_RATIO * published[0] / published[1] * ours[1]
            outcome = "reproduced" if holds else "not reproduced"
            yield thesis._asdict() | {"published": published, "ours": ours, "outcome": outcome}


def _theses_table(theses: list[Result]) -> ReportTable:
    rows = [
        [
            f"{it['better']} has a fraction of the false positives of {it['worse']}",
            it["outcome"],
            *("{:.4f} against {:.4f}".format(*it[side]) for side in ("published", "ours")),
        ]
        for it in theses
    ]
    note = "Beating both of a source's figures does not bear out its comparison of them."
    return ReportTable(
        "The sources' theses", ["Thesis", "Outcome", "Published", "Ours"], rows, note, 2
    )


def _search_table(search: Result) -> ReportTable:
    queries, seconds = search["queries"], search["seconds"]
    rows = [[name, f"{queries / spent:,.0f}"] for name, spent in seconds.items()]
    note = f"Both find the same neighbours for {search['same']:,} of {queries:,} rows."
    return ReportTable(
        "Neighbours in KDDTrain+", ["Search", "Rows a second, on one core"], rows, note
    )


def _claims_table(data: str, claims: list[Result]) -> ReportTable:
    """A line for each published figure, and for those that must stand beside an accuracy."""
    splits = list(claims[0]["ours"])
    rows = []
    for claim in claims:
        for line, name in enumerate(dict.fromkeys((*_SHOWN, *claim["figures"]))):
            values = claim["figures"].get(name), *(claim["ours"][s][name] for s in splits)
            first = ("", "") if line else (claim["method"], claim["outcome"])
            rows.append([*first, name, *("" if v is None else f"{v:.4f}" for v in values)])
    header = ["Method", "Outcome", "Figure", "Published", f"Ours, {RANDOM_SPLIT}", *splits[1:]]
    return ReportTable(f"Trained on {data}", header, rows, words=3)


def _steps(classifier: Classifier) -> tuple[Step, ...]:
    """The fitted steps of a classifier that was made from a `Recipe`."""
    assert isinstance(classifier.scorer, Direct) and isinstance(classifier.scorer.step, Chain)
    return classifier.scorer.step.steps
