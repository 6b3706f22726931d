"""The people who log in from hosts."""

from collections.abc import Iterable

import polars as pl

from tocsin.features.actions import ACTIONS, account, action, detail
from tocsin.features.site import Site
from tocsin.features.summary import Store, gather
from tocsin.records.address import ADDRESS, to_number, to_text

MAX_USERS, _MAX_CHARACTERS = 3, 80


def users_of(store: Store, site: Site, hosts: Iterable[str]) -> dict[str, list[str]]:
    """For each host that has any, the accounts that logged in from it most often, by name."""
    addresses = pl.Series([to_number(host) for host in hosts], dtype=ADDRESS)
    if addresses.is_empty() or not site.has_actions:
        return {}
    # An account on an outside server, such as a mailbox, says little of who sits at the host.
    is_user = pl.all_horizontal(
        pl.col("src_ip").is_in(addresses.implode()),
        action.is_in(["login", "ticket"]),
        (account != "") & ~account.str.ends_with("$"),
        detail.is_in(["kerberos", "ntlm"]) | site.home.holds("dst_ip"),
    )
    logins = gather(
        store,
        lambda shard: (
            shard.unmerged(ACTIONS)
            .filter(is_user)
            .group_by("src_ip", account.str.head(_MAX_CHARACTERS))
            .agg(pl.sum("count"))
        ),
    )
    ranked = logins.sort(-pl.col("count"), "account").group_by("src_ip")
    users = ranked.agg(account.head(MAX_USERS).sort()).sort("src_ip")
    return {to_text(address): accounts for address, accounts in users.rows()}
