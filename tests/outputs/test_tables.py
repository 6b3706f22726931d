import csv
import json
from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tocsin.errors import TocsinError
from tocsin.outputs.tables import MEANINGS_KEY, plain_types, table_writer
from tocsin.records.cell_text import restore

NAMES = ["example.com", "=cmd|' /C calc'!A0", "\x1b]0;title\x07", 'a,"b"\n', "'", "", None]
TABLE = pl.DataFrame({"name": NAMES}).with_columns(
    label=pl.col("name").cast(pl.Categorical),
    time=pl.lit(datetime(2024, 1, 2, 4, 4, 5, 678_901)).dt.replace_time_zone("Europe/Prague"),
    count=pl.int_range(pl.len()),
)
SUFFIXES = [".parquet", ".csv", ".jsonl"]


def read(path, schema):
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    if path.suffix == ".jsonl":
        return pl.read_ndjson(path, schema=schema)
    frame = pl.read_csv(path, schema=schema)
    return frame.with_columns(map(restore, frame.select(pl.col(pl.String))))


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("copies", [[0], [0, 1, 0, 2], [1, 10_000, 1]])
def test_pieces_read_back_as_one_table(tmp_path, suffix, copies):
    pieces = [TABLE[list(range(len(TABLE))) * count] for count in copies]
    path = tmp_path / f"table{suffix}"
    with table_writer(path) as write:
        for piece in pieces:
            write(piece)
    whole = plain_types(pl.concat(pieces))
    assert_frame_equal(read(path, whole.schema), whole)


def test_standard_output_is_csv_with_formulas_and_controls_escaped(capsysbinary):
    with table_writer(None) as write:
        write(TABLE)
    lines = capsysbinary.readouterr().out.decode().split("\n")[:-1]
    assert len(lines) == 1 + len(TABLE)
    assert all(line.isprintable() for line in lines)
    assert not any(cell.startswith("=") for row in csv.reader(lines) for cell in row)
    assert lines[1] == "example.com,example.com,2024-01-02T03:04:05.678901Z,0"


def test_parquet_says_what_its_columns_mean(tmp_path):
    with table_writer(tmp_path / "table.PARQUET", {"count": "Rows before this one."}) as write:
        write(TABLE)
    metadata = pl.read_parquet_metadata(tmp_path / "table.PARQUET")
    assert json.loads(metadata[MEANINGS_KEY]) == {"count": "Rows before this one."}


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_failure_leaves_the_old_file(tmp_path, suffix):
    path = tmp_path / f"table{suffix}"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), table_writer(path) as write:
        write(TABLE)
        raise KeyboardInterrupt
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "old")]


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(TocsinError, match=r"\.parquet, \.csv"), table_writer(tmp_path / "a.xlsx"):
        pass
    assert not list(tmp_path.iterdir())
