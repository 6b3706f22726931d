"""`tocsin.compare`: benchmarks methods on labelled tables, over splits and seeds."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tocsin.errors import TocsinError
from tocsin.features.user_data import Names, reading_by, several
from tocsin.files import File
from tocsin.lab import splits
from tocsin.lab.comparison import Comparison, ExperimentResults
from tocsin.lab.datasets import ColumnSelection, LabelledTable
from tocsin.lab.experiment import Experiment
from tocsin.lab.external_estimators import ExternalEstimator, installed_estimators
from tocsin.lab.journal import Journal
from tocsin.learning.methods import all_methods, require_libraries
from tocsin.learning.parameters import parse_call
from tocsin.learning.training import Training
from tocsin.outputs.provenance import Provenance
from tocsin.sources.format import Reading
from tocsin.sources.inputs import each_input

DEFAULT_METHODS = ("hybrid", "boosted-trees", "random-forest", "logistic", "svm", "partial-knn")


def compare(
    data: Any,
    methods: Any = DEFAULT_METHODS,
    *,
    split: Names = (),
    test: Any = None,
    each: bool = False,
    seeds: int = 3,
    max_fpr: float = 0.01,
    importance: bool = False,
    label: str | None = None,
    benign: Names = (),
    keep: Names = (),
    as_table: bool = False,
    work: Journal | File | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> Comparison:
    """Train and test methods on labelled tables or traffic, with intervals and paired tests.

    Args:
        data: Paths, or a Polars, pandas or Arrow table.
        methods: A list, or a dictionary by the names to show. Each is a built-in method such as
            "svm(cost=10)", an import path such as "module:Class(a=1)", or a scikit-learn estimator.
        split: One or more of dedup (the default), random, time[:COLUMN], group:COLUMN, attack-type
            and k-fold[:K].
        test: A separate test set, in place of `split`.
        each: Treat every input as a data set of its own.
        seeds: The number of runs of each method.
        importance: Also measure permutation importance.
        work: A folder that keeps finished trials, so that a study can resume.

    The other options are those of `train`.
    """
    if seeds < 1:
        raise TocsinError(f"--seeds is at least 1, not {seeds}.")
    if test is not None and several(split):
        raise TocsinError("--test gives the test rows, so leave out --split.")
    journal = work if isinstance(work, Journal) else Journal(None if work is None else Path(work))
    selection = ColumnSelection(label, several(benign), several(keep), as_table)
    with reading_by(reading, options) as reading:
        chosen = _trainings(methods, Training(max_fpr=max_fpr, threads=reading.threads))
        sets = each_input(data) if each else [data]
        experiments = [
            Experiment(rows, how, chosen, seeds, journal, importance)
            for rows, how in _tables_and_splits(sets, test, several(split), selection, reading)
        ]
    for experiment in experiments:
        experiment.check()
    made = Provenance.of([data, [] if test is None else test], range(seeds), reading.tally)
    return Comparison([ExperimentResults.of(experiment) for experiment in experiments], made)


def _tables_and_splits(
    sets: list[Any], test: Any, names: Iterable[str], selection: ColumnSelection, reading: Reading
) -> Iterator[tuple[LabelledTable, splits.Split]]:
    taken: list[str] = []
    for inputs in sets:
        if test is None:
            rows = selection.read(inputs, reading)
            chosen = [
                splits.split_named(it, rows) for it in dict.fromkeys(names or [splits.DEFAULT])
            ]
        else:
            rows, training_rows = selection.read_with_test(inputs, test, reading)
            chosen = [splits.given_split(training_rows, len(rows.types))]
        taken.append(rows.name)
        if (count := taken.count(rows.name)) > 1:
            rows = replace(rows, name=f"{rows.name} ({count})")
        yield from ((rows, how) for how in chosen)


def _trainings(methods: Any, defaults: Training) -> dict[str, Training]:
    if isinstance(methods, Mapping):
        named = list(methods.items())
    else:
        is_one = isinstance(methods, str) or hasattr(methods, "fit")
        named = [pair for item in ([methods] if is_one else methods) for pair in _named(item)]
    trainings: dict[str, Training] = {}
    for name, method in dict.fromkeys(named):
        if name in trainings:
            raise TocsinError(f'Two methods are called "{name}". Give each a name of its own.')
        trainings[name] = _training(name, method, defaults)
    if not trainings:
        raise TocsinError("There is no method to compare.")
    return trainings


def _named(method: Any) -> Iterable[tuple[str, Any]]:
    if not isinstance(method, str):
        shown = " ".join(repr(method).split())
        return [(type(method).__name__ if shown.startswith("<") else shown, method)]
    if method == "all":
        return [(name, name) for name in all_methods()]
    titled = re.fullmatch(r"([^=(:]+)=(.+)", method, re.DOTALL)
    return [(titled[1].strip(), titled[2].strip()) if titled else (method, method)]


def _training(name: str, method: Any, defaults: Training) -> Training:
    if not isinstance(method, str):
        return replace(defaults, method=name, outside=ExternalEstimator(name, method))
    path = parse_call(method)[0]
    if ":" in path or (path not in all_methods() and path in installed_estimators()):
        return replace(defaults, method=method, outside=ExternalEstimator.named(method))
    require_libraries([method])
    return replace(defaults, method=method)
