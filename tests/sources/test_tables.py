import gzip

import polars as pl
import pytest

from tocsin.errors import TocsinError
from tocsin.sources.format import Reading
from tocsin.sources.plain import kdd
from tocsin.sources.plain.tables import read_table, table_parts
from tocsin.sources.recognition import open_inputs
from tocsin.sources.tabular import blocks

KDD_ROW = "0,tcp,http,SF," + ",".join(["1"] * 37)
TABLE = pl.DataFrame(
    {"size": [1, None, 3], "rate": [0.5, 1.5, 2.0], "class": ["a b", "c,d", "a b"]}
)
ARFF = """% A comment
@RELATION demo
@attribute size integer
@attribute 'rate' real
@attribute class {'a b','c,d'}

@data
1,0.5,'a b'
% Another
?, 1.5, 'c,d'
3,2,"a b"
"""


@pytest.mark.parametrize(
    ("ending", "answers"),
    [
        (",neptune,21", {"label": "neptune", "difficulty": 21}),
        (",smurf.", {"label": "smurf"}),
        ("", {}),
    ],
)
def test_kdd_s_files_get_their_column_names(ending, answers, save):
    table = read_table(save(gzip.compress(f"{KDD_ROW}{ending}\n".encode() * 2)), Reading())
    assert table.columns == [*kdd.FEATURES, *answers]
    assert table.height == 2
    assert table.row(0, named=True).items() >= (answers | {"service": "http", "count": 1}).items()


@pytest.mark.parametrize(
    "text",
    [
        TABLE.write_csv(),
        TABLE.write_ndjson(),
        ARFF,
        '\ufeffTitle\r\n\r\n size; rate; class;\r\n1;0,5;a b;\r\n;;;\r\nNA;1,5;c,d;\r\n3;2;"a b";',
    ],
    ids=["csv", "json", "arff", "spreadsheet"],
)
def test_one_table_however_it_is_saved(text, save):
    reading = Reading()
    opened = open_inputs(save(text), reading)
    assert not opened.is_traffic
    assert read_table(opened, reading).select(TABLE.columns).equals(TABLE)
    assert not reading.tally.skipped


def test_several_inputs_keep_their_order(tmp_path, save):
    TABLE.write_parquet(tmp_path / "table")
    inputs = [save(TABLE.reverse().write_csv()), tmp_path / "table", TABLE[:1]]
    assert read_table(inputs, Reading())["rate"].to_list() == [2.0, 1.5, 0.5, 0.5, 1.5, 2.0, 0.5]
    with pytest.raises(TocsinError, match='column "class"'):
        read_table([TABLE, TABLE.drop("class")], Reading())


def test_repeated_names_infinities_and_stray_words(save):
    reading = Reading()
    rows = "".join(f"{n},Infinity,x\n" for n in range(200))
    table = read_table(save(f"a, a,label\n{rows}oops,NaN,y\n1\n"), reading)
    assert table.schema == {"a": pl.Int64, "a_2": pl.Float64, "label": pl.String}
    assert reading.tally.skipped == {"cell_not_a_number": 1, "damaged_line": 1}


@pytest.mark.parametrize(
    ("content", "message"), [(b"", "is empty"), (b"\0\1\2", "not a table"), (b"a,b,c\n", "no rows")]
)
def test_what_is_no_table_is_named(content, message, save):
    with pytest.raises(TocsinError, match=f"input-0 .*{message}"):
        read_table(save(content), Reading())


def test_published_tables(real_data):
    for name in ("KDDTest+.txt.xz", "KDDTest+.arff.xz"):
        table = read_table(real_data / "tables/nsl-kdd" / name, Reading())
        assert (table[:, 41] == "normal").sum() == 9711
        assert tuple(table.columns[:41]) == kdd.FEATURES


def test_rows_that_only_resemble_a_header_or_comment_are_kept(save):
    table = read_table(save("a,b\nabout,1\n\n# A remark\n#tag,2\nA,B\nx,3\ny,4\n"), Reading())
    assert table["b"].to_list() == [1, 2, 3, 4]


def test_a_choice_of_hosts_is_refused_not_ignored():
    with pytest.raises(TocsinError, match="not a plain table"):
        read_table(TABLE, Reading(host=["10.0.0.1"]))


@pytest.mark.parametrize("units", ["B,1/s,", "(bytes),,text"])
def test_a_row_of_units_is_no_data(units, save):
    reading = Reading()
    table = read_table(save(f"size,rate,class\n{units}\n1,0.5,a\n2,1.5,b\n"), reading)
    assert table.rows() == [(1, 0.5, "a"), (2, 1.5, "b")]
    assert reading.tally.skipped == {"row_of_units": 1}


def test_one_column_of_numbers_is_a_table_and_prose_is_not(save):
    assert read_table(save("Title\n\nsize\n1\n\n2\n"), Reading())["size"].to_list() == [1, 2]
    with pytest.raises(TocsinError, match="not a table"):
        read_table(save("Notes\nSome words\nMore words\n"), Reading())


def test_headers_may_differ_in_case_and_spacing(save):
    table = read_table([save("src_bytes,b\n1,2\n"), save("B, Src Bytes\n4,3\n")], Reading())
    assert table.to_dict(as_series=False) == {"src_bytes": [1, 3], "b": [2, 4]}


@pytest.mark.parametrize("damaged", [["5,6", "5,6,7,8"], ['"5,5,5",6'], ['"5,5",6,7,8']])
def test_a_damaged_record_is_counted_and_keeps_its_place(damaged, save):
    reading, sound = Reading(), ["1,2,3"] * 3
    table = read_table(save("\n".join(["a,b,c", *sound, *damaged, *sound])), reading)
    assert table["c"].to_list() == [3] * 3 + [None] * len(damaged) + [3] * 3
    assert reading.tally.skipped == {"damaged_line": len(damaged)}


def test_parts_hold_the_same_rows_and_text_stays_text(save, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    codes = ["web", "mail"] * 10 + ["007"] * 40
    path = save("size,code\n" + "".join(f"{n},{code}\n" for n, code in enumerate(codes)))
    parts = list(table_parts(path, Reading()))
    assert len(parts) > 2
    assert pl.concat(parts).rows() == list(enumerate(codes))
    assert read_table(path, Reading()).rows() == list(enumerate(codes))


def test_a_column_s_type_is_judged_on_the_whole_file(save, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 100)
    rows = "".join(f"{n},0\n" for n in range(200))
    table = read_table(save(f"size,label\n{rows}oops,attack\n"), Reading())
    assert table.rows()[-2:] == [(199, "0"), (None, "attack")]


def test_a_row_of_totals_is_no_data(save):
    reading = Reading()
    table = read_table(save("id,size,class\n1,5,a\n2,6,b\nTotal,11,\n"), reading)
    assert table.rows() == [(1, 5, "a"), (2, 6, "b")]
    assert reading.tally.skipped == {"row_of_totals": 1}


def test_a_json_key_that_the_first_records_lack(save):
    table = read_table(save('{"a": 1}\n' * 20 + '{"a": 2, "b": 3}\n'), Reading())
    assert table.row(-1) == (2, 3)


def test_full_width_digits_are_digits(save):
    assert read_table(save("a,b\n1,x\n\uff12\uff13,y\n"), Reading())["a"].to_list() == [1, 23]
