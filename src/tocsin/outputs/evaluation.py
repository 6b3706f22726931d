"""Training and evaluation, in words and small tables."""

from collections.abc import Iterator

from tocsin.features.labels import BENIGN
from tocsin.learning.baseline import Baseline
from tocsin.learning.classifier import Classifier
from tocsin.learning.flow_model import FlowModel
from tocsin.learning.metrics import Evaluation
from tocsin.learning.model import CLASSIFIER, Model
from tocsin.outputs.text import printable
from tocsin.records.wording import counted, duration_text

_MAX_CLASSES = 50


def training_lines(model: Model) -> Iterator[str]:
    if model.baseline:
        yield from _baseline_lines(model.baseline)
    if CLASSIFIER not in model.parts:
        return
    if model.flows and model.flows.rarity:
        yield from _flow_lines(model.classifier, model.flows)
        return
    yield from _table_lines(model.classifier)
    if model.flows:
        yield "All its features can be computed from flows, so it also runs on traffic."


def _baseline_lines(baseline: Baseline) -> Iterator[str]:
    period = duration_text(baseline.observed_seconds)
    if baseline.usual:
        hosts = counted(len(baseline.usual.levels.hours), "host")
        yield f"Learned what is usual for {hosts}, from {period} of traffic."
    else:
        yield f"Too few hosts were active in {period} of traffic to learn what is usual for them."
    if baseline.left_out:
        findings = counted(baseline.left_out, "finding")
        yield f"Left out the traffic of {findings}. `tocsin detect` on this input shows them."
    if doubtful := [habit for habit in baseline.habits if habit.was_medium]:
        yield "These ran through most of that time, so will rank low. Check that each is harmless:"
        yield from (f"  {habit.summary}" for habit in doubtful)
    if baseline.administration:
        yield "These are now routine for their hosts and accounts. Check that each is harmless:"
        yield from (f"  {summary}" for summary in baseline.administration)


def _flow_lines(classifier: Classifier, flows: FlowModel) -> Iterator[str]:
    benign = classifier.trained_on[BENIGN]
    attacks = sum(classifier.trained_on.values()) - benign
    labelled = f"{benign:,} benign flows and {attacks:,} attacks"
    sample = labelled if classifier.labelling else f"{benign:,} flows, taken as benign"
    use = "" if flows.raises_incidents else ", for `tocsin score`"
    yield f"Trained {classifier.method} on {sample}{use}."
    yield from _promise(classifier, "flows")


def _promise(classifier: Classifier, rows: str) -> Iterator[str]:
    yield (
        f"It flags at most {100 * classifier.promised_fpr:.3g}% of benign {rows} like the "
        f"{len(classifier.calibration.scores):,} that were held out to calibrate it."
    )
    if classifier.recall is not None:
        tested = "the attacks that it learned from. There were too few to hold any out"
        if classifier.held_out_attacks:
            tested = f"{counted(classifier.held_out_attacks, 'held-out attack')}"
        yield f"At that threshold its recall is {classifier.recall:.3f}, on {tested}."


def _table_lines(classifier: Classifier) -> Iterator[str]:
    by_reason: dict[str, list[str]] = {}
    for column, reason in classifier.left_out.items():
        by_reason.setdefault(reason, []).append(column)
    if by_reason:
        groups = "; ".join(f"{', '.join(names)} ({why})" for why, names in by_reason.items())
        yield f"Left out {groups}. --keep COLUMN puts one back."
    benign = classifier.trained_on[BENIGN]
    if classifier.labelling is None:
        rows = f"{benign:,} rows, taken as benign since no label column was found"
    else:
        attacks = sum(classifier.trained_on.values()) - benign
        rows = f'{benign:,} benign rows and {attacks:,} attacks, by "{classifier.labelling.column}"'
    yield f"Trained {classifier.method} on {len(classifier.encoding.features)} features of {rows}."
    yield from _promise(classifier, "rows")


def evaluation_lines(result: Evaluation) -> Iterator[str]:
    counts = result["confusion"]
    benign, attacks = counts["fp"] + counts["tn"], counts["tp"] + counts["fn"]
    yield printable(f"{result['method']} on {benign:,} benign rows and {attacks:,} attacks")
    yield ""
    for name, field, remark in (
        ("Accuracy", "accuracy", f"one answer for all gets {result['majority_accuracy']:.4f}"),
        ("False-positive rate", "fpr", f"promised {result['promised_fpr']:.4f}"),
        ("Recall", "recall", f"{counts['fn']:,} attacks missed"),
        ("Recall, unseen types", "unseen_recall", f"{result['unseen_rows']:,} rows"),
        ("Precision", "precision", f"{counts['fp']:,} false alarms"),
        ("F1", "f1", ""),
        ("Macro-F1", "macro_f1", "of benign rows and attacks"),
        ("MCC", "mcc", ""),
        ("ROC AUC", "roc_auc", ""),
        ("PR-AUC", "pr_auc", ""),
        ("Recall at 1% FPR", "recall_at_fpr_0.01", "with the threshold set on these rows"),
    ):
        value = "-" if result[field] is None else f"{result[field]:.4f}"
        yield f"{name:<22}{value:>7}   {remark}".rstrip()
    yield ""
    yield f"{'Rows':>10}{'Flagged':>10}   Class"
    classes = list(result["per_class"].items())
    for name, entry in classes[:_MAX_CLASSES]:
        share = entry["flagged"] / entry["rows"]
        unseen = " (unseen)" if entry["unseen"] else ""
        yield f"{entry['rows']:>10,}{share:>10.1%}   {printable(name)}{unseen}"
    if len(classes) > _MAX_CLASSES:
        yield f"--format json lists {len(classes) - _MAX_CLASSES:,} more."
