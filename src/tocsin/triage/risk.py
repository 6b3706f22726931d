"""A host's risk: the independent signs against it, added up."""

import math
from collections import defaultdict
from collections.abc import Iterable

from tocsin.records.finding import Severity
from tocsin.records.incident import Incident

# For incidents without a scorecard, and as the least that a raised severity counts for.
_LOG_ODDS = {Severity.LOW: -2.0, Severity.MEDIUM: 0.0, Severity.HIGH: 3.0, Severity.CRITICAL: 6.0}
_MAX_LOG_ODDS = 10.0  # No one sign is certain.
_HALF_RISK = 4.0  # The evidence that gives a risk of 50.


def risks(incidents: Iterable[Incident]) -> dict[str, float]:
    """From 0 to 100, for each accused host.

    Incidents of one kind are partly the same sign, so each counts half as much as the one before.
    """
    signs: dict[tuple[str, str], list[float]] = defaultdict(list)
    for incident in incidents:
        for host in incident.sources:
            signs[host, incident.kind].append(_evidence(incident))
    totals: dict[str, float] = defaultdict(float)
    for (host, _), values in sorted(signs.items()):
        totals[host] += sum(it / 2**place for place, it in enumerate(sorted(values)[:-20:-1]))
    return {host: round(100 * total / (total + _HALF_RISK), 1) for host, total in totals.items()}


def _evidence(incident: Incident) -> float:
    """Minus the logarithm of the chance that the incident is false."""
    floor = _LOG_ODDS[incident.level]
    ceiling = 0.0 if incident.level == Severity.LOW else _MAX_LOG_ODDS  # A routine was lowered.
    log_odds = floor + 2 * (incident.score % 1) if incident.log_odds is None else incident.log_odds
    return math.log1p(math.exp(min(max(log_odds, floor), ceiling)))
