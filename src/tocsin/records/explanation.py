"""The result of `tocsin.explain`: what one host did, and how each detector scored it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from tocsin.records.detection import Detection
from tocsin.records.finding import Evidence

# "allowed" and "absorbed" are findings that triage did not show as incidents of their own.
Outcome = Literal["incident", "allowed", "absorbed", "no finding", "could not judge"]
Verdict = Literal["medium", "low", "no finding", "under the first cut"]


@dataclass(frozen=True)
class Subject:
    """A row of a detector's scored table. Triage may raise or lower its verdict afterwards."""

    about: str
    verdict: Verdict
    log_odds: float
    bias: float  # The log-odds before any signal.
    evidence: tuple[Evidence, ...]  # The largest terms.


@dataclass(frozen=True)
class Opinion:
    """One detector's outcome for the host."""

    detector: str
    outcome: Outcome
    reason: str  # Why it could not judge, or what it found.
    evidence: tuple[Evidence, ...]  # What a detector without a scorecard measured.
    subjects: tuple[Subject, ...] = ()  # The host's highest-scoring rows, if it has a scorecard.


@dataclass(frozen=True)
class Service:
    """The host's flows on one port, as a client or as a server."""

    name: str
    flows: int
    failed: int
    peers: int
    sent: int  # Bytes, by the host.
    received: int
    busiest_peer: str
    busiest_peer_name: str | None


@dataclass(frozen=True)
class Explanation:
    host: str
    name: str | None
    is_home: bool
    start: datetime
    end: datetime
    called: list[Service]  # The busiest first. The last may stand for all the small ones.
    served: list[Service]
    largest_upload: Service | None  # The one peer and port to which it sent most as a client.
    flows_opened: int
    flows_received: int
    opinions: list[Opinion]
    detection: Detection  # With only the incidents that concern the host.
