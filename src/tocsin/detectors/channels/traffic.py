"""What a channel's counters and timing show. Every source has these."""

import numpy as np
import polars as pl

from tocsin.detectors.channels.key import share, with_channel
from tocsin.detectors.server_context import is_by_proxy
from tocsin.features.contacts import CONTACTS, is_retried, merges, size_spread, typical_size
from tocsin.features.conversations import WINDOWS
from tocsin.features.grouping import Grouping, left_join, may_reach
from tocsin.features.home import is_group, is_ipv4
from tocsin.features.merging import MAX, MIN, merge_by_key, take_rows
from tocsin.features.outcomes import is_tcp, is_udp
from tocsin.features.periodicity import periodicity
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, minute_of
from tocsin.verdict.scorecard import Signal, log_ramp, ramp

MIN_CALLS = 4  # Gaps, to tell a rhythm from.
_MIN_FAILURES = 12  # To one server, where each was a single packet.
_PEER_PORTS = 10_000
_MAX_RATE = 5  # Connections a second. A faster client is at work, and waits for no timer.
_SAME_SIZE = 0.4  # In log2 of bytes.
_SUMS = (
    "flows", "failed", "empty", "midstream", "dialogues", "size_sum", "size_squares", "src_bytes",
    "dst_bytes", "src_packets",
)  # fmt: skip
_SIZES = ("dialogues", "size_sum", "size_squares")
_KEYS = ("src_ip", "dst_ip", "name", "protocol", "port")
_MINUTE, _HOUR = 60, 3_600
_port, _flows, _outward = pl.col("port"), pl.col("flows"), pl.col("outward")


def calls_of(shard: Shard, site: Site) -> pl.DataFrame:
    """The contacts that can be part of a channel: not those of a probe that was sent once."""
    # A program sends its SYN again, and a scanner moves on.
    has_spoken = is_tcp & (pl.sum_horizontal("empty", "unsolicited", "midstream") == 0)
    is_meant = (pl.col("dialogues") > 0) | has_spoken | is_retried
    columns = (*_KEYS, "minute", "seconds", "first", "last", *_SUMS)
    is_chore = is_udp & _port.is_in(site.tuning.known("housekeeping_ports"))
    contacts, at_home = shard.unmerged(CONTACTS).with_columns(meant=is_meant), site.home.holds
    calls = contacts.select(*columns, "meant").collect(engine="in-memory")
    ends, meant = calls["src_ip", "dst_ip", "port"], calls["meant"].to_numpy()
    is_candidate = meant if meant.all() else meant | may_reach(_MIN_FAILURES, calls["flows"], *ends)
    if not is_candidate.any():
        return calls.clear()
    # Each test of an address is made on few columns, and the others are copied only once.
    rows = np.flatnonzero(is_candidate)
    keys = take_rows(calls[*ends.columns, "protocol", "flows"], rows)
    keys = keys.with_columns(outward=~at_home("dst_ip"))
    is_wanted = (is_tcp | is_udp) & (at_home("src_ip") | _outward) & _port.is_not_null()
    is_wanted &= (_outward | ~is_chore) & ~is_group(pl.col("dst_ip"))
    is_kept = keys.select(is_wanted.fill_null(False)).to_series().to_numpy()
    if not meant[rows].all():
        servers = Grouping.by(keys, *ends.columns)
        tries = servers.sum(keys["flows"].to_numpy() * is_kept)
        is_kept = is_kept & (meant[rows] | servers.spread(tries >= _MIN_FAILURES))
    outward = keys["outward"].filter(is_kept)
    return _in_episodes(with_channel(take_rows(calls, rows[is_kept]).hstack([outward])))


def _in_episodes(calls: pl.DataFrame) -> pl.DataFrame:
    """A channel that was quiet for a day begins anew. `way` is the same for all its episodes."""
    calls, minute = calls.with_columns(way="channel"), pl.col("minute")
    if not calls.select(minute.max() - minute.min() > DAY).item():
        return calls
    channels, minutes = Grouping.by(calls, "channel"), calls["minute"].to_numpy()
    rows = np.flatnonzero(channels.spread(channels.max(minutes) - channels.min(minutes) > DAY))
    # The channel's number is above the minute, so one sort and one running maximum serve them all.
    offsets = channels.of_row[rows].astype(np.int64) << 33
    order = (offsets + minutes[rows]).argsort()
    rows, offsets = rows[order], offsets[order]
    ends = calls.select(minute_of(pl.col("last"))).to_series().to_numpy()[rows]
    quiet = (offsets + minutes[rows])[1:] - np.maximum.accumulate(offsets + ends)[:-1]
    is_new = np.zeros(len(rows), np.bool_)
    is_new[1:] = (quiet > DAY) & (np.diff(offsets) == 0)
    episodes = np.zeros(calls.height, np.uint64)
    episodes[rows] = channels.of_some(rows.astype(np.uint32)).running_sum(is_new) + is_new
    return calls.with_columns(pl.col("channel") + pl.Series(episodes))


def channel_totals(calls: pl.DataFrame, site: Site) -> pl.DataFrame:
    known = site.tuning.known
    by_proxy = is_by_proxy(site)
    rows = calls.with_columns(
        since="minute",
        until="minute",
        other_ip="dst_ip",
        longest=(pl.col("last") - pl.col("first")).dt.total_seconds(),
    )
    values = {"dst_ip": MIN, "first": MIN, "last": MAX, "outward": MAX, **merges(*_SUMS)}
    values |= {"since": MIN, "until": MAX, "other_ip": MAX, "longest": MAX}
    channels = Grouping.by(rows, "channel")
    return (
        channels.first(rows["channel", "way", "src_ip", "name", "protocol", "port"])
        .hstack(channels.merge(rows, values))
        .with_columns(
            opened=pl.col("midstream") * 2 < _flows,
            dead=pl.col("failed") * 10 >= _flows * 9,
            size=pl.when(pl.col("dialogues") > 0).then(typical_size()),
            by_proxy=by_proxy,
            outward=pl.col("outward") | by_proxy,
            web_port=_port.is_in(known("web_ports")) | by_proxy,
            odd_port=is_tcp & ~_port.is_in(known("common_ports")) & ~by_proxy,
            chore_port=_port.is_in(known("housekeeping_ports")),
            mailbox_port=is_tcp & _port.is_in(known("mailbox_ports")),
            management_port=_port.is_in(known("management_ports")),
            sharing_port=_port.is_in(known("file_sharing_ports")),
            moves=pl.col("dst_ip") != pl.col("other_ip"),
            back_end=_port.is_in(known("back_end_ports") + known("cache_ports")),
            mail_port=is_tcp & _port.is_in(known("mail_submission_ports")),
        )
    )


def with_timing(channels: pl.DataFrame, calls: pl.DataFrame, shard: Shard) -> pl.DataFrame:
    """Add each channel's `periodicity`, and the levels that several signals build on."""
    windows = shard.unmerged(WINDOWS).select("src_ip", "window").collect()
    busy = channels["channel"].filter(channels["flows"] > MIN_CALLS)
    repeated = calls["channel", "minute", "seconds", *_SIZES].filter(
        pl.col("channel").is_in(busy.implode())
    )
    for facts, key in (
        (_same_sizes(repeated), "channel"),
        (periodicity(repeated, MIN_CALLS), "channel"),
        (merge_by_key(windows, ["src_ip"], {"window": MAX}), "src_ip"),
    ):
        channels = left_join(channels, facts, [key])
    for step in _LEVELS:
        channels = channels.with_columns(**step)
    return channels


def _same_sizes(calls: pl.DataFrame) -> pl.DataFrame:
    """The share of each channel's dialogues that are of its median size.

    It is judged minute by minute, so that the odd large download does not hide the rest.
    """
    talks = calls.filter(pl.col("dialogues") > 0)
    minutes = merge_by_key(talks, ["channel", "minute"], merges(*_SIZES))
    size = pl.col("size")
    is_near = ((size - size.median().over("channel")).abs() <= _SAME_SIZE) & (
        size_spread() <= _SAME_SIZE
    )
    minutes = minutes.with_columns(size=typical_size().log(2)).with_columns(same_size=is_near)
    channels = Grouping.by(minutes, "channel")
    same_size = share(channels, minutes["same_size"], minutes["dialogues"])
    return channels.first(minutes[["channel"]]).hstack([same_size])


_calls, _jitter, _dead, _size = (pl.col(name) for name in ("calls", "jitter", "dead", "size"))
_opened = pl.col("opened")
_seconds, _is_timed, _is_small, _alike, regular, timer, persistence = map(
    pl.col, ("seconds", "is_timed", "smallness", "likeness", "regularity", "timer", "persistence")
)
for_hours = ramp(_seconds, 2 * _HOUR, 4 * _HOUR)
_sent, _received = pl.col("src_bytes"), pl.col("dst_bytes")
# Chance stays above this 99 times in a hundred, however few the gaps.
_chance = (1.5 - 4.3 / _calls.sqrt()).clip(0.05, 1.1)
# The seconds in which connections began: where the period is one, those of its calls.
_calling = pl.when(pl.col("period") <= 1).then(_calls).otherwise(_seconds)
_is_long = pl.max_horizontal(
    log_ramp(_flows, 10, 100), timer * log_ramp(_seconds, 3 * _HOUR, 24 * _HOUR)
)
# Columns that several signals share, each step from those before it.
_LEVELS: tuple[dict[str, pl.Expr], ...] = (
    {
        "seconds": (pl.col("last") - pl.col("first")).dt.total_seconds(),
        "smallness": ramp(_size.log(2), 15, 14),
    },
    {
        # The keep-alives of one long connection are no calls.
        "is_timed": _opened
        & (pl.col("period") > 2 * pl.col("window")).fill_null(True)
        & (_flows <= _MAX_RATE * (_calling + 1)),
        "likeness": pl.when(_dead)
        .then(1.0)
        .otherwise(ramp(pl.col("same_size"), 0.3, 0.8) * _is_small),
    },
    {"regularity": ramp(_jitter - _chance, 0.15, 0) * _is_timed},
    {"timer": regular * log_ramp(_calls, 3, 30)},
    {
        "persistence": pl.max_horizontal(regular, _alike * _is_timed)
        * _is_long
        * _is_small.fill_null(1)
    },
)

_may_have_name = pl.col("confirmed") | ~pl.col("resolves")

SIGNALS = (
    Signal("timer", 2.0, timer, "it calls about every {period:,.0f} s"),
    Signal(
        "many_calls",
        2.5,
        pl.max_horizontal(regular, _alike * _is_timed) * log_ramp(_flows, 20, 400),
        "it called {flows:,} times",
    ),
    Signal(
        "for_hours",
        1.5,
        timer * log_ramp(pl.col("steady"), 10 * _MINUTE, 4 * _HOUR),
        "the timer runs on and on",
    ),
    Signal(
        "blurred_timer",
        1.0,
        regular * ramp(_jitter, 0.03, 0.12) * log_ramp(_calls, 15, 100),
        "its timer is blurred, which ordinary programs have no cause to do",
    ),
    Signal(
        "same_size",
        1.0,
        _alike * _opened * ~_dead * log_ramp(pl.col("dialogues"), 3, 30),
        "its calls are all of one size",
    ),
    Signal(
        "odd_port",
        1.5,
        pl.col("odd_port") & _outward & _opened,
        "ordinary programs seldom use port {port}",
    ),
    Signal(
        "dead_server",
        0.7,
        (_dead & is_tcp & _outward) * log_ramp(_flows, 1, 20),
        "it keeps trying, though the server does not answer",
    ),
    Signal(
        "stays_open",
        1.0,
        (pl.col("odd_port") & ~_dead & (_sent + _received < 2_000 * _seconds))
        * log_ramp(pl.col("longest"), 2 * _MINUTE, _HOUR),
        "it stays connected, and says little",
    ),
    Signal(
        "sends_more",
        0.7,
        (is_tcp & _outward & _opened & (_received > 0)) * log_ramp(_sent / _received, 1.5, 10),
        "it sends much more than it gets",
    ),
    Signal(
        "mail_from_desktop",
        4.0,
        (pl.col("mail_port") & _outward & _opened & ~pl.col("handles_mail")) * (1 - _dead / 3),
        "it sends mail, from a host that reads none",
    ),
    Signal(
        "says_nothing",
        -3.0,
        (((pl.col("empty") == _flows) | (_sent == 0)) & pl.col("web_port"))
        * ramp(_seconds, 6 * _HOUR, 3 * _HOUR),
        "no data passes, as with a web server that is down or is only checked on",
    ),
    Signal(
        "no_ipv6",
        -2.0,
        _dead & ~is_ipv4(pl.col("dst_ip")),
        "it fails over IPv6, as on many networks",
    ),
    Signal(
        "mailbox",
        -3.0,
        pl.col("mailbox_port") & _may_have_name,
        "it checks a mailbox",
    ),
    Signal(
        "management",
        -3.0,
        pl.col("management_port") & ~_outward,
        "port {port} is for managing a host",
    ),
    Signal(
        "hammers_inside",
        3.0,
        (~_outward & is_tcp & (pl.col("odd_port") | pl.col("web_port")) & ~pl.col("back_end"))
        * (regular * _is_small * (pl.col("callers") <= 1) * (pl.col("inner_timers") <= 1))
        * (log_ramp(_flows, 100, 300) * ramp(pl.col("period"), 8, 4)),
        "it alone polls a server inside, hundreds of times in minutes",
    ),
    Signal(
        "monitoring",
        -3.0,
        ~_outward & (_jitter < 0.05) & (pl.col("period") >= 8) & (_calls >= 10),
        "an exact timer within the network is most often a monitor's",
    ),
    Signal(
        "timer_on_odd_port",
        2.0,
        (pl.col("odd_port") & _outward)
        * pl.max_horizontal(
            regular * log_ramp(_calls, 8, 30), (_dead & _is_timed) * log_ramp(_flows, 30, 200)
        ),
        "it keeps calling a port that few programs use",
    ),
    Signal(
        "tireless",
        2.0,
        (_outward & is_tcp) * persistence * log_ramp(_flows, 100, 250) * for_hours,
        "it makes hundreds of small calls, for hours",
    ),
    Signal(
        "health_check",
        -3.5,
        (_may_have_name & pl.col("web_port") & (pl.col("period") >= 4 * _MINUTE) & (_jitter < 0.05))
        * pl.max_horizontal("confirmed", ramp(_flows, 600, 300)),
        "a slow, exact timer is most often a health check",
    ),
    Signal(
        "unanswered",
        1.0,
        (is_tcp & _outward & _opened & (pl.col("dialogues") == 0) & (pl.col("dst_bytes") > 0))
        * log_ramp(_flows - pl.col("empty"), 1, 5),
        "it keeps sending data, and gets none back",
    ),
    Signal("sharing_port", -6.0, pl.col("sharing_port"), "port {port} is for file sharing"),
    Signal(
        "lost_peer",
        -3.0,
        _dead & (_port >= _PEER_PORTS) & pl.col("name").is_null() & ~pl.col("resolves"),
        "file sharers draw their ports from so high, and retry dead peers for ever",
    ),
    Signal("inside", -1.5, ~_outward, "the server is within the network"),
    Signal(
        "housekeeping",
        -3.0,
        pl.col("chore_port") & (~_outward | (is_udp & (_port != 53))),
        "port {port} is for a network's housekeeping",
    ),
    Signal(
        "clock",
        -4.0,
        is_udp & (_port == 123) & (_sent <= 130 * pl.col("src_packets")),
        "its packets are those of a clock being set",
    ),
    Signal("midstream", -1.5, ~_opened, "it was open before the input began"),
    Signal(
        "stream",
        -1.5,
        log_ramp(_size, 20_000, 200_000) * log_ramp(_flows, 3, 20) * (_received > _sent),
        "its calls are large, as a stream's are",
    ),
)
