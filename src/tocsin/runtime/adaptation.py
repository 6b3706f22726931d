"""The adaptation policy, applied to a state directory."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from tocsin.adaptation import drift_wording, policy
from tocsin.adaptation.active_learning import select_for_labelling
from tocsin.adaptation.correction import base_classifier
from tocsin.adaptation.drift import compare
from tocsin.adaptation.feature_space import scaling
from tocsin.features.encoding import Encoding
from tocsin.features.labels import BENIGN, Labelling
from tocsin.learning.budget import CLEANED, TailCalibrator
from tocsin.learning.classifier import Classifier
from tocsin.learning.flow_model import FlowModel, benign_quantiles, worst_by_hour
from tocsin.learning.model import CLASSIFIER, FLOWS, Model
from tocsin.learning.scorers.corrected import margins
from tocsin.learning.scorers.reference import REFERENCE, Reference
from tocsin.learning.training import Training
from tocsin.records.address import Prefix
from tocsin.records.wording import counted
from tocsin.runtime.stored_traffic import StoredTraffic, hour, is_held_out, stratified_sample
from tocsin.state.directory import State
from tocsin.state.incidents import Entry
from tocsin.stored import Stored

_RETRAINED = "retrained on verdicts"
_WINDOW_HOURS = 2
_SAMPLE_PER_INCIDENT = 20  # Flows.


class Adaptation:
    """Retraining, drift and active learning, on a snapshot of the active model and traffic."""

    def __init__(self, state: State, home: Sequence[Prefix] = (), threads: int = 1) -> None:
        self._state, self._threads, self._name = state, threads, state.models.active
        self._model = state.models.load(self._name) if self._name else Model({}, {})
        flows = self._model.flows
        self._champion = self._model.classifier if flows and flows.raises_incidents else None
        self._traffic = StoredTraffic(state, flows.view_name if flows else "context", home)

    def retrain(self) -> str:
        """Promote a challenger or an earlier model if it is better, and say what was decided."""
        verdicts = self._state.verdicts.standing()
        max_fpr = base_classifier(self._champion).max_fpr if self._champion else Training.max_fpr
        training = Training(max_fpr=max_fpr, threads=self._threads)
        if not any(self._champion or it.is_attack for it in verdicts):
            return "Kept: no verdict has anything to teach yet. See `tocsin model ask`."
        pool = self._pool()
        classifiers = {name: model.classifier for name, model in pool.items()}
        decision = policy.review(self._champion, classifiers, self._labelled_rows, training)
        if decision.challenger:
            parts, note = self._parts(decision.challenger), _RETRAINED
        elif decision.recalled:
            earlier = pool[decision.recalled].parts
            parts = {
                name: earlier[name] for name in (CLASSIFIER, FLOWS, REFERENCE) if name in earlier
            }
            note = f"{_RETRAINED}: the classifier of {decision.recalled} again"
        else:
            return decision.reason
        why = f"after {counted(len(verdicts), 'verdict')}, {decision.reason}"
        return promote_successor(self._state, self._name, parts, note, why)

    def drift(self) -> dict[str, Any]:
        """Compare the last hours with the model's training, or else with the hours before."""
        rows, meanings = self._traffic.recent, self._traffic.view.meanings
        is_latest = hour.rank("dense", descending=True) <= _WINDOW_HOURS
        now, earlier = (
            stratified_sample(rows.filter(is_latest)),
            stratified_sample(rows.filter(~is_latest)),
        )
        reference, before = self._model.parts.get(REFERENCE), "the model's training"
        # A refreshed baseline has left its training behind, unless it has a classifier at work.
        is_outdated = self._champion is None and "follows" in self._model.provenance
        if (is_outdated or reference is None) and earlier.height > 1:
            reference = Reference.of(earlier.select(*meanings), self._champion)
            before = "the hours before"
        drift = compare(reference, now) if isinstance(reference, Reference) else None
        said = list(drift_wording.describe_drift(drift, "flows", before, meanings)) if drift else []
        sentences = [*(said or [drift_wording.TOO_FEW]), *self._error_rate_sentences(now)]
        if drifting := bool(drift and drift.drifting):
            sentences.append("`tocsin model ask` lists the incidents whose verdicts teach most.")
        return {"updated": time.time(), "drifting": drifting, "sentences": sentences}

    def questions(self, count: int) -> list[Entry]:
        """Unreviewed incidents of the last day, the most instructive first."""
        reviewed = [verdict.incident for verdict in self._state.verdicts.standing()]
        rows = self._traffic.attributed.filter(~pl.col("incident").is_in(reviewed))
        rows = stratified_sample(rows, _SAMPLE_PER_INCIDENT, by="incident")
        if rows.is_empty():
            return []
        features = rows.select(*self._traffic.view.meanings)
        encoding = self._champion.encoding if self._champion else Encoding.fit(features)
        matrix = encoding.matrix(features)
        scores = margins(self._champion, matrix) if self._champion else np.zeros(len(matrix))
        known = np.vstack([matrix[:0], *map(encoding.matrix, self._reviewed_flows)])
        scale = scaling(encoding, matrix)
        chosen = select_for_labelling(scale, matrix, scores, known, _SAMPLE_PER_INCIDENT * count)
        ids = rows["incident"].gather(chosen).unique(maintain_order=True).head(count)
        return [self._state.incidents[incident] for incident in ids]

    @cached_property
    def _labelled_rows(self) -> policy.LabelledRows:
        return self._traffic.labelled_rows(self._champion)

    @cached_property
    def _reviewed_flows(self) -> list[pl.DataFrame]:
        return [rows for rows in self._traffic.reviewed_flows() if rows.height]

    def _error_rate_sentences(self, now: pl.DataFrame) -> list[str]:
        """Each incident counts as one label, predicted by its flows' median margin."""
        if (champion := self._champion) is None or now.is_empty():
            return []
        scores = [
            np.median(margins(champion, champion.encoding.matrix(it)))
            for it in self._reviewed_flows
        ]
        truths = [rows["type"][0] != BENIGN for rows in self._reviewed_flows]
        latest = margins(champion, champion.encoding.matrix(now))
        return list(
            drift_wording.describe_error_rate(np.array(scores), np.array(truths, bool), latest)
        )

    def _pool(self) -> dict[str, Model]:
        """The latest models that have served, but none that the user rolled back."""
        history = self._state.models.history()
        refused = {self._name, *(it.model for it in history if it.undone)}
        names = dict.fromkeys(it.model for it in reversed(history) if it.model not in refused)
        models = {name: self._state.models.load(name) for name in list(names)[: policy.POOL_SIZE]}
        return {
            name: model
            for name, model in models.items()
            if model.flows
            and model.flows.raises_incidents
            and model.flows.view_name == self._traffic.view_name
        }

    def _parts(self, classifier: Classifier) -> dict[str, Stored]:
        worst = worst_by_hour(classifier, self._traffic.unflagged.filter(is_held_out))
        flows = FlowModel(
            self._traffic.view_name,
            benign_quantiles(classifier, self._labelled_rows.where(~policy.is_attack).rows),
            TailCalibrator.fit(worst["score"].to_numpy(), CLEANED),
        )
        return {
            CLASSIFIER: replace(classifier, labelling=classifier.labelling or Labelling("label")),
            FLOWS: flows,
            REFERENCE: Reference.of(stratified_sample(self._traffic.recent), classifier),
        }


def promote_successor(
    state: State, name: str | None, parts: dict[str, Stored], note: str, why: str
) -> str:
    """Promote model `name` with some parts replaced, unless it has been replaced meanwhile."""
    earlier = state.models.load(name).parts if name else {}
    model = Model.made_now(earlier | parts, follows=name or "none")
    with state.database.transaction():
        if state.models.active != name:
            return "Kept: the active model was changed meanwhile."
        state.models.promote(successor := state.models.add(model, note), why)
    return f"Promoted model {successor}: {why}."
