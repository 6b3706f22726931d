"""The `login` event."""

import polars as pl

from tocsin.records.events.event_type import ENDPOINTS, EventType
from tocsin.records.masking import MASK
from tocsin.records.schema import Column

_PASSWORD_PUNCTUATION = r".[!^]|.[#%&*?]$"  # Some sites begin administrators' names with these.


class _Login(EventType):
    def conform(self, frame: pl.DataFrame) -> pl.DataFrame:
        """People type passwords in place of names, and one with an `@` is split like a name."""
        names = pl.col("user", "domain")
        is_password = pl.any_horizontal(names.str.contains(_PASSWORD_PUNCTUATION))
        is_masked = is_password & pl.col("success").ne_missing(True) & names.is_not_null()
        masked = pl.when(~is_masked.fill_null(False)).then(names).otherwise(pl.lit(MASK))
        return super().conform(frame).with_columns(masked)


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
