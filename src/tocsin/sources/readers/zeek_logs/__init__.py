"""Zeek's logs other than conn.log, each with one layout."""

from functools import cache

from tocsin.plugins import load_plugins
from tocsin.sources.readers.zeek_logs import logins, names, notices, tls, web, windows
from tocsin.sources.tabular.layout import Layout

# The largest logs come first, since a row is offered to each in turn.
BUILT_IN = (
    names.DNS_LOG, web.HTTP_LOG, tls.QUIC_LOG, tls.SSL_LOG, windows.FILES_LOG, tls.X509_LOG,
    logins.SSH_LOG, logins.KERBEROS_LOG, logins.NTLM_LOG, windows.DCE_RPC_LOG,
    windows.SMB_FILES_LOG, windows.SMB_MAPPING_LOG, windows.LDAP_SEARCH_LOG, logins.LDAP_LOG,
    logins.RDP_LOG, logins.SMTP_LOG, logins.FTP_LOG, logins.MYSQL_LOG, names.DHCP_LOG,
    notices.NOTICE_LOG,
)  # fmt: skip


@cache
def all_logs() -> tuple[Layout, ...]:
    return *BUILT_IN, *load_plugins("tocsin.zeek_logs")
