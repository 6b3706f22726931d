"""The measurements of scans: the ports and hosts that each source missed and reached.

A sweep has a row for each source, port and window, with no `dst_ip`. A port scan has one for each
source, target and window, with no `port`.
"""

from collections.abc import Callable

import polars as pl

from tocsin.detectors.scan_signals import (
    MIN_HOSTS,
    MIN_NEIGHBOURS,
    MIN_QUICK_PORTS,
    MIN_SCATTERED,
    MIN_SERVICE_PORTS,
    multiple,
)
from tocsin.detectors.tracing import SPAN
from tocsin.features.contacts import CHANNEL, CONTACTS, merges, of_hosts
from tocsin.features.home import is_group, subnet
from tocsin.features.merging import MAX, SUM, identities, merge_by_key
from tocsin.features.outcomes import family, is_tcp, is_udp
from tocsin.features.roles import peer_to_peer
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, frequent
from tocsin.records.address import ADDRESS
from tocsin.records.flow import PROTOCOL, TcpFlag
from tocsin.records.wording import SERVICES

_SHORT_WINDOW = 10  # Minutes. A day finds slow scans, and this window those of a busy client.
_MIN_SCATTERED_EACH = 3
_MAX_MONITORED = 1_000  # Misses. No habit outweighs more, so none is measured.
_FIRST_CLIENT_PORT = 32_768
_MAX_BLIND_PROBE = 72  # Bytes. A scanner has nothing to say to a port that it does not know.
_TRACEROUTE_PORTS = (33434, 33700)
_ICMP_QUESTIONS = {"icmp": [8, 13, 15, 17], "icmp6": [128]}

_ON_PORT, _ON_HOST = ("src_ip", "protocol", "port"), ("src_ip", "dst_ip", "protocol")
_COUNTS = ("missed", "reached", "expected", "at_home")
_TALLY = SPAN | dict.fromkeys(_COUNTS, SUM)
_HABITS = merges("probes", "failed", "probe_flags", "first", "last")
_NO_SCANS = pl.DataFrame(
    schema={
        **dict(zip(CHANNEL, (ADDRESS, ADDRESS, PROTOCOL, pl.UInt16), strict=True)),
        **dict.fromkeys(("window", *SPAN), pl.Int32),
        **dict.fromkeys((*_COUNTS, "neighbours", "services", "strays", "scattered"), pl.Int64),
    }
)
_NO_HABITS = {"rounds": pl.Float64, "seconds": pl.Int64, "open_share": pl.Float64}
_port, _missed = pl.col("port"), pl.col("missed")
_is_service = (_port < 1024) | _port.is_in(list(SERVICES))

could_probe = (
    pl.col("protocol").is_in(["tcp", "udp", "sctp", "arp"])
    | (family == "other")
    | pl.any_horizontal(
        (pl.col("protocol") == name) & (_port.is_in(types) | _port.is_null())
        for name, types in _ICMP_QUESTIONS.items()
    )
) & ~is_group(pl.col("dst_ip"))


def suspected_scans(shard: Shard, site: Site) -> pl.DataFrame:
    tuning, contacts = site.tuning, _contacts(shard, site).collect()
    min_hosts = min(map(tuning.first_cut, (MIN_HOSTS, MIN_NEIGHBOURS)))
    min_ports = min(map(tuning.first_cut, (MIN_SERVICE_PORTS, MIN_QUICK_PORTS)))
    # Replies from many hosts to calls that were not seen are a reflected flood, not a sweep.
    could_sweep = (pl.col("unsolicited") == 0) & (pl.col("protocol") != "other")
    on_ports = frequent(contacts, _ON_PORT, "probes", min_hosts).filter(could_sweep)
    on_hosts = frequent(contacts, ["src_ip", "dst_ip"], "probes", min_ports)
    at_home = contacts.filter(is_tcp, site.home.holds("dst_ip"))
    scattered = frequent(at_home, ["src_ip"], "probes", tuning.first_cut(MIN_SCATTERED))
    if not (on_ports.height or on_hosts.height or scattered.height):
        return pl.DataFrame()

    def near(*parts: pl.DataFrame) -> pl.DataFrame:
        rows = pl.concat([_NO_SCANS, *parts], how="diagonal_relaxed")
        return rows.filter(_missed > 0, multiple(tuning) >= 0.75 * tuning.has_first_cut)

    found = near(
        *_in_both_windows(on_ports, _ON_PORT, _by_port, min_hosts, site),
        *_in_both_windows(on_hosts, _ON_HOST, _by_host, min_ports, site),
    )
    # A host that is clearly a scanner already is told by that shape.
    clear = found.filter(multiple(tuning) >= 1)
    others = scattered.filter(site.home.holds("src_ip")).join(clear, "src_ip", "anti")
    if others.height:
        found = pl.concat([found, near(_scattered(others, site))], how="vertical_relaxed")
    if found.is_empty():
        return found
    theirs = of_hosts(contacts.lazy(), found["src_ip"].unique())
    sharers = peer_to_peer(theirs).collect()["src_ip"].implode()
    is_sweep = pl.col("dst_ip").is_null()
    sweeps = _with_habits(found.filter(is_sweep), contacts, _ON_PORT)
    return sweeps.vstack(_with_habits(found.filter(~is_sweep), contacts, _ON_HOST)).with_columns(
        shares_files=pl.col("src_ip").is_in(sharers),
        is_service=_is_service,
    )


def _contacts(shard: Shard, site: Site) -> pl.LazyFrame:
    contacts = shard.unmerged(CONTACTS).filter(could_probe)
    if not site.hears_replies:  # Then only TCP's flags tell a probe from a conversation.
        contacts = contacts.filter(is_tcp, pl.col("midstream") == 0)
    if site.is_sampled:  # A sample of any browser is SYNs without answers.
        contacts = contacts.filter(~_port.is_in([80, 443]))
    # To a scan of IP protocols, their numbers are what ports are to any other.
    number = pl.col("protocol").to_physical().cast(pl.UInt16)
    is_blind = is_udp & pl.col("src_bytes").is_between(1, _MAX_BLIND_PROBE * pl.col("src_packets"))
    return contacts.with_columns(
        protocol=family,
        port=pl.when(family == "other").then(number).otherwise(_port),
        # Late or stray answers to a client's own ports look like probes of them.
        stray=(_port >= _FIRST_CLIENT_PORT) & ~is_blind,
    ).select(*CHANNEL, "minute", "dialogues", "unsolicited", "stray", *_HABITS)


def _tries(contacts: pl.DataFrame, window: int, site: Site) -> pl.DataFrame:
    """A row for each port of each host that a source tried in a window, and whether it missed."""
    rows = contacts.with_columns(window=pl.col("minute") // window, since="minute", until="minute")
    values = SPAN | dict.fromkeys(("probes", "dialogues", "stray"), MAX)
    reached = pl.col("dialogues") > 0
    missed = (pl.col("probes") > 0) & ~reached
    seeks_peers = is_tcp & _port.is_in(site.tuning.known("peer_search_ports"))
    is_expected = seeks_peers | (is_udp & _port.is_between(*_TRACEROUTE_PORTS))
    counts = {"reached": reached, "missed": missed, "expected": missed & is_expected}
    counts["at_home"] = missed & site.home.holds("dst_ip")
    return (
        merge_by_key(rows, (*CHANNEL, "window"), values)
        .lazy()
        .with_columns(
            *(pl.when(missed).then(end).alias(end) for end in SPAN),
            **{name: it.fill_null(False).cast(pl.UInt32) for name, it in counts.items()},
        )
        .collect()
    )


def _by_port(tries: pl.DataFrame) -> pl.DataFrame:
    keys = (*_ON_PORT, "window")
    tries = tries.with_columns(subnet=subnet(pl.col("dst_ip")))
    by_subnet = merge_by_key(tries, (*keys, "subnet"), _TALLY).with_columns(neighbours=_missed)
    return merge_by_key(by_subnet, keys, _TALLY | {"neighbours": MAX})


def _by_host(tries: pl.DataFrame) -> pl.DataFrame:
    kinds = {"services": _missed * _is_service, "strays": _missed * pl.col("stray")}
    values = _TALLY | dict.fromkeys(kinds, SUM)
    return merge_by_key(tries.with_columns(**kinds), (*_ON_HOST, "window"), values)


def _in_both_windows(
    contacts: pl.DataFrame,
    keys: tuple[str, ...],
    tally: Callable[[pl.DataFrame], pl.DataFrame],
    cut: int,
    site: Site,
) -> list[pl.DataFrame]:
    """A short window can show more only where the day has conversations, or misses far apart."""
    if contacts.is_empty():
        return []
    days = tally(_tries(contacts, DAY, site))
    is_spread = (pl.col("until") - pl.col("since") > 1) & ("dst_ip" in keys)
    tried = _missed + pl.col("reached")
    could_be_quick = is_spread & (tried >= site.tuning.first_cut(MIN_QUICK_PORTS))
    diluted = days.filter(_missed > 0, tried >= cut, could_be_quick | (pl.col("reached") > 0))
    if diluted.is_empty():
        return [days]
    again = _among(contacts, diluted, keys)
    return [days, tally(_tries(again, _SHORT_WINDOW, site))]


def _among(contacts: pl.DataFrame, chosen: pl.DataFrame, keys: tuple[str, ...]) -> pl.DataFrame:
    """The contacts with a chosen key. One narrow hash matches faster than three wide columns."""
    wanted = identities(chosen.cast({key: contacts.schema[key] for key in keys}), keys)
    return contacts.filter(identities(contacts, keys).is_in(wanted.implode()))


def _scattered(contacts: pl.DataFrame, site: Site) -> pl.DataFrame:
    """A few ports on each of a few neighbours, as when a scanner has found the live ones first."""
    hosts = _by_host(_tries(contacts, _SHORT_WINDOW, site))
    hosts = hosts.filter(_missed - pl.col("strays") >= _MIN_SCATTERED_EACH)
    return hosts.with_columns(scattered=_missed.sum().over("src_ip", "window"))


def _with_habits(
    scans: pl.DataFrame, contacts: pl.DataFrame, keys: tuple[str, ...]
) -> pl.DataFrame:
    """Add how the source probed in all windows: `rounds`, `seconds` and the `open_share`."""
    small, probes = scans.filter(_missed <= _MAX_MONITORED), pl.col("probes")
    if small.is_empty():
        return scans.with_columns(pl.lit(None, type).alias(it) for it, type in _NO_HABITS.items())
    tries = merge_by_key(_among(contacts.filter(probes > 0), small, keys), CHANNEL, _HABITS)
    totals = merge_by_key(
        tries.with_columns(tries=pl.lit(1, pl.Int64)), keys, _HABITS | {"tries": SUM}
    )
    connects = pl.col("probe_flags") & int(TcpFlag.SYN) > 0
    habits = totals.select(
        *keys,
        rounds=probes / pl.col("tries"),
        seconds=(pl.col("last") - pl.col("first")).dt.total_seconds(),
        open_share=pl.when(connects).then(1 - pl.col("failed") / probes),
    )
    joined = scans.join(habits, on=keys, how="left", nulls_equal=True)
    return joined.with_columns(pl.when(_missed <= _MAX_MONITORED).then(pl.col(*_NO_HABITS)))
