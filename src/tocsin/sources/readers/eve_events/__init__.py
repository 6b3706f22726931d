"""Suricata's types of event other than flows and DNS, each with one layout."""

from tocsin.sources.readers.eve_events import alerts, dhcp, logins, tls, web, windows
from tocsin.sources.tabular.layout import Layout


def all_events() -> tuple[Layout, ...]:
    """The most frequent come first, since a line is offered to each in turn."""
    return (
        tls.TLS_EVENT, web.HTTP_EVENT, web.FILEINFO_EVENT, alerts.ALERT_EVENT, tls.QUIC_EVENT,
        windows.SMB_EVENT, windows.DCERPC_EVENT, logins.KRB5_EVENT, logins.SSH_EVENT,
        logins.RDP_EVENT, logins.FTP_EVENT, dhcp.DHCP_EVENT,
    )  # fmt: skip
