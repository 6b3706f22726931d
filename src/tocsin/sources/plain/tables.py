"""Plain tables for training and scoring: CSV, JSON lines, Parquet, ARFF and KDD's files."""

import io
import re
from collections import Counter

import polars as pl

from tocsin.errors import TocsinError
from tocsin.sources.format import HEAD_BYTES, Reading, Stream
from tocsin.sources.inputs import Inputs
from tocsin.sources.narrowing import Narrowing
from tocsin.sources.opening.frames import collected, table_errors
from tocsin.sources.plain import kdd
from tocsin.sources.recognition import Opened, open_inputs, refusal
from tocsin.sources.tabular.blocks import Block, stream_blocks
from tocsin.sources.tabular.header import (
    SEPARATORS,
    Header,
    Start,
    cells,
    plain,
    possible_starts,
    text_lines,
)
from tocsin.sources.tabular.notation import plain_numbers
from tocsin.sources.tabular.syntax import Cells, split
from tocsin.sources.tabular.values import decimals, is_blank, only

_ARFF = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s*+%[^\n]*+)*+\s*+@relation", re.IGNORECASE)
_ARFF_DATA = re.compile(rb"^[ \t]*@data\s*?\n", re.IGNORECASE | re.MULTILINE)
_ARFF_ATTRIBUTE = re.compile(r"""^[ \t]*@attribute\s+(?:'(.*?)'|"(.*?)"|(\S+))""", re.I | re.M)
_SAMPLED_ROWS = 20
_STRAY_TEXT = 0.01  # A column with no more than this share of words is one of numbers.


def read_table(inputs: Inputs | Opened, reading: Reading) -> pl.DataFrame:
    """The rows of all inputs, in order. Columns of numbers are numeric, and the rest are text."""
    if Narrowing.of(reading):
        raise TocsinError("A plain table has no times or hosts to choose rows by.")
    frames: list[pl.DataFrame] = []
    for streams in open_inputs(inputs, reading).everything:
        tables = [(stream, _frame(stream, reading)) for stream in streams]
        if all(frame is None for _, frame in tables):
            raise TocsinError(
                refusal(streams, "is not a table in CSV, JSON lines, Parquet or ARFF.")
            )
        for stream, frame in tables:
            if frame is None:
                reading.tally.skip("unrecognised_file", where=stream.name)
                continue
            frames.append(_named_like(frames[0], frame, stream.name) if frames else frame)
            reading.tally.formats["table"] += 1
    table = pl.concat(frames, how="diagonal_relaxed")
    if table.is_empty():
        raise TocsinError(f"{streams[0].name} has no rows. {reading.tally.sentence()}")
    reading.tally.read["rows"] += table.height
    return table


def _named_like(first: pl.DataFrame, frame: pl.DataFrame, name: str) -> pl.DataFrame:
    """Names may differ in case and punctuation."""
    lacking = {plain(column): column for column in first.columns if column not in frame}
    others = [column for column in frame.columns if column not in first]
    frame = frame.rename({column: lacking.pop(plain(column), column) for column in others})
    if odd := set(frame.columns) ^ set(first.columns):
        raise TocsinError(f'{name} differs from the first table in column "{min(odd)}".')
    return frame


def _frame(stream: Stream, reading: Reading) -> pl.DataFrame | None:
    if stream.table is not None:
        return collected(stream.table, stream.name)
    with table_errors(stream.name):
        if _ARFF.match(stream.head):
            return _arff(stream, reading)
        start = _start(stream.head)
        if start is None or start.header.names[:2] == ("column_1", "column_2"):
            for layout in kdd.LAYOUTS:
                if known := layout.start(stream.head):
                    label = pl.col("^label$").cast(pl.String).str.strip_suffix(".")
                    return _rows(stream, known, reading).with_columns(label)
        return _rows(stream, start, reading) if start else None


def _start(head: bytes) -> Start | None:
    """The header is the first line that is as wide as most are."""
    if b"\0" in head[:256]:
        return None
    starts = possible_starts(head)
    if starts and starts[0].header.syntax != "delimited":
        return starts[0]
    lines = [(number, *line) for number, line in enumerate(text_lines(head), 1) if line[0].strip()]
    best, width, separator = 0, 0, ""
    for mark in SEPARATORS[:-1]:
        widths = Counter(len(cells(line, mark)) for _, line, _ in lines)
        for count, times in widths.items():
            if count > 1 and 2 * times > len(lines) and count * times > best:
                best, width, separator = count * times, count, mark
    if not best:
        return _one_column(lines)
    for number, line, end in lines:
        names = cells(line, separator)
        if 2 * sum(map(bool, names)) > width and abs(len(names) - width) <= 1:
            if 2 * pl.Series(names).cast(pl.Float64, strict=False).null_count() > len(names):
                return Start(Header("delimited", _distinct(names), separator), end, number + 1)
            numbered = tuple(f"column_{index + 1}" for index in range(width))
            return Start(
                Header("delimited", numbered, separator), head.rindex(line, 0, end), number
            )
    return None


def _one_column(lines: list[tuple[int, bytes, int]]) -> Start | None:
    """Only numbers under a name can be told from any other text."""
    names = [cells(line, ",") for _, line, _ in lines]
    is_word = decimals(pl.Series(["".join(row) for row in names], dtype=pl.String)).is_null()
    first = is_word.arg_min()
    if not first or is_word[first:].mean() > 0.25 or len(names[first - 1]) > 1:  # type: ignore[operator]
        return None
    number, _, end = lines[first - 1]
    return Start(Header("delimited", names[first - 1], ","), end, number + 1)


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    distinct: dict[str, None] = {}
    for index, name in enumerate(names, 1):
        name = name or f"column_{index}"
        while name in distinct:
            name += f"_{index}"
        distinct[name] = None
    return tuple(distinct)


def _arff(stream: Stream, reading: Reading) -> pl.DataFrame:
    with stream.open() as file:
        text = file.read()
    data = _ARFF_DATA.search(text)
    attributes = _ARFF_ATTRIBUTE.findall(
        text[: data.start() if data else 0].decode(errors="replace")
    )
    if not data or not attributes:
        raise TocsinError(f"{stream.name} is ARFF without @attribute or @data lines.")
    rows = re.sub(rb"(?m)^%.*", b"", text[data.end() :]).replace(b"'", b'"')
    if rows.lstrip().startswith(b"{"):
        raise TocsinError(f"{stream.name} is sparse ARFF. Save it in the dense form, or as CSV.")
    header = Header("delimited", _distinct(tuple(map("".join, attributes))), ",")
    body = Stream(stream.name, rows[:HEAD_BYTES], lambda: io.BytesIO(rows))
    return _rows(body, Start(header, 0, text.count(b"\n", 0, data.end()) + 1), reading)


def _rows(stream: Stream, start: Start, reading: Reading) -> pl.DataFrame:
    as_text = dict.fromkeys(start.header.names, pl.String())
    parts = [pl.DataFrame(schema=as_text)]
    for block in stream_blocks(stream, start):
        if block.header != start.header:
            raise TocsinError(f"{block.where(0)}: another table begins here.")
        parts.append(_records(block, split(block, as_text), reading))
    text = pl.concat(parts, rechunk=True)
    if start.header.syntax == "delimited" and _starts_with_units(text, start.header.separator):
        reading.tally.skip("row_of_units", where=f"{stream.name}, line {start.line:,}")
        text = text[1:]
    used = (c for c in text if c.null_count() < len(c) or not c.name.startswith("column_"))
    return _typed(pl.DataFrame(list(used)), start.header.separator, stream.name, reading)


def _records(block: Block, lines: Cells, reading: Reading) -> pl.DataFrame:
    """A damaged record stays, without its values, so that later rows keep their positions."""
    frame = lines.frame
    # Rows of bare separators, and the header of a second file joined to the first.
    is_header = pl.all_horizontal(
        pl.col(name).str.strip_chars().eq_missing(name) for name in frame.columns[:2]
    )
    is_row = frame.select(~pl.all_horizontal(pl.all().is_null()) & ~is_header).to_series()
    if lines.broken is None or lines.filler is None:
        return frame.filter(is_row)
    if len(broken := lines.broken.arg_true()):
        reading.tally.skip("damaged_line", len(broken), block.where(broken[0]))
    is_record = frame.select(2 * pl.sum_horizontal(pl.all().is_not_null()) > frame.width)
    is_row &= ~lines.filler & (~lines.broken | is_record.to_series())
    return frame.select(pl.when(~lines.broken).then(pl.all())).filter(is_row)


def _starts_with_units(text: pl.DataFrame, separator: str) -> bool:
    """Whether the first row has words, and no number, in two or more columns of numbers."""
    if text.is_empty() or decimals(pl.Series(text.row(0), dtype=pl.String)).count() > 1:
        return False
    top = plain_numbers(text.head(_SAMPLED_ROWS), separator)
    firsts = [
        column[:1]
        for column in top
        if 0 < decimals(column[1:]).count() == (~is_blank(column[1:])).sum()
    ]
    if len(firsts) < 2:
        return False
    row = pl.concat(cell.alias("") for cell in firsts)
    return decimals(row).count() == 0 and not is_blank(row).all()


def _typed(text: pl.DataFrame, separator: str, name: str, reading: Reading) -> pl.DataFrame:
    table = pl.DataFrame(list(map(_cast, text)))
    if all(_has_no_numbers(column) for column in table.select(pl.col(pl.String))):
        return table.with_columns(map(_words, table.select(pl.col(pl.String))))
    tidy = plain_numbers(text, separator)
    return pl.DataFrame([_mixed(tidy[column.name], column, name, reading) for column in text])


def _cast(text: pl.Series) -> pl.Series:
    """The column as numbers, if that is all that it holds."""
    for dtype in (pl.Int64, pl.Float64):
        if text.head(50).cast(dtype, strict=False).count() == text.head(50).count():
            numbers = text.cast(dtype, strict=False)
            if numbers.count() == text.count():
                return numbers
    return text


def _has_no_numbers(text: pl.Series) -> bool:
    return not text.str.contains(r"^[\s\d.,'eE+-]*\d\s*$").any()


def _words(text: pl.Series) -> pl.Series:
    text = text.str.strip_chars()
    return only(text, ~text.is_in(["", "?"]))


def _mixed(tidy: pl.Series, written: pl.Series, name: str, reading: Reading) -> pl.Series:
    """A column of numbers may have gaps and a few stray words."""
    if (numbers := _cast(tidy)).dtype.is_numeric():
        return numbers
    numbers = decimals(tidy)
    words = written.filter(numbers.is_null() & ~is_blank(written))
    # A word among one or two numbers is a class of its own, as in a label.
    least = 3 if len(words) else 1
    if numbers.drop_nulls().n_unique() < least or len(words) > _STRAY_TEXT * len(written):
        return _words(written)
    if len(words):
        where = f'{name}, column {written.name}: "{words[0][:60]}"'
        reading.tally.skip("cell_not_a_number", len(words), where)
    return _cast(only(tidy.str.strip_chars(), numbers.is_not_null()))
