"""What each kind of incident is called, and what to do about it."""

from tocsin.kinds import kind_of
from tocsin.kinds.techniques import TECHNIQUES
from tocsin.records.incident import Incident


def noun(kind: str) -> str:
    return kind_of(kind).noun


def title(kind: str) -> str:
    return kind_of(kind).title


def technique_name(technique: str) -> str:
    """MITRE ATT&CK's name for an id that a built-in detector gives, or else nothing."""
    return TECHNIQUES.get(technique, "")


def technique_page(technique: str) -> str:
    return f"https://attack.mitre.org/techniques/{technique.replace('.', '/')}/"


def next_steps(incident: Incident) -> tuple[str, ...]:
    return kind_of(incident.kind).steps
