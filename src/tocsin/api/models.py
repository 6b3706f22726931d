"""Training, opening and evaluating models."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from tocsin.errors import TocsinError
from tocsin.features.kdd_flows import KDD, UNCOUNTED
from tocsin.features.labels import BENIGN, Labelling, check_benign
from tocsin.features.user_data import Data, Names, reading_by, several
from tocsin.files import File, refuse_to_replace
from tocsin.learning import archive, metrics
from tocsin.learning.flow_model import FlowModel, benign_quantiles, meaning_of
from tocsin.learning.model import CLASSIFIER, FLOWS, Model
from tocsin.learning.scorers.reference import REFERENCE, Reference
from tocsin.records.address import listed_networks
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.inputs import input_files
from tocsin.sources.reading import read_batches
from tocsin.stored import Stored
from tocsin.triage.settings import Settings

if TYPE_CHECKING:
    from tocsin.learning.training import Training


def train(
    data: Any,
    *,
    method: str | None = None,
    label: str | None = None,
    benign: Names = (),
    max_fpr: float = 0.01,
    seed: int = 0,
    harden: Names = (),
    home: Names = (),
    sequences: bool = False,
    as_table: bool = False,
    keep: Names = (),
    for_traffic: bool = False,
    start: Model | File | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> Model:
    """Train a model: the hybrid classifier if `data` has labels, and otherwise a baseline.

    Args:
        data: Paths, or a Polars, pandas or Arrow table. It may be traffic or any table.
        method: Another method, perhaps with hyperparameters, as in "svm(cost=10)".
        label: The label column. By default it is found by its name.
        benign: Labels that mean benign, besides usual ones such as "normal".
        max_fpr: The false-positive rate at which the threshold is calibrated.
        seed: The random seed.
        harden: Defences against evasion and wrong labels, or "all".
        home: The networks being defended, for traffic.
        sequences: Add an LSTM over each host's latest flows.
        as_table: Learn from a table's own columns, even though its rows are flows.
        keep: Columns to use although they seem to leak the label.
        for_traffic: Use only those of KDD's columns that can be computed from flows.
        start: A model to adapt to `data`, in place of training a new one.
        **options: Those of `read_flows`.
    """
    from tocsin.learning.hardening.defences import defences_named
    from tocsin.learning.methods import method_named
    from tocsin.learning.recall import check_recall
    from tocsin.learning.training import Training
    from tocsin.runtime.training import TrafficTraining, train_on_traffic

    defences, benign, keep = defences_named(several(harden)), several(benign), several(keep)
    if defences and sequences:
        raise TocsinError("--harden does not reach the LSTM. Leave out --sequences.")
    start = start if start is None or isinstance(start, Model) else load(start)
    if start and (method or defences or sequences or keep or for_traffic):
        raise TocsinError("--from keeps the model's method and features. Leave out those options.")
    if start and CLASSIFIER not in start.parts:
        raise TocsinError("That model is only a baseline of its own site. Train without --from.")
    known = start.classifier.labelling if start else None
    settings = Settings(home=listed_networks(home))
    with reading_by(reading, options) as reading:
        training = Training(method, max_fpr, seed, reading.threads, harden=defences)
        source = Data.open(data, reading, label)
        if start and start.flows is None and source.is_packets:
            raise start.unfit_for_traffic()
        if source.is_traffic and not (as_table or keep or (start and start.flows is None)):
            labels = Labelling("label", benign=benign or (known.benign if known else ()))
            how = TrafficTraining(training, settings, labels, label is not None, sequences, start)
            parts = train_on_traffic(read_batches(source.opened, source.reading), how)
        elif sequences:
            raise TocsinError("--sequences needs traffic: the rows of a table belong to no host.")
        else:
            table = source.table()
            find = start.classifier.labelling_of if start else Labelling.find
            found = find(table, label, benign)
            check_benign(table, found, benign)
            table = _flow_computable_columns(table, found) if for_traffic else table
            parts = _fitted_parts(table, found, training, reading.tally, keep, start)
    model = Model.made_now(parts, read=reading.tally.sentence(), seed=str(seed))
    if CLASSIFIER in parts:
        check_recall(model.classifier, method is not None and method_named(method).one_class)
    return model


def load(path: File) -> Model:
    """Open a model file. It holds only JSON and arrays, so loading runs no code."""
    return archive.read(Path(path), Model)


def evaluate(
    model: Model | File,
    data: Any,
    *,
    label: str | None = None,
    benign: Names = (),
    home: Names = (),
    report: File | None = None,
    reading: Reading | None = None,
    **options: Any,
) -> metrics.Evaluation:
    """Compare a model's verdicts with the labels of `data`.

    Args:
        model: A model, or the path of its file.
        data: Labelled traffic or rows, as paths or a table.
        report: An HTML file to write, with curves and confusion matrices.

    `label`, `benign`, `home` and the other options are those of `train`.

    Returns:
        The metrics by name, such as `accuracy`, `recall`, `fpr`, `roc_auc` and `per_class`.
    """
    files = [] if isinstance(model, Model) else [model]
    if report is not None:
        refuse_to_replace(Path(report), input_files([*files, data]))
    model = model if isinstance(model, Model) else load(model)
    with reading_by(reading, options) as reading:
        scored = model.scored(Data.open(data, reading, label), home, label)
        column = "label" if scored.is_traffic else label
        types = metrics.true_types(
            model.classifier, scored.rows, column, reading.tally, several(benign)
        )
    if report is not None:
        from tocsin.outputs.evaluation_report import write_evaluation_report
        from tocsin.outputs.provenance import Provenance

        made = Provenance.of([*files, data], model.seeds, reading.tally)
        write_evaluation_report(Path(report), model.classifier, scored.verdicts, types, made)
    return metrics.evaluation(model.classifier, scored.verdicts, types)


def _flow_computable_columns(table: pl.DataFrame, labelling: Labelling | None) -> pl.DataFrame:
    features = [name for name in table.columns if meaning_of(name, KDD)]
    if 2 * len(features) < len(KDD.meanings):
        raise TocsinError(
            f"--for-traffic needs a table with KDD's columns, and this one has {len(features)} of "
            f"the {len(KDD.meanings)} that can be computed from flows."
        )
    uncounted = [KDD.meanings[name] for name in UNCOUNTED]
    features = [name for name in features if meaning_of(name, KDD) not in uncounted]
    return table.select(*features, *(labelling.columns if labelling else ()))


def _fitted_parts(
    table: pl.DataFrame,
    labelling: Labelling | None,
    training: "Training",
    tally: Tally,
    keep: tuple[str, ...],
    start: Model | None,
) -> dict[str, Stored]:
    from tocsin.adaptation.correction import adapt_to_table
    from tocsin.learning.training import fit_table

    if start:
        classifier = adapt_to_table(start.classifier, table, labelling, training, tally)
    else:
        classifier = fit_table(table, labelling, training, tally, keep)
    parts: dict[str, Stored] = {CLASSIFIER: classifier, REFERENCE: Reference.of(table, classifier)}
    if not all(meaning_of(feature.name, KDD) for feature in classifier.encoding.features):
        return parts
    benign = table.filter(labelling.types(table) == BENIGN) if labelling else table
    flows = FlowModel("kdd", benign_quantiles(classifier, benign), None)
    return parts | {FLOWS: flows}
