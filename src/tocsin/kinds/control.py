"""Command and control: how an infected host finds its server and talks to it."""

from dataclasses import replace

from tocsin.kinds.kind import CHANNELS, FIND_THE_PROGRAM, Kind, RuleTemplate

BEACON = Kind(
    "beacon",
    "beacon",
    "command and control",
    steps=(
        FIND_THE_PROGRAM,
        "If nobody can account for it, isolate the host, block the server, and look for other "
        "hosts that called it.",
    ),
    rule=RuleTemplate("trojan-activity", match="server"),
    absorbs=frozenset({"signature"}),  # An alert on the channel is among its evidence.
    folds_when_low=True,
    is_channel=True,
)
MALWARE = replace(BEACON, name="malware", noun="malware traffic")
DGA = Kind(
    "dga",
    "generated domains",
    "command and control",
    steps=(
        "Isolate the source, and find the program that asked for these names.",
        "Look for a made-up name that did resolve: that one is the attacker's server.",
    ),
    rule=RuleTemplate("trojan-activity", match="nxdomain", counts=(10, 50)),
    absorbs=CHANNELS,
    folds_across_hosts=True,
)
DNS_TUNNEL = Kind(
    "dns_tunnel",
    "DNS tunnel",
    "command and control",
    steps=(
        "Find out who owns the domain. Some security products look things up this way.",
        "If it is none of your vendors, block the domain at your resolver, isolate the source, "
        "and establish what data it could reach.",
    ),
    rule=RuleTemplate("trojan-activity", match="tunnel"),
    absorbs=CHANNELS | {"exfiltration", "dga", "flood", "tunnel"},
    folds_when_low=True,
)
TUNNEL = Kind(
    "tunnel",
    "tunnel",
    "command and control",
    steps=(
        FIND_THE_PROGRAM,
        "If it is no VPN or proxy that you permit, block the server, and see which hosts the "
        "source reached while the tunnel was up.",
    ),
    rule=RuleTemplate("policy-violation", match="server"),
    absorbs=CHANNELS,
    folds_when_low=True,
)
KINDS = (BEACON, MALWARE, DGA, DNS_TUNNEL, TUNNEL)
