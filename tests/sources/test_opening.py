import bz2
import gzip
import io
import lzma
import os
import sys
import tarfile
import zipfile
from contextlib import suppress

import polars as pl
import pyarrow as pa
import pytest

from benchmarks.log_samples import SAMPLES, connections
from tests.sources.reading_tools import Result
from tocsin.errors import TocsinError
from tocsin.sources import recognition
from tocsin.sources.format import Reading
from tocsin.sources.inputs import input_files
from tocsin.sources.opening import unpacking
from tocsin.sources.opening.frames import quiet_panics
from tocsin.sources.reading import read_batches
from tocsin.sources.recognition import open_inputs
from tocsin.sources.tabular import blocks

ROWS = 700  # More than the head of a stream holds.
LOG = SAMPLES["zeek"].text(connections(ROWS))
PARQUET = io.BytesIO()
connections(ROWS).write_parquet(PARQUET)


def tar(content):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w") as archive:
        for name, data in (("./logs/._a", b"resource fork"), ("./logs/a", content)):
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def zip_(content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("logs/", "")
        archive.writestr("logs/a", content)
    return out.getvalue()


PACKINGS = {
    "plain": bytes,
    "gzip": lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:]),
    "zstd": lambda data: pa.compress(data, "zstd", asbytes=True),
    "xz": lambda data: lzma.compress(data, preset=0),
    "bzip2": bz2.compress,
    "tar": tar,
    "zip": zip_,
    "tar.gz of gzip": lambda data: gzip.compress(tar(gzip.compress(data))),
}


@pytest.mark.parametrize("content", [LOG, PARQUET.getvalue()], ids=["text", "parquet"])
@pytest.mark.parametrize("packing", PACKINGS)
def test_any_packing_from_a_file_or_a_pipe(packing, content, save, monkeypatch):
    packed = PACKINGS[packing](content)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(packed)))
    for name in (save(packed), "-"):
        result = Result(name)
        assert (len(result.flows), result.tally.skipped) == (ROWS, {})


def test_a_pipe_can_be_looked_at_before_it_is_read(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LOG)))
    opened = open_inputs("-", Reading())
    assert opened.is_traffic
    assert len(Result(opened).flows) == ROWS


@pytest.mark.parametrize("packing", ["gzip", "xz", "tar"])
def test_an_archive_cut_short_gives_what_came_before(packing, save):
    packed = PACKINGS[packing](LOG)
    result = Result(save(packed[: len(packed) * 3 // 4]))
    assert ROWS // 2 < len(result.flows) < ROWS
    assert result.tally.skipped["damaged_archive"] == 1
    assert "cut short" in result.tally.warnings[0]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (gzip.compress(b""), "is empty"),
        (b"Dear reader,\nhello.\n", "is not a capture, log or table"),
        (LOG.decode().encode("utf-16"), "Text must be UTF-8"),
        (zip_(LOG)[:500], "incomplete zip"),
        (PARQUET.getvalue()[:-9], "incomplete table"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_named_file_that_cannot_be_read_is_an_error(content, message, save):
    path = save(content)
    with pytest.raises(TocsinError, match=f"^{path} .*{message}"):
        Result([save(LOG), path])


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(TocsinError, match="absent: no such file"):
        Result(tmp_path / "absent")
    with pytest.raises(TocsinError, match="holds no files"):
        Result(tmp_path)


def test_strays_in_a_folder_are_counted_and_links_are_followed(tmp_path, save):
    folder = tmp_path / "logs [1]"
    folder.mkdir()
    (folder / "link").symlink_to(save(LOG))
    (folder / "loop").symlink_to(folder)
    (folder / "README").write_text("These are logs.")
    (folder / "empty").touch()
    result = Result(folder)
    assert (len(result.flows), result.tally.skipped) == (
        ROWS,
        {"unrecognised_file": 1, "empty_file": 1},
    )
    assert [path.name for path in input_files([folder, "-"])] == [
        "README",
        "empty",
        "link",
        "stdin",
    ]


def test_a_pattern_may_match_several_formats(tmp_path, save):
    save(LOG)
    save(SAMPLES["argus"].text(connections(9, ROWS)))
    assert Result(f"{tmp_path}/input-*").tally.formats == {"Zeek": 1, "Argus": 1}


def test_damage_among_many_small_files_is_located(tmp_path, save):
    texts = [SAMPLES["argus"].text(connections(3, 3 * n)) for n in range(9)]
    texts[5] += b"broken"
    paths = [save(text) for text in texts]
    result = Result(tmp_path)
    assert result.flows["src_port"].to_list() == list(range(32_768, 32_768 + 27))
    assert result.tally.first_skipped_at == {"damaged_line": f"{paths[5]}, line 5"}


@pytest.mark.parametrize("packing", ["plain", "gzip", "tar", "zip"])
def test_progress_only_rises_and_reaches_the_stored_size(packing, save):
    path, reports = save(PACKINGS[packing](LOG)), []
    list(read_batches(path, Reading(progress=lambda *report: reports.append(report))))
    assert reports == sorted(reports)
    assert reports[-1] == (path.stat().st_size,) * 2


def test_limits(save, monkeypatch):
    nested = LOG
    for _ in range(unpacking.MAX_NESTING + 1):
        nested = gzip.compress(nested, 1)
    with pytest.raises(TocsinError, match="layers deep"):
        Result(save(nested))
    with pytest.raises(TocsinError, match="line longer than"):
        Result(save(gzip.compress(LOG + b"x" * (blocks.MAX_LINE_BYTES + 1), 1)))
    monkeypatch.setattr(unpacking, "FREE_EXPANSION", 1 << 16)
    bomb = bz2.compress(LOG[:600] + b"\n" * (1 << 20))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(bomb)))
    for name in (save(bomb), "-"):
        with pytest.raises(TocsinError, match="more than 1,000 times its size"):
            Result(name)


def test_heads_may_be_shortened_once_recognised(save, monkeypatch):
    monkeypatch.setattr(recognition, "_KEPT_HEAD_BYTES", 0)
    assert len(Result(save(SAMPLES["zeek"].text(connections(200)))).flows) == 200


def test_a_panic_s_text_is_left_out_and_other_text_is_not(capfd):
    with quiet_panics():
        os.write(2, b"news")
    with suppress(pl.exceptions.PanicException), quiet_panics():
        os.write(2, b"backtrace")
        raise pl.exceptions.PanicException
    assert capfd.readouterr().err == "news"


def test_a_time_that_python_cannot_hold_is_damage():
    flows = connections(2).with_columns(start=pl.Series([10**15, 2**62]).cast(pl.Datetime("us")))
    assert Result(flows).tally.skipped == {"bad_start": 1}
