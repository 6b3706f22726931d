"""The channel detector's shortcuts give what the plain computation does."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tocsin.detectors.channels import first_cut
from tocsin.detectors.channels.detector import SCORECARD, ChannelDetector, measured_in
from tocsin.detectors.channels.key import with_channel
from tocsin.detectors.channels.traffic import _in_episodes
from tocsin.features.site import survey
from tocsin.features.summary_store import shards_of, summarise_batches
from tocsin.records.address import ADDRESS
from tocsin.records.flow import PROTOCOL
from tocsin.runtime.pipeline import Pipeline
from tocsin.simulation.scenario import write_office
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches
from tocsin.verdict.scorecard import LOG_ODDS
from tocsin.verdict.tuning import Tuning

DETECTOR = ChannelDetector()


@pytest.fixture(scope="module")
def office(tmp_path_factory):
    path = tmp_path_factory.mktemp("office") / "office.pcap"
    write_office(path, ["infection", "beacon", "unnamed_beacon"], minutes=30)
    with summarise_batches(
        Pipeline([DETECTOR]).summaries, read_batches(path, Reading()), 1
    ) as store:
        yield survey(store, tuning=Tuning(has_first_cut=False)), store


def test_a_signal_is_0_without_the_measurement_that_it_requires(office):
    site, store = office
    table = DETECTOR.table(site, store)
    plain = replace(
        SCORECARD, signals=tuple(replace(it, requires=None) for it in SCORECARD.signals)
    )
    assert 0 < table["requests"].count() < table.height
    assert 0 < table["handshakes"].count() < table.height
    assert_frame_equal(SCORECARD.scored(table, site.tuning), plain.scored(table, site.tuning))


def test_evidence_summed_in_parts_is_that_of_the_whole_table(office):
    site, store = office
    (suspects,) = store.map(lambda shard: DETECTOR.screen(shard, site).collect())
    (whole,) = store.map(lambda shard: measured_in(shard, site))
    in_parts = SCORECARD.log_odds(suspects["evidence"].to_numpy(), site.tuning)
    assert in_parts.to_list() == pytest.approx(SCORECARD.partial_log_odds(whole, site.tuning))


def test_findings_are_the_same_with_and_without_the_table_for_hunting(office):
    site, store = office
    (suspects,) = store.map(lambda shard: DETECTOR.screen(shard, site).collect())
    found = list(DETECTOR.judge(suspects, site, store))
    assert found
    assert found == list(DETECTOR.findings_in(DETECTOR.table(site, store), site, store))


@pytest.mark.parametrize("hosts", [1, 40, 3_000])
def test_the_first_cut_keeps_what_a_full_sort_would(hosts):
    random, count = np.random.default_rng(hosts), 6_000
    channels = pl.DataFrame(
        {
            # In two shards, so that their limit binds.
            "src_ip": pl.Series(127 * random.integers(hosts, size=count) + np.arange(count) % 2),
            "dst_ip": random.permutation(count),
            LOG_ODDS: random.choice([-1.0, 0, 1, 2], count, p=[0.1, 0.8, 0.08, 0.02]),
        }
    ).with_columns(pl.col("src_ip").cast(ADDRESS), name=None, protocol=0, port=0, since=0)
    place = pl.int_range(pl.len())
    expected = (
        channels.with_row_index()
        .with_columns(shard=shards_of(channels["src_ip"]))
        .filter(pl.col(LOG_ODDS) >= 0)
        .sort(-pl.col(LOG_ODDS), "src_ip", "dst_ip")
        .filter(place.over("src_ip") < first_cut.MAX_CHANNELS)
        .filter(place.over("shard") < first_cut._MAX_IN_SHARD)
    )
    kept = first_cut.most_suspect(channels, channels[LOG_ODDS], 0, Tuning())
    assert sorted(kept) == sorted(expected["index"])


def test_no_episode_of_tcp_is_taken_for_one_of_udp():
    days = [0, *range(0, 40, 2)]
    calls = pl.DataFrame(
        {"protocol": pl.Series(["udp"] + ["tcp"] * 20, dtype=PROTOCOL), "day": days}
    )
    calls = calls.with_columns(
        src_ip=pl.lit(1, pl.UInt128),
        dst_ip=pl.lit(2, pl.UInt128),
        port=443,
        name=pl.lit("a.example"),
        minute=pl.col("day") * 1440,
        last=pl.from_epoch(pl.col("day") * 86_400),
    )
    assert _in_episodes(with_channel(calls))["channel"].n_unique() == len(days)
