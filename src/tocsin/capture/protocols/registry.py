"""The parsers, and the protocols that each one handles. Each is imported on first use."""

# Functions of `pairing.Pairs`. They keep no state, so several calls may run at once.
PAIR_PARSERS: dict[str, tuple[str, ...]] = {
    "tocsin.capture.protocols.http:parse": ("http",),
    "tocsin.capture.protocols.tls:parse": ("ssl",),
}

# Classes of `messages.Parser`.
QUIC = "tocsin.capture.protocols.quic:QuicParser"  # It also names flows.
PARSERS: dict[str, tuple[str, ...]] = {
    QUIC: ("quic",),
    "tocsin.capture.protocols.kerberos:KerberosParser": ("krb", "krb_tcp"),
    "tocsin.capture.protocols.smb:SmbParser": ("smb",),
    "tocsin.capture.protocols.dce_rpc:RpcParser": ("dce_rpc",),
    "tocsin.capture.protocols.ldap:LdapParser": ("ldap_tcp",),
    "tocsin.capture.protocols.ssh:SshParser": ("ssh",),
    "tocsin.capture.protocols.line_logins:LineLoginParser": ("ftp", "smtp", "pop3", "imap"),
    "tocsin.capture.protocols.rdp:RdpParser": ("rdp",),
    "tocsin.capture.protocols.databases:DatabaseParser": ("mysql", "postgresql", "tds"),
    "tocsin.capture.protocols.announcements:AnnouncementParser": (
        "dhcp", "dhcpv6", "ndp", "nbns", "llmnr", "mdns",
    ),
}  # fmt: skip
