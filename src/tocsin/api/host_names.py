"""Hosts as a person names them: by address, by network or by name."""

from contextlib import suppress

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.address import parse_networks, to_text
from tocsin.records.events.host_name import HOST_NAME
from tocsin.state.directory import State

MAX_ADDRESSES = 100


def networks_meant(state: State, text: str | None) -> tuple[str, ...]:
    """A name stands for every address that had it. One without a dot may be a first label."""
    if not text:
        return ()
    with suppress(TocsinError):
        parse_networks([text])
        return (text,)
    name = text.strip().lower().removesuffix(".")
    is_named = pl.col("name") == name
    if "." not in name:
        is_named |= pl.col("name").str.starts_with(f"{name}.")
    given = state.events.frames(HOST_NAME, where=is_named)
    addresses = {to_text(it) for rows in given for it in rows["address"].unique()}
    # An incident may outlast the events that named its hosts.
    addresses = addresses or state.incidents.addresses_named(name)
    if not addresses:
        raise TocsinError(f'"{text}" is not an address, a network or the name of a stored host.')
    if len(addresses) > MAX_ADDRESSES:
        raise TocsinError(f'Over {MAX_ADDRESSES} addresses had the name "{text}". Give a network.')
    return tuple(sorted(addresses))


def network_meant(state: State, text: str | None) -> str | None:
    """Where only one will do."""
    first, *others = networks_meant(state, text) or [None]
    if others:
        raise TocsinError(f'"{text}" has had several addresses, such as {first}. Give one of them.')
    return first
