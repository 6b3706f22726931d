"""The `ldap` event."""

import polars as pl

from tocsin.records.events.event_type import EventType
from tocsin.records.schema import Column

LDAP = EventType(
    "ldap",
    "A search of a directory.",
    Column("base", pl.String(), "The entry at which it starts."),
    Column("scope", pl.String(), "`base`, `one` or `tree`."),
    Column("filter", pl.String(), "As in RFC 4515. Values that may be secrets are masked."),
    Column("attributes", pl.String(), "Those asked for, joined by commas."),
    Column("results", pl.Int64(), "Entries returned."),
    noun="LDAP queries",
)
