"""Finds the hosts that a simple query is confined to, so that only their row groups are read.

The engine still applies the whole condition. Whatever is not recognised reads the whole table.
"""

from collections.abc import Sequence
from ipaddress import ip_address, ip_network
from typing import Any

from tocsin.records.address import Prefix

Node = dict[str, Any]  # Of DuckDB's syntax tree.


def required_hosts(statement: Node, columns: Sequence[str]) -> tuple[Prefix, ...]:
    """Addresses of which every selected row has one in the columns. Empty if there are none.

    The statement must name only one table in all.
    """
    table = statement.get("from_table") or {}
    changes_rows = (
        statement.get("sample"),
        statement.get("cte_map", {}).get("map"),
        table.get("sample"),
        table.get("column_name_alias"),
    )
    if table.get("type") != "BASE_TABLE" or any(changes_rows):
        return ()
    try:
        texts = _required(statement.get("where_clause") or {}, columns)
        return tuple(ip_network(ip_address(text)) for text in texts)
    except (ValueError, KeyError, RecursionError):
        return ()


def _required(condition: Node, columns: Sequence[str]) -> list[str]:
    children = condition.get("children", [])
    match condition.get("type"):
        case "CONJUNCTION_AND":
            return next(filter(None, (_required(it, columns) for it in children)), [])
        case "CONJUNCTION_OR":
            parts = [_required(it, columns) for it in children]
            return [text for part in parts for text in part] if all(parts) else []
        case "COMPARE_EQUAL":
            column, *values = condition["left"], condition["right"]
        case "COMPARE_IN":
            column, *values = children
        case _:
            return []
    is_host = column["type"] == "COLUMN_REF" and column["column_names"][-1].lower() in columns
    are_constants = all(it["type"] == "VALUE_CONSTANT" for it in values)
    return [it["literal"]["text"] for it in values] if is_host and are_constants else []
