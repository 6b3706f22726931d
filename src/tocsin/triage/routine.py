"""Lower the severity of findings that were already routine in the baseline period."""

from collections.abc import Sequence
from dataclasses import replace
from ipaddress import ip_network

import numpy as np
import polars as pl

from tocsin.detectors.channels.detector import MAX_EXCUSED
from tocsin.features.contacts import CONTACTS
from tocsin.features.profiles import is_call
from tocsin.features.site import COVERAGE, Site
from tocsin.features.summary import HOUR, Shard, Store, gather
from tocsin.kinds import kind_of
from tocsin.learning.baseline import Baseline, Channels, RoutineFinding
from tocsin.records.address import to_number
from tocsin.records.address_text import to_words
from tocsin.records.finding import Evidence, Finding, Hosts, Severity
from tocsin.records.wording import counted
from tocsin.stored import Flags, Words
from tocsin.verdict.tuning import Tuning

_MIN_SECONDS = 6 * 3600 - 300  # Minimum training time. Five minutes of slack for ragged log ends.
_MIN_SHARE_OF_PERIOD = 0.6
_MIN_DAYS = 3  # On which a nightly job must have run.
_CHANNEL_HOURS, _MAX_CHANNELS = 4, 200  # The second is for each host.
_MAX_GROWTH = 4  # Beyond this many times the flows of training, it is something else.


def belongs_to(finding: Finding, site: Site) -> pl.Expr:
    """True for the rows of `as_flows` that a finding is about."""
    first, last = (int(time.timestamp()) // 60 for time in (finding.start, finding.end))
    selected = pl.col("minute").is_between(first, last) & finding.selector.flows()
    if not finding.sources.complete and finding.sources.addresses:  # A wide prefix stands for them.
        source = ip_network(finding.sources.addresses[0])[0]
        selected &= site.home.holds("src_ip") == any(source in net for net in site.home.prefixes)
    return selected


def as_flows(contacts: pl.LazyFrame) -> pl.LazyFrame:
    """Contacts, with the columns that a selector reads."""
    return contacts.with_columns(src_port="port", dst_port="port", server_name="name")


def find_habits(
    findings: Sequence[Finding], store: Store, site: Site
) -> dict[Finding, RoutineFinding]:
    """The findings of a long training period that are the site's routine, not an attack on it."""
    # One connection that was open for days does not make the period days long.
    minutes = gather(store, lambda shard: shard[COVERAGE].select("minute"))["minute"]
    period = min(site.observed_seconds, 3600 * (minutes // HOUR).n_unique())
    if period < _MIN_SECONDS:
        return {}
    serious = [finding for finding in findings if finding.severity >= Severity.MEDIUM]
    lasting = [
        finding
        for finding in findings
        if _can_be_routine(finding, site.tuning)
        and _seconds(finding) >= _MIN_SHARE_OF_PERIOD * period
        and _is_isolated(finding, serious)
    ]
    return {
        finding: _habit(finding, len(hours))
        for finding, hours in zip(lasting, _active_hours(lasting, store, site), strict=True)
        if 2 * 3600 * len(hours) >= period or len({hour // 24 for hour in hours}) >= _MIN_DAYS
    }


def find_channels(store: Store, site: Site) -> Channels:
    channel = ("src_ip", "dst_ip", "port")

    def steady(shard: Shard) -> pl.LazyFrame:
        return (
            shard.unmerged(CONTACTS)
            .filter(is_call, site.home.holds("src_ip"))
            .with_columns(pl.col("port").cast(pl.Int64).fill_null(-1))
            .group_by(*channel, hour=pl.col("minute") // HOUR)
            .agg(pl.sum("flows"))
            .group_by(channel)
            .agg(hours=pl.len().cast(pl.Int64), flows=pl.median("flows"))
            .filter(pl.col("hours") >= _CHANNEL_HOURS)
            .sort(-pl.col("hours"), *channel)
            .group_by("src_ip")
            .head(_MAX_CHANNELS)
        )

    found = gather(store, steady).sort(channel)
    ends = np.stack([*to_words(found["src_ip"]), *to_words(found["dst_ip"])])
    return Channels(ends, *(found[name].to_numpy() for name in ("port", "hours", "flows")))


def discount_routine(baseline: Baseline, tuning: Tuning, findings: list[Finding]) -> list[Finding]:
    return [
        _lower_severity(finding, hours)
        if _can_be_routine(finding, tuning) and (hours := _routine_hours(finding, baseline))
        else finding
        for finding in findings
    ]


def _can_be_routine(finding: Finding, tuning: Tuning) -> bool:
    """Strong C2 evidence is never excused: the host may have been infected before training."""
    kind = kind_of(finding.kind)
    is_too_strong = kind.is_channel and (finding.log_odds or 0) >= tuning[MAX_EXCUSED]
    return kind.can_be_routine and not is_too_strong


def _seconds(finding: Finding) -> float:
    return (finding.end - finding.start).total_seconds()


def _hourly_flows(finding: Finding) -> float:
    return finding.flows / max(_seconds(finding) / 3600, 1)


def _is_isolated(finding: Finding, serious: Sequence[Finding]) -> bool:
    """Whether it is at most `medium`, and its hosts have no serious finding of another kind."""
    accused = set(finding.sources.addresses)
    return finding.severity <= Severity.MEDIUM and not any(
        other.kind != finding.kind and accused.intersection(other.sources.addresses)
        for other in serious
    )


def _active_hours(findings: Sequence[Finding], store: Store, site: Site) -> list[set[int]]:
    """The hours in which each finding's flows stand out among all that its selector matches."""
    if not findings:
        return []
    names = [str(number) for number in range(len(findings))]
    counts = [
        (pl.col("flows") * belongs_to(finding, site)).sum().cast(pl.Int64).alias(name)
        for name, finding in zip(names, findings, strict=True)
    ]

    def count(shard: Shard) -> pl.LazyFrame:
        return as_flows(shard.unmerged(CONTACTS)).group_by(pl.col("minute") // HOUR).agg(counts)

    hours = gather(store, count).group_by(hour="minute").agg(pl.sum(*names))
    active = []
    for name, finding in zip(names, findings, strict=True):
        others = (pl.sum(name) - finding.flows).clip(0) / pl.len()
        active.append(set(hours.filter(pl.col(name) > 2 * others)["hour"]))
    return active


def _habit(finding: Finding, hours: int) -> RoutineFinding:
    selector = finding.selector
    return RoutineFinding(
        finding.kind,
        selector.sources or finding.sources.addresses,
        selector.targets,
        selector.ports,
        selector.domains,
        hours,
        finding.flows / hours,
        finding.summary,
        finding.severity == Severity.MEDIUM,
    )


def _routine_hours(finding: Finding, baseline: Baseline) -> int:
    """The number of training hours with the same behaviour, or 0 if it was not routine."""
    if hours := [habit.hours for habit in baseline.habits if _matches_habit(finding, habit)]:
        return max(hours)
    # A known channel explains regular calls, but not guessing or an upload over it.
    return _channel_hours(finding, baseline.channels) if kind_of(finding.kind).is_channel else 0


def _matches_habit(finding: Finding, habit: RoutineFinding) -> bool:
    ports, domains = finding.selector.ports, finding.selector.domains
    # A beacon's score rises just by lasting longer. For other kinds, a rise is a real change.
    has_risen = finding.severity > Severity.LOW and not habit.was_medium
    is_worse = has_risen and not kind_of(finding.kind).is_channel
    return (
        finding.kind == habit.finding_kind
        and not is_worse
        and _within(finding.sources, habit.sources)
        and (not habit.ports or (bool(ports) and set(ports) <= set(habit.ports)))
        and (
            bool(domains) and set(domains) <= set(habit.domains)
            if habit.domains
            else _within(finding.targets, habit.targets)
        )
        and _hourly_flows(finding) <= _MAX_GROWTH * habit.hourly_flows
    )


def _within(hosts: Hosts, networks: Sequence[str]) -> bool:
    prefixes = [ip_network(network) for network in networks]
    addresses = (ip_network(address)[0] for address in hosts.addresses)
    return not prefixes or all(any(host in prefix for prefix in prefixes) for host in addresses)


def _channel_hours(finding: Finding, channels: Channels) -> int:
    sources, targets = finding.sources.complete, finding.targets.complete
    on_ports = np.isin(channels.ports, finding.selector.ports or [-1])
    known = np.zeros_like(on_ports)
    for address in sources:
        known |= on_ports & _equals_address(address, channels.ends[:2])
    ends, hours, flows = (
        channels.ends[:, known],
        channels.hours[known],
        channels.hourly_flows[known],
    )
    to_targets = [_equals_address(address, ends[2:]) for address in targets]
    used = np.any(to_targets, axis=0)
    if not (sources and targets and all(channel.any() for channel in to_targets)):
        return 0
    if not all(_equals_address(address, ends[:2, used]).any() for address in sources):
        return 0
    has_grown = _hourly_flows(finding) > _MAX_GROWTH * flows[used].sum()
    return 0 if has_grown else int(hours[used].min())


def _equals_address(address: str, words: Words) -> Flags:
    high, low = divmod(to_number(address), 2**64)
    return np.asarray((words[0] == np.uint64(high)) & (words[1] == np.uint64(low)))


def _lower_severity(finding: Finding, hours: int) -> Finding:
    routine = Evidence("routine here", f"the same was seen in {counted(hours, 'hour')} of training")
    return replace(
        finding, severity=Severity.LOW, strength=0.0, evidence=(*finding.evidence, routine)
    )
