"""The measurements of scans: the ports and hosts that each source missed and reached.

A sweep has a row for each source, port and window, with no `dst_ip`. A port scan has one for each
source, target and window, with no `port`.
"""

from enum import IntFlag, auto
from typing import NamedTuple

import numpy as np
import polars as pl

from tocsin.detectors.scan_signals import (
    MIN_HOSTS,
    MIN_NEIGHBOURS,
    MIN_QUICK_PORTS,
    MIN_SCATTERED,
    MIN_SERVICE_PORTS,
    multiple,
)
from tocsin.detectors.story_spans import SPAN
from tocsin.features.contacts import CHANNEL, CONTACTS, merges
from tocsin.features.grouping import Grouping, frequent, hashed, left_join, may_reach, take, where
from tocsin.features.home import is_group, subnet
from tocsin.features.outcomes import family, is_tcp, is_udp
from tocsin.features.roles import peer_to_peer
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard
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

_COUNTS = ("missed", "reached", "expected", "at_home")
_HABITS = merges("probes", "failed", "probe_flags", "first", "last")
_NO_SCANS = pl.DataFrame(
    schema={
        **dict(zip(CHANNEL, (ADDRESS, ADDRESS, PROTOCOL, pl.UInt16), strict=True)),
        **dict.fromkeys(("window", *SPAN), pl.Int32),
        **dict.fromkeys(
            (*_COUNTS, "neighbours", "services", "strays", "scattered", "key"), pl.Int64
        ),
    }
)
_NO_HABITS = {"rounds": pl.Float64, "seconds": pl.Int64, "open_share": pl.Float64}
_port, _missed = pl.col("port"), pl.col("missed")
_is_service = (_port < 1024) | _port.is_in(list(SERVICES))
_is_blind = is_udp & pl.col("src_bytes").is_between(1, _MAX_BLIND_PROBE * pl.col("src_packets"))
# To a scan of IP protocols, their numbers are what ports are to any other.
_number = pl.col("protocol").to_physical().cast(pl.UInt16)
_AS_SCANNED = {
    "protocol": family,
    "port": pl.when(family == "other").then(_number).otherwise(_port),
}

_can_be_probed = (
    pl.col("protocol").is_in(["tcp", "udp", "sctp", "arp"])
    | (family == "other")
    | pl.any_horizontal(
        (pl.col("protocol") == name) & (_port.is_in(types) | _port.is_null())
        for name, types in _ICMP_QUESTIONS.items()
    )
)
could_probe = _can_be_probed & ~is_group(pl.col("dst_ip"))


class _Trait(IntFlag):
    """The bits of a contact's `traits`. Those of a try are the union of its contacts'."""

    PROBED = auto()
    REACHED = auto()
    EXPECTED = auto()  # To miss, as traceroute does.
    AT_HOME = auto()
    SERVICE = auto()
    STRAY = auto()
    IGNORED = auto()  # No scan has such contacts.


class _Shape(NamedTuple):
    keys: tuple[str, ...]
    key: str  # The column with their hash.
    counts: dict[str, _Trait]  # Of the misses that have a trait.


_SHARED_COUNTS = {"expected": _Trait.EXPECTED, "at_home": _Trait.AT_HOME}
_SWEEP = _Shape(("src_ip", "protocol", "port"), "on_port", _SHARED_COUNTS)
_PORT_SCAN = _Shape(
    ("src_ip", "dst_ip", "protocol"),
    "on_host",
    _SHARED_COUNTS | {"services": _Trait.SERVICE, "strays": _Trait.STRAY},
)


def suspected_scans(shard: Shard, site: Site) -> pl.DataFrame:
    tuning, contacts = site.tuning, _contacts_of_probers(shard, site)
    if contacts.is_empty():
        return pl.DataFrame()
    min_hosts = min(map(tuning.first_cut, (MIN_HOSTS, MIN_NEIGHBOURS)))
    min_ports = min(map(tuning.first_cut, (MIN_SERVICE_PORTS, MIN_QUICK_PORTS)))
    # Replies from many hosts to calls that were not seen are a reflected flood, not a sweep.
    could_sweep = (pl.col("unsolicited") == 0) & (family != "other")
    on_ports = _frequent(contacts, _SWEEP, min_hosts).filter(could_sweep)
    on_hosts = _frequent(contacts, _PORT_SCAN, min_ports)

    def near(*parts: pl.DataFrame) -> pl.DataFrame:
        rows = pl.concat([_NO_SCANS, *parts], how="diagonal_relaxed")
        return rows.filter(multiple(tuning) >= 0.75 * tuning.has_first_cut) if parts else rows

    found = near(
        *_in_both_windows(on_ports, _SWEEP, min_hosts, site),
        *_in_both_windows(on_hosts, _PORT_SCAN, min_ports, site),
    )
    at_home = contacts.filter(is_tcp, pl.col("traits") & int(_Trait.AT_HOME) > 0)
    scattered = frequent(at_home, ["src_ip"], "probes", tuning.first_cut(MIN_SCATTERED))
    if scattered.height:
        # A host that is clearly a scanner already is reported by that shape.
        clear = found.filter(multiple(tuning) >= 1)["src_ip"].implode()
        others = scattered.filter(site.home.holds("src_ip"), ~pl.col("src_ip").is_in(clear))
        if others.height:
            found = pl.concat([found, near(_scattered_probes(others))], how="vertical_relaxed")
    if found.is_empty():
        return pl.DataFrame()
    talks = contacts[*CHANNEL, "dialogues"].filter(pl.col("dialogues") > 0, family != "other")
    sharers = peer_to_peer(talks.filter(pl.col("src_ip").is_in(found["src_ip"].implode())))
    is_sweep = pl.col("dst_ip").is_null()
    sweeps = _with_habits(found.filter(is_sweep), contacts, _SWEEP)
    scans = sweeps.vstack(_with_habits(found.filter(~is_sweep), contacts, _PORT_SCAN))
    return scans.drop("key").with_columns(
        shares_files=pl.col("src_ip").is_in(sharers.implode()), is_service=_is_service
    )


def _contacts_of_probers(shard: Shard, site: Site) -> pl.DataFrame:
    """The contacts that could be part of a scan, with their `traits` and the hashes of keys."""
    contacts, tuning = shard.unmerged(CONTACTS), site.tuning
    if not site.hears_replies:  # Then only TCP's flags tell a probe from a conversation.
        contacts = contacts.filter(is_tcp, pl.col("midstream") == 0)
    kept = (*CHANNEL, "minute", "dialogues", "unsolicited", *_HABITS)
    rows = contacts.select(*kept, "src_bytes", "src_packets").collect(engine="in-memory")
    minimums = (MIN_HOSTS, MIN_NEIGHBOURS, MIN_SERVICE_PORTS, MIN_QUICK_PORTS, MIN_SCATTERED)
    source = hashed(rows["src_ip"])
    is_prober = may_reach(min(map(tuning.first_cut, minimums)), rows["probes"], source)
    if not is_prober.any():
        return rows.clear()
    if is_prober.mean() < 0.5:  # Otherwise it is cheaper to drop the others with the ignored.
        rows, source, is_prober = where(rows, is_prober), source[is_prober], is_prober[is_prober]
    # Scanners share their targets and ports, so what these show is worked out once for each.
    targets, services = Grouping.by(rows, "dst_ip"), Grouping.by(rows, "protocol", "port")
    of_targets = targets.first(rows[["dst_ip"]]).select(
        subnet=subnet(pl.col("dst_ip")),
        traits=_bits(
            {_Trait.AT_HOME: site.home.holds("dst_ip"), _Trait.IGNORED: is_group(pl.col("dst_ip"))}
        ),
    )
    of_services = _with_traits(services.first(rows["protocol", "port"]), site)
    traits = targets.spread(of_targets["traits"].to_numpy())
    traits |= services.spread(of_services["traits"].to_numpy())
    traits |= (rows["probes"].to_numpy() > 0) * np.uint8(_Trait.PROBED)
    traits |= (rows["dialogues"].to_numpy() > 0) * np.uint8(_Trait.REACHED)
    if (of_services["traits"] & int(_Trait.STRAY)).max():
        is_blind = rows.select(_is_blind.fill_null(False)).to_series().to_numpy()
        traits &= ~(is_blind * np.uint8(_Trait.STRAY))
    on_port = hashed(source, services.spread(hashed(*of_services["protocol", "port"])))
    added = {
        "traits": traits,
        "subnet": targets.spread(Grouping(of_targets["subnet"]).of_row),
        "on_port": on_port,
        "on_host": hashed(source, targets.of_row, services.spread(hashed(of_services["protocol"]))),
        "try": hashed(on_port, targets.of_row),
    }
    rows = rows[kept].hstack([pl.Series(name, column) for name, column in added.items()])
    return where(rows, is_prober & (traits & int(_Trait.IGNORED) == 0))


def _with_traits(services: pl.DataFrame, site: Site) -> pl.DataFrame:
    """Each protocol and port as a scan counts it, with its `traits`."""
    is_wanted = _can_be_probed
    if site.is_sampled:  # A sample of any browser is SYNs without answers.
        is_wanted &= ~_port.is_in([80, 443])
    seeks_peers = is_tcp & _port.is_in(site.tuning.known("peer_search_ports"))
    traits = {
        _Trait.EXPECTED: seeks_peers | (is_udp & _port.is_between(*_TRACEROUTE_PORTS)),
        _Trait.SERVICE: _is_service,
        # Late or stray answers to a client's own ports look like probes of them.
        _Trait.STRAY: _port >= _FIRST_CLIENT_PORT,
        _Trait.IGNORED: ~pl.col("is_wanted"),
    }
    rows = services.select(**_AS_SCANNED, is_wanted=is_wanted.fill_null(False))
    return rows.with_columns(traits=_bits(traits))


def _bits(traits: dict[_Trait, pl.Expr]) -> pl.Expr:
    return pl.sum_horizontal(
        holds.fill_null(False).cast(pl.UInt8) * int(bit) for bit, holds in traits.items()
    )


def _frequent(contacts: pl.DataFrame, shape: _Shape, min_probes: int) -> pl.DataFrame:
    return where(
        contacts, may_reach(min_probes, contacts["probes"], contacts[shape.key].to_numpy())
    )


def _tally(contacts: pl.DataFrame, shape: _Shape, length: int) -> pl.DataFrame:
    """A row for each key and window with a miss. A try is one port of one host in the window."""
    minute = contacts["minute"].to_numpy()
    window = minute // length
    windows = Grouping(contacts[shape.key].to_numpy(), window)
    tries = Grouping(contacts["try"].to_numpy(), window)
    traits = tries.union(contacts["traits"].to_numpy()).astype(np.uint8)
    is_missed = traits & int(_Trait.PROBED | _Trait.REACHED) == int(_Trait.PROBED)
    missed_rows, missed_traits = tries.first_rows[is_missed], traits[is_missed]
    misses, in_a_miss = windows.of_some(missed_rows), tries.spread(is_missed)
    missing, minutes = windows.of_some(in_a_miss), minute[in_a_miss]
    counts = {
        "window": window[windows.first_rows],
        "since": missing.min(minutes).astype(np.int32),
        "until": missing.max(minutes).astype(np.int32),
        "missed": misses.sizes(),
        "reached": windows.of_some(tries.first_rows[traits & int(_Trait.REACHED) > 0]).sizes(),
        **{name: misses.sum(missed_traits & int(bit) > 0) for name, bit in shape.counts.items()},
    }
    if shape is _SWEEP:
        subnets = Grouping(misses.of_row, take(contacts["subnet"].to_numpy(), missed_rows))
        counts["neighbours"] = misses.of_some(subnets.first_rows).max(subnets.sizes())
    firsts = windows.first(contacts[*CHANNEL, shape.key]).with_columns(**_AS_SCANNED)
    keys = firsts.select(*shape.keys, key=shape.key)
    return keys.hstack(pl.DataFrame(counts)).filter(_missed > 0)


def _in_both_windows(
    contacts: pl.DataFrame, shape: _Shape, cut: int, site: Site
) -> list[pl.DataFrame]:
    """A short window can show more only where the day has conversations, or misses far apart."""
    if contacts.is_empty():
        return []
    days = _tally(contacts, shape, DAY)
    is_spread = (pl.col("until") - pl.col("since") > 1) & (shape is _PORT_SCAN)
    tried = _missed + pl.col("reached")
    could_be_quick = is_spread & (tried >= site.tuning.first_cut(MIN_QUICK_PORTS))
    diluted = days.filter(tried >= cut, could_be_quick | (pl.col("reached") > 0))
    if diluted.is_empty():
        return [days]
    again = contacts.filter(pl.col(shape.key).is_in(diluted["key"].implode()))
    return [days, _tally(again, shape, _SHORT_WINDOW)]


def _scattered_probes(contacts: pl.DataFrame) -> pl.DataFrame:
    """A few ports on each of a few neighbours, as when a scanner has found the live ones first."""
    hosts = _tally(contacts, _PORT_SCAN, _SHORT_WINDOW)
    hosts = hosts.filter(_missed - pl.col("strays") >= _MIN_SCATTERED_EACH)
    sources = Grouping.by(hosts, "src_ip", "window")
    return hosts.with_columns(scattered=sources.spread(sources.sum(hosts["missed"])))


def _with_habits(scans: pl.DataFrame, contacts: pl.DataFrame, shape: _Shape) -> pl.DataFrame:
    """Add how the source probed in all windows: `rounds`, `seconds` and the `open_share`."""
    small, probes = scans.filter(_missed <= _MAX_MONITORED), pl.col("probes")
    if small.is_empty():
        return scans.with_columns(pl.lit(None, type).alias(it) for it, type in _NO_HABITS.items())
    is_wanted = contacts["probes"].to_numpy() > 0
    if 2 * small["missed"].sum() < contacts.height:  # Otherwise, choosing saves nothing.
        wanted = Grouping(small["key"].to_numpy())
        is_wanted &= wanted.find(contacts[shape.key].to_numpy()) < wanted.count
    rows = where(contacts[shape.key, "try", *_HABITS], is_wanted)
    keys = Grouping(rows[shape.key].to_numpy())
    tries = pl.Series("tries", keys.n_unique(rows["try"].to_numpy()))
    totals = keys.first(rows[[shape.key]]).hstack([*keys.merge(rows, _HABITS), tries])
    connects = pl.col("probe_flags") & int(TcpFlag.SYN) > 0
    habits = totals.select(
        key=shape.key,
        rounds=probes / pl.col("tries"),
        seconds=(pl.col("last") - pl.col("first")).dt.total_seconds(),
        open_share=pl.when(connects).then(1 - pl.col("failed") / probes),
    )
    joined = left_join(scans, habits, ["key"])
    return joined.with_columns(pl.when(_missed <= _MAX_MONITORED).then(pl.col(*_NO_HABITS)))
