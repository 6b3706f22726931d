"""What each way of learning adds, on the later half of every benign case and half the infections.

The earlier halves are the site's past: a baseline is learned from them, and ten verdicts are given
on them and on the other infections.
"""

from types import SimpleNamespace

import polars as pl

from benchmarks.verdict import measuring, validation
from tocsin.detectors.channels import history
from tocsin.detectors.channels.detector import SCORECARD
from tocsin.features.summary_store import summarise_batches
from tocsin.records.batch import concat_batches
from tocsin.records.events.host_name import HOST_NAME
from tocsin.verdict.feedback import tuning_from_verdicts
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Tuning

VERDICTS = 10


def halves(batch):
    """Names that were looked up in the first half are still known in the second."""
    middle = batch.flows["start"].median()

    def part(is_late):
        def kept(frame):
            return frame.filter(
                (pl.col("start" if "start" in frame else "time") > middle) == is_late
            )

        return batch.map(kept).with_events({HOST_NAME: batch[HOST_NAME]})

    return part(False), part(True)


def table(cases, batches, weights_of):
    """Each step's name, the infections that it finds, and the benign cases that it flags."""
    benign = [it for it in cases if it.kind == "benign" and batches[it.name].flows.height]
    infections = [it for it in cases if it.kind == "malware"]
    cut = {it.name: halves(batches[it.name]) for it in benign}
    with summarise_batches(
        measuring.SUMMARIES, [concat_batches(early for early, _ in cut.values())], 1
    ) as store:
        baseline = SimpleNamespace(familiar=history.learn(store, []))

    def measured(half, some):
        parts = [(it, cut[it.name][half]) for it in benign] + [
            (it, batches[it.name]) for it in some
        ]
        return measuring.together(measuring.labelled(*it, ["everything"]) for it in parts)

    past, present = measured(0, infections[::2]), measured(1, infections[1::2])
    informed = history.with_history(present, baseline)
    verdicts = _verdicts(validation.held_out(past, weights_of))
    lessons = {
        id(it): tuning_from_verdicts(Tuning(it), SCORECARD, verdicts).weights
        for it in weights_of.values()
    }
    priors = validation.calibrated(past, SCORECARD.priors)
    steps = {
        "priors alone": validation.scored(present, priors),
        "fitted weights": validation.held_out(present, weights_of),
        "with a baseline": validation.held_out(informed, weights_of),
        "with ten verdicts": validation.held_out(
            informed, {case: lessons[id(it)] for case, it in weights_of.items()}
        ),
    }
    for name, rows in steps.items():
        found = rows.filter(pl.col(LOG_ODDS) >= 0, "is_bad", kind="malware")["case"].n_unique()
        flagged, told = (rows.filter(pl.col(LOG_ODDS) >= it, kind="benign") for it in (0, -2))
        yield (
            f"{name}: found {found} of {len(infections[1::2])}; flagged "
            f"{flagged['case'].n_unique()} of {len(benign)}; {told.height} benign channels told"
        )


def _verdicts(rows):
    """On the cases' worst channels that lie nearest the threshold, as an analyst is asked."""
    known = rows.filter((pl.col("kind") == "benign") | pl.col("remote").is_not_null())
    worst = known.sort(-pl.col(LOG_ODDS), "case").unique("case", keep="first", maintain_order=True)
    asked = worst.sort(pl.col(LOG_ODDS).abs(), "case").head(VERDICTS)
    return [
        (
            SimpleNamespace(id=row["case"], signals={it: row[it] for it in validation.NAMES}),
            row["kind"] == "malware",
        )
        for row in asked.iter_rows(named=True)
    ]
