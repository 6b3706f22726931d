"""The scorecards' signals and options as tables, for whoever tunes them."""

from collections.abc import Iterator
from string import Formatter

from tocsin.detectors.catalogue import options, scorecards
from tocsin.errors import TocsinError
from tocsin.outputs.study_report import ReportTable
from tocsin.verdict.scorecard import Scorecard
from tocsin.verdict.tuning import Tuning


def signal_tables(name: str | None, tuning: Tuning) -> Iterator[ReportTable]:
    """The weights and options under one name, such as `scan`, or under every name."""
    cards, settable = scorecards(), options()
    names = sorted({*cards, *(option.partition(".")[0] for option in settable)})
    if name and name not in names:
        raise TocsinError(f'There is no scorecard "{name}". Choose from {", ".join(names)}.')
    for chosen in [name] if name else names:
        if chosen in cards:
            yield _weights(cards[chosen], tuning)
        rows = [
            (it.name, f"{tuning[it]:,}", it.meaning)
            for _, it in sorted(settable.items())
            if it.name.startswith(f"{chosen}.")
        ]
        if rows:
            yield ReportTable(f"Options of {chosen}", ("Option", "Value", "Meaning"), rows, words=3)


def _weights(card: Scorecard, tuning: Tuning) -> ReportTable:
    reasons = ["before any signal", *(_without_values(it.sentence) for it in card.signals)]
    weights = card.weights(tuning).items()
    rows = [(name, f"{it:+g}", why) for (name, it), why in zip(weights, reasons, strict=True)]
    return ReportTable(f"Weights of {card.name}", ("Signal", "Log-odds", "Reason"), rows, words=3)


def _without_values(sentence: str) -> str:
    """With N for each measurement that it names."""
    return "".join(text + "N" * bool(field) for text, field, *_ in Formatter().parse(sentence))
