"""Resolves a host given as an address, a network or a name."""

from contextlib import suppress

from tocsin.errors import TocsinError
from tocsin.hunting.identities import addresses_named
from tocsin.hunting.scope import Scope
from tocsin.records.address import parse_networks
from tocsin.state.directory import State

MAX_ADDRESSES = 100


def resolve_networks(state: State, text: str | None) -> tuple[str, ...]:
    """A name resolves to every address that had it. One without a dot may be a first label."""
    if not text:
        return ()
    with suppress(TocsinError):
        parse_networks([text])
        return (text,)
    name = text.strip().lower().removesuffix(".")
    addresses = Scope(state).answer(lambda scope: addresses_named(scope, name))
    # An incident may outlast the events that named its hosts.
    addresses = addresses or state.incidents.addresses_named(name)
    if not addresses:
        raise TocsinError(f'"{text}" is not an address, a network or the name of a stored host.')
    if len(addresses) > MAX_ADDRESSES:
        raise TocsinError(f'Over {MAX_ADDRESSES} addresses had the name "{text}". Give a network.')
    return tuple(sorted(addresses))


def resolve_network(state: State, text: str | None) -> str | None:
    """Like `resolve_networks`, but a name must have only one address."""
    first, *others = resolve_networks(state, text) or [None]
    if others:
        raise TocsinError(f'"{text}" has had several addresses, such as {first}. Give one of them.')
    return first
