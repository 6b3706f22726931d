"""Profiles a data set: class balance, duplicates, label leakage, correlations and PCA."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
import polars as pl

from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.attack_types import category_of
from tocsin.features.encoding import Encoding, is_encodable
from tocsin.features.label_leakage import unfit_columns
from tocsin.features.labels import ATTACK, BENIGN, Labelling
from tocsin.lab.datasets import random_fifth
from tocsin.learning.examples import Examples
from tocsin.learning.stages.information import contingency, interval_edges, intervals
from tocsin.learning.stages.reduction import Pca
from tocsin.learning.stages.scaling import standardise
from tocsin.outputs.study_report import ReportChart, ReportTable
from tocsin.stored import Array

_SAMPLE_ROWS = 50_000  # For all but the counts.
_PLOTTED_ROWS, _PLOTTED_COLUMNS = 4000, 80
_LISTED, _MAX_CLASSES = 10, 50


class DatasetProfile:
    def __init__(self, table: pl.DataFrame, labelling: Labelling | None) -> None:
        self.types = labelling.types(table) if labelling else None
        if labelling:
            table = table.drop(labelling.columns)
        self.table = table.select(c for c in table.iter_columns() if is_encodable(c))
        self.leaks = unfit_columns(self.table, self.types)
        self.features = self.table.drop(self.leaks)
        if self.features.width == 0 or self.features.height < 2:
            raise TocsinError("A profile needs two rows, and a column that is no label or leak.")
        self.sampled = np.random.default_rng(0).permutation(table.height)[:_SAMPLE_ROWS]
        examples = self._examples(self.features)
        self.scaled = examples.through(standardise(examples))
        names = [feature.name for feature in examples.features if feature.levels is None]
        self.numbers, self.correlations = _correlated(names, self.scaled.matrix[:, : len(names)])
        self.components = Pca(self.scaled.matrix.shape[1])(self.scaled).apply(self.scaled.matrix)

    def tables(self) -> Iterator[ReportTable]:
        if self.types is not None:
            yield _balance(self.types)
        yield self._duplicates()
        yield self._leaks()
        yield self._correlations()
        yield self._variance()

    def report(self) -> Iterator[ReportTable | ReportChart]:
        yield from self.tables()
        yield self._chart()

    def _examples(self, table: pl.DataFrame) -> Examples:
        """The sample. An unlabelled row has the class -1."""
        classes = np.full(len(self.sampled), -1)
        if self.types is not None:
            classes = (self.types[self.sampled] != BENIGN).cast(pl.Int64).fill_null(-1).to_numpy()
        encoding = Encoding.fit(table)
        matrix = encoding.matrix(table[self.sampled])
        return Examples(matrix, encoding.features, classes, (BENIGN, ATTACK), seed=0, threads=1)

    def _duplicates(self) -> ReportTable:
        rows = self.features.hash_rows().to_frame("row")
        fifth = random_fifth(rows.height, 0)
        seen = rows["row"].filter(fifth).is_in(rows["row"].filter(~fifth).implode()).sum()
        counts = {
            "Rows that repeat an earlier one": (rows.height - rows.n_unique(), rows.height),
            "Rows of a random fifth that the rest has too": (seen, fifth.sum()),
        }
        if self.types is not None:
            both = pl.col("attack").any().over("row") & ~pl.col("attack").all().over("row")
            conflicting = rows.with_columns(attack=self.types != BENIGN).filter(both).height
            counts["Rows that occur both as benign and as an attack"] = conflicting, rows.height
        lines = [[name, f"{n:,}", f"{n / total:.1%}"] for name, (n, total) in counts.items()]
        constant = [c.name for c in self.features.iter_columns() if c.n_unique() == 1]
        note = f"Columns with one value only: {columns.listed(constant)}." if constant else ""
        return ReportTable("Duplicates", ["", "Rows", "Share"], lines, note)

    def _leaks(self) -> ReportTable:
        accuracies = _single_feature_accuracies(self._examples(self.table))
        predictive = sorted(
            accuracies.keys() - self.leaks, key=lambda name: (-accuracies[name], name)
        )
        rows = [
            [name, self.leaks.get(name, ""), f"{accuracies[name]:.4f}" if accuracies else "-"]
            for name in (*self.leaks, *predictive[:_LISTED])
        ]
        note = (
            "Balanced accuracy of a rule on that column alone, on rows it was not fitted on: 0.5 "
            "is chance. One near 1 suggests a leak, or attacks that are too easy."
        )
        header = ["Column", "Left out as", "Accuracy alone"]
        heading = "Leaks, and the columns that tell most"
        return ReportTable(
            heading, header, rows, note if accuracies else "" if rows else "None.", words=2
        )

    def _correlations(self) -> ReportTable:
        first, second = np.triu_indices(len(self.numbers), 1)
        values = self.correlations[first, second]
        rows = [
            [self.numbers[first[pair]], self.numbers[second[pair]], f"{values[pair]:.3f}"]
            for pair in np.argsort(-np.abs(values), kind="stable")[:_LISTED]
        ]
        note = "Pearson's, between numbers on a logarithmic scale."
        return ReportTable(
            "Strongest correlations", ["Column", "Column", "Correlation"], rows, note, 2
        )

    def _variance(self) -> ReportTable:
        variances = self.components.var(axis=0)
        explained = variances.cumsum() / (variances.sum() or 1)
        counts = sorted({*(n for n in (1, 2, 5, 10, 20, 40) if n < len(explained)), len(explained)})
        rows = [[str(count), f"{explained[count - 1]:.1%}"] for count in counts]
        return ReportTable(
            "Principal components", ["Components", "Variance explained"], rows, words=0
        )

    def _chart(self) -> ReportChart:
        from tocsin.outputs import charts

        with charts.figure(11.5, 6) as figure:
            grid, plane = figure.subplots(1, 2, width_ratios=(1.2, 1))
            if names := [charts.label(name) for name in self.numbers[:_PLOTTED_COLUMNS]]:
                shown = self.correlations[: len(names), : len(names)]
                figure.colorbar(grid.imshow(shown, "RdBu_r", vmin=-1, vmax=1), shrink=0.5)
            grid.set_xticks(range(len(names)), names, rotation=90, size=6)
            grid.set_yticks(range(len(names)), names, size=6)
            grid.set_title("Correlations")
            points = np.pad(self.components[:_PLOTTED_ROWS, :2], ((0, 0), (0, 1)))
            kinds = {"unlabelled": "grey", BENIGN: charts.GREEN, ATTACK: charts.RED}
            for number, (name, colour) in enumerate(kinds.items(), start=-1):
                if len(rows := points[self.scaled.classes[:_PLOTTED_ROWS] == number]):
                    plane.scatter(*rows.T[:2], 4, colour, alpha=0.4, label=name, rasterized=True)
            plane.set(title="Rows", xlabel="Component 1", ylabel="Component 2")
            plane.legend(markerscale=3)
            return ReportChart("At a glance", charts.svg(figure))


def _correlated(names: list[str], centred: Array) -> tuple[list[str], Array]:
    """The columns that vary, and their correlations, which for centred columns are cosines."""
    varies = np.ptp(centred, axis=0) > 0
    directions = centred[:, varies] / np.linalg.norm(centred[:, varies], axis=0)
    return list(compress(names, varies)), directions.T @ directions


def _balance(types: pl.Series) -> ReportTable:
    counts = types.fill_null("unlabelled").rename("type").value_counts()
    counts = counts.sort("count", "type", descending=[True, False])
    rows = [
        [name, category_of(name), f"{count:,}", f"{count / len(types):.2%}"]
        for name, count in counts.head(_MAX_CLASSES).rows()
    ]
    note = f"And {counts.height - len(rows):,} rarer types." if counts.height > len(rows) else ""
    return ReportTable("Class balance", ["Type", "Category", "Rows", "Share"], rows, note, words=2)


def _single_feature_accuracies(examples: Examples) -> dict[str, float]:
    """Each column's balanced accuracy, if there are enough rows of both classes to tell."""
    examples = examples.rows(examples.classes >= 0)
    if np.bincount(examples.classes, minlength=2).min() < 4:
        return {}
    half = examples.part(0.5)
    known, later = examples.rows(half), examples.rows(~half)
    accuracies = {}
    for column, feature in enumerate(examples.features):
        codes = intervals(examples.matrix[:, column], interval_edges(known, column))
        counts = contingency(codes[half], known.classes)
        guesses = np.pad((counts / counts.sum(axis=0)).argmax(axis=1), (0, codes.max()))
        flagged = guesses[codes[~half]]
        lead = flagged[later.is_attack].mean() - flagged[~later.is_attack].mean()
        accuracies[feature.name] = float(1 + lead) / 2
    return accuracies
