"""Scans: a source that keeps trying ports or hosts with which it never gets to talk."""

from collections.abc import Iterator, Sequence

import polars as pl

from tocsin.detectors.detector import NO_FATES, NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.folding import SUBJECT, accused, subjects, with_subject
from tocsin.detectors.tracing import SPAN, Trace, into_stories, trace
from tocsin.features.contacts import CHANNEL, CONTACTS, of_hosts
from tocsin.features.home import is_group, is_ipv4, subnet
from tocsin.features.merging import MOST, SUM, merged
from tocsin.features.outcomes import family, is_tcp, is_udp
from tocsin.features.roles import peer_to_peer, relays
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, Store, frequent
from tocsin.records.finding import Chart, Evidence, Finding, Severity
from tocsin.records.flow import TcpFlag
from tocsin.records.selector import WITH_PORTS
from tocsin.records.wording import SERVICES, counted, lasting

# If four in five of a scanner's first contacts miss and one in five of a client's, each miss
# multiplies the odds of a scanner by 4 and each success divides them. So the test is on the
# difference of the two counts. A day finds slow scans; the short window, those of a busy client.
_WINDOWS = (DAY, 10)
_LEAST_HOSTS = 20
_LEAST_POPULAR_HOSTS = 100  # On the ports where clients try many servers as a matter of course.
_LEAST_NEIGHBOURS, _LEAST_ARP_NEIGHBOURS = 20, 40  # Within one /24, whatever succeeded.
_LEAST_SERVICE_PORTS, _LEAST_PORTS = 15, 150
_LEAST_QUICK_PORTS = 50  # Over TCP, within two minutes.
_LEAST_SCATTERED, _LEAST_SCATTERED_EACH = 40, 3  # Ports missed on hosts at home, and on each.
_LEAST_AIMED_PORTS = 500  # From outside, this many on one host is more than passing interest.
_MONITOR_ROUNDS, _MONITOR_SECONDS = 4, 20
_SNMP_PORT, _POLLING_SECONDS = 161, 60
_FIRST_CLIENT_PORT = 32_768
_LARGEST_BLIND_PROBE = 72  # Bytes. A scanner has nothing to say to a port that it does not know.
_UPDATE_PEERS_PORT = 7680  # Windows seeks updates from its neighbours, and from strangers.
_TRACEROUTE_PORTS = (33434, 33700)
_ICMP_QUESTIONS = {"icmp": [8, 13, 15, 17], "icmp6": [128]}

_ON_PORT = ("src_ip", "protocol", "port")
_TALLY = SPAN | {"missed": SUM, "reached": SUM}
_port, _missed = pl.col("port"), pl.col("missed")
_is_service_port = (_port < 1024) | _port.is_in(list(SERVICES))
_is_web = _port.is_in([80, 443])
_is_popular = _is_web | (is_udp & _port.is_in([123, 137, 3478, 3544]))  # Time, names and NAT.
_could_probe = (
    pl.col("protocol").is_in(["sctp", "arp"])
    | (family == "other")
    | (is_tcp & (_port != _UPDATE_PEERS_PORT))
    | (is_udp & ~_port.is_between(*_TRACEROUTE_PORTS))
    | pl.any_horizontal(
        (pl.col("protocol") == name) & (_port.is_in(types) | _port.is_null())
        for name, types in _ICMP_QUESTIONS.items()
    )
) & ~is_group(pl.col("dst_ip"))
_excess = _missed.cast(pl.Int64) - pl.col("reached")


class Scan(Detector):
    name = "scan"
    reads = (CONTACTS,)

    def lacks(self, site: Site) -> str | None:
        if site.has_arp or site.has_fates:
            return None
        return super().lacks(site) or NO_FATES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        tries = _tries(_contacts(shard, site).filter(is_host(host)).collect(), DAY)
        by_port = {
            "hosts missed on one port in a day, less those reached": (_excess, _LEAST_HOSTS),
            "hosts missed in one /24": (pl.col("neighbours"), _LEAST_NEIGHBOURS),
        }
        by_host = {
            "service ports missed on one host": (pl.col("services"), _LEAST_SERVICE_PORTS),
            "ports missed on one host, less those reached": (_excess, _LEAST_PORTS),
        }
        return closest(_by_port(tries).lazy(), by_port) + closest(_by_host(tries).lazy(), by_host)

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        contacts = _contacts(shard, site).collect()
        # Replies from many hosts to calls that were not seen are a reflected flood, not a sweep.
        could_sweep = (pl.col("unasked") == 0) & (pl.col("protocol") != "other")
        on_ports = frequent(contacts, _ON_PORT, "probes", _LEAST_HOSTS).filter(could_sweep)
        on_hosts = frequent(contacts, ["src_ip", "dst_ip"], "probes", _LEAST_SERVICE_PORTS)
        at_home = contacts.filter(is_tcp, site.home.holds("dst_ip"))
        on_neighbours = frequent(at_home, ["src_ip"], "probes", _LEAST_SCATTERED)
        hosts = pl.concat(rows["src_ip"] for rows in (on_ports, on_hosts, on_neighbours)).unique()
        if hosts.is_empty():
            return NO_SUSPECTS
        sharers = peer_to_peer(of_hosts(contacts.lazy(), hosts)).collect()["src_ip"].implode()
        # In an input no longer than the short window, the day's is the only one.
        windows = _WINDOWS[: 1 + (site.observed_seconds > 60 * _WINDOWS[1])]
        found = _scans(on_ports, on_hosts, windows, pl.col("src_ip").is_in(sharers))
        others = on_neighbours.filter(site.home.holds("src_ip")).join(found, "src_ip", "anti")
        if others.is_empty():
            return found.lazy()
        return pl.concat([found, _scattered(others, windows[-1])], how="diagonal").lazy()

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(with_subject(_without_relays(suspects, store), site), SUBJECT)
        is_sweep = pl.col("dst_ip").is_null()
        members = [stories.filter(is_sweep).drop("dst_ip"), stories.filter(~is_sweep).drop("port")]
        traces = trace(store, members, _could_probe & (pl.col("probes") > 0), dots=True)
        by_story = stories.partition_by("story", as_dict=True)
        for story, (teller, subject) in subjects(stories).items():
            yield _finding(traces[story], by_story[story,], teller, subject)


def _contacts(shard: Shard, site: Site) -> pl.LazyFrame:
    contacts = shard.unmerged(CONTACTS).filter(_could_probe)
    if not site.hears_replies:  # Then only TCP's flags tell a probe from a conversation.
        contacts = contacts.filter(is_tcp, pl.col("midstream") == 0)
    if site.is_sampled:  # A sample of any browser is SYNs without answers.
        contacts = contacts.filter(~_is_web)
    # To a scan of IP protocols, their numbers are what ports are to any other.
    number = pl.col("protocol").to_physical().cast(pl.UInt16)
    is_blind = is_udp & pl.col("src_bytes").is_between(
        1, _LARGEST_BLIND_PROBE * pl.col("src_packets")
    )
    return contacts.with_columns(
        protocol=family,
        port=pl.when(family == "other").then(number).otherwise(_port),
        # Late or stray answers to a client's own ports look like probes of them.
        stray=(_port >= _FIRST_CLIENT_PORT) & ~is_blind,
    ).select(*CHANNEL, "minute", "dialogues", "probes", "unasked", "stray")


def _tries(contacts: pl.DataFrame, window: int) -> pl.DataFrame:
    """A row for each port of each host that a source tried in a window, and whether it missed."""
    rows = contacts.with_columns(window=pl.col("minute") // window, since="minute", until="minute")
    values = SPAN | dict.fromkeys(("probes", "dialogues", "stray"), MOST)
    reached = pl.col("dialogues") > 0
    missed = (pl.col("probes") > 0) & ~reached
    return merged(rows, (*CHANNEL, "window"), values).with_columns(
        *(pl.when(missed).then(end).alias(end) for end in SPAN),
        reached=reached.cast(pl.UInt32),
        missed=missed.cast(pl.UInt32),
    )


def _by_port(tries: pl.DataFrame) -> pl.DataFrame:
    keys = (*_ON_PORT, "window")
    tries = tries.with_columns(subnet=subnet(pl.col("dst_ip")))
    by_subnet = merged(tries, (*keys, "subnet"), _TALLY).with_columns(neighbours=_missed)
    return merged(by_subnet, keys, _TALLY | {"neighbours": MOST})


def _by_host(tries: pl.DataFrame) -> pl.DataFrame:
    keys = ("src_ip", "dst_ip", "protocol", "window")
    kinds = {"services": _missed * _is_service_port, "strays": _missed * pl.col("stray")}
    return merged(tries.with_columns(**kinds), keys, _TALLY | dict.fromkeys(kinds, SUM))


def _scans(
    on_ports: pl.DataFrame, on_hosts: pl.DataFrame, windows: Sequence[int], shares_files: pl.Expr
) -> pl.DataFrame:
    """The sweeps, which have no `dst_ip`, and the port scans, which have no `port`."""
    found = []
    for window in windows:
        sweeps = _by_port(_tries(on_ports, window)).filter(_is_sweep(shares_files))
        found += [sweeps, _by_host(_tries(on_hosts, window)).filter(_is_port_scan(shares_files))]
        if window != windows[-1]:
            on_ports = on_ports.join(sweeps, on=_ON_PORT, how="anti", nulls_equal=True)
    return pl.concat(found, how="diagonal")


def _scattered(contacts: pl.DataFrame, window: int) -> pl.DataFrame:
    """A few ports on each of a few neighbours, as when a scanner has found the live ones first."""
    hosts = _by_host(_tries(contacts, window)).filter(
        _missed - pl.col("strays") >= _LEAST_SCATTERED_EACH
    )
    return hosts.filter(_missed.sum().over("src_ip", "window") >= _LEAST_SCATTERED)


def _is_sweep(shares_files: pl.Expr) -> pl.Expr:
    # File sharers miss most peers, on any port; and IPv6 that is broken misses every server.
    seeks_peers = shares_files & ~(is_tcp & _is_service_port & (_port != 443))
    is_cut_off = ~is_ipv4(pl.col("src_ip")) & (_is_web | _port.is_in([53, 123]))
    is_wide = _excess >= pl.when(_is_popular).then(_LEAST_POPULAR_HOSTS).otherwise(_LEAST_HOSTS)
    neighbours = pl.col("neighbours")
    return (
        pl.when(pl.col("protocol") == "arp")
        .then(neighbours >= _LEAST_ARP_NEIGHBOURS)
        .otherwise(
            (neighbours >= _LEAST_NEIGHBOURS)
            | (is_wide & ~(seeks_peers | is_cut_off).fill_null(False))
        )
    )


def _is_port_scan(shares_files: pl.Expr) -> pl.Expr:
    # Peers behind NAT find each other by trying many high UDP ports.
    # A device answers each multicast search at a new port of the client's, and hears no more.
    are_strays = pl.col("strays") * 10 >= _missed * 9
    is_innocent = is_udp & (shares_files | are_strays)
    is_quick = is_tcp & ~are_strays & (pl.col("until") - pl.col("since") <= 1)
    least = pl.when(is_quick).then(_LEAST_QUICK_PORTS).otherwise(_LEAST_PORTS)
    is_wide = (_excess >= least) & ~is_innocent
    return (pl.col("services") >= _LEAST_SERVICE_PORTS) | is_wide


def _without_relays(suspects: pl.DataFrame, store: Store) -> pl.DataFrame:
    """A resolver or mail relay calls whatever dead servers its clients name."""
    doubtful = suspects.filter(_port.is_in([25, 53]), pl.col("reached") * 10 >= _missed)
    if doubtful.is_empty():
        return suspects
    excused = doubtful.join(relays(store, doubtful["src_ip"]), on=["src_ip", "port"], how="semi")
    return suspects.join(excused, on=_ON_PORT, how="anti")


def _severity(traced: Trace, most_missed: int, is_vertical: bool, teller: str) -> Severity:
    if teller == "outsiders":
        is_aimed = is_vertical and traced.sources.count <= 2 and most_missed >= _LEAST_AIMED_PORTS
        return Severity.MEDIUM if is_aimed and traced.seconds <= 3_600 else Severity.LOW
    # A router asks for every address that anyone outside tries.
    only_arp = traced.selector.protocols == ("arp",)
    is_router = only_arp and traced.sources.addresses[0].endswith((".1", ".254"))
    is_small = most_missed < (_LEAST_SERVICE_PORTS if is_vertical else _LEAST_POPULAR_HOSTS)
    return Severity.LOW if is_router or (is_small and _is_monitor(traced)) else Severity.MEDIUM


def _is_monitor(traced: Trace) -> bool:
    """A monitor returns to the same dead ports, knows the open ones, or polls at leisure."""
    flows, failed, flags = (traced.totals[name] for name in ("flows", "failed", "probe_flags"))
    rounds = flows / (traced.targets.count * traced.port_count)
    returns = rounds >= _MONITOR_ROUNDS and traced.seconds >= _MONITOR_SECONDS
    hangs_up = bool((flags or 0) & TcpFlag.SYN) and failed * 5 <= flows
    polls = all(row["protocol"] == "icmp" or row["port"] == _SNMP_PORT for row in traced.ports)
    return returns or hangs_up or (polls and traced.seconds >= _POLLING_SECONDS)


def _finds_services(traced: Trace) -> bool:
    return traced.ports[0]["protocol"] in WITH_PORTS


def _summary(traced: Trace, is_vertical: bool, teller: str) -> str:
    has_ports = traced.ports[0]["port"] is not None
    tried = f"{traced.targets} {'on' if _finds_services(traced) else 'by'} {traced.port_names()}"
    if is_vertical:
        ports = counted(traced.port_count, "port" if has_ports else "IP protocol")
        tried = f"{ports} on {traced.targets}"
    refused, failed = (
        traced.totals[name] / traced.totals["flows"] for name in ("refused", "failed")
    )
    if refused >= 0.5:
        outcome = f"{refused:.0%} of those tries were refused"
    elif failed >= 0.5:
        outcome = "most of those tries went unanswered"
    else:
        outcome = "no data passed where it got through"
    return f"{accused(traced, teller)} tried {tried} in {lasting(traced.seconds)}, and {outcome}."


def _finding(traced: Trace, suspects: pl.DataFrame, teller: str, subject: str) -> Finding:
    most_missed, most_reached = suspects.select(pl.max("missed", "reached")).row(0)
    is_vertical = suspects["dst_ip"].count() > 0
    evidence = [
        Evidence("hosts tried", traced.targets.count),
        Evidence("ports tried", traced.port_count),
        Evidence("misses in one window", most_missed, usual=f"under {_LEAST_SERVICE_PORTS}"),
        Evidence("conversations beside them", most_reached),
    ]
    if (flags := traced.totals["probe_flags"]) is not None:
        evidence.append(Evidence("TCP probes", traced.probe_style))
    inside = "T1046" if is_vertical or _finds_services(traced) else "T1018"
    dots = tuple((time, port if is_vertical else host) for time, host, port in traced.dots)
    return traced.finding(
        kind="scan",
        subject=subject,
        severity=_severity(traced, most_missed, is_vertical, teller),
        strength=strength(int(suspects["missed"].sum()), _LEAST_HOSTS),
        summary=_summary(traced, is_vertical, teller),
        evidence=tuple(evidence),
        techniques=("T1595.001" if teller == "outsiders" else inside,),
        probe_flags=flags,
        chart=Chart(
            "A sample of the probes",
            "time",
            "port" if is_vertical else "last byte of the address",
            dots,
        ),
    )
