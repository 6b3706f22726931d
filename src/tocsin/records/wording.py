"""Formats counts, durations, sizes and services for summaries."""

from collections.abc import Sequence
from datetime import datetime

from tocsin.records.flow import TcpFlag

SERVICES = {
    21: "FTP", 22: "SSH", 23: "Telnet", 25: "SMTP mail", 53: "DNS", 80: "HTTP", 88: "Kerberos",
    110: "POP3", 123: "NTP", 135: "RPC", 139: "NetBIOS", 143: "IMAP", 161: "SNMP", 389: "LDAP",
    443: "HTTPS", 445: "SMB", 465: "SMTP mail", 500: "ISAKMP", 587: "SMTP mail", 636: "LDAP",
    993: "IMAP", 995: "POP3", 1433: "SQL Server", 1521: "Oracle", 1900: "SSDP", 2222: "SSH",
    2323: "Telnet", 3306: "MySQL", 3389: "RDP", 5060: "SIP", 5432: "PostgreSQL", 5900: "VNC",
    5985: "WinRM", 5986: "WinRM", 6379: "Redis", 6667: "IRC", 11211: "memcached",
}  # fmt: skip


def counted(count: float, noun: str) -> str:
    """`1 port`, `1,021 ports`, `2 queries`."""
    if count == 1:
        return f"1 {noun}"
    stem = noun[:-1] + "ie" if noun.endswith(("ry", "ly")) else noun + "e" * noun.endswith("ss")
    return f"{count:,.0f} {stem}s"


def duration_text(seconds: float) -> str:
    for unit, size in (("days", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s" if seconds >= 1 else "under a second"


def iso_time(moment: datetime) -> str:
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")


def volume(size: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return counted(size, "byte")


def listed(items: Sequence[str], limit: int = 3, total: int | None = None) -> str:
    """`a, b and c`, or `a, b, c and 4 more`."""
    more = (total or len(items)) - limit
    shown = [*items[:limit], f"{more:,} more"] if more > 0 else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def probe_style(flags: int, are_openings: bool) -> str:
    """`SYN`, `FIN+PSH+URG` or `no flags`. Whatever follows a SYN is the stack's own reaction.

    `are_openings` says that every packet had SYN set.
    """
    if flags & TcpFlag.SYN:
        return "SYN-ACK" if flags & TcpFlag.ACK and are_openings else "SYN"
    return "+".join(str(flag.name) for flag in TcpFlag if flags & flag) or "no flags"


def service(protocol: str, port: int | None) -> str:
    """`TCP port 22 (SSH)`, or `ICMP`."""
    if protocol == "other":
        return "an unknown protocol"
    if port is None or protocol not in ("tcp", "udp", "sctp"):
        return protocol.upper()
    return f"{protocol.upper()} port {port}" + (f" ({SERVICES[port]})" if port in SERVICES else "")
