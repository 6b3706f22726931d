"""Derives from an incident the match conditions of Suricata rules."""

import re
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import Literal, NamedTuple

import polars as pl

from tocsin.features.home import PRIVATE
from tocsin.kinds import kind_of
from tocsin.outputs.endpoints import REFLECTION
from tocsin.records.flow import TcpFlag
from tocsin.records.incident import Incident
from tocsin.records.selector import name_pattern, under

_WINDOWS = (60, 600, 3_600, 86_400)
_SYN_FLOODS = {"T1499.001", "T1499.002"}
_NAME_BUFFERS = {"dns": "dns.query", "tls": "tls.sni", "http": "http.host"}
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)
_LARGE_BYTES = 500
_FRAGMENTS = 3  # Of a large datagram, which Suricata counts once.


class Match(NamedTuple):
    """Rule options, and how many times they match in one direction of a flow."""

    options: str
    times: pl.Expr


_packets, _opened = pl.col("packets"), pl.col("opened")
# A rule that names only addresses and ports would be tried once a flow, not once a packet.
_ANY = Match("ttl:>0;", _packets)
_SYN = Match("flags:S,CE;", _opened * pl.when(pl.col("state") == "S0").then(_packets).otherwise(1))
_PROBE = Match("flow:not_established; dsize:0;", _SYN.times)
_LARGE = Match(f"dsize:>{_LARGE_BYTES};", _packets.clip(0, pl.col("bytes") // _LARGE_BYTES))
# Flows do not keep response codes, so any response counts against this one.
_NO_SUCH_NAME = Match("byte_test:1,=,3,3,bitmask 0x0f;", _packets)


@dataclass(frozen=True)
class RuleSignature:
    """Alerts once in a window, on the `count`th match. An empty tuple stands for any."""

    protocol: str
    match: Match
    senders: tuple[str, ...] = ()
    sender_ports: tuple[int, ...] = ()
    receivers: tuple[str, ...] = ()
    receiver_ports: tuple[int, ...] = ()
    domain: str = ""
    track: Literal["src", "dst"] = "src"
    count: int = 1
    seconds: int = 3_600


def signatures(incident: Incident) -> list[RuleSignature]:
    """One for each protocol or name. None for ARP, which Suricata's rules do not see."""
    selector, template = incident.selector, kind_of(incident.kind).rule
    if domains := [name for name in selector.domains if not re.fullmatch(r"[\d.:]+", name)]:
        protocols = ["dns"] if selector.names_in == "dns" else list(_NAME_BUFFERS)
        named = [_by_name(protocol, domain) for domain in domains for protocol in protocols]
        plain = filter(_PLAIN_NAME.fullmatch, domains if template.match == "tunnel" else ())
        return named + list(map(_midstream_dns, plain))
    if template.match == "nxdomain":
        answers = RuleSignature("udp", _NO_SUCH_NAME, (), (53,), selector.sources, track="dst")
        return [_with_threshold(answers, incident, incident.packets or incident.flows)]
    protocols = list(selector.protocols or ("tcp", "udp", "icmp"))
    return [_by_behaviour(incident, name, len(protocols)) for name in protocols if name != "arp"]


def _by_name(protocol: str, domain: str) -> RuleSignature:
    """Match a domain in DNS queries, SNI or the HTTP host, between any hosts."""
    any_case = protocol != "http"  # Its host is put in lower case.
    if _PLAIN_NAME.fullmatch(domain):
        test = f'dotprefix; content:".{domain}";{" nocase;" * any_case} endswith;'
    else:
        test = f'pcre:"/{name_pattern([domain])}/{"i" * any_case}";'
    named = under(pl.col("server_name"), [domain]) & (
        (pl.col("receiver_port") == 53) == (protocol == "dns")
    )
    match = Match(f"{_NAME_BUFFERS[protocol]}; {test}", _opened * named)
    return RuleSignature(protocol, match, domain=domain)


def _midstream_dns(domain: str) -> RuleSignature:
    """If Suricata first sees a flow at a response, it reads none of its queries as DNS.

    A tunnel may keep one flow for good, so this looks for the name's bytes in such flows.
    """
    labels = "".join(f"|{len(label):02x}|{label}" for label in domain.split("."))
    options = f'flow:to_client; content:"{labels}|00|"; nocase; offset:12;'
    match = _by_name("dns", domain).match._replace(options=options)
    return RuleSignature("udp", match, receiver_ports=(53,), domain=domain)


def _by_behaviour(incident: Incident, protocol: str, protocols: int) -> RuleSignature:
    selector, template = incident.selector, kind_of(incident.kind).rule
    opening = _SYN if protocol == "tcp" else _ANY
    signature = RuleSignature(
        protocol, opening, selector.sources, (), selector.targets, selector.ports
    )
    events = incident.flows
    if template.match == "server":
        return replace(signature, senders=()) if _is_outside(selector.targets) else signature
    if template.match == "contact":
        return signature
    if template.match == "upload":
        is_ping = protocol.startswith("icmp")
        return (
            replace(signature, count=20) if is_ping else replace(signature, match=_LARGE, count=500)
        )
    if template.match == "flood":
        signature = _flood(signature, incident)
        events = incident.packets or events
        events //= 1 if protocol == "tcp" else _FRAGMENTS
    flags = incident.probe_flags
    if protocol == "tcp" and flags is not None and not flags & TcpFlag.SYN:
        signature = replace(signature, match=_PROBE)
    if template.any_sender and selector.ports and selector.targets:
        signature = replace(signature, senders=())
    if template.match == "flood" or incident.source_count > incident.target_count:
        signature = replace(signature, track="dst")
    hosts = incident.target_count if signature.track == "dst" else incident.source_count
    return _with_threshold(signature, incident, events / protocols / max(hosts, 1))


def _flood(signature: RuleSignature, incident: Incident) -> RuleSignature:
    if REFLECTION in incident.techniques:
        return replace(
            signature, match=_ANY, sender_ports=signature.receiver_ports, receiver_ports=()
        )
    return signature if _SYN_FLOODS & set(incident.techniques) else replace(signature, match=_ANY)


def _with_threshold(signature: RuleSignature, incident: Incident, events: float) -> RuleSignature:
    """Set the threshold to half the incident's rate, in the shortest window that suffices."""
    min_count, max_count = kind_of(incident.kind).rule.counts
    lasted = (incident.end - incident.start).total_seconds()
    halves = {seconds: int(events / (lasted // seconds + 1) / 2) for seconds in _WINDOWS}
    needed = min(min_count, halves[_WINDOWS[-1]])
    seconds = next(seconds for seconds, half in halves.items() if half >= needed)
    return replace(signature, count=min(max(halves[seconds], 1), max_count), seconds=seconds)


def _is_outside(networks: tuple[str, ...]) -> bool:
    inside = (home.overlaps(ip_network(network)) for network in networks for home in PRIVATE)
    return bool(networks) and not any(inside)
