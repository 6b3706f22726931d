"""Estimates how often Suricata would have fired a rule on benign flows."""

from collections.abc import Iterable, Sequence

import polars as pl

from tocsin.features.outcomes import packets
from tocsin.outputs.signatures import RuleSignature
from tocsin.records.flow import PROTOCOLS, end
from tocsin.records.incident import Incident
from tocsin.records.selector import among, under

_SERVICES = {"tls": "ssl", "http": "http"}

Hosts = Sequence[str]


def false_alerts(
    signatures: Sequence[RuleSignature], flows: Iterable[pl.DataFrame], attacks: Sequence[Incident]
) -> tuple[list[int], int]:
    """The number of alerts for each signature, and of benign flows checked."""
    if not signatures:
        return [], 0
    conditions = list(map(_condition, signatures))
    concerned = _prefilter(
        [it.senders or it.receivers for it in signatures if not it.domain],
        [it.domain for it in signatures if it.domain],
    )
    windows: list[list[pl.DataFrame]] = []
    checked = 0
    for frame in flows:
        hostile = _attack_rows(frame, attacks)
        checked += frame.height - len(hostile)
        sent = _each_way(
            frame.with_row_index().filter(concerned, ~pl.col("index").is_in(hostile.implode()))
        )
        found = (sent.filter(condition) for condition in conditions)
        windows.append(pl.collect_all(map(_by_window, signatures, found)))
    return [_alerts([it[n] for it in windows], one) for n, one in enumerate(signatures)], checked


def _prefilter(hosts: Sequence[Hosts], domains: Sequence[str]) -> pl.Expr:
    """One quick test for many conditions, each of which needs one of its hosts or a domain."""
    if not all(hosts):
        return pl.lit(True)
    networks = list({network for some in hosts for network in some})
    near = among(["src_ip", "dst_ip"], networks) if networks else pl.lit(False)
    return near | under(pl.col("server_name"), domains).fill_null(False)


def _attack_rows(flows: pl.DataFrame, attacks: Sequence[Incident]) -> pl.Series:
    """The indices of the flows that belong to any of the attacks."""
    first, last = flows.select(pl.min("start"), last=end.max()).row(0)
    meanwhile = [it for it in attacks if first and it.start <= last and it.end >= first]
    # Look-ups of an attack's names come before it, and go to a resolver.
    named = {(tuple(it.sources), it.selector.domains) for it in attacks if it.selector.domains}
    near = flows.with_row_index().filter(
        _prefilter(
            [it.selector.sources or it.selector.targets for it in meanwhile],
            [domain for _, domains in named for domain in domains],
        )
    )
    tests = [
        (end >= it.start) & (pl.col("start") <= it.end) & it.selector.flows() for it in meanwhile
    ]
    tests += [among(["src_ip"], hosts) & under(pl.col("server_name"), to) for hosts, to in named]
    return near.filter(pl.any_horizontal(pl.lit(False), *tests))["index"]


def _each_way(flows: pl.DataFrame) -> pl.LazyFrame:
    """A row for what each side of each flow sent."""
    return pl.concat(
        flows.select(
            *("start", "duration", "protocol", "service", "state", "server_name"),
            src=f"{sender}_ip",
            dst=f"{receiver}_ip",
            sender_port=f"{sender}_port",
            receiver_port=f"{receiver}_port",
            packets=packets(sender),
            bytes=f"{sender}_bytes",
            opened=pl.lit(int(sender == "src")),
        )
        for sender, receiver in (("src", "dst"), ("dst", "src"))
    ).lazy()


def _condition(signature: RuleSignature) -> pl.Expr:
    terms = [among(["src"], signature.senders), among(["dst"], signature.receivers)]
    if signature.protocol in PROTOCOLS:
        terms.append(pl.col("protocol") == signature.protocol)
    elif service := _SERVICES.get(signature.protocol):
        terms.append((pl.col("service") == service).fill_null(True))
    sides = {"sender_port": signature.sender_ports, "receiver_port": signature.receiver_ports}
    terms += [pl.col(side).is_in(ports) for side, ports in sides.items() if ports]
    return pl.all_horizontal(*terms, signature.match.times > 0)


def _by_window(signature: RuleSignature, sent: pl.LazyFrame) -> pl.LazyFrame:
    """Matches for each tracked host and window. A long flow is taken to be spread evenly."""
    spanned = (pl.col("duration").fill_null(0) / signature.seconds).clip(1)
    window = pl.col("start").dt.epoch("s") // signature.seconds
    matches = (signature.match.times / spanned).ceil().sum()
    return sent.group_by(host=signature.track, window=window).agg(matches=matches)


def _alerts(windows: list[pl.DataFrame], signature: RuleSignature) -> int:
    if not windows:
        return 0
    merged = pl.concat(windows).group_by("host", "window").sum()
    return merged.filter(pl.col("matches") >= signature.count).height
