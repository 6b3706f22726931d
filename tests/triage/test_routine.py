import pickle
from dataclasses import replace

import pytest

import tocsin
from tests.offices import DESKS, HOUR, judge, learn, logins, ordinary
from tests.traffic import OUTSIDE, SERVER, batch, guessing, port_scan, talk, told
from tocsin.learning.model import BASELINE
from tocsin.outputs.evaluation import training_lines
from tocsin.runtime.tiers import assemble
from tocsin.triage.settings import Settings

BOT = DESKS[0]


def beacon(first, hours, src=BOT, dst=OUTSIDE, period=60, port=443):
    seconds = range(first * HOUR, (first + hours) * HOUR, period)
    return [talk(second, src, dst, port) for second in seconds]


def later(model, flows):
    return judge(ordinary(5, 24, seed=1) + flows, model)


@pytest.fixture(scope="module")
def habitual():
    return learn(ordinary(8) + beacon(0, 8))


def test_what_ran_through_training_is_listed_and_then_ranks_low(habitual, tmp_path):
    assert told(later(None, beacon(24, 5))) == [("beacon", "medium", BOT)]
    habitual.save(tmp_path / "model")
    (incident,) = later(tocsin.load(tmp_path / "model"), beacon(24, 5))
    assert incident.severity == "low"
    assert incident.evidence[-1].value == "the same was seen in 8 hours of training"
    assert any(f"{BOT} called {OUTSIDE}" in line for line in training_lines(habitual))


def test_training_never_excuses_a_channel_whose_own_evidence_says_malware():
    model = learn(ordinary(8) + beacon(0, 8, port=4444))
    assert not model.baseline.habits
    assert told(later(model, beacon(24, 5, port=4444))) == [("beacon", "medium", BOT)]


def test_a_server_that_training_never_saw_counts_against_a_channel(habitual):
    polls = beacon(24, 2, dst="203.0.113.77")
    assert ("beacon", "medium", BOT) not in told(later(None, polls))
    (incident,) = [it for it in later(habitual, polls) if it.kind == "beacon"]
    assert (incident.severity, incident.signals["channel.first_sight"]) == ("medium", 1)


@pytest.mark.parametrize("change", [{"src": DESKS[1]}, {"dst": "203.0.113.77"}, {"period": 10}])
def test_a_habit_excuses_no_other_host_server_or_pace(habitual, change):
    (incident,) = [it for it in later(habitual, beacon(24, 5, **change)) if it.kind == "beacon"]
    assert incident.severity == "medium"


@pytest.mark.parametrize(
    "training",
    [
        ordinary(4) + beacon(0, 4),
        ordinary(12) + beacon(2, 5),
        ordinary(8) + beacon(0, 8) + port_scan(BOT, at=HOUR),
    ],
    ids=["short training", "a part of it", "a host with other findings"],
)
def test_a_beacon_that_is_no_habit_is_reported_again(training):
    model = learn(training)
    assert not model.baseline.habits
    assert told(later(model, beacon(24, 5))) == [("beacon", "medium", BOT)]


def test_an_attack_at_both_ends_of_training_is_no_habit():
    model = learn(ordinary(8) + port_scan(BOT) + port_scan(BOT, at=7.9 * HOUR))
    assert told(later(model, port_scan(BOT, at=25 * HOUR))) == [("scan", "medium", BOT)]


def test_a_channel_too_ragged_to_report_in_training_explains_regular_calls_but_no_guessing():
    ragged = [flow for n, flow in enumerate(beacon(0, 5, period=7)) if pow(n, 5, 997) < 60]
    model = learn(ordinary(5) + ragged)
    assert not model.baseline.left_out
    assert told(later(model, beacon(24, 5))) == [("beacon", "low", BOT)]
    guesses = guessing(BOT, SERVER, 445, count=200, at=25 * HOUR)
    assert ("brute_force", "medium", BOT) in told(later(model, guesses))


def test_a_habit_of_small_uploads_excuses_no_large_one():
    def uploads(hours, size):
        return [
            talk(HOUR * hour, BOT, OUTSIDE, 22, size, size // 20, duration=600) for hour in hours
        ]

    model = learn(ordinary(8) + uploads(range(8), 20_000_000))
    assert [habit.finding_kind for habit in model.baseline.habits] == ["exfiltration"]
    assert ("exfiltration", "medium", BOT) in told(later(model, uploads([25], 5_000_000_000)))


def test_flagged_traffic_never_enters_the_baseline():
    scans = [flow for hour in (1, 2, 3) for flow in port_scan(BOT, "10.0.0.99", at=hour * HOUR)]
    clean, attacked = (learn(ordinary(5) + more).baseline for more in ([], scans))
    assert attacked.left_out == 1
    assert (attacked.usual.levels.own == clean.usual.levels.own).all()


def test_one_host_cannot_teach_the_baseline_what_is_usual_for_others():
    model = learn(ordinary(8) + [flow for hour in range(8) for flow in logins(hour, DESKS[11], 9)])
    assert ("lateral_movement", "medium", BOT) in told(later(model, logins(25)))
    only_hosts = replace(model, parts={BASELINE: replace(model.baseline, routine=None)})
    assert told(later(only_hosts, logins(25))) == [("anomaly", "low", BOT)]


def test_a_slow_ramp_is_not_learned():
    model = learn(ordinary(10) + [f for hour in range(10) for f in logins(hour, count=hour)])
    assert ("anomaly", "low", BOT) in told(later(model, logins(25, count=9)))


def test_a_pipeline_with_a_baseline_can_be_sent_to_a_cluster(habitual):
    pipeline = pickle.loads(pickle.dumps(assemble(Settings(), habitual, 5)))
    assert told(pipeline.run([batch(beacon(24, 5))])) == [("beacon", "low", BOT)]


def test_too_little_traffic_gives_no_baseline():
    with pytest.raises(tocsin.TocsinError, match="too little traffic"):
        learn([talk(0, BOT, OUTSIDE, 443)])
