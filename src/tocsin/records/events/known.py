"""The types of event that Tocsin declares, and those that other packages add."""

from tocsin.errors import TocsinError
from tocsin.plugins import load_plugins
from tocsin.records.events.alert import ALERT
from tocsin.records.events.announcement import ANNOUNCEMENT
from tocsin.records.events.arp import ARP
from tocsin.records.events.dns import DNS
from tocsin.records.events.event_type import EventType
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.events.http import HTTP
from tocsin.records.events.ldap import LDAP
from tocsin.records.events.login import LOGIN
from tocsin.records.events.rpc import RPC
from tocsin.records.events.smb import SMB
from tocsin.records.events.tls import TLS

BUILT_IN = (DNS, TLS, HTTP, LOGIN, SMB, RPC, LDAP, ALERT, ANNOUNCEMENT, ARP, HOST_NAME)


def event_types() -> dict[str, EventType]:
    """All types, by name."""
    types = {type.name: type for type in BUILT_IN}
    for added in load_plugins("tocsin.events"):
        if not isinstance(added, EventType):
            raise TocsinError(f"An entry point of tocsin.events is {added!r}, not an EventType.")
        if types.setdefault(added.name, added) is not added:
            raise TocsinError(f'Two types of event are named "{added.name}".')
    return types


def event_type(name: str | EventType) -> EventType:
    if isinstance(name, EventType):
        return name
    types = event_types()
    if name.lower() not in types:
        raise TocsinError(f'"{name}" is not a type of event. These are: {", ".join(types)}.')
    return types[name.lower()]
