"""The measurements of password guessing: a row for each client, server, port and window.

A row's `shape` says how it was counted: a `burst` with one server, a `slow` day from outside, a
`spray` over many servers, or `commands` within FTP sessions.
"""

import polars as pl

from tocsin.detectors.guessing_signals import (
    BY_PORT,
    MIN_SLOW_LOGINS,
    SPRAYED_BY_PORT,
    multiple,
)
from tocsin.detectors.tracing import active_minutes, in_windows
from tocsin.features.actions import ACTIONS, account, action
from tocsin.features.contacts import (
    CHANNEL,
    CONTACTS,
    is_bulky,
    of_hosts,
    size_spread,
    totals,
    typical_size,
)
from tocsin.features.grouping import frequent
from tocsin.features.outcomes import is_tcp
from tocsin.features.roles import SLOT, slot
from tocsin.features.site import Site
from tocsin.features.summary import DAY, HOUR, Shard, Store, gather
from tocsin.verdict.tuning import Tuning

FTP, _KERBEROS = 21, 88
_WINDOW = 10  # Minutes.
_MIN_MULTIPLE = 0.7  # The first cut.
_MIN_FOR_EACH_BULKY = 5  # Short sessions, with a server that is counted as sprayed.
_MIN_BUSY_SHARE = 0.1  # Of the sessions in a channel's busiest slot.
_SUMS = ("dialogues", "logins", "lingering", "size_sum", "size_squares")
_sessions, _port = pl.col("dialogues"), pl.col("port")


def suspected_guessing(shard: Shard, site: Site) -> pl.DataFrame:
    tuning, dialogues = site.tuning, _dialogues(shard, site).collect()
    min_sessions = min(map(tuning.first_cut, (*BY_PORT.values(), MIN_SLOW_LOGINS)))
    min_servers = min(map(tuning.first_cut, SPRAYED_BY_PORT.values()))
    # One host's sessions on one port bound both those with one server and the servers.
    busy = frequent(dialogues, ["src_ip", "port"], "dialogues", min(min_sessions, min_servers))
    if busy.is_empty() and FTP not in dialogues["port"]:
        return pl.DataFrame()
    kind = _port_kind(tuning)
    repeated = _minutes(frequent(busy, CHANNEL, "dialogues", min_sessions).lazy()).collect().lazy()
    from_outside = repeated.filter(~site.home.holds("src_ip"))
    shapes = {
        "burst": _windows(repeated, _WINDOW),
        "slow": _windows(from_outside, DAY).filter(kind == "login"),
        "spray": _spray_sessions(_minutes(busy.lazy().filter(kind.is_in(list(SPRAYED_BY_PORT))))),
        "commands": _within_ftp_sessions(shard),
    }
    found = (
        pl.concat((it.with_columns(shape=pl.lit(n)) for n, it in shapes.items()), how="diagonal")
        .with_columns(port_kind=kind)
        .filter(_sessions > 0, multiple(tuning) >= _MIN_MULTIPLE * tuning.has_first_cut)
        .collect()
    )
    if found.is_empty():
        return found
    return _with_outcomes(found.join(_habits(found, dialogues, shard), on=CHANNEL), shard)


def with_transfers(suspects: pl.DataFrame, store: Store) -> pl.DataFrame:
    """An FTP login that succeeds is followed by `transfers`, which either side may open."""
    servers = suspects.filter(_port == FTP)["dst_ip"]
    if servers.is_empty():
        return suspects.with_columns(transfers=pl.lit(None, pl.UInt32))

    def transfers(shard: Shard) -> pl.LazyFrame:
        data = shard.unmerged(CONTACTS).filter(is_tcp, _port >= 1024, pl.col("no_exchange") == 0)
        sides = ("src_ip", "dst_ip")
        both_ways = (data.select("port", src_ip=a, dst_ip=b) for a, b in (sides, sides[::-1]))
        return pl.concat(both_ways).filter(pl.col("dst_ip").is_in(servers.implode())).unique()

    counts = gather(store, transfers).group_by("src_ip", "dst_ip").agg(transfers=_port.n_unique())
    on_ftp = counts.with_columns(port=pl.lit(FTP, pl.UInt16))
    return suspects.join(on_ftp, on=["src_ip", "dst_ip", "port"], how="left")


def _port_kind(tuning: Tuning) -> pl.Expr:
    return (
        pl.when(_port.is_in(tuning.known("mail_and_share_ports") + tuning.known("back_end_ports")))
        .then(pl.lit("program"))
        .when(_port.is_in(tuning.known("login_ports")) | (pl.col("logins") * 2 > _sessions))
        .then(pl.lit("login"))
        .when(_port.is_in(tuning.known("request_ports")))
        .then(pl.lit("web"))
        .otherwise(pl.lit("other"))
    )


def _dialogues(shard: Shard, site: Site) -> pl.LazyFrame:
    """The sums are of the short dialogues. The `bulky` ones are only counted."""
    dialogues = shard.unmerged(CONTACTS).filter(_sessions > 0, is_tcp | (_port == _KERBEROS))
    dialogues = dialogues.select(*CHANNEL, "minute", "seconds", *_SUMS).collect().lazy()
    # Anything may call a web server outside often, so only guesses against ours count.
    is_web = _port.is_in(site.tuning.known("request_ports")) & (pl.col("logins") == 0)
    dialogues = dialogues.filter(~is_web | site.home.holds("dst_ip"))
    short = pl.col(_SUMS) * ~is_bulky()
    return dialogues.select(*CHANNEL, "minute", "seconds", short, bulky=_sessions * is_bulky())


def _minutes(dialogues: pl.LazyFrame) -> pl.LazyFrame:
    return dialogues.group_by(*CHANNEL, "minute").agg(*totals(*_SUMS, "seconds"), pl.sum("bulky"))


def _windows(minutes: pl.LazyFrame, length: int) -> pl.LazyFrame:
    """`opening` counts the seconds in which sessions began."""
    return (
        in_windows(minutes, length)
        .group_by(*CHANNEL, "window")
        .agg(
            *totals(*_SUMS),
            pl.sum("bulky"),
            *active_minutes(),
            busiest_minute=_sessions.max(),
            opening=pl.col("seconds").bitwise_count_ones().sum(),
        )
        .with_columns(size=typical_size(), spread=size_spread())
    )


def _spray_sessions(minutes: pl.LazyFrame) -> pl.LazyFrame:
    """Sessions of one size with many `servers`, on one port and within an hour."""
    of_source, size = ("src_ip", "port", "window"), pl.col("size").log(2)
    return (
        _windows(minutes, HOUR)
        .filter(_sessions >= pl.max_horizontal(1, _MIN_FOR_EACH_BULKY * pl.col("bulky")))
        .filter((size - size.median().over(of_source)).abs() <= 0.5)
        .with_columns(servers=pl.len().over(of_source))
    )


def _within_ftp_sessions(shard: Shard) -> pl.LazyFrame:
    """Some FTP servers take any number of guesses on one connection."""
    return (
        shard.unmerged(CONTACTS)
        .filter(_port == FTP, is_tcp, _sessions > 0)
        .group_by(*CHANNEL, window=pl.col("minute") // HOUR)
        .agg(
            *totals("dialogues", "logins"),
            *active_minutes(),
            commands=pl.sum("src_packets"),
            seconds=(pl.max("last") - pl.min("first")).dt.total_seconds(),
        )
    )


def _with_outcomes(found: pl.DataFrame, shard: Shard) -> pl.DataFrame:
    """Add the logins that `succeeded` and `failed` in each row's minutes, where events tell."""
    rows, keys = found.with_row_index(), ["src_ip", "dst_ip", "port"]
    count, has_worked = pl.col("count"), action.is_in(["login", "ticket"]) & account.ne_missing("")
    outcomes = (
        rows.lazy()
        .select("index", *keys, "since", "until")
        .join(shard.unmerged(ACTIONS), on=keys)
        .filter(pl.col("minute").is_between("since", "until"))
        .group_by("index")
        .agg(
            succeeded=count.filter(has_worked).sum(), failed=count.filter(action == "refusal").sum()
        )
    )
    return rows.join(outcomes.collect(), on="index", how="left").drop("index")


def _habits(found: pl.DataFrame, dialogues: pl.DataFrame, shard: Shard) -> pl.DataFrame:
    """For how long each channel was busy, and for what `own_share` of its client's time.

    A few calls all day do not make a burst a habit, so quiet slots are left out.
    """
    clients, first, last = found["src_ip"].unique(), pl.min("since"), pl.max("until")
    contacts = of_hosts(shard.unmerged(CONTACTS), clients)
    seen = contacts.group_by("src_ip").agg(seen_slots=slot.n_unique())
    return (
        of_hosts(dialogues.lazy(), clients)
        .group_by(*CHANNEL, slot=slot)
        .agg(_sessions.sum(), *active_minutes())
        .group_by(CHANNEL)
        .agg(
            active_minutes=(_sessions >= _MIN_BUSY_SHARE * _sessions.max()).sum() * SLOT,
            is_leisurely=_sessions.sum() <= 1.1 * (last - first + 1),
        )
        .join(seen, on="src_ip")
        .with_columns(own_share=pl.col("active_minutes") / SLOT / pl.col("seen_slots"))
        .collect()
    )
