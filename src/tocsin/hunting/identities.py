"""A host's identity: its names, users and MAC address."""

import polars as pl

from tocsin.features.actions import login_account, login_protocol
from tocsin.features.users import ranked_users, user_counts
from tocsin.hunting import rollups
from tocsin.hunting.rollups import SPAN
from tocsin.hunting.scope import Scope
from tocsin.records.address import to_text
from tocsin.state.rollups import Rollup

MAX_LISTED = 10  # Names, or users, of one host.
_ORIGINS = ("dhcp", "kerberos", "ntlm", "nbns", "dns")  # Most trusted first. Others come last.
_user, _protocol, _name = pl.col("user"), pl.col("protocol"), pl.col("name")
_account, _succeeded = login_account(_user), pl.col("succeeded")


def identities(scope: Scope, nearby: pl.Expr, wanted: pl.Expr) -> pl.LazyFrame:
    """`names`, `users` and `mac` for each `address` that is `wanted` and has any.

    `nearby` is a condition on `place` that all those meet.
    """
    announced, claims = (
        _ever(scope, it).filter(wanted).collect().lazy()
        for it in (rollups.ANNOUNCED, rollups.CLAIMS)
    )
    logins = scope.rows(rollups.LOGINS).collect().lazy()
    given = _given_names(_ever(scope, rollups.NAMES).filter(nearby), announced, logins)
    names = _ranked_names(scope.of_hosts(given, "address").filter(wanted))
    successes = scope.of_hosts(logins, "src_ip").filter(_succeeded > 0)
    successes = successes.with_columns(account=_account, detail=login_protocol, count=_succeeded)
    users = ranked_users(user_counts(successes, scope.at_home("dst_ip")), MAX_LISTED)
    users = users.rename({"src_ip": "address"}).filter(wanted)
    # The latest lease, or else the commonest in requests: a spoofer's claims are replies.
    macs = (
        pl.concat([announced.with_columns(leased="last_seen"), claims], how="diagonal")
        .filter(pl.col("mac").is_not_null())
        .group_by("address", "mac")
        .agg(pl.max("leased"), pl.sum("count"), asked=(pl.col("count") * ~pl.col("is_reply")).sum())
        .sort("leased", "asked", "count", "mac")
        .group_by("address")
        .agg(pl.last("mac"))
    )
    heard = pl.concat(it.select("address", "first_seen", "last_seen") for it in (announced, claims))
    found = heard.group_by("address").agg(SPAN)
    for more in (names, users, macs):
        found = found.join(more, on="address", how="full", coalesce=True)
    return found


def addresses_named(scope: Scope, name: str) -> set[str]:
    """The addresses that had a name. A name without a dot also matches as a first label."""
    given = _given_names(*map(scope.ever, (rollups.NAMES, rollups.ANNOUNCED, rollups.LOGINS)))
    is_named = _name == name if "." in name else (_name == name) | _name.str.starts_with(f"{name}.")
    found = given.filter(is_named).select(pl.col("address").unique().drop_nulls())
    return set(map(to_text, found.collect()["address"]))


def _ever(scope: Scope, rollup: Rollup) -> pl.LazyFrame:
    """The scope's hosts at any time, since a name outlasts the period in which it was seen."""
    return scope.of_hosts(scope.ever(rollup), "address")


def _given_names(
    names: pl.LazyFrame, announced: pl.LazyFrame, logins: pl.LazyFrame
) -> pl.LazyFrame:
    is_machine = (_protocol == "kerberos") & _user.str.contains("$", literal=True)
    machines = logins.filter(is_machine, _succeeded > 0).filter(_account.str.ends_with("$"))
    stated = (
        machines.with_columns(address="src_ip", name=_account.str.strip_suffix("$")),
        logins.with_columns(address="src_ip", name="workstation"),
        logins.with_columns(address="dst_ip", name="server"),
    )
    parts = names, announced, *(it.with_columns(origin=_protocol) for it in stated)
    return pl.concat(it.select("address", "name", "origin", "count") for it in parts).filter(
        _name != ""
    )


def _ranked_names(names: pl.LazyFrame) -> pl.LazyFrame:
    rank = pl.col("origin").replace_strict(_ORIGINS, range(len(_ORIGINS)), default=len(_ORIGINS))
    return (
        names.with_columns(rank=rank)
        .group_by("address", "name")
        .agg(pl.min("rank"), pl.sum("count"))
        .sort("rank", -pl.col("count"), "name")
        .group_by("address")
        .agg(names=_name.head(MAX_LISTED))
    )
