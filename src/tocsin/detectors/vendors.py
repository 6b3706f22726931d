"""Domains where software checks in, or looks things up, as a matter of course.

A vendor's domain is one whose names it alone controls: never cloud hosting or a CDN that anyone
can rent, where an attacker could take a name.
"""

import polars as pl

from tocsin.records.address import parse_networks, within

_PLATFORMS = """
    microsoft.com windows.com windowsupdate.com msftconnecttest.com msftncsi.com office.com
    office.net office365.com live.com outlook.com bing.com msn.com skype.com microsoftonline.com
    msedge.net xboxlive.com apple.com icloud.com mzstatic.com apple-dns.net aaplimg.com google.com
    gstatic.com gvt1.com gvt2.com googlevideo.com youtube.com android.com doubleclick.net
    googlesyndication.com ubuntu.com canonical.com snapcraft.io debian.org fedoraproject.org
    redhat.com gnome.org archlinux.org opensuse.org mozilla.org mozilla.com mozilla.net
    firefox.com opera.com adobe.com adobe.io nvidia.com amazon.com samsung.com facebook.com
    fbcdn.net whatsapp.net netflix.com nflxvideo.net spotify.com zoom.us webex.com
    ntp.org nist.gov digicert.com lencr.org pki.goog sectigo.com globalsign.com
"""
_SECURITY = """
    mcafee.com sophosxl.net sophos.com trendmicro.com eset.com e5.sk avast.com avg.com
    symantec.com norton.com kaspersky.com kaspersky-labs.com bitdefender.net malwarebytes.com
    cloudsink.net sentinelone.net fortinet.net barracudabrts.com barracudacentral.org cymru.com
    senderbase.org spamhaus.org spamhaus.net spamcop.net surbl.org uribl.com dnswl.org
    sorbs.net mailshell.net opendns.com
"""
# Anyone can rent a name here, but only the owner's name servers see the queries for it.
_CLOUDS = """
    amazonaws.com cloudfront.net azure.com azure.net windows.net azurewebsites.net azureedge.net
    azurefd.net trafficmanager.net sharepoint.com googleapis.com googleusercontent.com run.app
    akamaihd.net akamaiedge.net akamai.net akadns.net edgekey.net fastly.net cloudflare.net
"""
# Software calls these by address, to resolve names or to see whether it is online.
_PUBLIC_RESOLVERS = """
    1.1.1.0/30 1.0.0.0/30 8.8.8.8 8.8.4.4 9.9.9.8/29 149.112.112.112 208.67.222.222 208.67.220.220
    2606:4700:4700::/48 2001:4860:4860::/48 2620:fe::/48
"""


def is_vendor(name: pl.Expr) -> pl.Expr:
    return _is_among(name, _PLATFORMS + _SECURITY)


def is_security_vendor(name: pl.Expr) -> pl.Expr:
    """Their products put hashes of files and addresses in DNS queries."""
    return _is_among(name, _SECURITY)


def has_trusted_name_servers(name: pl.Expr) -> pl.Expr:
    return _is_among(name, _PLATFORMS + _SECURITY + _CLOUDS)


def is_public_resolver(address: pl.Expr) -> pl.Expr:
    return within(address, parse_networks(_PUBLIC_RESOLVERS.split()))


def _is_among(name: pl.Expr, domains: str) -> pl.Expr:
    return name.str.extract(r"[^.]+\.[^.]+$", 0).is_in(domains.split()).fill_null(False)
