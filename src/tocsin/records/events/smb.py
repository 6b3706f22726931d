"""The `smb` event."""

import polars as pl

from tocsin.records.events.content import CONTENT
from tocsin.records.events.event_type import ENDPOINTS, EventType
from tocsin.records.schema import Column

SMB = EventType(
    "smb",
    "Something done to a share, a file or a named pipe over SMB 1 or 2.",
    Column("share", pl.String(), "The share's name without its server, such as `ADMIN$`."),
    Column("path", pl.String(), "Of the file or pipe within it."),
    Column(
        "action",
        pl.String(),
        "`connect`, `open`, `read`, `write`, `delete`, `rename`, or `transact` for an anomaly.",
    ),
    Column("success", pl.Boolean(), "Null if no response was seen."),
    Column("version", pl.UInt8(), "1, or 2 for SMB 2 and 3."),
    Column("content", CONTENT, "What the first bytes that were written show the file to be."),
    Column("error", pl.String(), "The status of a failure, such as `ACCESS_DENIED`."),
    Column("new_path", pl.String(), "What a file is renamed to."),
    Column(
        "anomaly",
        pl.String(),
        "What no ordinary SMB 1 client sends: `mixed_transaction` (continued as another kind), "
        "`oversized_transaction`, `reserved_subcommand`, or `pipe_probe` (a peek at no pipe).",
    ),
    noun="SMB actions",
    identity=(*ENDPOINTS, "action", pl.col("path").str.extract(r"[^\\]*$", 0).fill_null("")),
)
