"""Checking a model for drift, asking for labels, and retraining."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from tocsin.adaptation import drift_wording
from tocsin.adaptation.active_learning import VennAbers, select_for_labelling
from tocsin.adaptation.drift import worst_window
from tocsin.adaptation.feature_space import scaling
from tocsin.adaptation.time_order import in_time_order
from tocsin.api.models import load
from tocsin.errors import TocsinError
from tocsin.features.flow_view import IDENTITY
from tocsin.features.labels import BENIGN, Labelling
from tocsin.features.user_data import Data, Names
from tocsin.files import File
from tocsin.learning.model import Model
from tocsin.learning.scorers.corrected import margins
from tocsin.learning.scorers.reference import REFERENCE, Reference
from tocsin.records.address import listed_networks
from tocsin.records.address_text import format_addresses
from tocsin.records.flow import FLOW
from tocsin.runtime.adaptation import Adaptation
from tocsin.runtime.stored_traffic import home_of, stratified_sample, with_features
from tocsin.sources.format import Reading
from tocsin.state.directory import State
from tocsin.state.incidents import Entry
from tocsin.stored import Doubles

MAX_QUESTIONS = 1000


def drift(
    model: Model | File,
    data: Any,
    *,
    label: str | None = None,
    home: Names = (),
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Measure how far `data` has drifted from a model's training data.

    Args:
        model: A model, or the path of its file.
        data: Paths or a table. If it has labels, DDM, EDDM and ADWIN also test the error rate.
        label: The label column, if it is not the one used in training.
        home: The networks being defended.

    Returns:
        The measures of the window that drifted most, with `drifting` and, in words, `sentences`.
    """
    given = _ModelInput.read(model, data, label, home, reading or Reading())
    reference = given.model.parts.get(REFERENCE)
    if not isinstance(reference, Reference):
        raise TocsinError("This model keeps no sample of its training. Train it again.")
    given = given if given.is_traffic else replace(given, rows=in_time_order(given.rows))
    rows = stratified_sample(given.rows) if given.is_traffic else given.rows
    if not (worst := worst_window(reference, rows)):
        raise TocsinError(drift_wording.TOO_FEW)
    stretch, found = worst
    noun, flows = "flows" if given.is_traffic else "rows", given.model.flows
    meanings = flows.view.meanings if flows else {}
    sentences = [*drift_wording.describe_drift(found, noun, "the model's training", meanings)]
    sentences.append(drift_wording.describe_conformity(found))
    if len(stretch) < rows.height:
        start, end = (f"{it / rows.height:.0%}" for it in (stretch.start, stretch.stop))
        sentences.append(f"That is the worst stretch, from {start} to {end} of the way through.")
    if given.labelling:
        types, scores = given.types, given.margins()
        is_attack = (types.drop_nulls() != BENIGN).to_numpy()
        sentences += drift_wording.describe_error_rate(
            scores[types.is_not_null().to_numpy()], is_attack, scores
        )
    moves = [move._asdict() for move in found.moves]
    return {"drifting": found.drifting, **vars(found), "moves": moves, "sentences": sentences}


def ask(
    model: Model | File,
    data: Any,
    count: int = 50,
    *,
    label: str | None = None,
    home: Names = (),
    reading: Reading | None = None,
) -> pl.DataFrame:
    """Active learning: the `count` unlabelled rows most worth labelling, the best first.

    Each row has `p_lower` and `p_upper`, its Venn-Abers interval for the probability of an attack.
    The other arguments are those of `drift`.
    """
    if not 0 < count <= MAX_QUESTIONS:
        raise TocsinError(f"Ask for 1 to {MAX_QUESTIONS:,} rows at a time.")
    given = _ModelInput.read(model, data, label, home, reading or Reading())
    types, scores, encoding = given.types, given.margins(), given.model.classifier.encoding
    known, matrix = types.is_not_null().to_numpy(), encoding.matrix(given.rows)
    if known.all():
        raise TocsinError("No row is without a label, so there is nothing to ask.")
    scale = scaling(encoding, matrix)
    chosen = select_for_labelling(scale, matrix[~known], scores[~known], matrix[known], count)
    chosen = np.flatnonzero(~known)[chosen]
    rows = given.rows[chosen]
    if given.is_traffic:
        addresses = (format_addresses(rows[side]) for side in ("src_ip", "dst_ip"))
        rows = rows[IDENTITY].with_columns(*addresses, pl.col("protocol").cast(pl.String))
    odds = VennAbers.fit(scores[known], (types.drop_nulls() != BENIGN).to_numpy())
    lower, upper = odds.intervals(scores[chosen])

    return rows.with_columns(p_lower=lower, p_upper=upper)


def retrain(state: File, home: Names = (), threads: int = 1) -> str:
    """Train a challenger on a state directory's verdicts, and promote it if it is better.

    This is what `watch` does by itself. Returns the decision as a sentence.
    """
    with State(state) as opened:
        return Adaptation(opened, listed_networks(home), threads).retrain()


def stored_drift(state: File, home: Names = ()) -> dict[str, Any]:
    """Measure the drift of a state directory's latest flows, and note it for the console."""
    with State(state) as opened:
        opened.notes.put("drift", found := Adaptation(opened, listed_networks(home)).drift())
    return found


def questions(state: File, count: int = 5, home: Names = ()) -> list[Entry]:
    """Active learning: the `count` unreviewed incidents whose verdicts would teach most."""
    with State(state) as opened:
        return Adaptation(opened, listed_networks(home)).questions(count)


@dataclass(frozen=True)
class _ModelInput:
    """Rows that hold a model's features."""

    model: Model
    rows: pl.DataFrame
    labelling: Labelling | None
    is_traffic: bool

    @classmethod
    def read(
        cls, model: Model | File, data: Any, label: str | None, home: Names, reading: Reading
    ) -> "_ModelInput":
        model = model if isinstance(model, Model) else load(model)
        source = Data.open(data, reading, label)
        if model.flows is None or not source.is_traffic:
            table = source.table()
            return cls(model, table, model.classifier.labelling_of(table, label), False)
        flows = pl.concat([FLOW.empty(), *(batch.flows for batch in source.flows())])
        rows = with_features(flows, model.flows.view, home_of(flows, listed_networks(home)))
        benign = model.classifier.labelling.benign if model.classifier.labelling else ()
        return cls(model, rows, Labelling("label", benign=benign), True)

    @property
    def types(self) -> pl.Series:
        if self.labelling:
            return self.labelling.types(self.rows)
        return pl.repeat(None, self.rows.height, dtype=pl.String, eager=True)

    def margins(self) -> Doubles:
        classifier = self.model.classifier
        return margins(classifier, classifier.encoding.matrix(self.rows), pl.thread_pool_size())
