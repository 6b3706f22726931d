"""Runs the policy and its competitors on one stream, and reports metrics, tables and a plot."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import numpy as np

from tocsin.adaptation.drift import WINDOW_ROWS, alarms
from tocsin.adaptation.drift_detectors import change_points
from tocsin.errors import TocsinError, require_extra
from tocsin.lab.journal import Journal, Result, fingerprint
from tocsin.lab.streams.competitors import COMPETITORS, FROM_RIVER, EncodedStream, Frozen
from tocsin.lab.streams.replay import (
    AdaptiveLearner,
    LabellingTerms,
    ReplayResult,
    load_libraries,
    replay,
)
from tocsin.lab.streams.stream import LabelledStream
from tocsin.learning.classifier import Classifier
from tocsin.learning.metrics import rates
from tocsin.learning.training import Training
from tocsin.outputs.study_report import ReportChart, ReportTable
from tocsin.records.wording import counted, listed
from tocsin.stored import Flags

POLICY = "tocsin"
_PERIODS = 30
_LAST_SHARE = 0.25  # Of the scored rows: how a learner ends up.


def chosen_competitors(names: Sequence[str]) -> list[str]:
    """The named competitors, or by default all whose libraries are installed."""
    if unknown := [name for name in names if name not in (*COMPETITORS, POLICY)]:
        raise TocsinError(
            f'There is no learner "{unknown[0]}". Try one of: {", ".join(COMPETITORS)}.'
        )
    if not FROM_RIVER.keys().isdisjoint(names):
        require_extra("river", "stream", "A learner from River")
    if not names and find_spec("river") is None:
        logging.getLogger(__name__).info("River's learners are left out: they need `stream`.")
        names = [name for name in COMPETITORS if name not in FROM_RIVER]
    return [name for name in COMPETITORS if name in names or not names]


@dataclass(frozen=True)
class Study:
    stream: LabelledStream
    terms: LabellingTerms
    seed: int
    journal: Journal
    start: Classifier | None = None  # By default, one is trained on the warm-up's labels.

    def run(self, competitors: Sequence[str], shuffles: int = 0) -> Result:
        training = Training(seed=self.seed, threads=1)
        load_libraries()
        policy = AdaptiveLearner(self.stream, self.terms, training)
        learners = {POLICY: self._figures(policy.run(self.start))}
        encoded = EncodedStream(self.stream, self._first, policy.founder, self.seed)
        learners |= {name: self._competitor(name, encoded, policy) for name in competitors}
        shuffled = (self.stream.shuffled(self.seed + it) for it in range(shuffles))
        return {
            "rows": len(self.stream),
            "warm_up_rows": self._first,
            "labels": len(policy.asked),
            "delay": self.terms.delay,
            "period_ends": [self._first + end for end in self._bounds[1:]],
            "learners": learners,
            "promotions": [{"row": row, "from_pool": pool} for row, pool in policy.promotions],
            "alarms": self._alarms(policy.founder, self.stream),
            "alarms_with_labels": self._alarms_with_labels(encoded, policy),
            "alarms_when_shuffled": [len(self._alarms(policy.founder, it)) for it in shuffled],
        }

    @property
    def _first(self) -> int:
        return self.terms.first_scored(self.stream)

    @property
    def _bounds(self) -> list[int]:
        return list(map(int, np.linspace(0, len(self.stream) - self._first, _PERIODS + 1)))

    def _competitor(self, name: str, encoded: EncodedStream, policy: AdaptiveLearner) -> Result:
        def run() -> Result:
            blocks = list(self.terms.blocks(self.stream))
            return self._figures(replay(COMPETITORS[name](encoded), blocks, policy.arrivals))

        if name not in FROM_RIVER:
            return run()
        labels = hashlib.sha256(np.concatenate(policy.arrivals).tobytes()).hexdigest()
        table = self.stream.rows.with_columns(self.stream.types.alias(" type"))
        inputs = fingerprint(table), labels, self.terms, self.seed, version("river")
        return self.journal.result(f"Running {name}.", inputs, run)

    def _figures(self, run: ReplayResult) -> Result:
        measure = partial(self._rates, run.flagged)
        periods = [measure(slice(*bounds)) for bounds in pairwise(self._bounds)]
        return {
            "aut": area_under_time([period["f1"] for period in periods]),
            "overall": measure(slice(None)),
            "last": measure(slice(int((1 - _LAST_SHARE) * len(run.flagged)), None)),
            "periods": periods,
            "cpu_seconds": run.seconds,
        }

    def _rates(self, flagged: Flags, rows: slice) -> Result:
        known = self.stream.has_label[self._first :][rows]
        found = rates(self.stream.is_attack[self._first :][rows][known], flagged[rows][known])
        if found["recall"] is None:  # F1 would be 0 for a single false alarm, however rare.
            found["f1"] = None
        return {name: found[name] for name in ("f1", "fpr", "recall")}

    def _alarms(self, classifier: Classifier, stream: LabelledStream) -> list[Result]:
        window = min(WINDOW_ROWS, len(stream) // 10 + 1)
        return [
            {"row": row, "strange": it.strange, "moved": [move.feature for move in it.moves]}
            for row, it in alarms(classifier, stream.rows, self._first, window)
        ]

    def _alarms_with_labels(
        self, encoded: EncodedStream, policy: AdaptiveLearner
    ) -> dict[str, list[int]]:
        """On the frozen model's mistakes, at the rows whose labels were drawn at random."""
        answers = policy.answers(len(self.stream))
        answers = answers[answers["at_random"] & (answers["place"] >= self._first)]
        wrong = Frozen(encoded).flag(answers["place"]) != self.stream.is_attack[answers["place"]]
        return {name: answers["due"][at].tolist() for name, at in change_points(wrong).items()}


def area_under_time(values: Sequence[float | None]) -> float | None:
    """Area Under Time (AUT), from 0 to 1. A period without attacks has no F1, and is skipped."""
    known = [value for value in values if value is not None]
    return float(np.trapezoid(known) / (len(known) - 1)) if len(known) > 1 else None


def tables(result: Result) -> list[ReportTable]:
    def row(name: str, it: Result) -> list[str]:
        shares = (it[part][rate] for part in ("overall", "last") for rate in ("fpr", "recall"))
        return [name, *map(_figure, (it["aut"], *shares)), f"{it['cpu_seconds']:.2f}"]

    def places(rows: list[int]) -> list[str]:
        return [f"{len(rows):,}", listed([f"{row:,}" for row in rows], 6)]

    events = {
        "Drift, without labels": [it["row"] for it in result["alarms"]],
        **{f"Drift, by {name}": rows for name, rows in result["alarms_with_labels"].items()},
        "Promotions": [it["row"] for it in result["promotions"]],
        "Of those, from the pool": [it["row"] for it in result["promotions"] if it["from_pool"]],
    }
    shuffled = result["alarms_when_shuffled"]
    control = f"{counted(len(shuffled), 'shuffle')} raised {counted(sum(shuffled), 'alarm')}."
    return [
        ReportTable(
            f"{result['rows']:,} rows, with {result['labels']:,} labels, {result['delay']:,} late",
            ("Learner", "AUT", "FPR", "Recall", "Last FPR", "Last recall", "CPU s"),
            [row(*entry) for entry in result["learners"].items()],
            f"The first {result['warm_up_rows']:,} rows are not scored. AUT is the area under F1 "
            f"over {_PERIODS} periods. Last is the final {_LAST_SHARE:.0%} of the scored rows.",
        ),
        ReportTable(
            "What Tocsin noticed and did",
            ("Event", "Times", "At row"),
            [[name, *places(rows)] for name, rows in events.items()],
            control if shuffled else "",
            words=3,
        ),
    ]


def decay(result: Result) -> ReportChart:
    from tocsin.outputs import charts

    with charts.figure(9, 7) as drawn:
        plots = drawn.subplots(3, sharex=True)
        for plot, rate in zip(plots, ("f1", "fpr", "recall"), strict=True):
            for name, it in result["learners"].items():
                values = np.array([period[rate] for period in it["periods"]], float)
                width = 2.5 if name == POLICY else 1
                plot.plot(result["period_ends"], values, label=name, linewidth=width)
            plot.vlines([it["row"] for it in result["alarms"]], *plot.get_ylim(), "0.85", zorder=0)
            plot.set_ylabel(rate.capitalize() if rate == "recall" else rate.upper())
        plots[-1].set_xlabel("Row")
        charts.legend(drawn)
        return ReportChart(
            "Decay", charts.svg(drawn), "Grey lines are drift alarms raised without labels."
        )


def _figure(value: Any) -> str:
    return "-" if value is None else f"{value:.4f}"
