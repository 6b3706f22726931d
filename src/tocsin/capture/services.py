"""The application protocols that the meter names, and the ports on which servers usually listen."""

import numpy as np

from tocsin.capture.packets import TCP, UDP
from tocsin.compilation import subroutine

# Kernels recognise these by their content. The catalog adds those that have signatures.
_BY_CONTENT = (None, "dns", "dhcp", "ntp")
NO_SERVICE, DNS, DHCP, NTP = range(len(_BY_CONTENT))

# A name here is given by port alone. None marks a server's port that names nothing.
_TCP_PORTS = {
    21: "ftp", 23: "telnet", 25: "smtp", 88: "krb_tcp", 110: "pop3", 135: "dce_rpc", 139: "smb",
    143: "imap", 389: "ldap_tcp", 445: "smb", 502: "modbus", 587: "smtp", 1080: "socks",
    1883: "mqtt", 3306: "mysql", 3389: "rdp", 5222: "xmpp", 5432: "postgresql", 5900: "rfb",
    6379: "redis", 6667: "irc",
    **dict.fromkeys((22, 53, 80, 443, 993, 995, 1433, 1521, 2049, 3128, 5060, 5223, 5228)),
    **dict.fromkeys((5985, 8000, 8080, 8443, 8883, 9200, 11211, 27017)),
}  # fmt: skip
_UDP_PORTS = {
    88: "krb", 161: "snmp", 162: "snmp", 389: "ldap_udp", 514: "syslog", 1812: "radius",
    5060: "sip",
    **dict.fromkeys((7, 17, 19, 53, 67, 69, 111, 123, 137, 443, 500, 520, 1194, 1434, 1900)),
    **dict.fromkeys((2049, 3283, 3389, 3478, 3702, 4500, 5353, 5355, 5683, 11211)),
}  # fmt: skip

SERVICES = tuple(dict.fromkeys((*_BY_CONTENT, *_TCP_PORTS.values(), *_UDP_PORTS.values())))
UNLISTED = -1

_LISTED = np.array(
    sorted(
        (port << 8 | protocol, SERVICES.index(name))
        for protocol, ports in ((TCP, _TCP_PORTS), (UDP, _UDP_PORTS))
        for port, name in ports.items()
    )
)


@subroutine
def service_at(protocol: int, port: int) -> int:
    """A position in SERVICES, or UNLISTED."""
    key = port << 8 | protocol
    for row in range(len(_LISTED)):
        if _LISTED[row, 0] >= key:
            return int(_LISTED[row, 1]) if _LISTED[row, 0] == key else UNLISTED
    return UNLISTED
