"""Suricata rules, each with the number of times that it would have fired on benign flows."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from hashlib import sha256
from ipaddress import ip_network
from itertools import groupby

import polars as pl

from tocsin.kinds import kind_of
from tocsin.outputs.eve import PRIORITIES
from tocsin.outputs.false_alerts import false_alerts
from tocsin.outputs.guidance import title
from tocsin.outputs.signatures import RuleSignature, signatures
from tocsin.outputs.text import printable
from tocsin.records.address import covering, to_number
from tocsin.records.flow import PROTOCOLS
from tocsin.records.incident import Incident
from tocsin.records.selector import WITH_PORTS
from tocsin.records.wording import counted

_SIDS = range(1_000_000_000, 2_000_000_000)  # Far above those of published rule sets.
_MAX_LIST_LENGTH = 3_000  # Characters. Suricata reads no more than 8,192 of a rule.


@dataclass(frozen=True)
class Rule:
    sid: int
    text: str
    incident: Incident
    false_alerts: int  # On the benign flows.


@dataclass(frozen=True)
class RuleSet:
    """As text it is a rule file, in which the rules that gave false alerts are commented out."""

    rules: list[Rule]
    without_rule: list[Incident]
    benign_flows: int

    def __str__(self) -> str:
        return "".join(f"{printable(line)}\n" for line in self._lines())

    def _lines(self) -> Iterator[str]:
        benign = counted(self.benign_flows, "benign flow")
        for incident, rules in groupby(self.rules, lambda rule: rule.incident):
            yield f"# {incident.id}: {incident.summary}"
            for rule in rules:
                fired = f"It would have fired {counted(rule.false_alerts, 'time')} on {benign}."
                yield f"# {fired if self.benign_flows else 'Not checked against benign flows.'}"
                yield "# " * bool(rule.false_alerts) + rule.text
            yield ""
        for incident in self.without_rule:
            yield f"# {incident.id}: no rule, since Suricata's rules do not see ARP."


def rule_set(
    incidents: Sequence[Incident], flows: Iterable[pl.DataFrame], attacks: Sequence[Incident]
) -> RuleSet:
    """Make rules for the incidents, and test them on the `flows` outside the `attacks`."""
    drafts: dict[str, tuple[RuleSignature, Incident]] = {}
    for incident in incidents:
        for signature in signatures(incident):
            drafts.setdefault(_detection(signature), (signature, incident))
    alerts, checked = false_alerts([signature for signature, _ in drafts.values()], flows, attacks)
    rules = [_rule(*draft, count) for draft, count in zip(drafts.values(), alerts, strict=True)]
    return RuleSet(rules, [it for it in incidents if not signatures(it)], checked)


def _rule(signature: RuleSignature, incident: Incident, alerts: int) -> Rule:
    identity = f"{incident.id} {signature.protocol} {signature.domain}"
    sid = _SIDS[int.from_bytes(sha256(ascii(identity).encode()).digest()) % len(_SIDS)]
    message = " ".join(["TOCSIN", title(incident.kind), signature.domain]).strip()
    facts = [("tocsin_id", incident.id), *(("mitre_technique_id", t) for t in incident.techniques)]
    text = (
        f'{_detection(signature)} msg:"{_plain(message)}"; '
        f"classtype:{kind_of(incident.kind).rule.classtype}; "
        f"priority:{PRIORITIES[incident.severity]}; "
        f"metadata:{', '.join(f'{key} {_plain(value)}' for key, value in facts)}; "
        f"sid:{sid}; rev:1;)"
    )
    return Rule(sid, text, incident, alerts)


def _detection(signature: RuleSignature) -> str:
    """The start of a rule: its header, match options and threshold."""
    protocol, options = signature.protocol, signature.match.options
    if protocol in ("icmp", "icmp6", "other"):
        protocol = "ip" if protocol == "other" else "icmp"
    elif protocol in PROTOCOLS and protocol not in WITH_PORTS:
        protocol, options = "ip", f"ip_proto:{PROTOCOLS.index(protocol)}; {options}"
    return (
        f"alert {protocol} {_hosts(signature.senders)} {_list(signature.sender_ports)} -> "
        f"{_hosts(signature.receivers)} {_list(signature.receiver_ports)} ({options} threshold:"
        f"type both, track by_{signature.track}, count {signature.count}, "
        f"seconds {signature.seconds};"
    )


def _hosts(networks: tuple[str, ...]) -> str:
    if len(text := _list(networks)) <= _MAX_LIST_LENGTH:
        return text
    bounds = [to_number(ip_network(network)[edge]) for network in networks for edge in (0, -1)]
    return str(covering(min(bounds), max(bounds)) or "any")


def _list(items: Sequence[str] | Sequence[int]) -> str:
    joined = ",".join(map(str, items))
    return f"[{joined}]" if len(items) > 1 else joined or "any"


def _plain(text: str) -> str:
    return re.sub(r"[^\w .-]", "_", text, flags=re.ASCII)
