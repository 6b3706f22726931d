"""The allow list: the user's exceptions, which hide matching incidents."""

from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_network

from tocsin.errors import TocsinError
from tocsin.records.address import parse_networks
from tocsin.records.incident import Incident


def plain_domain(domain: str) -> str:
    """Normalise a domain. `*.Example.com.` and `example.com` both cover it and its subdomains."""
    return domain.strip().lower().removeprefix("*").strip(".")


@dataclass(frozen=True)
class Allowance:
    """Hides the incidents that meet all of its conditions.

    A condition must hold for the whole incident, so allowing one host never hides another.
    """

    kind: str | None = None
    source: str | None = None  # An address or a network, as are the next two.
    target: str | None = None
    address: str | None = None  # On either side.
    domain: str | None = None
    port: int | None = None
    reason: str = ""
    account: str | None = None  # The one account that the incident names.

    def __post_init__(self) -> None:
        if all(value is None for name, value in vars(self).items() if name != "reason"):
            raise TocsinError("An exception without a condition would hide every incident.")
        parse_networks(it for it in (self.source, self.target, self.address) if it is not None)

    def covers(self, incident: Incident) -> bool:
        sources, targets, names = incident.all_sources, incident.all_targets, incident.domains
        return (
            self.kind in (None, incident.kind)
            and _inside(sources, self.source)
            and _inside(targets, self.target)
            and (_inside(sources, self.address) or _inside(targets, self.address))
            and self.port in (None, incident.port)
            and (self.account is None or incident.accounts == [self.account.lower()])
            and (self.domain is None or (bool(names) and _below(names, self.domain)))
        )


def is_allowed(incident: Incident, allowances: Iterable[Allowance]) -> bool:
    return any(allowance.covers(incident) for allowance in allowances)


def _inside(hosts: Iterable[str], network: str | None) -> bool:
    if network is None:
        return True
    outer = ip_network(network, strict=False)
    inner = [ip_network(host) for host in hosts]
    return bool(inner) and all(prefix[0] in outer and prefix[-1] in outer for prefix in inner)


def _below(names: Iterable[str], domain: str) -> bool:
    return all(f".{name}".endswith(f".{plain_domain(domain)}") for name in names)
