"""Write the manual's page of kinds, signals, weights and options from the code.

python -m benchmarks.signal_tables
"""

import argparse
from collections.abc import Iterable, Iterator
from pathlib import Path
from string import Formatter

from tocsin.detectors.catalogue import options, scorecards
from tocsin.kinds import declared
from tocsin.verdict.scorecard import Scorecard
from tocsin.verdict.tuning import Option, Tuning

PAGE = Path(__file__).parents[1] / "docs" / "signals.md"
_INTRODUCTION = """\
# Signals, weights and options

`python -m benchmarks.signal_tables` writes this page from the code. [Detectors](detectors.md) says
how a verdict is reached, and how the settings file changes it.

A signal adds up to its weight, in log-odds, and a negative weight is a reason to trust. A weight's
name is `scorecard.signal`, such as `scan.monitor`. N stands for a measurement.
"""


def page() -> str:
    cards, unlisted = scorecards(), dict(options())
    sections = [_INTRODUCTION]
    for name, card in sorted(cards.items()):
        own = [unlisted.pop(it) for it in sorted(unlisted) if it.startswith(f"{name}.")]
        sections += [f"## `{name}`\n", _signals(card), *([_options(own)] if own else [])]
    others = [unlisted[name] for name in sorted(unlisted)]
    return "\n".join([*sections, "## Other options\n", _options(others), "## Kinds\n", _kinds()])


def _signals(card: Scorecard) -> str:
    weights = card.weights(Tuning())
    reasons = {"bias": "before any signal"} | {it.name: _plain(it.sentence) for it in card.signals}
    rows = ((f"`{it}`", f"{weights[f'{card.name}.{it}']:+g}", why) for it, why in reasons.items())
    return _table(("Signal", "Weight", "Reason"), rows)


def _options(chosen: Iterable[Option]) -> str:
    rows = ((f"`{it.name}`", f"{it.default:,}", it.meaning) for it in chosen)
    return _table(("Option", "Default", "Meaning"), rows)


def _kinds() -> str:
    def rows() -> Iterator[tuple[str, ...]]:
        for name, kind in sorted(declared().items()):
            absorbed = ", ".join(f"`{other}`" for other in sorted(kind.absorbs))
            yield f"`{name}`", kind.tactic or "", "yes" * kind.is_urgent, absorbed

    return _table(("Kind", "ATT&CK tactic", "Urgent in the sensor", "Absorbs"), rows())


def _plain(sentence: str) -> str:
    return "".join(text + "N" * bool(field) for text, field, *_ in Formatter().parse(sentence))


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(
        "| " + " | ".join(it.replace("|", r"\|") for it in row) + " |\n" for row in lines
    )


if __name__ == "__main__":
    argparse.ArgumentParser(description=__doc__).parse_args()
    PAGE.write_text(page(), encoding="utf-8")
