"""The people who log in from hosts, for incidents and for the list of hosts alike."""

from collections.abc import Iterable

import polars as pl

from tocsin.features.actions import ACTIONS, account, action, detail
from tocsin.features.site import Site
from tocsin.features.summary import Store, gather
from tocsin.records.address import ADDRESS, to_number, to_text

MAX_USERS, _MAX_CHARACTERS = 3, 80


def user_counts(logins: pl.LazyFrame, is_to_home: pl.Expr) -> pl.LazyFrame:
    """For `ranked_users`, from successful logins in the columns of `ACTIONS`."""
    is_windows = detail.is_in(["kerberos", "ntlm"])
    # An account on an outside server, such as a mailbox, says little of who sits at the host.
    people = logins.filter(account != "", ~account.str.ends_with("$"), is_windows | is_to_home)
    return people.group_by("src_ip", account.str.head(_MAX_CHARACTERS)).agg(
        pl.sum("count"), is_windows=is_windows.any()
    )


def ranked_users(counts: pl.LazyFrame, limit: int) -> pl.LazyFrame:
    """Each `src_ip` with its `users`: Windows accounts first, then those used most often."""
    ranked = counts.sort(~pl.col("is_windows"), -pl.col("count"), account)
    return ranked.group_by("src_ip").agg(users=account.head(limit))


def users_of(store: Store, site: Site, hosts: Iterable[str]) -> dict[str, list[str]]:
    """The leading users of each host that has any, in alphabetical order."""
    addresses = pl.Series([to_number(host) for host in hosts], dtype=ADDRESS)
    if addresses.is_empty() or not site.has_actions:
        return {}
    wanted = pl.col("src_ip").is_in(addresses.implode()) & action.is_in(["login", "ticket"])
    is_to_home = site.home.holds("dst_ip")
    counts = gather(store, lambda it: user_counts(it.unmerged(ACTIONS).filter(wanted), is_to_home))
    users = ranked_users(counts.lazy(), MAX_USERS).sort("src_ip").collect()
    return {to_text(address): sorted(accounts) for address, accounts in users.rows()}
