"""Read the account from HTTP's Authorization header. The secret is never kept."""

import polars as pl

from tocsin.capture.protocols.decoding import as_text
from tocsin.capture.protocols.ntlm import read_authenticate
from tocsin.records.events.event_type import CONNECTION
from tocsin.records.masking import MASK

ACCOUNT = pl.DataFrame(
    schema=dict.fromkeys(
        ("scheme", "user", "domain", "workstation", "service", "server"), pl.String
    )
)
MAX_USER = 256
# APIs take a key as the user's name, with a password that is empty or a placeholder.
_KEY_AS_USER = r"^[^:@\\]{20,}:(?:.?|x-oauth-basic|api_token)$"
_REFUSED = (401, 407)


def accounts(credentials: pl.Series) -> pl.DataFrame:
    """One row of ACCOUNT for each value of the header. It is all null if that names no user."""
    scheme, token = credentials.str.splitn(" ", 2).struct.unnest().get_columns()
    scheme, token = scheme.str.to_lowercase(), token.str.strip_chars()
    decoded = token.str.decode("base64", strict=False)
    pair = as_text(decoded).set(scheme.ne_missing("basic"), None)
    named = pl.DataFrame({"scheme": scheme, "token": token, "pair": pair}).select(
        "scheme",
        name=pl.when(pl.col("scheme") == "digest")
        .then(pl.col("token").str.extract(r'(?i)\busername="([^"]*)"'))
        .when(pl.col("pair").str.contains(_KEY_AS_USER))
        .then(pl.lit(MASK))
        .otherwise(pl.col("pair").str.extract("^([^:]*):"))
        .str.head(MAX_USER),
    )
    # The backslash with which a byte that is not UTF-8 is spelled ends no domain.
    name, domain = pl.col("name"), r"^([^\\]+)\\([^x]|x[^89a-f]|x.[^0-9a-f]|x?.?$)"
    found = named.select(
        scheme=pl.when(name.is_not_null()).then("scheme"),
        user=name.str.replace(domain, "${2}"),
        domain=name.str.extract(domain),
    )
    found = pl.concat([ACCOUNT, found], how="diagonal")
    if (is_windows := scheme.is_in(["ntlm", "negotiate"]).fill_null(False)).any():
        ntlm = read_authenticate(decoded.set(~is_windows, None)).rename({"method": "scheme"})
        found = found.update(ntlm)
    return found


def logins(exchanges: pl.DataFrame) -> pl.DataFrame:
    """A status that neither accepts nor refuses the credentials leaves the outcome unknown."""
    status, is_ntlm = pl.col("status"), ~pl.col("scheme").is_in(["basic", "digest"])
    is_refused = status.is_in(_REFUSED)
    return exchanges.filter(pl.col("scheme").is_not_null()).select(
        *(column.name for column in CONNECTION),
        *ACCOUNT.columns[1:],
        protocol=pl.when(is_ntlm).then(pl.lit("ntlm")).otherwise(pl.lit("http")),
        carrier=pl.when(is_ntlm).then(pl.lit("http")),
        method="scheme",
        success=pl.when(is_refused).then(False).when(status < 400).then(True),
        error=pl.when(is_refused).then(status.cast(pl.String)),
        client_software="user_agent",
    )
