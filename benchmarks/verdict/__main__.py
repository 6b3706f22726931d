"""Refit the weights of the channel scorecard, and print their validation.

python -m benchmarks.verdict DATA [--write] [--parts fit check] [--studies site teaching evasion]
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.verdict import evasion, measuring, site, teaching, validation
from benchmarks.verdict.corpus import cases as read_cases
from benchmarks.verdict.corpus import earlier_cases
from benchmarks.verdict.examples import examples
from tocsin import verdict

WEIGHTS = Path(verdict.__file__).with_name("weights.toml")


def write(weights, cases):
    counts = {kind: sum(it.kind == kind for it in cases) for kind in ("malware", "benign")}
    lines = [
        "# Fitted weights, in log-odds. A signal that is not here has its prior.",
        f"# From {counts['malware']} infections and {counts['benign']} benign cases, by"
        " `python -m benchmarks.verdict`.",
        "# docs/verdict.md is the model card, and docs/signals.md says what each signal is.",
        "",
        "[weights.channel]",
        *(f"{name.partition('.')[2]} = {weight}" for name, weight in weights.items()),
    ]
    WEIGHTS.write_text("\n".join(lines) + "\n", encoding="utf-8")


def at_scale(cases, batches, weights_of, weights):
    whole = site.Site(site.one_site(batches[it.name] for it in cases if it.kind == "benign"))
    loud = [it for it in whole.incidents(weights) if it.severity != "low"]
    print(f"One site of {whole.hosts} hosts: {len(loud)} incidents of medium or above")
    infections = [it for it in cases if it.kind == "malware"]
    ranks = np.array([whole.rank(it, batches[it.name], weights_of[it.name]) for it in infections])
    print(
        f"  the infected host is among the three riskiest in {(ranks <= 3).sum()} of {len(ranks)}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/corpus.tsv")
    parser.add_argument("--parts", nargs="+", choices=["fit", "check"], default=["fit"])
    parser.add_argument("--studies", nargs="+", choices=["site", "teaching", "evasion"], default=[])
    parser.add_argument("--write", action="store_true", help="replace the weights that ship")
    arguments = parser.parse_args()

    cases = read_cases(arguments.data, arguments.parts)
    cases = [it for it in cases if it.kind in ("malware", "benign")]
    taught = [*cases, *examples(), *earlier_cases(arguments.data)]
    batches = {it.name: it.read() for it in taught}
    channels = measuring.together(measuring.labelled(it, batches[it.name]) for it in taught)
    weights = validation.fit(channels)
    if arguments.write:
        write(weights, cases)

    others = pl.concat(measuring.others(it, batches[it.name]) for it in cases)
    held_out = {by: validation.fitted_without(channels, cases, by) for by in ("source", "family")}
    for by, weights_of in held_out.items():
        results = validation.outcomes(validation.held_out(channels, weights_of), others, cases)
        for view in ("everything", "flows and DNS"):
            print(f"By {by}, from {view}: {validation.sentence(results, view)}", flush=True)
    weights_of = held_out["source"]
    if "evasion" in arguments.studies:
        for name, changes in evasion.DISGUISES.items():
            rows = validation.held_out(evasion.disguised(channels, changes), weights_of)
            print(f"With {name}: {validation.sentence(validation.outcomes(rows, others, cases))}")
    if "teaching" in arguments.studies:
        print(*teaching.table(cases, batches, weights_of), sep="\n", flush=True)
    if "site" in arguments.studies:
        at_scale(cases, batches, weights_of, weights)


if __name__ == "__main__":
    main()
