"""Detects each stream's format from its content, and explains those that cannot be read."""

from dataclasses import dataclass, field, replace
from functools import cache

from tocsin.errors import TocsinError
from tocsin.records.tally import Tally
from tocsin.sources.attached_events import Carried, attached_events
from tocsin.sources.format import SHORT_HEAD_BYTES, Format, Reading, Stream
from tocsin.sources.inputs import Inputs, each_input
from tocsin.sources.opening.streams import StreamOpener
from tocsin.sources.readers import argus, flow_tables, nfdump
from tocsin.sources.readers.known import FORMATS, LAYOUTS, plugged_in
from tocsin.sources.tabular.header import plain
from tocsin.sources.tabular.layout import Layout
from tocsin.sources.tabular.table import LogTable, find_table, possible_headers
from tocsin.sources.tabular.times import check_zone

Known = tuple[tuple[Format, ...], tuple[Layout, ...]]

_KEPT_HEAD_BYTES = 1 << 26
_UNKNOWN = (
    "is not a capture, log or table of flows that Tocsin knows. Text must be UTF-8. "
    "A table with other column names can be read with --column FIELD=COLUMN."
)
_ADVICE = {
    nfdump.SIGNATURES: f"is in nfdump's binary format. Convert it with: {nfdump.COMMAND}",
    argus.SIGNATURES: f"is in Argus's binary format. Convert it with: {argus.COMMAND}",
}


@dataclass
class InputStreams:
    """The streams of one input, such as a folder."""

    streams: list[Stream] = field(default_factory=list)
    strays: list[Stream] = field(default_factory=list)  # Those of no known format.

    @property
    def traffic(self) -> set[str]:
        """The names of the other streams."""
        return {it.name for it in self.streams} - {it.name for it in self.strays}


@dataclass
class OpenInputs:
    """Inputs whose formats have been detected. It can replace them as an argument, once."""

    inputs: list[InputStreams] = field(default_factory=list)
    streams: dict[Format, list[Stream]] = field(default_factory=dict)
    tables: dict[Layout, list[LogTable]] = field(default_factory=dict)
    carried: list[Carried] = field(default_factory=list)  # Events that go with frames of flows.
    _kept_bytes: int = 0

    @property
    def is_traffic(self) -> bool:
        """False for plain tables, which `read_table` reads."""
        return bool(self.streams or self.tables)

    @property
    def everything(self) -> list[list[Stream]]:
        return [given.streams for given in self.inputs]

    @property
    def name(self) -> str:
        first, *others = (stream.name for given in self.inputs for stream in given.streams)
        return f"{first} and {len(others):,} more" if others else first

    def add(self, stream: Stream, known: Known, reading: Reading) -> bool:
        """Register a stream of the latest input, if it is in one of the `known` formats."""
        formats, layouts = known
        if format_ := next((f for f in formats if f.recognises(stream.head, reading)), None):
            stream = self._kept(stream)
            self.streams.setdefault(format_, []).append(stream)
        elif table := find_table(stream, layouts):
            stream = self._kept(stream)
            self.tables.setdefault(table.layout, []).append(replace(table, stream=stream))
        else:
            return False
        self.inputs[-1].streams.append(stream)
        return True

    def add_stray(self, stream: Stream) -> None:
        self.inputs[-1].strays.append(stream)
        self.inputs[-1].streams.append(stream)

    def _kept(self, stream: Stream) -> Stream:
        self._kept_bytes += len(stream.head)
        if self._kept_bytes < _KEPT_HEAD_BYTES or len(stream.head) <= SHORT_HEAD_BYTES:
            return stream
        return replace(stream, head=stream.head[:SHORT_HEAD_BYTES], is_small=False)


def open_inputs(inputs: Inputs | OpenInputs, reading: Reading) -> OpenInputs:
    if isinstance(inputs, OpenInputs):
        return inputs
    check_zone(reading.timezone)
    ours = FORMATS, flow_tables.with_mapping(LAYOUTS, reading.columns)

    @cache
    def others() -> Known:
        formats, layouts = plugged_in()
        return formats, flow_tables.with_mapping(layouts, reading.columns)

    opening, opened = StreamOpener(reading), OpenInputs()
    for item in each_input(inputs):
        opened.inputs.append(InputStreams())
        opened.carried += filter(None, [attached_events(item)])
        for stream in opening.streams(item):
            if not (opened.add(stream, ours, reading) or opened.add(stream, others(), reading)):
                opened.add_stray(stream)
        if not opened.inputs[-1].streams:
            raise TocsinError(f"{item} holds no files.")
    if not opened.inputs:
        raise TocsinError("No input was given.")
    if reading.columns:
        _check_mapping(opened, reading)
    return opened


def _check_mapping(opened: OpenInputs, reading: Reading) -> None:
    """Refuse a `--column` that no input has, so that a typo does not read as null values."""
    streams = (stream for given in opened.inputs for stream in given.streams)
    headers = {header for stream in streams for header in possible_headers(stream)}
    for column in reading.columns.values() if headers else ():
        if not any(plain(column) in header.by_plain_name for header in headers):
            raise TocsinError(f'{opened.name} has no column "{column}".')


def count_strays(opened: OpenInputs, tally: Tally) -> None:
    for given in opened.inputs:
        if len(given.strays) == len(given.streams):
            raise TocsinError(refusal(given.strays))
        for stream in given.strays:
            tally.skip("unrecognised_file" if stream.head else "empty_file", where=stream.name)
            if advice := _advice(stream):
                tally.warn(advice)


def refusal(strays: list[Stream], unknown: str = _UNKNOWN) -> str:
    """The error message for streams of no known format."""
    if advice := next(filter(None, map(_advice, strays)), None):
        return advice
    stream = strays[0]
    is_empty = not stream.head.strip() and stream.table is None
    return f"{stream.name} {'is empty.' if is_empty else unknown}"


def _advice(stream: Stream) -> str | None:
    for signatures, advice in _ADVICE.items():
        if stream.head.startswith(signatures):
            return f"{stream.name} {advice}"
    return None
