"""A host's risk score: the sum of the evidence of its incidents."""

import math
from collections import defaultdict
from collections.abc import Iterable

from tocsin.records.finding import Severity
from tocsin.records.incident import Incident

# The log-odds of an incident without a scorecard, and the minimum for each severity.
_LOG_ODDS = {Severity.LOW: -2.0, Severity.MEDIUM: 0.0, Severity.HIGH: 3.0, Severity.CRITICAL: 6.0}
_MAX_LOG_ODDS = 10.0  # No single incident is certain.
_HALF_RISK = 4.0  # The evidence that gives a risk of 50.


def risks(incidents: Iterable[Incident]) -> dict[str, float]:
    """A score from 0 to 100 for each source host.

    Incidents of one kind are correlated, so each counts half as much as the next stronger one.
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
    """-log P(the incident is a false positive)."""
    floor = _LOG_ODDS[incident.level]
    ceiling = 0.0 if incident.level == Severity.LOW else _MAX_LOG_ODDS  # Routine findings stay low.
    log_odds = floor + 2 * (incident.score % 1) if incident.log_odds is None else incident.log_odds
    return math.log1p(math.exp(min(max(log_odds, floor), ceiling)))
