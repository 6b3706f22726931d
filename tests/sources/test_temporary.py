"""Whatever goes to a temporary file, a full folder is explained in one line."""

import io

import polars as pl
import pytest

from benchmarks.log_samples import SAMPLES, connections
from tocsin.errors import TocsinError
from tocsin.features.merging import SUM
from tocsin.features.summary import Summary
from tocsin.features.summary_store import LocalStore
from tocsin.parallel import in_parallel
from tocsin.sources.format import Reading, Stream
from tocsin.sources.reading import read_batches
from tocsin.sources.stitching.stitcher import Stitcher
from tocsin.sources.temporary import ledger
from tocsin.sources.temporary.files import Copy

resource = pytest.importorskip("resource")

MAX_BYTES = 20_000
NOISE = pl.select(**{name: pl.int_range(2_000).hash(ord(name[0])) for name in ("key", "first")})


def summaries(_):
    noise = Summary("noise", lambda _: NOISE.clear().lazy(), ("key",), {"first": SUM}, "key")
    with LocalStore([noise], rows_in_memory=10) as store:
        list(in_parallel(lambda rows: store.add_rows(noise, rows), [NOISE] * 5, 2))


def spans(_):
    ledger.Ledger().add(NOISE.with_columns(last=pl.col("first").hash()))


def one_way_records(flows):
    Stitcher(limit=10).add(flows)


def pipe(_):
    Copy(Stream("a pipe", b"", lambda: io.BytesIO(bytes(2 * MAX_BYTES))))


@pytest.mark.parametrize("keep", [summaries, spans, one_way_records, pipe])
def test_a_full_temporary_folder_is_explained(keep, save, monkeypatch):
    monkeypatch.setattr(ledger, "RUN_ROWS", 10)
    (batch,) = read_batches(save(SAMPLES["zeek"].text(connections(200))), Reading())
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MAX_BYTES, limits[1]))
    try:
        with pytest.raises(TocsinError, match=r"Cannot keep .* Set TMPDIR"):
            keep(batch.flows)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
