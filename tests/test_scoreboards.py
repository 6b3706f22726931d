"""What is found and accused in the labelled cases must not fall. These cases were fitted on."""

from collections import Counter, defaultdict

import pytest

from benchmarks.scoreboard import judged, rows_that_fail
from benchmarks.verdict.corpus import cases

MIN_FOUND = {"malware": 79, "lateral": 20, "web": 9, "other": 13}
MAX_FLAGGED = 1


@pytest.mark.parametrize("folder", ["cases", "faults"])
def test_every_row_of_the_cases_holds(real_data, folder):
    assert list(rows_that_fail(real_data / folder / "cases.tsv")) == []


def test_the_corpus(real_data):
    totals = defaultdict(Counter)
    for case in cases(real_data, ["fit"]):
        kind = case.kind if case.kind in (*MIN_FOUND, "benign") else "other"
        totals[kind].update(judged(case)[0])
    found = {kind: totals[kind]["found"] for kind in MIN_FOUND}
    assert all(found[kind] >= least for kind, least in MIN_FOUND.items()), found
    assert totals["benign"]["flagged"] <= MAX_FLAGGED
