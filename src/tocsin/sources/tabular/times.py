"""Parses timestamps: Unix times, and dates in the common formats."""

import re
from dataclasses import dataclass, field
from typing import Literal
from zoneinfo import ZoneInfo

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.flow import TIME
from tocsin.sources.tabular.repeated_hour import in_order_of_rows
from tocsin.sources.tabular.values import ValueType, decimals, is_blank, only

# A Clock reads both. They differ in what is tried first: a number or text.
EPOCH = ValueType("a time", pl.Float64(), lambda column: column)
DATE = ValueType("a date and time", pl.String(), lambda column: column)

_LATEST = 2**33 * 10**6  # Microseconds. The year 2242.
_MAX_SPELLINGS = 8
_DATES = (
    (r"\d{4}([-/.])\d\d?\1\d\d?", "%Y{0}%m{0}%d"),
    (r"\d\d?([-/.])\d\d?\1\d{4}", "{order}{0}%Y"),
    (r"\d\d?([-/.])\d\d?\1\d\d\b", "{order}{0}%y"),
    (r"\d\d?([- /])[A-Za-z]{3,9}\1\d{4}", "%d{0}%B{0}%Y"),
    (r"\d\d?([- /])[A-Za-z]{3,9}\1\d\d\b", "%d{0}%B{0}%y"),
    (r"[A-Za-z]{3,9} \d\d?(,?) \d{4}", "%B %d{0} %Y"),
)
_DAY_AND_MONTH = r"^([0-9]{1,2})[-/.]([0-9]{1,2})([-/.])"
_TIME_OF_DAY = re.compile(
    r"(?P<gap>[Tt.]|,? +)\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>\.\d+)?"
    r"(?P<half> ?[AaPp][Mm])?(?: ?(?P<utc>Z|UTC|GMT)| ?(?P<offset>[-+]\d\d(:?\d\d)?))?"
)


def check_zone(name: str) -> None:
    try:
        if name != "UTC":
            ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise TocsinError(f'"{name}" is not a time zone. Name one like Europe/Prague.') from error


class AmbiguousDate(Exception):
    """Its argument is a date whose day and month cannot be told apart."""


@dataclass
class Clock:
    """Parses the timestamps of one table, and remembers whether its dates put the day first."""

    zone: str = "UTC"
    usually_day_first: bool | None = None  # The format's habit, for when the dates do not show.
    day_first: bool | None = None
    # By column, the last time that fell in the hour that comes twice each autumn.
    repeated_hour: dict[str, int] = field(default_factory=dict)

    def read(self, column: pl.Series, kind: ValueType) -> pl.Series:
        if isinstance(column.dtype, pl.Datetime):
            times = self._in_utc(column)
        elif column.dtype.is_numeric():
            times = _from_epoch(column, kind)
        else:
            times = self._from_text(column.cast(pl.String), kind)
        is_sane = times.to_physical().is_between(-86_400 * 10**6, _LATEST)
        return times if is_sane.all() else only(times, is_sane)

    def _in_utc(self, times: pl.Series, zone: str | None = None) -> pl.Series:
        if times.dtype.time_zone is None and (zone or self.zone) != "UTC":  # type: ignore[attr-defined]
            return self._from_local(times.dt.cast_time_unit("us"), zone or self.zone)
        return times.dt.cast_time_unit("us").to_physical().cast(TIME)

    def _from_local(self, local: pl.Series, zone: str) -> pl.Series:
        def reading(which: Literal["earliest", "latest"]) -> pl.Series:
            times = local.dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
            return times.to_physical().cast(TIME)

        times, later = reading("earliest"), reading("latest")
        if (is_repeated := times != later).any():
            times = in_order_of_rows(times, later, self.repeated_hour.get(local.name))
            self.repeated_hour[local.name] = times.to_physical().filter(is_repeated)[-1]
        return times

    def _from_text(self, text: pl.Series, kind: ValueType) -> pl.Series:
        """Infer a format from the first unparsed value, parse all that have it, and repeat."""
        times = pl.Series(text.name, dtype=TIME).clear(len(text))
        unread = text
        for _ in range(_MAX_SPELLINGS):
            sample = _first_like_a_time(unread)
            if sample is None:
                break
            times = self._like(sample, unread, kind).fill_null(times)
            if times.null_count() == text.null_count():
                break
            tidy = unread.str.strip_chars().str.replace(r"(:\d\d),(\d)", "${1}.${2}")
            left = times.is_null() & ((tidy != unread) | (unread != sample)) & ~is_blank(tidy)
            unread = only(tidy, left)
        return times

    def _like(self, sample: str, text: pl.Series, kind: ValueType) -> pl.Series:
        for pattern, spelling in _DATES:
            date = re.match(pattern, sample)
            if date and (time := _TIME_OF_DAY.fullmatch(sample, date.end())):
                order = ""
                if "order" in spelling:
                    order = date[1].join(("%d", "%m") if self._is_day_first(text) else ("%m", "%d"))
                spelling = spelling.format(date[1], order=order) + _clock_format(time)
                if (times := _of_one_width(text, spelling, time)) is not None:
                    return self._in_utc(times, "UTC" if time["utc"] or time["offset"] else None)
                spelling += _suffix_format(time)
                times = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
                return self._in_utc(times, "UTC" if time["utc"] else None)
        return _from_epoch(decimals(text), kind)

    def _is_day_first(self, text: pl.Series) -> bool:
        dates = text.str.head(6).unique().str.extract_groups(_DAY_AND_MONTH)
        first, second, mark = (part for part in dates.struct.unnest().drop_nulls())
        first, second = first.cast(pl.UInt8), second.cast(pl.UInt8)
        evidence = int((first > 12).sum()) - int((second > 12).sum())
        if evidence:
            if self.day_first not in (None, evidence > 0):
                raise AmbiguousDate(text.drop_nulls()[0])
            self.day_first = evidence > 0
        elif self.day_first is None:
            if (first == second).all():
                return True
            self.day_first = True if (mark == ".").all() else self.usually_day_first
        if self.day_first is None:
            raise AmbiguousDate(text.drop_nulls()[0])
        return self.day_first


def _first_like_a_time(text: pl.Series) -> str | None:
    for part in (text.head(16), text):
        found = part.filter(part.str.contains(r"\d:\d\d|^\s*\d[\d.,eE+]*\s*$"))
        if len(found):
            return str(found[0])
    return None


def _clock_format(time: re.Match[str]) -> str:
    hour = "%I" if time["half"] else "%H"
    return f"{time['gap']}{hour}:%M{':%S' if time['seconds'] else ''}"


def _suffix_format(time: re.Match[str]) -> str:
    """The format of what follows the whole seconds."""
    spelling = "%.f" if time["fraction"] else ""
    if time["half"]:
        spelling += time["half"][:-2] + "%p"
    if zone := time["utc"] or time["offset"]:
        space = " " * time.string.endswith(" " + zone)
        spelling += space + (time["utc"] or "%#z")
    return spelling


def _of_one_width(text: pl.Series, spelling: str, time: re.Match[str]) -> pl.Series | None:
    """A fast path for values as wide as the sample. Polars is slow at fractions and offsets."""
    digits = len(time["fraction"] or "") - 1
    if digits not in (3, 6, 9) or time["half"]:
        return None
    spelling += f".%{digits}f{time.string[time.end('fraction') :]}"
    times = text.str.to_datetime(spelling, time_unit="us", strict=False, cache=False)
    if times.null_count() > text.null_count():
        return None
    return (times.to_physical() - _offset(time)).cast(pl.Datetime("us"))


def _offset(time: re.Match[str]) -> int:
    """Microseconds ahead of UTC."""
    offset = (time["offset"] or "+00").replace(":", "").ljust(5, "0")
    return int(f"{offset[0]}1") * (int(offset[1:3]) * 60 + int(offset[3:])) * 60 * 10**6


def _are_spreadsheet_days(numbers: pl.Series) -> bool:
    """Days since 1900, which would otherwise pass for some seconds of 1 January 1970."""
    first, last = (float(extreme or 0) for extreme in (numbers.min(), numbers.max()))  # type: ignore[arg-type]
    return 32_000 < first <= last < min(first + 400, 55_000)


def _from_epoch(numbers: pl.Series, kind: ValueType) -> pl.Series:
    """Seconds, milliseconds, microseconds or nanoseconds, told apart by their size."""
    if kind is DATE and _are_spreadsheet_days(numbers):
        return pl.Series(dtype=TIME).clear(len(numbers))
    number = pl.lit(numbers).cast(pl.Float64)
    scale = pl.lit(1e6)
    for least, factor in ((1e11, 1e3), (1e14, 1.0), (1e17, 1e-3)):
        if (numbers >= least).any():
            scale = pl.when(number >= least).then(factor).otherwise(scale)
    microseconds = (number * scale).round().cast(pl.Int64, strict=False).cast(TIME)
    return pl.select(pl.when(number >= 0).then(microseconds)).to_series()
