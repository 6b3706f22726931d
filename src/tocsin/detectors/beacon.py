"""Beacons: a host that calls a rare server on a timer, with something else odd about it.

Rhythm alone is everywhere, so it only nominates. What convicts is a port that no ordinary service
uses, an address that no name led to, or hours of calls that are all the same size.
"""

from collections.abc import Iterator
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.servers import (
    HOUSEKEEPING_PORTS,
    MAIL_PORTS,
    MOST_CALLERS,
    by_server,
    is_by_proxy,
    is_odd_port,
    with_server_facts,
)
from tocsin.detectors.tracing import Trace, into_stories, trace
from tocsin.features.channels import NAMED_CHANNEL, SERVER, channels, repeated_calls
from tocsin.features.contacts import CONTACTS, of_hosts, size_spread, typical_size
from tocsin.features.home import is_group
from tocsin.features.messages import QUERIES
from tocsin.features.outcomes import is_tcp, is_udp
from tocsin.features.roles import peer_to_peer
from tocsin.features.site import Site
from tocsin.features.summary import Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Chart, Evidence, Finding, Severity
from tocsin.records.wording import counted, lasting

_PEER_PORTS = 10_000  # File sharers draw their ports from here up, and retry dead peers for ever.
_LARGEST_CALL = 20_000  # Bytes. Larger regular fetches are streams.
_LEAST_CALLS, _MOST_JITTER = 15, 1.1
_SURE_ODD, _SURE_LONG = 20, 200  # Calls on an odd port, and calls with nothing else odd.
# A host with more such servers is a monitor. Malware may rotate among a few bare addresses.
_MOST_SERVERS, _MOST_UNNAMED_SERVERS = 3, 8
_MOST_WEAK = 2  # Weak channels shown for one host.
_MINUTE, _HOUR = 60, 3_600

_calls, _steady, _period = pl.col("calls"), pl.col("steady"), pl.col("period")
_outward, _obscure, _unnamed = pl.col("outward"), pl.col("obscure"), pl.col("unnamed")
_sure, _callers = pl.col("sure"), pl.col("callers")
_is_shared = _callers > MOST_CALLERS
_is_slow = _period >= 4 * _MINUTE
_is_dead = pl.col("failed") * 10 >= pl.col("flows") * 9
_is_small = typical_size() <= _LARGEST_CALL
_is_alike = _is_dead | (_is_small & (pl.col("same_size") >= 0.6))
_is_roughly_alike = _is_alike | (_is_small & (size_spread() <= 1))  # Some malware pads its calls.
_is_health_check = _is_slow & (pl.col("jitter") < 0.1) & ~_unnamed
_is_uniform = _is_alike & ~_is_health_check
# Chance passes this one time in a hundred, however few the gaps.
_has_rhythm = pl.col("jitter") <= (1.5 - 4.3 / _calls.sqrt()).clip(upper_bound=_MOST_JITTER)
# A log may hold each resent SYN as a flow, and their doubling gaps hide the timer.
_is_regular = _has_rhythm | (_is_dead & is_odd_port & (pl.col("flows") >= _SURE_LONG))


class Beacon(Detector):
    name = "beacon"
    reads = (CONTACTS, QUERIES)

    def lacks(self, site: Site) -> str | None:
        if site.is_sampled:
            return "sampled packets do not show every connection"
        return super().lacks(site)

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        calls = _calls_out(shard.unmerged(CONTACTS).filter(is_host(host)), site)
        measures = {
            "regular calls to one server on an odd port": (_calls.filter(is_odd_port), _SURE_ODD),
            "regular calls to one web server": (_calls.filter(~is_odd_port), _SURE_LONG),
        }
        return closest(channels(calls, _LEAST_CALLS).filter(_is_regular), measures)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        contacts = shard.unmerged(CONTACTS)
        if (calls := _calls_out(contacts, site)).is_empty():
            return NO_SUSPECTS
        is_tireless = _is_alike & _lasts(_SURE_LONG, 4 * _HOUR)
        found = channels(calls, _LEAST_CALLS).filter(_is_regular | is_tireless).collect()
        on_peer_port = pl.col("port") >= _PEER_PORTS
        sharers = peer_to_peer(of_hosts(contacts, found.filter(on_peer_port)["src_ip"])).collect()
        is_sharer = pl.col("src_ip").is_in(sharers["src_ip"].implode())
        return found.lazy().filter(~(on_peer_port & is_sharer))

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        if suspects.is_empty():
            return
        graded = _graded(_unexcused(with_server_facts(suspects, site, store)), site)
        # All the hosts that share a command server are one story.
        graded = graded.with_columns(host=pl.when(~_is_shared).then("src_ip"))
        stories = into_stories(graded, ("host", *SERVER))
        traces = trace(store, by_server(stories))
        best = stories.sort("sure", "calls", "port", "src_ip").unique("story", keep="last")
        traits = {"dead": _is_dead, "odd_port": is_odd_port, "by_proxy": is_by_proxy}
        for channel in best.with_columns(**traits).iter_rows(named=True):
            yield _finding(traces[channel["story"]], channel)


def _calls_out(contacts: pl.LazyFrame, site: Site) -> pl.DataFrame:
    """The calls that hosts at home repeat, other than for housekeeping."""
    repeated = repeated_calls(contacts, _LEAST_CALLS)
    calls = repeated.filter(is_tcp | is_udp, ~pl.col("port").is_in(HOUSEKEEPING_PORTS))
    return calls.filter(site.home.holds("src_ip"), ~is_group(pl.col("dst_ip")))


def _unexcused(found: pl.DataFrame) -> pl.DataFrame:
    """Without vendors, mail checks, and servers that other hosts use in other ways."""
    is_plain = ~_is_regular | pl.col("port").is_in(MAIL_PORTS)
    callers_alike = pl.col("src_ip").n_unique().over(SERVER)
    return found.filter(
        ~pl.col("vendor"),
        ~is_plain | (_unnamed & _outward),
        ~_is_shared | (2 * callers_alike > _callers),
    )


def _graded(found: pl.DataFrame, site: Site) -> pl.DataFrame:
    """Keep the channels worth telling, and mark the `sure` ones."""
    servers = pl.col("dst_ip").filter(_sure).n_unique().over("src_ip", _is_dead, _is_slow)
    is_monitor = servers > pl.when(_unnamed).then(_MOST_UNNAMED_SERVERS).otherwise(_MOST_SERVERS)
    # Several cameras, printers or agents of one make share a server too, but it has a name.
    is_hidden = is_odd_port & pl.col("known_as").is_null()
    is_fleet = _is_shared & ((4 * _callers > pl.col("hosts")) | ~is_hidden)
    rank = _calls.rank("ordinal", descending=True).over("src_ip", "sure")
    return (
        found.with_columns(sure=_is_sure(site))
        .filter(_sure | (_is_notable() & ~_is_shared))
        .with_columns(_sure & ~is_monitor & ~is_fleet)
        .sort(NAMED_CHANNEL)
        .filter(_sure | _is_shared | (rank <= _MOST_WEAK))
    )


def _is_sure(site: Site) -> pl.Expr:
    """Whether a channel needs a look."""
    is_lost_peer = _is_dead & (pl.col("port") >= _PEER_PORTS) & (_period > 2 * _MINUTE)
    # Fewer calls will do if they never let up, which even a short input can show.
    never_rests = _lasts(_SURE_LONG // 2, max(0.85 * site.observed_seconds, 45 * _MINUTE))
    # Ordinary programs poll for an hour too, but have no cause to blur their timer.
    is_blurred = pl.col("jitter") >= pl.max_horizontal(0.1, 2 / _period)
    hides = pl.col("known_as").is_not_null() & never_rests & is_blurred
    polls = _is_uniform & (is_tcp | ~_is_dead) & (_lasts(_SURE_LONG, 4 * _HOUR) | hides)
    is_persistent = _lasts(30, 10 * _MINUTE) | _lasts(_LEAST_CALLS, 3 * _HOUR)
    odd_calls = pl.when(_unnamed).then(_LEAST_CALLS).otherwise(_SURE_ODD) * (1 + _is_dead)
    return pl.any_horizontal(
        _obscure & is_odd_port & ~is_lost_peer & _lasts(odd_calls, 3 * _MINUTE),
        _obscure & _unnamed & is_tcp & _is_roughly_alike & is_persistent,
        _where_rare(_obscure & polls),
    )


def _is_notable() -> pl.Expr:
    """Whether a channel is worth knowing of, even within the network."""
    chatters = is_tcp & (size_spread() <= 1) & (_calls >= 60)
    return ~_is_dead & pl.any_horizontal(
        _outward & is_odd_port & (_lasts(_LEAST_CALLS, 2 * _MINUTE) | chatters),
        _outward & _is_uniform & _lasts(50, _HOUR),
        _outward & _unnamed & is_tcp & _is_roughly_alike & _lasts(_LEAST_CALLS, 2 * _MINUTE),
        _obscure & _is_alike & pl.col("known_as").is_not_null() & _lasts(30, 20 * _MINUTE),
        _where_rare(~_outward & (is_odd_port | _unnamed) & chatters),
    )


def _where_rare(habit: pl.Expr) -> pl.Expr:
    """A habit that many hosts here have, each with a server of its own, says nothing of any."""
    hosts, servers = (pl.struct(key).filter(habit).n_unique() for key in ("src_ip", SERVER))
    return habit & (pl.min_horizontal(hosts, servers) <= MOST_CALLERS)


def _lasts(calls: int | pl.Expr, seconds: float) -> pl.Expr:
    return (_calls >= calls) & (_steady >= seconds)


def _summary(traced: Trace, channel: dict[str, Any], server: str) -> str:
    way = (
        f"through the proxy {traced.targets}"
        if channel["by_proxy"]
        else f"on {traced.port_names()}"
    )
    period = "second" if round(channel["period"]) == 1 else lasting(channel["period"])
    oddities = {
        "dead": ", although it hardly ever answers",
        "unnamed": ", without ever looking up its name",
        "odd_port": ", a port that ordinary programs seldom use",
    }
    oddity = next((words for key, words in oddities.items() if channel[key]), "")
    return (
        f"{traced.sources} called {server} about every {period}, "
        f"{counted(traced.totals['flows'], 'time')} in {lasting(traced.seconds)}, {way}{oddity}."
    )


def _finding(traced: Trace, channel: dict[str, Any]) -> Finding:
    name, period = channel["name"], channel["period"]
    is_forged = name is not None and name != channel["known_as"]
    server = name if name and not is_forged else to_text(channel["dst_ip"])
    is_odd = channel["odd_port"] or channel["unnamed"]
    evidence = [
        Evidence("period", period, "s"),
        Evidence("jitter", round(100 * channel["jitter"]), "%", "160 by chance"),
        Evidence("hosts here that call it", channel["callers"]),
    ]
    if not channel["dead"] and channel["dialogues"]:
        evidence.append(Evidence("calls of the same size", round(100 * channel["same_size"]), "%"))
    if is_forged:
        evidence.append(Evidence("name in its requests, which DNS never gave it", name))
    return traced.finding(
        kind="beacon",
        subject=f"{'many hosts' if channel['host'] is None else traced.sources} {server}",
        severity=Severity.MEDIUM if channel["sure"] else Severity.LOW,
        strength=strength(channel["calls"] * (10 if is_odd else 1), _LEAST_CALLS),
        summary=_summary(traced, channel, server),
        evidence=tuple(evidence),
        techniques=("T1571",) if channel["odd_port"] else ("T1071.001",),
        selector=traced.selector_by_name([name] if name and not is_forged else []),
        chart=Chart(
            "Gaps between calls",
            "time",
            "seconds since the call before",
            tuple(zip(channel["times"], channel["gaps"], strict=True)),
            usual=period,
        ),
    )
