"""Matches of threat intelligence and watchlists, and the alerts of other tools."""

from tocsin.kinds.kind import Kind, RuleTemplate

WATCHLIST = Kind(
    "watchlist",
    "watchlist",
    "command and control",
    steps=(
        "Check why the address or domain was listed, and whether that still holds.",
        "If data was exchanged, examine your host as possibly compromised.",
    ),
    rule=RuleTemplate(match="contact"),
    is_urgent=True,
    can_be_routine=False,
    folds_when_low=True,
)
SIGNATURE = Kind(
    "signature",
    "signature alert",
    steps=(
        "Read the rule that fired, and check it against the packets behind the alert.",
        "Look at the host's other incidents. If the rule is wrong for your network, disable it "
        "in the tool that raised it.",
    ),
    rule=RuleTemplate(match="contact"),
    is_urgent=True,
    has_unrelated_targets=True,
    folds_when_low=True,
)
KINDS = (WATCHLIST, SIGNATURE)
