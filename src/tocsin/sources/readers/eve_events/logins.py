"""`krb5`, `ssh`, `rdp` and `ftp`."""

import polars as pl

from tocsin.records.events.login import LOGIN
from tocsin.records.windows_names import account_columns
from tocsin.sources.readers.eve_events.event import TEXTS, eve_event, reverse_where, text
from tocsin.sources.tabular.joins import ACCOUNTS
from tocsin.sources.tabular.layout import Field, Records

_FROM_SERVER = pl.col("src_port") < pl.col("dst_port")


def _kerberos(rows: pl.DataFrame) -> Records:
    """A reply is the event. An error names no account, so it gets that of its request."""
    kind, named = pl.col("kind"), pl.col("user", "domain", "service", "cipher")
    rows = reverse_where(rows, _FROM_SERVER).with_columns(
        pl.when(~named.is_in(["<empty>", "<none>"])).then(named)
    )
    replies = rows.filter(kind.is_in(["KRB_AS_REP", "KRB_TGS_REP", "KRB_ERROR"])).with_columns(
        pl.col("link").alias(ACCOUNTS.column),
        protocol=pl.lit("kerberos"),
        method=pl.coalesce("failed", kind).str.extract("^KRB_(AS|TGS)_"),
        success=pl.col("error").is_null(),
    )
    requests = rows.filter(kind.str.ends_with("_REQ"))
    return Records(events={LOGIN: replies}, notes={ACCOUNTS: requests})


def _ssh(rows: pl.DataFrame) -> Records:
    banners = {
        f"{side}_software": pl.format("SSH-{}-{}", f"{side}_version", f"{side}_software")
        for side in ("client", "server")
    }
    return Records(events={LOGIN: rows.with_columns(**banners, protocol=pl.lit("ssh"))})


def _rdp(rows: pl.DataFrame) -> Records:
    logins = reverse_where(rows, _FROM_SERVER).with_columns(
        **account_columns(pl.col("cookie")), protocol=pl.lit("rdp")
    )
    return Records(events={LOGIN: logins})


def _ftp(rows: pl.DataFrame) -> Records:
    """What follows PASS is the password, so only what follows USER is kept."""
    is_user, code = pl.col("command").str.to_uppercase() == "USER", pl.col("codes").list.last()
    rows = rows.with_columns(user=pl.when(is_user).then("argument"), domain=pl.lit(None, pl.String))
    success = code.str.starts_with("2")
    logins = rows.filter(~is_user).with_columns(
        pl.col("link").alias(ACCOUNTS.column),
        protocol=pl.lit("ftp"),
        success=success,
        error=pl.when(~success).then(code),
    )
    return Records(events={LOGIN: logins}, notes={ACCOUNTS: rows.filter(is_user)})


KRB5_EVENT = eve_event(
    "krb5",
    {
        "kind": text("krb5/msg_type"),
        "failed": text("krb5/failed_request"),
        "error": text("krb5/error_code"),
        "user": text("krb5/cname"),
        "domain": text("krb5/realm"),
        "service": text("krb5/sname"),
        "cipher": text("krb5/ticket_encryption"),
    },
    convert=_kerberos,
)
SSH_EVENT = eve_event(
    "ssh",
    {
        "client_version": text("ssh/client/proto_version"),
        "client_software": text("ssh/client/software_version"),
        "server_version": text("ssh/server/proto_version"),
        "server_software": text("ssh/server/software_version"),
    },
    convert=_ssh,
)
RDP_EVENT = eve_event(
    "rdp",
    {"kind": Field(None, "rdp/event_type"), "cookie": text("rdp/cookie")},
    where=pl.col("kind") == "initial_request",
    convert=_rdp,
)
FTP_EVENT = eve_event(
    "ftp",
    {
        "command": text("ftp/command"),
        "argument": text("ftp/command_data"),
        "codes": Field(TEXTS, "ftp/completion_code"),
    },
    where=pl.col("command").cast(pl.String).str.to_uppercase().is_in(["USER", "PASS"]),
    convert=_ftp,
)
