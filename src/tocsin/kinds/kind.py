"""What triage, the outputs and the sensor need to know about a kind of incident."""

from dataclasses import dataclass, field
from typing import Literal

Tactic = Literal[
    "initial access", "discovery", "credential access", "lateral movement", "command and control",
    "exfiltration", "impact",
]  # fmt: skip
CHANNELS = frozenset({"beacon", "malware"})  # Any repeated traffic can be taken for these.
FIND_THE_PROGRAM = "On the source, find the program that made this traffic, and who installed it."


@dataclass(frozen=True)
class RuleTemplate:
    """How `tocsin rules` turns an incident into Suricata rules. Domains are matched by name."""

    classtype: str = "bad-unknown"
    match: Literal[
        "rate",  # Connections between the same hosts, above a threshold.
        "contact",  # Any connection between them.
        "server",  # Any connection to the server, from any host if the server is outside.
        "upload",  # Many large packets.
        "flood",  # Packets at the target, above a threshold.
        "nxdomain",  # Failed look-ups, above a threshold.
        "tunnel",  # As `rate`, and a domain also in flows that Suricata does not parse as DNS.
    ] = "rate"
    counts: tuple[int, int] = (3, 1_000)  # The minimum and maximum of a threshold.
    any_sender: bool = False  # The rule matches any source, not only the accused.


@dataclass(frozen=True)
class Kind:
    """Declares a kind of incident. Plug-ins register theirs under `tocsin.kinds`."""

    name: str
    noun: str  # As it stands in a sentence.
    tactic: Tactic | None = None  # In MITRE ATT&CK. Several on one host raise its severity.
    steps: tuple[str, ...] = ("Check the evidence against the flows behind it.", FIND_THE_PROGRAM)
    rule: RuleTemplate = field(default_factory=RuleTemplate)
    is_urgent: bool = False  # The sensor judges it every few seconds, from the last minutes.

    # Triage: which findings an incident suppresses (absorbs), and which are merged (folded).
    absorbs: frozenset[str] = frozenset()  # Kinds that it also triggers between the same hosts.
    absorbed_when_low: bool = False  # Even another low finding may absorb its low ones.
    has_unrelated_targets: bool = False  # So only an incident that has them all absorbs it.
    provokes_replies: bool = False  # Its victims send much in return.
    is_volumetric: bool = False  # A flood: its sources may be forged, and are sampled.
    mirrors: frozenset[str] = frozenset()  # Kinds that it triggers in the other direction.
    folds_when_low: bool = False  # Low ones are often innocent, so those of all hosts fold.
    folds_across_hosts: bool = False  # A botnet raises it on many hosts at once.

    # Baselines.
    is_learned: bool = False  # From a model of rows or hosts. Any named behaviour explains it.
    is_unspecific: bool = False  # It says only "unusual", so it explains no other finding.
    can_be_routine: bool = True  # It ranks low if the baseline saw it in training.
    is_channel: bool = False  # Its confidence grows by going on, and a known channel explains it.

    @property
    def title(self) -> str:
        return self.noun[:1].upper() + self.noun[1:]
