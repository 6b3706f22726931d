"""The results of `compare`, as tables, data, LaTeX and figures."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.files import File
from tocsin.lab.experiment import Experiment
from tocsin.lab.journal import Result
from tocsin.learning.intervals import Bootstrap, Difference, holm
from tocsin.outputs import evaluation_plots as plots
from tocsin.outputs.evaluation_report import FIGURES, MethodResult, Results, details, figure_tables
from tocsin.outputs.latex import as_latex
from tocsin.outputs.provenance import Provenance
from tocsin.outputs.study_report import ReportPlot, ReportTable, as_text, write_figure, write_page
from tocsin.records.cell_text import protect
from tocsin.records.wording import counted

FIGURE_KINDS = ("curves", "importance", "loss", "learning")
_PAPER = ("fpr", "recall", "macro_f1", "pr_auc", "recall_at_fpr_0.01", "unseen_recall_at_fpr_0.01")
_PAIRED = ("macro_f1", "pr_auc", "recall_at_fpr_0.01", "unseen_recall_at_fpr_0.01")
_PAIRED_NOTE = (
    "The first method less the second, on the same rows and seeds. P-values are two-sided, and "
    "adjusted by Holm's method for the pairs."
)
_MAX_ALL_PAIRS = 6  # With more methods, each is set against the first.
_MAX_FEATURES = 15


class PairedTests(NamedTuple):
    first: str
    second: str
    tests: dict[str, Difference]  # By metric.

    def cell(self, figure: str) -> str:
        if not (test := self.tests.get(figure)):
            return "-"
        p_value = "p<0.001" if test.p_value < 0.001 else f"p={test.p_value:.3f}"
        return f"{test.difference:+.4f} [{p_value}]"


@dataclass(frozen=True)
class ExperimentResults:
    """The results of one experiment: a data set under one split."""

    experiment: Experiment
    results: Results
    pairs: list[PairedTests]

    @classmethod
    def of(cls, experiment: Experiment) -> "ExperimentResults":
        runs, outcomes = {}, {}
        for method in experiment.methods:
            trials = experiment.trials(method)
            runs[method] = [run for folds in trials for run, _ in folds]
            outcomes[method] = [[rows for _, rows in folds] for folds in trials]
        bootstrap, names = Bootstrap(outcomes), list(runs)
        results = {name: MethodResult(runs[name], bootstrap.estimates(name)) for name in names}
        every = combinations(names, 2)
        pairs = [
            PairedTests(*it, {}) for it in every if len(names) <= _MAX_ALL_PAIRS or names[0] in it
        ]
        for figure in FIGURES:
            tests = [(it, bootstrap.difference(it.first, it.second, figure)) for it in pairs]
            made = [(pair, test) for pair, test in tests if test]
            for (pair, test), p_value in zip(
                made, holm([it.p_value for _, it in made]), strict=True
            ):
                pair.tests[figure] = test._replace(p_value=p_value)
        return cls(experiment, results, pairs)

    @property
    def account(self) -> str:
        """Which rows were tested, and which were left out."""
        experiment, runs = self.experiment, next(iter(self.results.values())).runs
        doubted = max(run["doubted_rows"] for its in self.results.values() for run in its.runs)
        trained, tested = (np.mean([run[it] for run in runs]) for it in ("training_rows", "rows"))
        sentences = (
            experiment.split.description,
            f"A run trains on {trained:,.0f} rows and tests on {tested:,.0f}, of which "
            f"{experiment.overlap:.1%} are also training rows.",
            experiment.split.skipped,
            experiment.rows.skipped,
            f"Training left out up to {doubted:,} rows as wrongly labelled." * (doubted > 0),
        )
        return " ".join(filter(None, sentences))

    @property
    def importances(self) -> dict[str, dict[str, float]]:
        """For each method, the mean over its runs, from the most important feature down."""
        found = {}
        for method, measured in self.results.items() if self.experiment.with_importance else ():
            means = pl.DataFrame([run["importance"] for run in measured.runs]).mean()
            found[method] = dict(sorted(means.row(0, named=True).items(), key=lambda it: -it[1]))
        return found

    def tables(self) -> Iterator[ReportTable]:
        yield ReportTable(self.experiment.title, (), (), self.account)
        yield from figure_tables(self.results, _intervals_note(self.experiment.seeds))
        if shown := [it for it in _PAIRED if any(it in pair.tests for pair in self.pairs)]:
            rows = [[it.first, it.second, *map(it.cell, shown)] for it in self.pairs]
            yield ReportTable(
                "Paired tests", ["Method", "Against", *_names(shown)], rows, _PAIRED_NOTE, 2
            )
        if self.experiment.with_importance:
            yield _importance_table(self.importances)
        yield _costs_table(self.results)

    def plots(self, kind: str) -> Iterator[ReportPlot]:
        firsts = {method: measured.runs[0] for method, measured in self.results.items()}
        if kind == "curves":
            yield from plots.curve_plots(firsts)
        elif kind == "loss":
            yield from plots.loss_plots(firsts)
        elif kind == "importance":
            yield from plots.importance_plots(self.importances)
        else:
            sizes = {it: [*self.experiment.learning_curve(it), run] for it, run in firsts.items()}
            if all(len(runs) > 1 for runs in sizes.values()):
                yield plots.learning_plot(sizes)


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `tocsin.compare` returns. Printing it gives the tables."""

    findings: Sequence[ExperimentResults]
    provenance: Provenance

    def __repr__(self) -> str:
        tables = (table for findings in self.findings for table in findings.tables())
        return as_text([*tables, self.provenance.table()])

    def to_frame(self) -> pl.DataFrame:
        """A row for each data set, split and method. `_p` columns test it against the first."""
        rows = []
        for findings in self.findings:
            experiment, first = findings.experiment, next(iter(findings.results))
            tests = {it.second: it.tests for it in findings.pairs if it.first == first}
            for method, measured in findings.results.items():
                row: Result = {"method": method, "data": experiment.rows.name}
                row |= {"split": experiment.split.name, "overlap": experiment.overlap}
                for name in FIGURES:
                    test = tests.get(method, {}).get(name)
                    values = *measured.estimates.get(name, [None] * 3), test and test.p_value
                    row |= zip(
                        (name, f"{name}_low", f"{name}_high", f"{name}_p"), values, strict=True
                    )
                rows.append(row | {"account": findings.account})
        return pl.DataFrame(rows, infer_schema_length=None).cast({pl.Null: pl.Float64})

    def to_csv(self) -> str:
        made = "; ".join(self._facts())
        frame = self.to_frame().with_columns(provenance=pl.lit(made))
        return frame.with_columns(map(protect, frame.select(pl.col(pl.String)))).write_csv()

    def to_dict(self) -> Result:
        """The results by method. With several data sets or splits, a key also names those."""
        entries = {}
        for findings in self.findings:
            experiment, importances = findings.experiment, findings.importances
            for method, (runs, estimates) in findings.results.items():
                shown = {name: estimates[name] for name in FIGURES if name in estimates}
                entries[f"{method} on {experiment.title}" if self.findings[1:] else method] = {
                    "method": method,
                    "data": experiment.rows.name,
                    "split": experiment.split.name,
                    "overlap": experiment.overlap,
                    "account": findings.account,
                    "mean": {name: it.mean for name, it in shown.items()},
                    "interval": {name: [it.low, it.high] for name, it in shown.items()},
                    "paired": {
                        pair.second: {name: it._asdict() for name, it in pair.tests.items()}
                        for pair in findings.pairs
                        if pair.first == method
                    },
                    "importance": importances.get(method),
                    "runs": [{key: run[key] for key in run if key != "curves"} for run in runs],
                    "provenance": self.provenance.to_dict(),
                }
        return entries

    def to_latex(self) -> str:
        """One table of the main figures, and one of the paired tests."""
        results = [its for it in self.findings for its in it.results.values()]
        figures = [name for name in _PAPER if any(name in its.estimates for its in results)]
        paired = [name for name in _PAIRED if name in figures]
        rows, tests, accounts = [], [], []
        for findings in self.findings:
            where = [findings.experiment.rows.name, findings.experiment.split.name]
            for at, (method, its) in enumerate(findings.results.items()):
                rows.append([*(("", "") if at else where), method, *map(its.cell, figures)])
            for at, it in enumerate(findings.pairs):
                tests.append([*(("", "") if at else where), *it[:2], *map(it.cell, paired)])
            accounts.append(f"{findings.experiment.title}: {findings.account}")
        header, seeds = ["Data", "Split", "Method"], self.findings[0].experiment.seeds
        note = (
            f"{_intervals_note(seeds)} The last figures are at a false-positive rate (FPR) of 1%."
        )
        tables = [
            ReportTable("Detection of attacks", [*header, *_names(figures)], rows, note, 3),
            ReportTable(
                "Paired tests", [*header, "Against", *_names(paired)], tests, _PAIRED_NOTE, 4
            ),
        ]
        return as_latex([it for it in tables if it.rows], [*self._facts(), *accounts])

    def write_figure(self, path: File, kind: str = "curves") -> None:
        """A PDF or SVG file of `curves`, `importance`, `loss` or `learning`."""
        if kind not in FIGURE_KINDS:
            raise TocsinError(f'There is no figure "{kind}". Try {", ".join(FIGURE_KINDS)}.')
        panels = [
            plot._replace(heading=f"{plot.heading}: {findings.experiment.title}")
            for findings in self.findings
            for plot in findings.plots(kind)
        ]
        if not panels:
            needs = {
                "curves": "test rows of both classes",
                "importance": "--importance",
                "loss": "a neural network among the methods",
                "learning": "more benign rows",
            }
            raise TocsinError(f"A figure of {kind} needs {needs[kind]}.")
        write_figure(Path(path), panels, "; ".join(self._facts()))

    def write_report(self, path: File) -> None:
        """Write every table and plot as one self-contained HTML page."""
        parts: list[ReportTable | ReportPlot] = []
        for findings in self.findings:
            parts += (
                *findings.tables(),
                *findings.plots("importance"),
                *findings.plots("learning"),
            )
            parts += details(findings.results)
        write_page(Path(path), "Comparison of methods", [*parts, self.provenance.table()])

    def _facts(self) -> list[str]:
        return [f"{name}: {fact}" for name, fact in self.provenance.facts()]


def _names(figures: Sequence[str]) -> list[str]:
    return [FIGURES[name] for name in figures]


def _intervals_note(seeds: int) -> str:
    return f"Means, with 95% intervals over test rows and {counted(seeds, 'seed')}."


def _importance_table(importances: dict[str, dict[str, float]]) -> ReportTable:
    each = importances.values()
    highest = {name: max(it.get(name, 0) for it in each) for its in each for name in its}
    names = sorted(highest, key=lambda name: -highest[name])[:_MAX_FEATURES]
    rows = [[name, *(f"{its.get(name, 0):.4f}" for its in each)] for name in names]
    note = "The fall in balanced accuracy when that column of the test rows is shuffled."
    return ReportTable("Feature importance", ["Feature", *importances], rows, note)


def _costs_table(results: Results) -> ReportTable:
    rows = [
        [
            method,
            f"{min(run['train_seconds'] for run in runs):,.2f}",
            f"{max(run['rows_per_second'] for run in runs):,.0f}",
            f"{runs[0]['model_bytes'] / 1000:,.0f}" if runs[0]["model_bytes"] else "-",
        ]
        for method, (runs, _) in results.items()
    ]
    header = ["Method", "Training, s", "Rows scored a second", "Model, kB"]
    return ReportTable("Costs", header, rows, "Times are the best of the runs.")
