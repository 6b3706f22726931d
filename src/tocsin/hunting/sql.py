"""Read-only SQL on DuckDB. It is handed rows as Arrow streams, and may open nothing itself."""

import json
import re
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from itertools import chain
from typing import Any, cast

import duckdb
import polars as pl
import pyarrow as pa

from tocsin.errors import TocsinError
from tocsin.hunting.sql_pushdown import Node, required_hosts
from tocsin.hunting.tables import Table
from tocsin.records.address import Prefix

MAX_LENGTH = 100_000
_BATCH_ROWS = 65_536
_LIMITED_BATCH_ROWS = 512  # The engine does not count a result's batch against its memory limit.
_SANDBOX: dict[str, Any] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "allow_community_extensions": False,
    "allow_persistent_secrets": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
# Some of the others change the engine's settings even within a SELECT.
_TABLE_FUNCTIONS = {"range", "generate_series", "unnest", "json_each", "json_tree"}
_PLAIN_TYPE = re.compile(
    r"(BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|FLOAT|DOUBLE|DECIMAL\(\d+, ?\d+\)|VARCHAR)"
    r"(\[\])?"
)
_TIME_TYPES = ("DATE", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE")


class _Stream:
    """Each scan reads the table anew, a segment at a time. Unused columns are left null."""

    def __init__(self, table: Table) -> None:
        self._table, self._schema = table, pl.DataFrame(schema=table.schema).to_arrow().schema
        self.used = table.schema.names()
        self.hosts: tuple[Prefix, ...] = ()  # If any, rows without one of them may be left out.
        self.error: Exception | None = None

    def __arrow_c_schema__(self) -> Any:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> Any:
        return pa.RecordBatchReader.from_batches(self._schema, self._batches()).__arrow_c_stream__()

    def _batches(self) -> Iterator[Any]:
        used = self.used or self._schema.names()[:1]  # To count rows by.
        nulls = {it.name: pa.nulls(_BATCH_ROWS, it.type) for it in self._schema}
        try:
            for frame in self._table.frames(used, self.hosts):
                for batch in frame.select(used).to_arrow().to_batches(_BATCH_ROWS):
                    columns = [
                        batch[name] if name in used else unused.slice(0, len(batch))
                        for name, unused in nulls.items()
                    ]
                    yield pa.RecordBatch.from_arrays(columns, schema=self._schema)
        except Exception as error:
            self.error = error  # The engine would turn it into text.
            raise


def select(
    sql: str, tables: Mapping[str, Table], max_megabytes: int | None = None
) -> Generator[pl.DataFrame, None, None]:
    """The result of one SELECT, in at least one frame."""
    settings = _SANDBOX | {"threads": pl.thread_pool_size()}
    if max_megabytes:
        settings["memory_limit"] = f"{max_megabytes}MB"
    streams = {name: _Stream(table) for name, table in tables.items()}
    with closing(duckdb.connect(config=settings)) as engine:
        try:
            engine.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
            engine.execute("SET lock_configuration = true")
            statement, names = _parsed(sql, engine)
            for name, stream in streams.items():
                engine.register(name, stream)
                if names == [name]:
                    stream.hosts = required_hosts(statement, tables[name].hosts)
            plan = engine.execute(f"EXPLAIN (FORMAT JSON)\n{sql}").fetchall()[0][1]
            words = set(re.findall(r"\w+", plan))
            for stream in streams.values():
                stream.used = [it for it in stream.used if words.issuperset(re.findall(r"\w+", it))]
            yield from _frames(
                engine.sql(sql), _LIMITED_BATCH_ROWS if max_megabytes else _BATCH_ROWS
            )
        except (duckdb.Error, pa.ArrowException, OSError, pl.exceptions.PolarsError) as error:
            if failure := next((it.error for it in streams.values() if it.error), None):
                raise failure from None
            raise TocsinError(_error_message(error, tables)) from None


def _parsed(sql: str, engine: duckdb.DuckDBPyConnection) -> tuple[Node, list[str]]:
    """The syntax tree of a permitted query, and each table name in it."""
    if len(sql) > MAX_LENGTH or "\0" in sql:
        raise TocsinError(f"A query is at most {MAX_LENGTH:,} characters of text.")
    # Only parsed: to split it into statements, the engine would already run a PRAGMA.
    (text,) = engine.execute("SELECT json_serialize_sql(?::VARCHAR)", [sql]).fetchall()[0]
    functions: list[str] = []
    names: list[str] = []

    def note(node: dict[str, Any]) -> dict[str, Any]:
        if node.get("type") == "TABLE_FUNCTION":
            functions.append(node["function"].get("function_name", "").lower())
        if node.get("type") == "BASE_TABLE":
            names.append(node.get("table_name", "").lower())
        return node

    try:
        tree = json.loads(text, object_hook=note)
    except RecursionError:
        raise TocsinError("The query is nested too deeply.") from None
    if tree["error"] and tree["error_type"] == "parser":
        raise TocsinError(f"Cannot run the query: {tree['error_message']}.")
    statements = [] if tree["error"] else engine.extract_statements(sql)
    is_select = [it.type == duckdb.StatementType.SELECT for it in statements] == [True]
    if not is_select:
        raise TocsinError("A query is one SELECT. It can change nothing.")
    if refused := sorted(set(functions) - _TABLE_FUNCTIONS):
        raise TocsinError(f"A query reads only Tocsin's tables, so it cannot call {refused[0]}().")
    return tree["statements"][0]["node"], names


def _frames(result: duckdb.DuckDBPyRelation, rows: int) -> Iterator[pl.DataFrame]:
    names = result.columns
    unique = [f"{it}_{n + 1}" if it in names[:n] else it for n, it in enumerate(names)]
    plain = (f"{_plain(f'#{n}', str(type))} AS c{n}" for n, type in enumerate(result.types, 1))
    reader = result.project(", ".join(plain)).to_arrow_reader(rows)
    first = next(iter(reader), reader.schema.empty_table())
    for batch in chain([first], reader):
        yield cast(pl.DataFrame, pl.from_arrow(batch.rename_columns(unique)))


def _plain(column: str, type: str) -> str:
    """The column in a type that Polars and every output format can hold."""
    if type == "INTERVAL":
        return f"epoch({column})"  # Seconds, as `duration` is.
    if type == "HUGEINT":  # That of any sum of integers.
        return f"{column}::BIGINT"
    if type in _TIME_TYPES:  # Polars panics when it writes one such as 'infinity'.
        is_far = f"{column} NOT BETWEEN '-200000-01-01'::{type} AND '200000-01-01'::{type}"
        return f"CASE WHEN {is_far} THEN error('a time is out of range') ELSE {column} END"
    return column if _PLAIN_TYPE.fullmatch(type) else f"{column}::VARCHAR"


def _error_message(error: Exception, tables: Mapping[str, Table]) -> str:
    text = str(error)
    if "Out of Memory" in text[:60]:
        return "The query needs too much memory. Filter or group the rows first."
    if re.search(r"Table with name .* does not exist|No files found|Permission Error", text):
        return f"A query reads only Tocsin's tables. They are {', '.join(tables)}."
    reason = " ".join(text.partition("\n\nLINE")[0].split())
    return f"Cannot run the query: {re.sub(r'^[A-Za-z ]+ Error: ', '', reason).rstrip('.')}."
