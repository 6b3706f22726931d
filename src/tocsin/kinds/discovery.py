"""Reconnaissance and discovery: of hosts and ports, and of accounts and shares."""

from tocsin.kinds.kind import CHANNELS, Kind, RuleTemplate

SCAN = Kind(
    "scan",
    "scan",
    "discovery",
    steps=(
        "If the source is your own scanner or monitor, allow it. If it is another host of yours, "
        "find the program that sent the probes.",
        "See which ports answered, and whether the source came back to use them.",
    ),
    rule=RuleTemplate("network-scan", counts=(10, 100)),
    is_urgent=True,
    absorbs=CHANNELS,
    provokes_replies=True,
)
DISCOVERY = Kind(
    "discovery",
    "discovery",
    "discovery",
    steps=(
        "Ask whether the source runs an inventory or audit tool. If it does, allow it.",
        "If not, find the account and program that asked, and look for logins from the source to "
        "the hosts and accounts that it listed.",
    ),
    rule=RuleTemplate("attempted-recon"),
    is_urgent=True,
    absorbs=CHANNELS,
    can_be_routine=False,  # Its detector asks the baseline about the act and the account.
)
KINDS = (SCAN, DISCOVERY)
