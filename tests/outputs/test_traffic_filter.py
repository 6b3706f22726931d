from datetime import UTC, datetime

import polars as pl
import pytest

import tocsin
from tests.outputs.commands import of_kind, run
from tocsin.errors import TocsinError

QUARTER = datetime(2025, 3, 4, 9, 15, tzinfo=UTC)


@pytest.fixture(scope="module")
def flows(office):
    return tocsin.read_flows(office)


@pytest.mark.parametrize(
    ("time", "zone"),
    [
        (QUARTER, "Asia/Tokyo"),
        ("2025-03-04 09:15", "UTC"),
        ("2025-03-04 10:15", "Europe/Prague"),
        ("2025-03-04 09:15:00 UTC", "Europe/Prague"),
        ("2025-03-04t04:15:00-05:00", "UTC"),
        ("1741079700", "UTC"),
    ],
)
def test_a_period_keeps_the_flows_under_way_in_it(flows, time, zone):
    end = pl.col("start") + pl.duration(microseconds=pl.col("duration") * 1e6)
    before, after = (
        tocsin.read_flows(flows, timezone=zone, **{bound: time}) for bound in ("until", "since")
    )
    assert before.height == flows.filter(pl.col("start") < QUARTER).height > 0
    assert after.height == flows.filter(end >= QUARTER).height > 0


def test_hosts_are_matched_on_either_side_and_the_rest_is_counted(office, flows):
    result = run("flows", office, "--host", "192.168.2.0/24", "--host", "192.168.1.103")
    sides = pl.col("src_ip", "dst_ip").str.contains(r"^192\.168\.(2\.|1\.103$)")
    kept = flows.filter(pl.any_horizontal(sides)).height
    assert result.stdout.count("\n") == 1 + kept
    assert f"flow_not_asked_for: {flows.height - kept:,}" in result.stderr


def test_a_host_narrows_the_incidents_without_changing_them(office, found):
    assert list(tocsin.detect(office, host="192.168.1.111")) == [of_kind(found, "beacon")]
    (sweep,) = tocsin.detect(office, host="192.168.2.254")
    assert "192.168.2.254" not in sweep.targets  # The list is cut.


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"since": "03/04/2025"}, "is not a time"),
        ({"since": "2025-03-05", "until": "2025-03-04"}, "must be before"),
        ({"since": "2026-01-01"}, "no traffic since 2026-01-01"),
        ({"host": "desk-1"}, "an address or a network"),
        ({"host": "10.9.9.9"}, "no traffic of 10.9.9.9"),
    ],
)
@pytest.mark.parametrize("verb", ["detect", "read_flows"])
def test_an_empty_or_unclear_choice_is_never_an_all_clear(flows, verb, options, why):
    with pytest.raises(TocsinError, match=why):
        getattr(tocsin, verb)(flows.head(100), **options)
