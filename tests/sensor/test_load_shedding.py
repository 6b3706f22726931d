import polars as pl
import pytest

from tests.state.samples import random_flows
from tocsin.records.address import ADDRESS
from tocsin.sensor import load_shedding


@pytest.fixture
def shedder(monkeypatch):
    monkeypatch.setattr(load_shedding, "BUCKET_FLOWS", 3000)
    return load_shedding.LoadShedder([])


def strangers(count, targets, seconds=10):
    """Single packets, each from an address of its own."""
    flows = random_flows(count, hosts=targets, seconds=seconds)
    return flows.with_columns(src_ip=pl.row_index().cast(ADDRESS), src_packets=pl.lit(1, pl.Int64))


def test_a_crowd_is_kept_whole_until_the_allowance_is_spent(shedder):
    crowd = strangers(2000, targets=1)
    assert shedder.sampled(crowd, is_final=False).left_out == 0
    assert shedder.sampled(crowd, is_final=True).left_out == 0
    thinned = shedder.sampled(crowd, is_final=True)
    assert (thinned.whole.height, thinned.sample.height * thinned.weight) == (0, 2000)


def test_known_hosts_and_a_trickle_of_strangers_are_untouched(shedder):
    crowd = strangers(5000, targets=1)
    shedder.sampled(crowd.head(7).with_columns(src_packets=9), is_final=True)
    assert shedder.sampled(crowd, is_final=True).whole.equals(crowd.head(7))
    assert shedder.sampled(strangers(5000, 1, seconds=3600), is_final=True).left_out == 0


def test_a_scattered_crowd_is_thinned_without_making_any_target_look_flooded(shedder):
    thinned = shedder.sampled(strangers(30_000, targets=5000), is_final=True)
    assert (thinned.whole.height, thinned.sample.height) == (200, 0)
