import sys

import pytest

from benchmarks.timing import Target, time_once


def test_a_command_that_fails_is_not_timed():
    with pytest.raises(SystemExit, match="no such capture"):
        time_once([sys.executable, "-c", "raise SystemExit('no such ' + 'capture')"])


@pytest.mark.parametrize(
    ("measured", "at_least", "met"),
    [(3, True, True), (1, True, False), (1, False, True), (3, False, False), (None, False, False)],
)
def test_a_target_is_met_only_if_measured_and_in_bound(measured, at_least, met):
    assert Target("speed", measured, 2, at_least).met == met


def test_peak_memory_is_the_commands_own_whatever_the_benchmark_holds():
    held = b"x" * 400_000_000
    timing = time_once([sys.executable, "-c", "print(len(b'x' * 100_000_000))"])
    del held
    assert 100 < timing.peak_megabytes < 400
