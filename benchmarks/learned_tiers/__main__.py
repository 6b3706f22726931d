"""Run as: python -m benchmarks.learned_tiers DATA_DIR [--only STUDY...] [--plot FILE.svg]"""

import argparse
from collections.abc import Callable
from pathlib import Path

from benchmarks.learned_tiers import poisoning, quiet, tiers, transfer
from benchmarks.learned_tiers.cases import Corpus
from tocsin.outputs.study_report import ReportTable, as_text


def main() -> None:
    def budget(corpus: Corpus) -> ReportTable:
        alarms = quiet.false_alarms(corpus)
        if arguments.plot:
            quiet.draw_budget(alarms, arguments.plot)
        return quiet.budget_table(alarms)

    studies: dict[str, Callable[[Corpus], ReportTable]] = {
        "halves": quiet.second_halves,
        "budget": budget,
        "poisoning": poisoning.recall_table,
        "captures": transfer.across_captures,
        "kdd": transfer.from_kdd,
        "tiers": tiers.tier_table,
    }
    parser = argparse.ArgumentParser(description="Measure the learned tiers on real traffic.")
    parser.add_argument("data", type=Path, help="holds cases/cases.tsv and tables/")
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    parser.add_argument("--plot", type=Path, help="an SVG file for the budget's plot")
    arguments = parser.parse_args()
    corpus = Corpus(arguments.data)
    for name in arguments.only:
        print(as_text([studies[name](corpus)]), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
