"""The kernels that summarise flows agree with their plain twins, whichever fields are unknown."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.features import flow_rules
from tocsin.features.contacts import CONTACTS
from tocsin.features.outcomes import classify_flows
from tocsin.features.pressure import as_pressure
from tocsin.features.site import COVERAGE
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW, STATES

ROWS = 60_000
PORTS = [22, 53, 123, 443, 1023, 1024, 8443, 50_000]
PACKETS = [0, 0, 1, 1, 2, 3, 4, 7, 11, 20, 30, 31, 500, 4_001, 90_000]
BYTES = [0, 0, 9, 11, 60, 81, 401, 900, 1_199, 1_200, 4_000, 8_191, 16_383, 17_200, 2**29 - 1]
FLAGS = [0, 0x02, 0x04, 0x10, 0x12, 0x14, 0x18, 0x1B, 0x29]
SIDE = {"port": PORTS, "packets": PACKETS, "bytes": BYTES, "payload": BYTES, "flags": FLAGS}
CHOICES = {
    "duration": [0.0, 0.000_001_6, 0.3, 1.7, 19.9, 20.0, 61.0, 3_600.0],
    "protocol": ["tcp", "tcp", "tcp", "udp", "udp", "icmp", "icmp6", "gre", "arp"],
    "service": ["ssh", "http"],
    "state": [*STATES, "S0", "REJ"],
    "packets": PACKETS,
    "icmp_type": [0, 8],
    "echo_data": BYTES,
    "sampling_rate": [1, 1, 1, 100],
    "server_name": ["a.example"],
    **{f"{side}_{name}": values for side in ("src", "dst") for name, values in SIDE.items()},
}


@pytest.fixture(scope="module", params=[0.0, 0.15, 0.6])
def flows(request):
    random = np.random.default_rng(0)
    columns = {
        name: pl.Series(random.choice(values, ROWS)).set(
            pl.Series(random.random(ROWS) < request.param), None
        )
        for name, values in CHOICES.items()
    }
    starts = random.integers(-(10**11), 10**12, ROWS)
    return FLOW.conform(pl.DataFrame({**columns, "start": starts, "src_ip": 1, "dst_ip": 2}))


def test_contacts(flows):
    expected = flow_rules.as_contacts(flow_rules.with_outcomes(flows)).collect()
    assert_frame_equal(CONTACTS.of(Batch(flows)), expected)


def test_pressure(flows):
    found = as_pressure(classify_flows(flows))
    expected = flow_rules.with_pressure(flow_rules.with_outcomes(flows)).collect()
    expected = expected.with_columns(pl.col("by_silence").fill_null(False))
    assert found["pressure"].n_unique() > 30
    assert_frame_equal(found, expected[found.columns])


def test_coverage(flows):
    expected = flow_rules.coverage(flow_rules.with_outcomes(flows))
    found = COVERAGE.merge(COVERAGE.of(Batch(flows)))[expected.columns]
    assert_frame_equal(found, expected, check_row_order=False, check_dtypes=False)
