"""The logs that show logins. Their fields that may hold a password are never read."""

import polars as pl

from tocsin.records.events.login import LOGIN
from tocsin.records.windows_names import account_columns
from tocsin.sources import event_columns
from tocsin.sources.readers.zeek_logs.log import has, text, zeek_log
from tocsin.sources.tabular import values
from tocsin.sources.tabular.joins import SESSION_STARTS, TRANSPORTS
from tocsin.sources.tabular.layout import Field, Records

MAX_SSH_ATTEMPTS = 100  # Taken from one row. Servers allow about six.
_SUCCESS = Field(values.BOOLEAN, "success")


def _logins(rows: pl.DataFrame, protocol: str, *named: pl.Expr, **columns: pl.Expr) -> Records:
    usual = {"protocol": pl.lit(protocol), "transport": event_columns.TCP}
    return Records(events={LOGIN: rows.with_columns(*named, **usual | columns)})


def _ssh(rows: pl.DataFrame) -> Records:
    """One event for each attempt, of which all but the last failed."""
    attempts = pl.col("attempts").fill_null(0).clip(1, MAX_SSH_ATTEMPTS)
    each = rows.with_columns(later=pl.int_ranges(attempts - 1, -1, -1)).explode(
        "later", empty_as_null=False
    )
    failed_before = (pl.col("later") > 0) & pl.col("success").is_not_null()
    return _logins(each, "ssh", success=pl.col("success") & ~failed_before)


def _kerberos(rows: pl.DataFrame) -> Records:
    client = pl.col("client")
    return _logins(
        rows,
        "kerberos",
        pl.col("link").alias(TRANSPORTS.column),
        transport=pl.lit(None),
        user=client.str.replace(r"/[^/]*$", "").replace("", None),
        domain=client.str.extract(r"/([^/]+)$"),
    )


def _ntlm(rows: pl.DataFrame) -> Records:
    carrier = pl.when(pl.col("dst_port").is_in([139, 445])).then(pl.lit("smb"))
    return _logins(
        rows.filter(has("user", "success")),  # The others are challenges that nobody answered.
        "ntlm",
        user=pl.col("user").fill_null(""),
        error=pl.when(~pl.col("success")).then("error"),
        carrier=carrier,
    )


def _ldap(rows: pl.DataFrame) -> Records:
    """The steps of a SASL bind, and what `argument` holds of a simple one, are left out."""
    operation, result = pl.col("operation").str.to_lowercase(), pl.col("result")
    is_step = result.str.contains("(?i)in progress").fill_null(False)
    binds = rows.filter(operation == "bind simple", ~is_step)
    return _logins(
        binds,
        "ldap",
        **account_columns(pl.col("account").fill_null("")),
        method=pl.lit("simple"),
        success=result == "success",
        error=pl.when(result != "success").then(result),
    )


def _rdp(rows: pl.DataFrame) -> Records:
    return _logins(rows, "rdp", **account_columns(pl.col("cookie")))


def _smtp(rows: pl.DataFrame) -> Records:
    """Zeek does not log AUTH. Its outcome shows where it was the session's last reply."""
    code = pl.col("reply").str.head(3)
    return _logins(
        rows.filter(code.is_in(["235", "534", "535"])),
        "smtp",
        success=code == "235",
        error=pl.when(code != "235").then(code),
    )


def _ftp(rows: pl.DataFrame) -> Records:
    """By default Zeek does not log PASS, but a command that works shows that a login did."""
    is_login, code = pl.col("command") == "PASS", pl.col("code")
    works = (code < 400) & ~pl.col("command").is_in(["USER", "AUTH", "FEAT", "OPTS", "QUIT"])
    logins = rows.filter(is_login | works, pl.col("user") != "<unknown>").with_columns(
        success=~is_login | (code < 400),
        error=pl.when(code >= 400).then(code.cast(pl.String)),
        session=event_columns.link("link", "user"),
    )
    starts = logins.filter("success").with_columns(link="session", session_start="time")
    events = _logins(logins, "ftp", pl.when(~is_login).then("session").alias(SESSION_STARTS.column))
    return Records(events=events.events, notes={SESSION_STARTS: starts})


def _mysql(rows: pl.DataFrame) -> Records:
    return _logins(rows, "mysql")


SSH_LOG = zeek_log(
    "ssh",
    {
        "success": Field(values.BOOLEAN, "auth_success"),
        "attempts": Field(values.COUNT, "auth_attempts"),
        "cipher_name": Field(None, "cipher_alg"),
        "client_software": text("client"),
        "server_software": text("server"),
    },
    marks=("success", "attempts", "cipher_name"),
    convert=_ssh,
)
KERBEROS_LOG = zeek_log(
    "kerberos",
    {
        "method": text("request_type"),
        "client": text("client"),
        "service": text("service"),
        "success": _SUCCESS,
        "error": text("error_msg"),
        "cipher": text("cipher"),
    },
    marks=("method",),
    where=pl.col("method").is_in(["AS", "TGS"]),
    convert=_kerberos,
)
NTLM_LOG = zeek_log(
    "ntlm",
    {
        "user": text("username"),
        "workstation": text("hostname"),
        "domain": text("domainname"),
        "server": text("server_nb_computer_name"),
        "success": _SUCCESS,
        "error": text("status"),
    },
    marks=("workstation", "domain", "server", "user"),
    where=has("domain", "server", "success") | (has("user") & has("workstation")),
    convert=_ntlm,
)
LDAP_LOG = zeek_log(
    "ldap",
    {
        "message": Field(None, "message_id"),
        "operation": text("opcode"),
        "result": text("result"),
        "account": text("object"),
    },
    marks=("message",),
    where=has("operation"),
    convert=_ldap,
)
RDP_LOG = zeek_log(
    "rdp",
    {
        "cookie": text("cookie"),
        "security": Field(None, "security_protocol"),
        "certificates": Field(None, "cert_count"),
        "workstation": text("client_name"),
    },
    marks=("security", "certificates"),
    convert=_rdp,
)
SMTP_LOG = zeek_log("smtp", {"reply": text("last_reply")}, marks=("reply",), convert=_smtp)
FTP_LOG = zeek_log(
    "ftp",
    {"user": text("user"), "command": text("command"), "code": Field(values.CODE, "reply_code")},
    marks=("code",),
    where=has("user") & has("command"),
    convert=_ftp,
)
MYSQL_LOG = zeek_log(
    "mysql",
    {"command": Field(None, "cmd"), "user": text("arg"), "success": _SUCCESS},
    marks=("command",),
    where=pl.col("command") == "login",
    convert=_mysql,
)
