"""Initial access, credential access and lateral movement."""

from tocsin.kinds.kind import CHANNELS, Kind, RuleTemplate

WEB_ATTACK = Kind(
    "web_attack",
    "web attack",
    "initial access",
    steps=(
        "In the server's log, see which of these requests succeeded, and what they returned.",
        "If any did, look for new files and processes on the server, and patch the application. "
        "If the source is your own scanner, allow it.",
    ),
    rule=RuleTemplate("web-application-attack"),
    is_urgent=True,
    absorbs=CHANNELS | {"brute_force"},
)
BRUTE_FORCE = Kind(
    "brute_force",
    "password guessing",
    "credential access",
    steps=(
        "Search the target's login records for a success from the source, during or after "
        "this period.",
        "If there is one, reset that account and examine the target. If not, block the source, "
        "or correct the stale password that it keeps trying.",
    ),
    rule=RuleTemplate("attempted-user", counts=(5, 50), any_sender=True),
    is_urgent=True,
    absorbs=CHANNELS,
    absorbed_when_low=True,
)
CREDENTIAL_ATTACK = Kind(
    "credential_attack",
    "credential attack",
    "credential access",
    steps=(
        "Find the account and program on the source that made these requests.",
        "Unless it is a domain controller or an audit of yours, isolate the source, and reset the "
        "accounts whose tickets or hashes it asked for.",
    ),
    rule=RuleTemplate("attempted-admin"),
    is_urgent=True,
    absorbs=CHANNELS,
    can_be_routine=False,  # Its detector asks the baseline about the act and the account.
)
ARP_SPOOFING = Kind(
    "arp_spoofing",
    "ARP spoofing",
    "credential access",
    steps=(
        "Find the network card's port in your switches' address tables, and disconnect it unless "
        "it belongs to a failover pair.",
        "Treat passwords that the targets sent unencrypted in this period as stolen.",
    ),
    is_urgent=True,
)
NAME_POISONING = Kind(
    "name_poisoning",
    "name poisoning",
    "credential access",
    steps=(
        "Find the host that gave these answers, and disconnect it unless it is meant to.",
        "Reset the accounts that then logged in to it. Turn off LLMNR and NetBIOS name resolution "
        "where nothing needs them.",
    ),
    is_urgent=True,
)
LATERAL_MOVEMENT = Kind(
    "lateral_movement",
    "lateral movement",
    "lateral movement",
    steps=(
        "Ask whether an administrator or a deployment tool did this from the source.",
        "If not, isolate both hosts, reset the account that was used, and look on the target for "
        "new services, tasks and files from this period.",
    ),
    rule=RuleTemplate("attempted-admin", match="contact"),
    is_urgent=True,
    absorbs=CHANNELS,
    can_be_routine=False,  # As for a credential attack.
)
KINDS = (WEB_ATTACK, BRUTE_FORCE, CREDENTIAL_ATTACK, ARP_SPOOFING, NAME_POISONING, LATERAL_MOVEMENT)
