"""The `login` event."""

import polars as pl

from tocsin.records.events.event_type import ENDPOINTS, EventType
from tocsin.records.masking import MASK
from tocsin.records.passwords import looks_like_password
from tocsin.records.schema import Column

# Failures that a server gives only for an account that it has.
_ACCOUNT_EXISTS = (
    "PREAUTH_|KEY_EXPIRED|CLIENT_REVOKED|WRONG_PASSWORD|PASSWORD_(?:EXPIRED|MUST)|ACCOUNT_"
)


class _Login(EventType):
    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """Masks a name that looks like a password, unless the server shows it to be an account."""
        is_account = pl.any_horizontal(
            "success", pl.col("method") == "TGS", pl.col("error").str.contains(_ACCOUNT_EXISTS)
        ).fill_null(False)
        is_secret = looks_like_password(pl.col("user"), pl.col("domain")) & ~is_account
        names, logins = pl.col("user", "domain"), super().conform(frame)
        if logins.is_empty():
            return logins
        return logins.with_columns(
            pl.when(~is_secret | names.is_null()).then(names).otherwise(pl.lit(MASK))
        )


LOGIN = _Login(
    "login",
    "An attempt to log in, or to get a Kerberos ticket. No secret is kept.",
    Column("protocol", pl.String(), "`kerberos`, `ntlm`, `ssh`, `ftp`, `http`, `mysql`, ..."),
    Column("user", pl.String(), "The account, without its domain. Empty if anonymous."),
    Column("domain", pl.String(), "Its domain or realm."),
    Column("success", pl.Boolean(), "Null where the outcome cannot be told."),
    Column("method", pl.String(), "`AS` or `TGS` for Kerberos; `basic`, `ntlmv2`, `plain`, ..."),
    Column("service", pl.String(), "What a Kerberos ticket or NTLMv2 response is for: `cifs/fs1`."),
    Column("cipher", pl.String(), "That of the ticket, such as `rc4-hmac`."),
    Column("error", pl.String(), "The failure: `KDC_ERR_PREAUTH_FAILED`, `LOGON_FAILURE`, `530`."),
    Column("workstation", pl.String(), "The name that the client gives for itself."),
    Column("client_software", pl.String(), "The client's banner."),
    Column("server_software", pl.String(), "The server's banner."),
    Column("carrier", pl.String(), "What carried NTLM: `smb`, `rpc`, `ldap`, `http`, `mssql`."),
    Column(
        "server", pl.String(), "The NetBIOS name of the server whose NTLM challenge it answers."
    ),
    Column("offered_ciphers", pl.String(), "Those that a Kerberos client accepts, with commas."),
    Column("preauthenticated", pl.Boolean(), "A Kerberos `AS` request held proof of the key."),
    noun="logins",
    identity=(*ENDPOINTS, "protocol"),
)
