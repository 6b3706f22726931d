"""Training on traffic: a baseline of the site, and a classifier of its flows."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce

import numpy as np
import polars as pl

from tocsin.adaptation.correction import fit_correction
from tocsin.detectors.behaviours import behaviours
from tocsin.errors import TocsinError, require_extra
from tocsin.features import columns
from tocsin.features.flow_view import IDENTITY, ORDER, FlowView
from tocsin.features.labels import BENIGN, Labelling
from tocsin.features.site import SITE_SUMMARIES, Site, survey
from tocsin.features.summary import HOUR, Shard, Store, gather
from tocsin.features.summary_store import LocalStore
from tocsin.learning.budget import CLEANED, TailCalibrator
from tocsin.learning.calibration import hold_out
from tocsin.learning.classifier import Classifier
from tocsin.learning.flow_model import VIEWS, FlowModel, benign_quantiles, worst_by_hour
from tocsin.learning.model import BASELINE, CLASSIFIER, FLOWS, Model
from tocsin.learning.scorers.reference import REFERENCE, Reference
from tocsin.learning.training import MIN_BENIGN_ROWS, Training, fit
from tocsin.records.batch import Batch
from tocsin.runtime.baseline_learning import learn
from tocsin.runtime.pipeline import Pipeline
from tocsin.stored import Flags, Stored
from tocsin.triage.settings import Settings

_MAX_PER_HOST_HOUR = 1_000  # Flows of one host and type, so that no host drowns out the others.
_MAX_PER_TYPE = 100_000
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.25, 0.5
_MIN_UNITS = 8

_type, _hour = pl.col("type"), pl.col("minute") // HOUR


@dataclass(frozen=True)
class TrafficTraining:
    training: Training = field(default_factory=Training)
    settings: Settings = field(default_factory=Settings)
    labelling: Labelling = field(default_factory=lambda: Labelling("label"))
    needs_labels: bool = False
    sequences: bool = False  # Adds the LSTM.
    start: Model | None = None  # Its classifier is adapted, in place of a new one.

    def __post_init__(self) -> None:
        if self.sequences:
            require_extra("torch", "deep", "--sequences")

    @property
    def view_name(self) -> str:
        if self.start and self.start.flows:
            return self.start.flows.view_name
        return "sequences" if self.sequences else "context"


def train_on_traffic(batches: Iterable[Batch], how: TrafficTraining) -> dict[str, Stored]:
    """The parts of a model. Without labelled attacks, what no behaviour flags counts as benign."""
    view = VIEWS[how.view_name]
    kept = replace(view.summary, rows=_Labelled(view, how.labelling))
    with (
        LocalStore([*SITE_SUMMARIES, kept]) as everything,
        LocalStore(Pipeline(behaviours()).summaries) as without_attacks,
    ):
        found: set[str] = set()
        for batch in batches:
            types = how.labelling.types(batch.flows)
            found.update(types.drop_nulls().unique())
            everything.add(batch)
            is_attack = (types != BENIGN).fill_null(False)
            without_attacks.add(replace(batch, flows=batch.flows.filter(~is_attack)))
        site = survey(everything, how.settings.home, how.settings.tuning)
        _check_labels(found, site, how)
        baseline, flagged = learn(without_attacks, site, how.settings)
        flows = _Flows(everything, view, site, bool(found - {BENIGN}), flagged)
        return {BASELINE: baseline, **_classifier_parts(flows, how)}


@dataclass(frozen=True)
class _Labelled:
    """A view's rows, with the `type` of each flow."""

    view: FlowView
    labelling: Labelling

    def __call__(self, batch: Batch) -> pl.LazyFrame:
        rows = self.view.summary.rows(batch).collect()
        types = self.labelling.types(batch.flows)
        return rows.with_columns(batch.flows["server_name"], type=types).lazy()


def _check_labels(found: set[str], site: Site, how: TrafficTraining) -> None:
    if not site.flows:
        raise TocsinError("The input has no flows to learn from.")
    if found and BENIGN not in found:
        raise TocsinError(
            f"No label means benign: the flows have {columns.listed(sorted(found))}. "
            "Add benign traffic, or name its label with --benign."
        )
    if how.needs_labels and not found:
        raise TocsinError("No flow has a label in the column that --label names.")
    if how.sequences and not found - {BENIGN}:
        raise TocsinError("--sequences needs flows that are labelled as attacks.")


@dataclass(frozen=True)
class _Flows:
    store: Store
    view: FlowView
    site: Site
    has_attacks: bool  # Labelled ones. Without them, no label is used.
    flagged: pl.Expr  # True for the flows that a behaviour flags.

    def with_features(self, rows: pl.LazyFrame) -> pl.DataFrame:
        """A flow whose `type` is null is context for the others, and no example."""
        types = _type if self.has_attacks else pl.when(~self.flagged).then(pl.lit(BENIGN))
        typed = rows.with_columns(type=types).drop("server_name")
        return self.view.add_features(typed.collect(), self.site.home)

    def sample(self, seed: int) -> pl.DataFrame:
        """Training rows, drawn by a hash of their content so that input order does not matter."""

        def capped(rows: pl.DataFrame, limit: int, *keys: pl.Expr | str) -> pl.DataFrame:
            ordered = rows.sort("draw", *ORDER, "type")
            return ordered.filter(pl.int_range(pl.len()).over("type", *keys) < limit)

        def draw(shard: Shard) -> pl.DataFrame:
            rows = self.with_features(shard.unmerged(self.view.summary)).drop_nulls("type")
            rows = rows.with_columns(draw=pl.struct(IDENTITY).hash(seed))
            return capped(rows, _MAX_PER_HOST_HOUR, "src_ip", _hour)

        def join(kept: pl.DataFrame | None, more: pl.DataFrame) -> pl.DataFrame:
            return capped(more if kept is None else kept.vstack(more), _MAX_PER_TYPE)

        parts = iter(self.store.map(draw))
        return reduce(join, parts, join(None, next(parts)))

    def worst_hours(self, classifier: Classifier, held_out: pl.DataFrame) -> pl.DataFrame:
        """The hours to calibrate on, in full: the sample may have missed the worst flow.

        They are the held-out ones, and those that have no label at all, which at a site with few
        labels are the only ones to show how varied its traffic is.
        """
        hours = held_out.select("src_ip", hour=_hour, is_held_out=True).unique()

        def worst(shard: Shard) -> pl.LazyFrame:
            flows = self.with_features(shard.unmerged(self.view.summary))
            flows = flows.with_columns(hour=_hour).join(hours, on=["src_ip", "hour"], how="left")
            unlabelled = _type.is_null().all().over("src_ip", "hour") & self.has_attacks
            parts = {
                True: flows.filter(pl.col("is_held_out"), _type == BENIGN),
                False: flows.filter(unlabelled),
            }
            return pl.concat(
                worst_by_hour(classifier, part).with_columns(is_benign=is_benign).lazy()
                for is_benign, part in parts.items()
            )

        return gather(self.store, worst)


def _classifier_parts(flows: _Flows, how: TrafficTraining) -> dict[str, Stored]:
    rows, has_attacks = flows.sample(how.training.seed), flows.has_attacks
    if not has_attacks and rows.height < MIN_BENIGN_ROWS:
        raise TocsinError(
            f"Training needs at least {MIN_BENIGN_ROWS} benign flows. Of the input's "
            f"{flows.site.flows:,}, {rows.height} are left without the attacks that `detect` finds."
        )
    held_out = _held_out(rows, how.training)
    features = rows.select(*VIEWS["context"].meanings)
    if how.start:
        classifier = fit_correction(
            how.start.classifier, rows, rows["type"], held_out, how.training
        )
    else:
        classifier = fit(features, rows["type"] if has_attacks else None, how.training, held_out)
    if how.sequences:
        from tocsin.learning.lstm_cascade import with_lstm_cascade

        classifier = with_lstm_cascade(classifier, rows, held_out, how.training)
    worst = flows.worst_hours(classifier, rows.filter(held_out))
    model = FlowModel(
        how.view_name,
        benign_quantiles(classifier, rows.filter(_type == BENIGN)),
        TailCalibrator.fit(worst["score"].to_numpy(), CLEANED, worst["is_benign"].to_numpy()),
        # A flow that is merely unusual is no incident: hours of hosts are judged for that.
        raises_incidents=has_attacks
        or how.training.method is not None
        or bool(classifier.labelling),
    )
    labelling = how.labelling if has_attacks else classifier.labelling
    classifier = replace(classifier, labelling=labelling)
    return {CLASSIFIER: classifier, FLOWS: model, REFERENCE: Reference.of(rows, classifier)}


def _held_out(rows: pl.DataFrame, training: Training) -> Flags:
    """Benign flows to calibrate on: of whole hosts if there are enough, else of whole periods."""
    benign = _away_from_attacks(rows)
    min_rows, max_rows = (share * benign.sum() for share in (_HELD_OUT_SHARE, _MAX_HELD_OUT))
    for unit in (pl.col("src_ip"), _hour, pl.col("minute")):
        ranks = rows.filter(benign).select(unit.rank("dense") - 1).to_series().to_numpy()
        sizes, total = np.bincount(ranks), 0
        chosen: list[int] = []
        for candidate in np.random.default_rng(training.seed).permutation(len(sizes)):
            # Enough flows, but also enough units: a few busy hosts are not all that is benign.
            wanted = total < min_rows or len(chosen) < _HELD_OUT_SHARE * len(sizes)
            if wanted and total + sizes[candidate] <= max_rows:
                chosen.append(candidate)
                total += sizes[candidate]
        if len(sizes) >= _MIN_UNITS and total >= min_rows:
            held_out = np.zeros(len(benign), bool)
            held_out[benign] = np.isin(ranks, chosen)
            return held_out
    return hold_out(benign, training.max_fpr, training.seed)


def _away_from_attacks(rows: pl.DataFrame) -> Flags:
    """Benign flows but those of a host's hours with attacks, unless that leaves under half.

    Such flows share the attack's context. Held out, they would score as attacks and lift the
    threshold over real ones. Learned from, they teach that the context alone is not enough.
    """
    is_benign = _type == BENIGN
    away, benign = rows.select(away=is_benign.all().over("src_ip", _hour), benign=is_benign)
    return (away if 2 * away.sum() >= benign.sum() else benign).to_numpy()
