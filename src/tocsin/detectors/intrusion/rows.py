"""The rows that acts are tested on: actions, flows in the same schema, and their accounts."""

from datetime import timedelta

import polars as pl

from tocsin.features.actions import ACTIONS, account, action, detail, name
from tocsin.features.contacts import CONTACTS
from tocsin.features.merging import identity
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import Shard

PAIR = ("src_ip", "dst_ip")
_TICKET_LIFETIME = timedelta(hours=10)
_NO_FLOWS = pl.DataFrame(schema={"sent": pl.Int64, "received": pl.Int64})

is_machine = account.str.ends_with("$")


def actions(shard: Shard) -> pl.DataFrame:
    return shard.derived(_with_interfaces).collect()


def may_show_acts(rows: pl.DataFrame) -> bool:
    """A quick test. Logins to mail, databases and the like show no act by themselves."""
    is_plain = action.is_in(["login", "refusal", "attempt"]) & ~detail.is_in(["ntlm", "kerberos"])
    return not rows.select(is_plain.fill_null(False).all()).item()


def _with_interfaces(shard: Shard) -> pl.LazyFrame:
    """The actions, with the RPC interface inferred from opnums where the bind was not captured."""
    rows, is_unbound = shard[ACTIONS].collect(), (action == "call") & name.str.starts_with(".")
    if not rows.select(is_unbound.any()).item():
        return rows.lazy()

    def has(*numbers: int) -> pl.Expr:
        return name.is_in([f".{it}" for it in numbers]).any().over(*PAIR, "port", "minute")

    # Bind, then look up a name or a controller, then replicate.
    is_replication = has(0) & has(12, 16) & ~has(2, 6, 7, 15) & (name == ".3")
    # DCOM never sends the three methods that all objects have. Scripts look a name up, then invoke.
    is_dispatch = ~has(0, 1, 2) & has(3) & has(5) & ~has(*range(7, 64)) & (name == ".6")
    is_dynamic = is_unbound & (pl.col("port") > 1023)
    return rows.lazy().with_columns(
        name=pl.when(is_dynamic & is_replication)
        .then(pl.lit("drsuapi.DRSGetNCChanges"))
        .when(is_dynamic & is_dispatch)
        .then(pl.lit("IDispatch.Invoke"))
        .otherwise(name)
    )


def with_flows(rows: pl.DataFrame, shard: Shard, site: Site, ports: list[int]) -> pl.DataFrame:
    """Add a `flow` row for each pair, port and minute, with the bytes `sent` and `received`."""
    contacts = shard.unmerged(CONTACTS).filter(pl.col("port").is_in(ports)).collect()
    if contacts.is_empty():
        return pl.concat([rows, _NO_FLOWS], how="diagonal")
    flows = (
        contacts.lazy()
        .filter(is_tcp, pl.col("dialogues") > 0, *map(site.home.holds, PAIR))
        .group_by(*PAIR, "port", "minute")
        .agg(
            pl.min("first"),
            pl.max("last"),
            count=pl.sum("dialogues").cast(pl.Int64),
            sent=pl.sum("src_bytes"),
            received=pl.sum("dst_bytes"),
        )
        .with_columns(action=pl.lit("flow"))
    )
    return pl.concat([rows, flows.collect()], how="diagonal")


def with_accounts(acts: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
    """Give each act the account of the latest login between its hosts.

    A Kerberos login is encrypted. For that, the source's latest ticket for a person stands in, and
    the account `is_presumed`.
    """
    logins = rows.filter(action.is_in(["login", "attempt", "ticket"]), account != "")
    is_kerberos = detail == "kerberos"
    direct = logins.filter(~is_kerberos, (action == "login") | (detail == "rdp"))
    tickets = logins.filter(is_kerberos, action != "attempt", ~is_machine)
    acts = acts.with_columns(by=pl.min_horizontal("last", pl.col("first") + timedelta(minutes=1)))
    for column, said, keys in (("direct", direct, PAIR), ("ticket", tickets, PAIR[:1])):
        latest = said.select(account.alias(column), key=identity(keys), at="first")
        acts = (
            acts.with_columns(key=identity(keys))
            .sort("by")
            .join_asof(
                latest.sort("at", column),
                left_on="by",
                right_on="at",
                by="key",
                tolerance=_TICKET_LIFETIME,
                check_sortedness=False,
            )
            .rename({"at": f"{column}_at"})
        )
    # A ticket that was fetched just now is a better guide than an old login.
    is_stale = pl.col("ticket_at") - pl.col("direct_at") > timedelta(minutes=10)
    known = pl.coalesce(
        account.replace("", None), pl.when(~is_stale.fill_null(False)).then("direct")
    )
    return acts.with_columns(account=pl.coalesce(known, "ticket"), is_presumed=known.is_null())
