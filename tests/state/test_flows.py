from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.state.samples import NOON, random_flows
from tocsin.records.address import literal, to_number
from tocsin.records.flow import FLOW, end
from tocsin.records.selector import Selector
from tocsin.state import flows as stored
from tocsin.state import leading_flows, rollups
from tocsin.state.flow_search import SORT_KEYS, FlowFilter
from tocsin.state.leading_flows import leading_page

ADDRESSES = pl.col("src_ip", "dst_ip")
IPV4 = random_flows(3000)
IPV6 = random_flows(500, seed=1).with_columns(
    ADDRESSES - literal(to_number("10.0.0.0")) + literal(to_number("2001:db8::"))
)
FLOWS = pl.concat([IPV4, IPV6])


@pytest.fixture
def flows(state, monkeypatch):
    monkeypatch.setattr(stored, "SEGMENT_FLOWS", 1000)
    monkeypatch.setattr(stored, "_ROW_GROUP", 256)
    state.flows.add(FLOWS)
    return state.flows


@pytest.mark.parametrize("limit", [7, 10_000])
@pytest.mark.parametrize(
    "selector",
    [
        Selector(),
        Selector(sources=("10.0.0.7",)),
        Selector(targets=("10.0.0.8/29",), ports=(22,)),
        Selector(sources=("10.0.0.0/24",), targets=("10.0.0.3", "10.0.0.40")),
        Selector(sources=("2001:db8::7", "10.0.0.1")),
    ],
)
def test_a_search_equals_a_plain_filter(flows, selector, limit):
    since, until = NOON + timedelta(minutes=10), NOON + timedelta(minutes=50)
    plain = FLOWS.filter(selector.flows(), end >= since, pl.col("start") <= until)
    expected = plain.sort("start", descending=True).head(limit)
    assert expected.height >= 7
    assert_frame_equal(flows.find(selector, since, until, limit=limit), expected)


def test_small_segments_are_merged_without_loss(state):
    for part in FLOWS.iter_slices(100):
        state.flows.add(part)
        state.flows.compact()
    assert len(list((state.path / "flows").iterdir())) == len(state.flows.segments()) < 10
    assert_frame_equal(pl.concat(state.flows.frames()).sort("start"), FLOWS.sort("start"))


@pytest.mark.parametrize("shallow", [100, 10_000])
def test_pages_give_each_row_once_although_starts_tie(state, monkeypatch, shallow):
    monkeypatch.setattr(stored, "SEGMENT_FLOWS", 400)
    monkeypatch.setattr(stored, "_SHALLOW_OFFSET", shallow)
    tied = IPV4.head(1000).with_columns(pl.col("start").dt.truncate("5m"))
    state.flows.add(tied.sample(fraction=1, shuffle=True, seed=0))
    paged = pl.concat(state.flows.page(FlowFilter(), 70, offset) for offset in range(0, 1100, 70))
    assert_frame_equal(paged, tied, check_row_order=False)
    assert_frame_equal(pl.concat(state.flows.pages(FlowFilter())), paged)
    assert state.flows.count(FlowFilter(Selector(ports=(22,)))) == (tied["dst_port"] == 22).sum()


@pytest.mark.parametrize("order", SORT_KEYS)
def test_leading_flows_give_the_page_that_a_scan_gives(state, monkeypatch, order):
    monkeypatch.setattr(stored, "SEGMENT_FLOWS", 500)
    monkeypatch.setattr(rollups, "MIN_ROWS", 1)
    monkeypatch.setattr(leading_flows, "MAX_LEADING", 60)
    lot = pl.col("src_port") % 30
    varied = IPV4.head(1500).with_columns(
        pl.col("start").dt.truncate("20s"),
        pl.col("src_bytes", "dst_bytes") // 5_000,
        state=pl.when(lot == 0).then(pl.lit("REJ")).when(lot > 1).then(pl.lit("SF")),
        service=pl.when(lot < 9).then(pl.lit("dns")),
    )
    state.flows.add(FLOW.conform(varied))
    period = NOON + timedelta(minutes=5), NOON + timedelta(minutes=25)
    searches = FlowFilter(), FlowFilter(Selector(ports=(22,))), FlowFilter(Selector(), *period)
    for search in (replace(it, order=order) for it in searches):
        pages = {n: leading_page(state.rollups, search, 8, n) for n in range(0, 200, 24)}
        assert pages[0] is not None and pages[192] is None
        for offset, page in pages.items():
            if page is not None:
                assert_frame_equal(page, state.flows.page(search, 8, offset, stored.PAGE_COLUMNS))
