"""The detectors that need no training."""

from collections.abc import Callable

from tocsin.detectors.arp_spoofing import ArpSpoofing
from tocsin.detectors.brute_force import BruteForce
from tocsin.detectors.channels.detector import ChannelDetector
from tocsin.detectors.detector import Detector
from tocsin.detectors.dga import Dga
from tocsin.detectors.dns_tunnel import DnsTunnel
from tocsin.detectors.exfiltration import Exfiltration
from tocsin.detectors.flood import Flood
from tocsin.detectors.icmp_tunnel import IcmpTunnel
from tocsin.detectors.intrusion.credential_attack import CredentialAttack
from tocsin.detectors.intrusion.discovery import Discovery
from tocsin.detectors.intrusion.failed_logins import FailedLogins
from tocsin.detectors.intrusion.lateral_movement import LateralMovement
from tocsin.detectors.intrusion.name_poisoning import NamePoisoning
from tocsin.detectors.request_flood import RequestFlood
from tocsin.detectors.scan import Scan
from tocsin.detectors.signatures import Signatures
from tocsin.detectors.slow_dos import SlowDos
from tocsin.detectors.tunnel import Tunnel
from tocsin.detectors.watchlist import watchlist_detectors
from tocsin.detectors.web.attack import WebAttack
from tocsin.detectors.web.guessing import WebGuessing
from tocsin.intel.index import Intel
from tocsin.plugins import load_plugins

_BUILT_IN: tuple[Callable[[], Detector], ...] = (
    Scan, Flood, RequestFlood, SlowDos, BruteForce, DnsTunnel, Dga, Exfiltration, IcmpTunnel,
    ArpSpoofing, WebAttack, WebGuessing, Tunnel, Signatures,
)  # fmt: skip
_WITH_ROUTINE = (LateralMovement, CredentialAttack, Discovery, NamePoisoning)


def behaviours(
    intel: Intel | None = None,
    routine: tuple[str, ...] | None = None,
    channels: ChannelDetector | None = None,
) -> list[Detector]:
    """The built-in detectors, those of plug-ins, and with `intel` the watchlist detectors."""
    plugged_in = load_plugins("tocsin.detectors")
    detectors = [make() for make in (*_BUILT_IN, *plugged_in)]
    detectors += [
        channels or ChannelDetector(),
        FailedLogins(),
        *(make(routine) for make in _WITH_ROUTINE),
    ]
    return detectors + (watchlist_detectors(intel) if intel else [])
