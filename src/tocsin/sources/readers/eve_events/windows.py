"""`smb` and `dcerpc`."""

import polars as pl

from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.rpc_names import interface_name
from tocsin.records.windows_names import share_name, within_share
from tocsin.sources import event_columns
from tocsin.sources.readers.eve_events.event import each, eve_event, records_with, text
from tocsin.sources.tabular.joins import ALTERATIONS, INTERFACES, SHARES, WRITTEN_FILES
from tocsin.sources.tabular.layout import Field, Records, joined_records

_ACTIONS = {
    "TREE_CONNECT": "connect", "TREE_CONNECT_ANDX": "connect", "CREATE": "open",
    "NT_CREATE_ANDX": "open", "OPEN_ANDX": "open", "READ": "read", "READ_ANDX": "read",
    "WRITE": "write", "WRITE_ANDX": "write", "WRITE_AND_CLOSE": "write", "RENAME": "rename",
    "DELETE": "delete",
}  # fmt: skip
_INTERFACE = interface_name(each("interfaces", "uuid").list.first())


def _smb(rows: pl.DataFrame) -> Records:
    status = pl.col("status").str.strip_prefix("STATUS_")
    # SMB 1 may give success in its older form, for which Suricata has no name.
    success = status.is_in(["SUCCESS", "UNKNOWN_00_0000", "BUFFER_OVERFLOW"])
    rows = rows.with_columns(success=success, error=pl.when(~success).then(status))
    has_call = pl.col("call").is_not_null()
    logins = rows.filter(pl.col("user").is_not_null()).with_columns(
        protocol=pl.lit("ntlm"), carrier=pl.lit("smb")
    )
    return joined_records(
        [
            _actions(rows.filter(~has_call)),
            _calls(rows.filter(has_call)),
            Records(events={LOGIN: logins}),
        ]
    )


def _actions(rows: pl.DataFrame) -> Records:
    command = pl.col("command").str.replace(r"^SMB\d_COMMAND_", "")
    action = (
        pl.when(pl.col("new_path").is_not_null())
        .then(pl.lit("rename"))
        .when((pl.col("access") == "delete on close") & ~command.str.contains("CREATE"))
        .then(pl.lit("delete"))
        .otherwise(command.replace_strict(_ACTIONS, default=None, return_dtype=pl.String))
    )
    path = within_share(pl.coalesce("old_path", "file", "folder"))
    tree = event_columns.link("link", "session", "tree")
    actions = rows.with_columns(
        tree.alias(SHARES.column),
        pl.when(action == "write")
        .then(event_columns.link("link", path))
        .alias(WRITTEN_FILES.column),
        within_share(pl.col("new_path")),
        action=action,
        share=share_name(pl.coalesce("pipe_share", "share")),
        path=path,
        version=pl.col("command").str.extract(r"^SMB(\d)").cast(pl.UInt8),
    ).drop_nulls("action")
    trees = actions.filter(pl.col("action") == "connect", "success").with_columns(link=tree)
    return Records(events={SMB: actions}, notes={SHARES: trees})


def _calls(rows: pl.DataFrame) -> Records:
    """Where a request does not name its interface, it is that of the connection's latest bind."""
    call, is_unnamed = pl.col("call"), _INTERFACE.is_null()
    rows = rows.with_columns(
        *(pl.when(is_unnamed).then("link").alias(it.column) for it in (ALTERATIONS, INTERFACES)),
        interface=_INTERFACE,
    )
    binds = rows.filter(call.is_in(["BIND", "ALTER_CONTEXT"]), ~is_unnamed)
    alterations = rows.filter(call == "ALTER_CONTEXT", is_unnamed)
    return Records(
        events={RPC: rows.drop_nulls("operation")},
        notes={
            INTERFACES: binds.with_columns(binding_call="call_id"),
            ALTERATIONS: alterations.with_columns(altering_call="call_id"),
        },
    )


SMB_EVENT = eve_event(
    "smb",
    {
        "command": text("smb/command"),
        "status": text("smb/status"),
        "session": text("smb/session_id"),
        "tree": text("smb/tree_id"),
        "share": text("smb/share"),
        "pipe_share": text("smb/named_pipe"),
        "file": text("smb/filename"),
        "folder": text("smb/directory"),
        "access": text("smb/access"),
        "old_path": text("smb/rename/from"),
        "new_path": text("smb/rename/to"),
        "user": text("smb/ntlmssp/user"),
        "domain": text("smb/ntlmssp/domain"),
        "workstation": text("smb/ntlmssp/host"),
        "call": text("smb/dcerpc/request"),
        "call_id": text("smb/dcerpc/call_id"),
        "operation": text("smb/dcerpc/opnum"),
        "interfaces": Field(records_with("uuid"), "smb/dcerpc/interfaces"),
    },
    convert=_smb,
)
DCERPC_EVENT = eve_event(
    "dcerpc",
    {
        "call": text("dcerpc/request"),
        "call_id": text("dcerpc/call_id"),
        "operation": text("dcerpc/req/opnum"),
        "interfaces": Field(records_with("uuid"), "dcerpc/interfaces"),
    },
    convert=_calls,
)
