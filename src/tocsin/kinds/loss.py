"""Exfiltration and denial of service."""

from tocsin.kinds.kind import CHANNELS, Kind, RuleTemplate

EXFILTRATION = Kind(
    "exfiltration",
    "data leaving",
    "exfiltration",
    steps=(
        "Ask the source's owner whether this was a backup or an upload of theirs.",
        "If not, block the destination, keep the host's disk and logs, and establish what left.",
    ),
    rule=RuleTemplate(match="upload"),
    folds_when_low=True,
    absorbs=frozenset({"malware"}),  # A one-sided channel to a stranger is the upload itself.
)
FLOOD = Kind(
    "flood",
    "flood",
    "impact",
    steps=(
        "Check that the target still serves its users.",
        "If the sources are outside, limit the rate at your edge or ask your provider to. "
        "Their addresses may be forged, so do not rely on blocking them.",
        "If a source is yours, isolate it: it is broken or part of a botnet.",
    ),
    rule=RuleTemplate("attempted-dos", match="flood", counts=(250, 5_000), any_sender=True),
    is_urgent=True,
    absorbs=CHANNELS | {"scan", "exfiltration", "tunnel", "brute_force"},
    provokes_replies=True,
    is_volumetric=True,
    mirrors=frozenset({"scan"}),  # If it is sent from random ports.
)
KINDS = (EXFILTRATION, FLOOD)
