"""The study's results as tables, with a column for each defence."""

from collections.abc import Iterable
from typing import Any

from tocsin.lab.robustness.study import WHITE_BOX, Threat
from tocsin.outputs.study_report import ReportCell, ReportTable

_CLEAN = {"accuracy": "Accuracy", "recall": "Recall", "fpr": "False-positive rate"}
_POISONS = {
    "clean": "Right labels",
    "flipped": "Some attacks labelled benign",
    "trigger": "With the trigger, right labels",
    "backdoor": "With the trigger, after a backdoor",
}


def tables(results: dict[str, Any], threat: Threat) -> list[ReportTable]:
    header, runs = ("", *results), list(results.values())
    clean = [_row(words, (run[name] for run in runs)) for name, words in _CLEAN.items()]
    searches = dict.fromkeys(name for run in runs for name in run["evasion"])
    evasion = [
        _row(
            f"{'White' if name in WHITE_BOX else 'Black'} box: {name}",
            (run["evasion"].get(name) for run in runs),
        )
        for name in searches
    ]
    left = [
        _row("Unchanged", (run["found"] / run["targets"] for run in runs)),
        _row("After every search", (run["still_found"] / run["targets"] for run in runs)),
    ]
    padding, packets, delay = threat.bounds
    rules = (
        f"Of the attacks that each model finds, those that pass after up to {padding:,} bytes, "
        f"{packets:,} packets and {delay:g} s are added. A black-box search has "
        f"{threat.tries:,} tries for each."
    )
    found = [
        ReportTable("Unchanged test rows", header, clean),
        ReportTable("Evasion", header, evasion, rules),
        ReportTable(f"Recall on the {runs[0]['targets']:,} attacks that were tried", header, left),
    ]
    if threat.poison:
        rows = [_row(words, (r["poisoning"][it] for r in runs)) for it, words in _POISONS.items()]
        heading = f"Recall with up to {100 * threat.poison:g}% of the training rows poisoned"
        found.append(ReportTable(heading, header, rows))
    return found


def _row(words: str, shares: Iterable[float | None]) -> list[str | ReportCell]:
    return [
        words,
        *("-" if share is None else ReportCell(f"{share:.1%}", share) for share in shares),
    ]
