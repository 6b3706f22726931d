"""Fit the model of HTTP requests, and write `verdict/requests.toml`.

python -m benchmarks.web_requests DATA

It needs Debian's sqlmap and wfuzz. Each family's figure is from a fit without that family.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import tocsin.verdict
from benchmarks.verdict.corpus import cases
from benchmarks.web_requests import tools, written
from tocsin.detectors.web.request_model import READS, REQUEST
from tocsin.records.events.http import HTTP
from tocsin.records.requests import safe_requests
from tocsin.verdict.fitting import Bags, fit_weights
from tocsin.verdict.tuning import Tuning

WEIGHTS = Path(tocsin.verdict.__file__).with_name("requests.toml")
_SPREAD = 1.0  # Of a weight around its prior.
# How many examples a family counts as. Ordinary requests are far more common than attacks.
_COUNTS = {True: 10, False: 40}


def _requests(pairs):
    raw = pl.DataFrame(pairs, schema={"uri": pl.String, "body": pl.String}, orient="row")
    return HTTP.conform(safe_requests(raw).with_columns(method=pl.lit("GET")))


def _families(data):
    attacks = written.by_family(written.ATTACK_VALUES, written.ATTACK_BODIES) | tools.by_family()
    benign = written.by_family(written.BENIGN_VALUES, written.BENIGN_BODIES)
    real = pl.concat(it.read()[HTTP] for it in cases(data, ["fit"]) if it.kind == "benign")
    return [
        *((name, True, _requests(pairs)) for name, pairs in attacks.items()),
        *((name, False, _requests(pairs)) for name, pairs in benign.items()),
        ("the corpus's benign cases", False, real.drop_nulls("syntax")),
    ]


def _levels(requests):
    rows = requests.with_columns(is_script=False).select(READS)
    scored = REQUEST.scored(rows, Tuning()).with_columns(pl.lit(1.0).alias("request.bias"))
    return np.unique(scored.select(*REQUEST.priors).to_numpy(), axis=0, return_counts=True)


def _fit(families):
    priors = np.array(list(REQUEST.priors.values()))
    signs = np.sign(priors) * (np.arange(len(priors)) > 0)
    levels = np.vstack([rows for _, _, rows, _ in families])
    labels = np.concatenate([np.full(len(n), label) for _, label, _, n in families])
    counts = np.concatenate([_COUNTS[label] * n / n.sum() for _, label, _, n in families])
    bags = Bags(levels, np.arange(len(levels)), labels, counts)
    return fit_weights(priors, np.full(len(priors), _SPREAD), signs, bags)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds corpus/corpus.tsv")
    data = parser.parse_args().data
    families = [(name, label, *_levels(rows)) for name, label, rows in _families(data)]
    totals = {True: np.zeros(2, int), False: np.zeros(2, int)}
    for place, (name, label, rows, counts) in enumerate(families):
        weights = _fit(families[:place] + families[place + 1 :])
        hostile = counts[rows @ weights >= 0].sum()
        totals[label] += hostile, counts.sum()
        print(
            f"{'attack' if label else 'benign'}  {name:28}{hostile:5} of {counts.sum():5} hostile"
        )
    print("attacks {} of {}; benign {} of {}".format(*totals[True], *totals[False]))
    fit = zip(REQUEST.priors, _fit(families), strict=True)
    lines = [f"{name.partition('.')[2]} = {weight:.2f}" for name, weight in fit]
    head = "# The model of one HTTP request, in log-odds. `benchmarks.web_requests` writes it."
    WEIGHTS.write_text("\n".join([head, "", "[weights.request]", *lines, ""]), encoding="utf-8")


if __name__ == "__main__":
    main()
