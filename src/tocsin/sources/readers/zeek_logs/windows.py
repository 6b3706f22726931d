"""smb_mapping.log, smb_files.log, files.log, dce_rpc.log and ldap_search.log."""

import polars as pl

from tocsin.records.address_text import parse_addresses
from tocsin.records.events.ldap import LDAP
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.masking import masked_ldap_filter
from tocsin.records.rpc_names import interface_name, operation_name
from tocsin.records.windows_names import pipe_name, share_name, within_share
from tocsin.sources import event_columns
from tocsin.sources.readers.zeek_logs.log import LIST, text, zeek_log
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import SHARES, TRANSPORTS
from tocsin.sources.tabular.layout import Field, Records

_ACTIONS = ("open", "read", "write", "delete", "rename")
_SCOPES = {"single": "one", "one": "one", "base": "base", "tree": "tree"}


def _mappings(rows: pl.DataFrame) -> Records:
    connects = rows.with_columns(
        share_name(pl.col("share")), action=pl.lit("connect"), transport=event_columns.TCP
    )
    return Records(events={SMB: connects})


def _files_and_pipes(rows: pl.DataFrame) -> Records:
    action = pl.col("action").str.extract(r"_([A-Z]+)$").str.to_lowercase()
    name, old_name = (within_share(pl.col(it)) for it in ("name", "old_name"))
    actions = rows.filter(action.is_in(_ACTIONS)).with_columns(
        share_name(pl.col("share")),
        action=action,
        path=pl.when(action == "rename").then(old_name).otherwise(name),
        new_path=pl.when(action == "rename").then(name),
        transport=event_columns.TCP,
    )
    notes = actions.with_columns(link=event_columns.link("link", name))
    return Records(events={SMB: actions}, notes={SHARES: notes})


def _transfers(rows: pl.DataFrame) -> Records:
    """By default smb_files.log has no reads and writes, so they show only here.

    Zeek before 5.1 names a file's sender and receiver in place of its connection.
    """
    senders, receivers = (parse_addresses(rows[it].list.first()) for it in ("senders", "receivers"))
    is_write, path = pl.col("from_client"), within_share(pl.col("name"))
    connection = pl.coalesce("link", pl.col("links").list.first())
    transfers = rows.with_columns(
        event_columns.link(connection, path).alias(SHARES.column),
        event_columns.content_of(rows["content"]),
        src_ip=pl.coalesce("src_ip", pl.when(is_write).then(senders).otherwise(receivers)),
        dst_ip=pl.coalesce("dst_ip", pl.when(is_write).then(receivers).otherwise(senders)),
        action=pl.when(is_write).then(pl.lit("write")).otherwise(pl.lit("read")),
        path=path,
        transport=event_columns.TCP,
    ).with_columns(pl.when(is_write).then("content"))
    return Records(events={SMB: transfers.drop_nulls(["src_ip", "dst_ip"])})


def _calls(rows: pl.DataFrame) -> Records:
    interface, pipe = interface_name(pl.col("interface")), pl.col("pipe")
    calls = rows.with_columns(
        interface=interface,
        operation=operation_name(interface, pl.col("operation")),
        pipe=pl.when(~pipe.str.contains(r"^\d+$")).then(pipe_name(pipe)),  # Or a port.
        transport=event_columns.TCP,
    )
    return Records(events={RPC: calls})


def _searches(rows: pl.DataFrame) -> Records:
    searches = rows.with_columns(
        pl.col("link").alias(TRANSPORTS.column),
        pl.col("base").fill_null(""),
        pl.col("scope").replace_strict(_SCOPES, default=None, return_dtype=pl.String),
        masked_ldap_filter(pl.col("filter")),
        pl.col("attributes").list.join(","),
        usual_transport=event_columns.TCP,
    )
    return Records(events={LDAP: searches})


SMB_MAPPING_LOG = zeek_log(
    "smb_mapping",
    {"share": text("path"), "kind": Field(None, "share_type")},
    marks=("kind",),
    convert=_mappings,
)
SMB_FILES_LOG = zeek_log(
    "smb_files",
    {
        "action": text("action"),
        "share": text("path"),
        "name": text("name"),
        "old_name": text("prev_name"),
    },
    marks=("action",),
    where=pl.col("action").cast(pl.String).str.starts_with("SMB::"),
    convert=_files_and_pipes,
)
FILES_LOG = zeek_log(
    "files",
    {
        "source": Field(None, "source"),
        "seen": Field(None, "seen_bytes"),
        "senders": Field(LIST, "tx_hosts"),
        "receivers": Field(LIST, "rx_hosts"),
        "links": Field(LIST, "conn_uids"),
        "from_client": Field(values.BOOLEAN, "is_orig"),
        "name": text("filename"),
        "content": text("mime_type"),
    },
    marks=("seen",),
    where=pl.col("source") == "SMB",  # http.log says itself what its bodies are.
    required=("start",),
    convert=_transfers,
)
DCE_RPC_LOG = zeek_log(
    "dce_rpc",
    {"pipe": text("named_pipe"), "interface": text("endpoint"), "operation": text("operation")},
    marks=("interface", "pipe"),
    convert=_calls,
)
LDAP_SEARCH_LOG = zeek_log(
    "ldap_search",
    {
        "base": text("base_object"),
        "scope": text("scope"),
        "filter": text("filter"),
        "attributes": Field(LIST, "attributes"),
        "results": Field(values.COUNT, "result_count"),
    },
    marks=("results",),
    convert=_searches,
)
