from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tests.sources.reading_tools import Result
from tocsin.sources.tabular import blocks

ZONE = "Europe/Prague"
NIGHT = datetime(2025, 10, 25, 23, 30, tzinfo=UTC)  # The clocks go back 90 minutes later.


def read(times, save):
    rows = (f"{time.astimezone(ZoneInfo(ZONE)):%F %T},10.0.0.1,10.0.0.2\n" for time in times)
    return Result(save("start,src_ip,dst_ip\n" + "".join(rows)), timezone=ZONE)


def every(seconds):
    return [NIGHT + timedelta(seconds=n) for n in range(0, 3 * 3600, seconds)]


@pytest.mark.parametrize("times", [every(20), every(1200), every(20)[::-1]])
def test_the_order_of_the_rows_tells_the_two_hours_apart(times, save):
    result = read(times, save)
    assert result.flows["start"].to_list() == times
    assert "twice each autumn" in result.tally.warnings[0]


def test_across_blocks(save, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 3000)
    assert read(every(20), save).flows["start"].to_list() == every(20)


def test_long_flows_that_are_logged_late(save):
    times = every(20)
    times[250] -= timedelta(minutes=45)
    times[290] -= timedelta(minutes=15)
    assert read(times, save).flows["start"].to_list() == times
