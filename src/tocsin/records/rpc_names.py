"""The names of DCE-RPC interfaces and operations, which every source gives alike."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

import polars as pl


@cache
def _interfaces() -> dict[str, Any]:
    table = files("tocsin.records") / "rpc_names.toml"
    return tomllib.loads(table.read_text(encoding="utf-8"))


@cache
def _operations() -> dict[str, str]:
    """By interface and number: "svcctl 12" is CreateServiceW."""
    names = {}
    for interface, entry in _interfaces().items():
        number = -1
        for word in entry["operations"].split():
            given, _, name = word.rpartition(":")
            number = int(given) if given else number + 1
            names[f"{interface} {number}"] = name
    return names


def interface_name(interface: pl.Expr) -> pl.Expr:
    """From a UUID or from Zeek's `endpoint`. A UUID without a name stays, in lower case."""
    names = {uuid: name for name, entry in _interfaces().items() for uuid in entry["uuids"]}
    names["efsrpc2"] = "efsrpc"  # Zeek tells its two UUIDs apart.
    bare = interface.str.strip_prefix("unknown-").str.strip_suffix(" interface")
    is_uuid = bare.str.contains(r"^[[:xdigit:]-]{36}$")
    return pl.when(is_uuid).then(bare.str.to_lowercase()).otherwise(bare).replace(names)


def operation_name(interface: pl.Expr, operation: pl.Expr) -> pl.Expr:
    """From an interface's name, and a number or Zeek's `operation`. An unnamed number stays."""
    bare = operation.cast(pl.String).str.strip_prefix("unknown-")
    key = pl.concat_str(interface, bare, separator=" ")
    return key.replace_strict(_operations(), default=bare, return_dtype=pl.String)


def interface_of_pipe(pipe: pl.Expr) -> pl.Expr:
    """For calls whose bind was not seen. Null unless the pipe serves just one interface."""
    names = {entry["pipe"]: name for name, entry in _interfaces().items() if "pipe" in entry}
    return pipe.str.to_lowercase().replace_strict(names, default=None, return_dtype=pl.String)
