"""Reads all the logs of one format: tables are cut into blocks, parsed, and assembled."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.tabular.assembly import Assembler
from tocsin.sources.tabular.blocks import TextBlock, coalesce_blocks
from tocsin.sources.tabular.joins import SERVER_NAMES
from tocsin.sources.tabular.layout import Records
from tocsin.sources.tabular.parser import BlockParser
from tocsin.sources.tabular.table import LogTable, table_blocks


class NoRows(TocsinError):
    """Every row of a format was damaged."""


def read_tables(tables: Sequence[LogTable], reading: Reading) -> Iterator[Batch]:
    """Read tables that share a layout. Flows keep their order, but for those that are stitched."""
    layout = tables[0].layout
    parser = BlockParser(layout, reading)
    tables, joined = with_joined_logs(sorted(tables, key=reading_order))
    assembler = Assembler(reading, len(tables) > 1 or bool(joined) or layout.repeats_itself)
    # A first pass takes only the server names. The second counts what is skipped.
    for records in BlockParser(layout, replace(reading, tally=Tally())).parse_all(_blocks(joined)):
        if SERVER_NAMES in records.notes:
            assembler.linker.note(Records(notes={SERVER_NAMES: records.notes[SERVER_NAMES]}))
    batches = assembler.all(parser.parse_all(_blocks(tables)))
    yield from layout.afterwards(batches) if layout.afterwards else batches
    if parser.first_fault and not parser.rows:
        raise NoRows(f"{parser.first_fault} No row could be read. {layout.advice}".strip())


def reading_order(table: LogTable) -> tuple[bool, bool, str]:
    """The order of reading: logs of server names before their flows, and labelled logs first.

    Of two copies of a flow, that which is read first is kept.
    """
    return table.has_flows, "label" not in table.fields, table.stream.name


def with_joined_logs(tables: list[LogTable]) -> tuple[list[LogTable], list[LogTable]]:
    """The tables, ready to be read twice, and those that are several logs joined into one.

    In those a server name may come after its flow. Finding them costs a pass over the bytes, which
    is spared where some files hold flows and others do not.
    """
    is_joined = tables[0].layout.is_joined
    are_apart = len({table.has_flows for table in tables}) > 1
    if is_joined is None or are_apart:
        return tables, []
    tables = [table.reopenable() for table in tables]
    return tables, [it for it in tables if it.stream.table is None and is_joined(it.stream)]


def _blocks(tables: Sequence[LogTable]) -> Iterator[TextBlock]:
    return coalesce_blocks(
        block for origin, table in enumerate(tables) for block in table_blocks(table, origin)
    )
