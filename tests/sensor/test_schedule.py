"""The schedule, on a clock that the tests move."""

import pytest

from tocsin.sensor import schedule as module
from tocsin.sensor.schedule import Round, Schedule


@pytest.fixture(autouse=True)
def brisk():
    """Keep the shipped intervals, which the other tests of the sensor shorten."""


class Driver:
    """Runs rounds as the loop does. Each full pass takes `seconds`."""

    def __init__(self, seconds=0.1):
        self.now, self.seconds, self.ends = 0, seconds, None
        self.schedule = Schedule(lambda: self.now)

    def round(self, has_traffic=False, is_overfull=False):
        round = self.schedule.next_round(has_traffic, is_overfull)
        if round.full_pass:
            assert self.ends is None
            self.schedule.full_pass_started(round.overview)
            self.ends = self.now + self.seconds
        if self.ends is not None:
            assert round.checkpoint
            if round.wait_seconds is None or self.ends <= self.now + round.wait_seconds:
                self.schedule.full_pass_ended(self.seconds)
                self.ends = None
        self.now += module.ROUND_SECONDS
        return round

    def times_of(self, task, until, **conditions):
        times = []
        while (now := self.now) < until:
            if getattr(self.round(**conditions), task):
                times.append(now)
        return times


def test_it_starts_with_everything_and_then_idles_but_for_housekeeping():
    driver = Driver()
    first = driver.round()
    assert (first.full_pass, first.overview, first.housekeeping) == (True, True, True)
    assert not first.urgent_pass
    assert driver.round() == Round()
    assert driver.times_of("checkpoint", until=60) == [16, 32, 48]
    assert driver.times_of("full_pass", until=600) == []


def test_quick_passes_follow_every_round_of_traffic():
    assert Driver().times_of("full_pass", until=8, has_traffic=True) == [0, 2, 4, 6]


def test_slow_passes_take_a_fifth_of_the_time_and_urgent_ones_fill_the_gaps():
    assert Driver(10).times_of("full_pass", until=120, has_traffic=True) == [0, 50, 100]
    assert len(Driver(10).times_of("urgent_pass", until=120, has_traffic=True)) == 60


def test_traffic_during_a_pass_gets_another_pass():
    driver = Driver(4)
    driver.round()
    driver.round(has_traffic=True)
    assert driver.times_of("full_pass", until=28) == [20]


def test_a_skipped_overview_is_made_up_for_once_without_more_traffic():
    driver = Driver()
    assert driver.times_of("overview", until=10, has_traffic=True) == [0]
    assert driver.times_of("overview", until=600) == [30]


def test_a_request_gets_one_pass():
    driver = Driver()
    driver.times_of("full_pass", until=40)
    driver.schedule.request_full_pass()
    assert driver.times_of("full_pass", until=600) == [40]


def test_an_overfull_history_gets_a_pass_at_once_and_the_round_waits_for_it():
    driver = Driver(10)
    driver.times_of("full_pass", until=12)
    round = driver.round(is_overfull=True)
    assert (round.full_pass, round.wait_seconds) == (True, None)


def test_a_pass_that_could_not_start_is_tried_again():
    schedule = Schedule(lambda: 0)
    assert schedule.next_round(has_traffic=False).full_pass
    assert schedule.next_round(has_traffic=False).full_pass
