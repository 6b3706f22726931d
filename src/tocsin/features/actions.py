"""The summary of what clients asked of servers: logins, remote calls, files and searches.

| `action` | `name` | `detail` |
|---|---|---|
| `login`, `refusal`, `attempt` (outcome unknown) | NTLM's workstation | The protocol |
| `challenge` (Kerberos asks for proof), `ticket` | The ticket's service | The protocol |
| `visit` (an NTLM login that `src_ip` received) | NTLM's workstation | The server's own name |
| `call` | `interface.operation` | Its anomaly |
| `connect`, `pipe`, `open`, `read`, `write`, `program` (written), `delete` | The path | The share |
| `anomaly` (of SMB 1) | Which | The share |
| `search` | The filter | The base, then the attributes |
"""

import polars as pl

from tocsin.features.merging import MAX, MIN, SUM
from tocsin.features.summary import Summary, has_events, minute_of
from tocsin.records.address import ADDRESS
from tocsin.records.batch import Batch
from tocsin.records.events.ldap import LDAP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.flow import TIME
from tocsin.records.schema import Column, Record

ADMIN_SHARE = r"^(ADMIN|[A-Z])\$$"
STARTUP_FOLDER = r"(?i)\\programs\\startup\\|\\system32\\tasks\\|\\wbem\\mof\\"
_PROGRAM = r"(?i)\.(exe|dll|sys|scr|com|cpl|msi|bat|cmd|ps1|vbs|vbe|jse?|wsf|hta|mof)$"
# Anyone can log in as these. The last stands for a name that Kerberos hides.
_NO_ACCOUNT = ("", "anonymous", "ftp", "guest", "wellknown/anonymous")
_WRONG_KERBEROS = (
    "KDC_ERR_PREAUTH_FAILED",
    "KDC_ERR_C_PRINCIPAL_UNKNOWN",
    "KDC_ERR_CLIENT_REVOKED",
)
# These say nothing of the password.
_NO_VERDICT = (
    "GUEST", "NO_LOGON_SERVERS", "MORE_PROCESSING_REQUIRED", "TRUSTED_RELATIONSHIP_FAILURE",
    "strongerAuthRequired", "confidentialityRequired", "busy", "unavailable",
)  # fmt: skip
_MAX_TEXT = 1_000

_ACTION = Record(
    Column("src_ip", ADDRESS, "The client."),
    Column("dst_ip", ADDRESS, "The server."),
    Column("port", pl.UInt16(), "Its port."),
    Column("action", pl.String(), "See above."),
    Column("name", pl.String(), "See above."),
    Column("detail", pl.String(), "See above."),
    Column("account", pl.String(), "In lower case. Empty if anyone can use it."),
    Column("offer", pl.String(), "Kerberos ciphers: `strong`, `weak first`, `old` or `hash only`."),
    Column("is_weak", pl.Boolean(), "The ticket is in RC4 or DES."),
    Column("is_unproven", pl.Boolean(), "It was asked for without pre-authentication."),
    Column("has_target", pl.Boolean(), "The login names the service that it is meant for."),
    Column("minute", pl.Int32(), "Since 1970."),
    Column("first", TIME, "When."),
    Column("last", TIME, "When."),
    Column("count", pl.Int64(), "How often."),
)

action, name, detail, account = (pl.col(it) for it in ("action", "name", "detail", "account"))


def login_account(user: pl.Expr) -> pl.Expr:
    """A login's user in lower case and without a Kerberos realm. Empty if anyone can use it."""
    user = user.str.to_lowercase().str.head(_MAX_TEXT)
    user = (
        pl.when(pl.col("protocol") == "kerberos").then(user.str.replace("@.*", "")).otherwise(user)
    )
    return pl.when(user.is_in(_NO_ACCOUNT)).then(pl.lit("")).otherwise(user)


login_protocol = pl.when(pl.col("carrier") == "http").then("carrier").otherwise("protocol")


def _logins(logins: pl.DataFrame) -> pl.DataFrame:
    success, error, offered = pl.col("success"), pl.col("error"), pl.col("offered_ciphers")
    is_kerberos = pl.col("protocol") == "kerberos"
    is_for_service = is_kerberos & (pl.col("method") == "TGS")
    # An SSH client offers each of its keys in turn.
    is_no_guess = error.is_in(_NO_VERDICT) | (pl.col("method") == "publickey")
    is_wrong = pl.when(is_kerberos).then(error.is_in(_WRONG_KERBEROS) & ~is_for_service)
    rows = logins.with_columns(
        action=pl.when(success & is_for_service)
        .then(pl.lit("ticket"))
        .when(success)
        .then(pl.lit("login"))
        .when(error == "KDC_ERR_PREAUTH_REQUIRED")
        .then(pl.lit("challenge"))
        .when(~success & is_wrong.otherwise(~is_no_guess.fill_null(False)))
        .then(pl.lit("refusal"))
        .otherwise(pl.lit("attempt")),
        name=pl.when(is_kerberos).then("service").otherwise("workstation"),
        detail=login_protocol,
        account=login_account(pl.col("user")),
        # A client that holds only an NT hash has just RC4. Windows before Vista lists DES too.
        offer=pl.when(offered.str.contains("^(rc4|des-)") & offered.str.contains("aes"))
        .then(pl.lit("weak first"))
        .when(offered.str.contains("aes"))
        .then(pl.lit("strong"))
        .when(offered.str.contains("^0,.*rc4") | offered.str.contains("^rc4[^d]*$"))
        .then(pl.lit("hash only"))
        .when(offered.str.contains("rc4|des-"))
        .then(pl.lit("old")),
        is_weak=pl.when(is_kerberos).then(pl.col("cipher").str.contains("^(rc4|des-)")),
        has_target=pl.col("service").is_not_null(),
        is_unproven=~pl.col("preauthenticated"),
    )
    visits = rows.filter(pl.col("protocol") == "ntlm", account != "").with_columns(
        src_ip="dst_ip", dst_ip="src_ip", action=pl.lit("visit"), detail="server"
    )
    return rows.vstack(visits)


def _calls(calls: pl.DataFrame) -> pl.DataFrame:
    interface = pl.col("interface").fill_null("")
    return calls.with_columns(
        action=pl.lit("call"), name=interface + "." + pl.col("operation"), detail="anomaly"
    )


def _files(events: pl.DataFrame) -> pl.DataFrame:
    """Ordinary work on ordinary shares is left out."""
    share, path = pl.col("share").str.to_uppercase(), pl.coalesce("new_path", "path")
    is_pipe = pl.coalesce(share == "IPC$", ~path.str.contains(r"[.\\]") & (action == "open"))
    is_written = action.is_in(["write", "rename"])
    is_program = path.str.contains(_PROGRAM) | (pl.col("content") == "program")
    is_admin = share.str.contains(ADMIN_SHARE)
    return events.with_columns(
        action=pl.when(pl.col("anomaly").is_not_null())
        .then(pl.lit("anomaly"))
        .when(action == "connect")
        .then(action)
        .when(is_pipe)
        .then(pl.when(action == "open").then(pl.lit("pipe")))
        .when(is_written & is_program)
        .then(pl.lit("program"))
        .when(is_written & (is_admin | path.str.contains(STARTUP_FOLDER)))
        .then(pl.lit("write"))
        .when(is_admin & ((action != "open") | is_program))
        .then(action),
        name=pl.coalesce("anomaly", path, share),
        detail=share,
    ).drop_nulls("action")


def _searches(searches: pl.DataFrame) -> pl.DataFrame:
    place = pl.concat_str(pl.col("base", "attributes").fill_null(""), separator="\n")
    return searches.filter(pl.col("scope").ne_missing("base")).with_columns(
        action=pl.lit("search"), name="filter", detail=place.str.to_lowercase()
    )


_READERS = {LOGIN: _logins, RPC: _calls, SMB: _files, LDAP: _searches}
ACTION_EVENTS = tuple(_READERS)


def _rows(batch: Batch) -> pl.LazyFrame:
    time, parts = pl.col("time"), [_ACTION.empty()]
    for type, read in _READERS.items():
        if batch[type].height:
            rows = read(batch[type]).with_columns(
                pl.col("name", "detail").str.head(_MAX_TEXT),
                port="dst_port",
                minute=minute_of(time),
                first=time,
                last=time,
                count=1,
            )
            parts.append(_ACTION.conform(rows).drop_nulls(["src_ip", "dst_ip"]))
    return pl.concat(parts).lazy()


ACTIONS = Summary(
    "actions",
    _rows,
    keys=tuple(_ACTION.schema.names()[:-3]),
    values={"first": MIN, "last": MAX, "count": SUM},
    shard_by="src_ip",
    applies=has_events(*ACTION_EVENTS),
)
