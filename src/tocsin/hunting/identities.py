"""Who a host is: its names, its users and its hardware address."""

import polars as pl

from tocsin.hunting import rollups
from tocsin.hunting.rollups import SPAN
from tocsin.hunting.scope import Scope
from tocsin.records.address import to_text
from tocsin.state.rollups import Rollup

MAX_LISTED = 10  # Names, or users, of one host.
_TRUST = {"dhcp": 0, "kerberos": 1, "ntlm": 2, "dns": 3}  # Any other origin comes last.
_WINDOWS = ("kerberos", "ntlm")
_user, _protocol, _name = pl.col("user"), pl.col("protocol"), pl.col("name")
_account = _user.str.replace("@.*", "")
_is_machine = _account.str.ends_with("$")


def identities(scope: Scope, nearby: pl.Expr, wanted: pl.Expr) -> pl.LazyFrame:
    """`names`, `users` and `mac` for each `address` that is `wanted` and has any.

    `nearby` is a condition on `place` that all those meet.
    """
    sources = (_logins(scope), *(_ever(scope, it) for it in (rollups.ANNOUNCED, rollups.CLAIMS)))
    logins, announced, claims = (
        it.lazy() for it in pl.collect_all(rows.filter(wanted) for rows in sources)
    )
    given = _given_names(_ever(scope, rollups.NAMES).filter(nearby, wanted), announced, logins)
    names = _listed(given, "name", pl.col("origin").replace_strict(_TRUST, default=len(_TRUST)))
    # An account on an outside server, such as a mailbox, says little of who sits at the host.
    is_person = ~_is_machine & ~_account.is_in(["", "anonymous"]) & (pl.col("succeeded") > 0)
    people = logins.filter(is_person, _protocol.is_in(_WINDOWS) | scope.at_home("dst_ip"))
    people = people.with_columns(
        user=pl.when(_protocol == "kerberos").then(_account).otherwise(_user)
    )
    users = _listed(people, "user", (~_protocol.is_in(_WINDOWS)).cast(pl.Int64))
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
    """Those that have a name. One without a dot may be a first label."""
    given = _given_names(scope.ever(rollups.NAMES), scope.ever(rollups.ANNOUNCED), _logins(scope))
    is_named = _name == name if "." in name else (_name == name) | _name.str.starts_with(f"{name}.")
    found = given.filter(is_named).select(pl.col("address").unique().drop_nulls())
    return set(map(to_text, found.collect()["address"]))


def _ever(scope: Scope, rollup: Rollup) -> pl.LazyFrame:
    """A host keeps the names that it was given at any time."""
    return scope.of_hosts(scope.ever(rollup), "address")


def _logins(scope: Scope) -> pl.LazyFrame:
    return scope.rows(rollups.LOGINS, "src_ip").rename({"src_ip": "address"})


def _given_names(
    names: pl.LazyFrame, announced: pl.LazyFrame, logins: pl.LazyFrame
) -> pl.LazyFrame:
    is_own_account = (_protocol == "kerberos") & _is_machine & (pl.col("succeeded") > 0)
    own = pl.when(is_own_account).then(_account.str.strip_suffix("$")).otherwise("workstation")
    # A NetBIOS registration may be that of a workgroup or a domain, and the event does not say.
    announced = announced.filter(pl.col("origin") != "nbns")
    stated = logins.with_columns(name=own, origin=_protocol)
    parts = (it.select("address", "name", "origin", "count") for it in (names, announced, stated))
    return pl.concat(parts).filter(_name != "")


def _listed(rows: pl.LazyFrame, column: str, rank: pl.Expr) -> pl.LazyFrame:
    return (
        rows.with_columns(rank=rank)
        .group_by("address", column)
        .agg(pl.min("rank"), pl.sum("count"))
        .sort("rank", -pl.col("count"), column)
        .group_by("address")
        .agg(pl.col(column).head(MAX_LISTED).alias(f"{column}s"))
    )
