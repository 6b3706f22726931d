"""LDAP's binds and searches (RFC 4511). Credentials and the entries found are never copied."""

import polars as pl

from tocsin.capture.messages import Events, Messages
from tocsin.capture.protocols import ldap_operation as operation
from tocsin.capture.protocols import ntlm
from tocsin.capture.protocols.decoding import ORIGIN, Decoder, EagerParser, named, opened
from tocsin.capture.protocols.exchanges import Connections, Exchanges, Held
from tocsin.records.events.ldap import LDAP
from tocsin.records.events.login import LOGIN
from tocsin.records.masking import masked_ldap_filter
from tocsin.records.tally import Tally
from tocsin.records.windows_names import account_columns

_SCOPES = {0: "base", 1: "one", 2: "tree"}
_BIND_IN_PROGRESS = 14
_ERRORS = {
    1: "operationsError", 2: "protocolError", 7: "authMethodNotSupported",
    8: "strongerAuthRequired", 13: "confidentialityRequired", 32: "noSuchObject",
    34: "invalidDNSyntax", 48: "inappropriateAuthentication", 49: "invalidCredentials",
    50: "insufficientAccessRights", 51: "busy", 52: "unavailable", 53: "unwillingToPerform",
}  # fmt: skip


class LdapParser(EagerParser):
    def __init__(self) -> None:
        self._decode = Decoder("ldap", operation.decode, operation.ROW)
        self._binds, self._searches, self._found = Exchanges(), Exchanges(), Held()

    def parse(self, messages: Messages, tally: Tally) -> Events:
        said, ended = opened(messages)
        rows = self._decode(messages.data, said, tally)
        binds = ntlm.with_account(messages.data, rows.filter(tag=operation.BIND), tally)
        outcomes = rows.filter(tag=operation.BIND_RESPONSE).select(*ORIGIN[:3], result="code")
        searches = rows.filter(tag=operation.SEARCH).select(
            *ORIGIN,
            "attributes",
            masked_ldap_filter(pl.col("filter")),
            base="name",
            scope=named(pl.col("code"), _SCOPES),
        )
        return {
            LOGIN: _logins(self._binds.pair(binds, outcomes, ended)),
            LDAP: self._searches.pair(searches, self._finished(rows, ended), ended),
        }

    def _finished(self, rows: pl.DataFrame, ended: Connections) -> pl.DataFrame:
        """The last response of each search, with the number of entries before it."""
        is_done = pl.col("tag") == operation.SEARCH_DONE
        found = rows.filter(is_done | (pl.col("tag") == operation.ENTRY)).select(
            *ORIGIN[:3], results=(~is_done).cast(pl.Int64), is_done=is_done
        )
        earlier = (pl.col("is_done").cum_sum() - pl.col("is_done")).over("connection", "key")
        totals = (
            self._found.before(found)
            .group_by("connection", "key", earlier.alias("earlier"))
            .agg(pl.col("order").max(), pl.col("results").sum(), pl.col("is_done").any())
            .drop("earlier")
        )
        self._found.keep(totals, ~totals["is_done"].to_numpy(), ended)
        return totals.filter("is_done")


def _logins(binds: pl.DataFrame) -> pl.DataFrame:
    result, name = pl.col("result"), pl.col("name")
    is_ntlm, is_simple = pl.col("method").is_not_null(), pl.col("mechanism").is_null()
    # Active Directory also takes DOMAIN\user and user@domain in place of an entry's name.
    account = account_columns(name)
    # Without a password, a simple bind is anonymous whatever name it gives (RFC 4513, 5.1.2).
    simple = pl.when(pl.col("code") == 0).then(pl.lit("anonymous")).otherwise(pl.lit("simple"))
    return binds.filter(result.ne_missing(_BIND_IN_PROGRESS)).with_columns(
        protocol=pl.when(is_ntlm).then(pl.lit("ntlm")).otherwise(pl.lit("ldap")),
        carrier=pl.when(is_ntlm).then(pl.lit("ldap")),
        user=pl.when(is_simple & ~is_ntlm).then(account["user"]).otherwise("user"),
        domain=pl.when(is_ntlm).then("domain").otherwise(account["domain"]),
        method=pl.coalesce("method", pl.col("mechanism").str.to_lowercase(), simple),
        success=result == 0,
        error=pl.when(result != 0).then(named(result, _ERRORS)),
    )
