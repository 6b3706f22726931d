"""Tables with Flow's own column names: those that Tocsin writes, and any mapped to them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.address import ADDRESS
from tocsin.records.cell_text import restore
from tocsin.records.flow import END_REASON, FLOW, PROTOCOL, STATE, STATES, TIME
from tocsin.sources import derived
from tocsin.sources.tabular import values
from tocsin.sources.tabular.header import Header
from tocsin.sources.tabular.layout import Field, Layout, Records
from tocsin.sources.tabular.times import DATE

KINDS = {
    TIME: DATE,
    ADDRESS: values.ADDRESS,
    PROTOCOL: values.PROTOCOL,
    STATE: values.STATE,
    END_REASON: values.one_of(END_REASON, "a reason for the end"),
    pl.Float64(): values.SECONDS,
    pl.Float32(): values.NUMBER,
    pl.Int64(): values.COUNT,
    pl.UInt32(): values.whole_number(0xFFFFFFFF, pl.UInt32()),
    pl.UInt16(): values.PORT,
    pl.Int16(): values.signed_number(pl.Int16()),
    pl.UInt8(): values.BYTE,
    pl.Boolean(): values.BOOLEAN,
}
_FIELDS = {name: Field(KINDS.get(dtype, values.TEXT), name) for name, dtype in FLOW.schema.items()}
_TEXTS = [name for name, field in _FIELDS.items() if field.kind is values.TEXT]

# A firewall logs what it did, in place of a state. That it let a flow pass says nothing more.
_STATE_OF_WORD = (
    {name.lower(): name for name in STATES}
    | dict.fromkeys(("deny", "denied", "drop", "dropped", "block", "blocked", "discard"), "S0")
    | dict.fromkeys(("reject", "rejected", "refused"), "REJ")
)
_VERDICT = Field(replace(values.keywords(_STATE_OF_WORD.get, STATE), may_be_null=True), "state")
_UNKNOWN_PROTOCOL = (
    'Some protocols are no name or number of an IP protocol, and were read as "other". '
    "Check that --column protocol names the transport, such as TCP, and not the application."
)


def _convert(rows: pl.DataFrame, header: Header) -> Records:
    if header.syntax == "delimited":
        rows = rows.with_columns(
            restore(rows[name].replace("", None)) for name in _TEXTS if rows[name].count()
        )
    return Records(_fill_missing(rows))


def _convert_mapped(is_one_way: bool, rows: pl.DataFrame, header: Header) -> Records:
    flows = _fill_missing(rows)
    warnings = (_UNKNOWN_PROTOCOL,) if (rows["protocol"] == "other").any() else ()
    if is_one_way:
        return Records(one_way=flows, warnings=warnings)
    lacks_ports = derived.protocol_is("icmp", "icmp6", "igmp", "gre", "esp", "arp")
    flows = flows.with_columns(pl.when(~lacks_ports).then(pl.col("src_port", "dst_port")))
    return Records(flows, warnings=warnings)


def _fill_missing(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        protocol=pl.col("protocol").fill_null("other"),
        duration=pl.coalesce("duration", derived.seconds_until("end")),
        packets=pl.coalesce("packets", derived.total_packets()),
    )


LAYOUT = Layout(
    name="flow table",
    fields=_FIELDS | {"end": Field(DATE, "end")},
    marks=("start", "src_ip", "dst_ip"),
    convert=_convert,
    is_verbatim=True,
)


def with_mapping(layouts: Sequence[Layout], columns: Mapping[str, str]) -> tuple[Layout, ...]:
    """The layouts, each with the user's names for its fields, after one made of those alone."""
    if not columns:
        return tuple(layouts)
    if unknown := columns.keys() - LAYOUT.fields.keys():
        raise TocsinError(
            f'"{min(unknown)}" is not a field of a flow. These are: {", ".join(LAYOUT.fields)}.'
        )
    renamed = [_rename_fields(layout, columns) for layout in layouts]
    if columns.keys().isdisjoint(LAYOUT.marks):
        return tuple(renamed)
    foreign = replace(LAYOUT, fields={**LAYOUT.fields, "state": _VERDICT}, is_verbatim=False)
    own = replace(_rename_fields(foreign, columns), marks=(*LAYOUT.marks, *columns))
    counted = {name.partition("_")[0] for name in columns if name.endswith(("_packets", "_bytes"))}
    is_one_way = counted == {"src"} and "protocol" in columns and "state" not in columns
    return (replace(own, convert=partial(_convert_mapped, is_one_way)), *layouts)


def _rename_fields(layout: Layout, columns: Mapping[str, str]) -> Layout:
    fields = {
        name: Field(field.kind, columns[name], unless=field.unless) if name in columns else field
        for name, field in layout.fields.items()
    }
    return replace(layout, fields=fields)
