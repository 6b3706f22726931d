"""Which traffic an incident is about, in a form that every tool's filter can be made from."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from ipaddress import ip_network
from typing import Any

import polars as pl

from tocsin.records.address import within
from tocsin.records.flow import PROTOCOLS

WITH_PORTS = ("tcp", "udp", "sctp")
MAX_VALUES = 500  # In one condition of a selector that has been widened.
# An ICMP error quotes the packet that caused it, and belongs where that one does.
LAYERS = ("", "quoted_")

_WIRESHARK_NAMES = {name: name for name in (*WITH_PORTS, "icmp", "arp")} | {"icmp6": "icmpv6"}
_FRAGMENTS = {"ip": "ip.flags.mf == 1 || ip.frag_offset > 0", "ipv6": "ipv6.fraghdr"}
_SIDES = {
    "ip": ("ip.src", "ip.dst"),
    "ipv6": ("ipv6.src", "ipv6.dst"),
    "arp": ("arp.src.proto_ipv4", "arp.dst.proto_ipv4"),
}
_PUNCTUATION = ".!#$%&()*+,:<=>@{}~"  # Every tool spells these alike, and takes them in brackets.
_ODD_CHARACTERS = re.compile(rf"(?:\\x[0-9a-f]{{2}}|[^\w{_PUNCTUATION}-])+", re.ASCII)
_ODD_RUN = "[^-.0-9A-Z_a-z][^.]*"
_BRACKETED = str.maketrans({character: f"[{character}]" for character in _PUNCTUATION})


@dataclass(frozen=True)
class Selector:
    """Traffic, in either direction, that meets every condition. An empty one sets no condition."""

    sources: tuple[str, ...] = ()  # Addresses or prefixes.
    targets: tuple[str, ...] = ()
    protocols: tuple[str, ...] = ()
    ports: tuple[int, ...] = ()
    domains: tuple[str, ...] = ()  # Each with the names below it.
    names_in: str = "dns"  # Where the domains are seen: "dns" queries or a flow's "server_name".
    response_code: int | None = None

    @property
    def reads_dns(self) -> bool:
        return bool(self._dns_domains) or self.response_code is not None

    def widened(self, other: "Selector") -> "Selector":
        """A selector that matches everything that either of the two does."""
        changes: dict[str, Any] = {}
        for name in ("sources", "targets", "protocols", "ports", "domains"):
            own, others = getattr(self, name), getattr(other, name)
            both = tuple(dict.fromkeys(own + others))
            changes[name] = both if own and others and len(both) <= MAX_VALUES else ()
        return replace(self, **changes)

    def flows(self) -> pl.Expr:
        """True for the Flow rows that belong, whichever side the source took for the opener."""
        selected = self._between(["src_ip"], ["dst_ip"])
        if self.protocols:
            selected &= pl.col("protocol").is_in(self.protocols)
        if self.ports:
            selected &= pl.any_horizontal(pl.col("src_port", "dst_port").is_in(self.ports))
        if self.domains and self.names_in == "server_name":
            selected &= under(pl.col("server_name"), self.domains)
        return selected.fill_null(False)

    def contacts(self) -> pl.Expr:
        """True for the rows of the contacts summary that belong. They know no client's port."""
        selected = replace(self, ports=(), domains=()).flows()
        if self.ports:
            selected &= pl.col("port").is_in(self.ports)
        if self.domains and self.names_in == "server_name":
            selected &= under(pl.col("name"), self.domains)
        return selected.fill_null(False)

    def packets(self) -> pl.Expr:
        """True for the packets that `wireshark` selects, in a `packet_table`.

        A fragment may show no port, and a piece of a TCP stream no name, so these are all taken.
        """

        def any_layer(*columns: str) -> list[str]:
            return [layer + column for layer in LAYERS for column in columns]

        def has(values: Sequence[str] | Sequence[int], *columns: str) -> pl.Expr:
            return pl.any_horizontal(pl.col(any_layer(*columns)).is_in(values)).fill_null(False)

        is_arp = has(["arp"], "protocol")
        content = has(self._protocols, "protocol") if self._protocols else ~is_arp
        if self.ports:
            content &= has(self.ports, "src_port", "dst_port") | ~has(WITH_PORTS, "protocol")
        in_stream = has(["tcp"], "protocol") & has([53], "src_port", "dst_port")
        if self._dns_domains:
            content &= in_stream | pl.col("name").str.contains(name_pattern(self._dns_domains))
        if self.response_code is not None:
            content &= in_stream | (pl.col("response_code") == self.response_code)
        if self._protocols != ("arp",):
            content |= has([True], "is_fragment")
        return (self._between(any_layer("src_ip"), any_layer("dst_ip")) & content).fill_null(False)

    def wireshark(self) -> str:
        """The conditions as a display filter."""
        hosts = {family: self._hosts_term(family) for family in self._families()}
        content = [_any(map(self._transport_term, self._protocols))]
        if self._dns_domains:
            pattern = name_pattern(self._dns_domains)
            content.append(f'(dns.qry.name matches "{pattern}" || tcp.port == 53)')
        if self.response_code is not None:
            content.append(f"(dns.flags.rcode == {self.response_code} || tcp.port == 53)")
        fragments = (_FRAGMENTS.get(family, "") for family in hosts)
        what = _any([_all(content), *fragments]) if any(content) else ""
        return " && ".join(filter(None, [_any(hosts.values()) or "!frame", what]))

    @property
    def _protocols(self) -> tuple[str, ...]:
        """As packets show them."""
        if "other" in self.protocols:
            return ()
        return self.protocols or (WITH_PORTS if self.ports else ())

    @property
    def _dns_domains(self) -> tuple[str, ...]:
        return self.domains if self.names_in == "dns" else ()

    def _between(self, senders: list[str], receivers: list[str]) -> pl.Expr:
        forth = among(senders, self.sources) & among(receivers, self.targets)
        return forth | among(receivers, self.sources) & among(senders, self.targets)

    def _families(self) -> list[str]:
        """Those in which the sources can meet the targets."""
        families = ["ip", "ipv6"] * (self._protocols != ("arp",))
        return [
            family
            for family in families + ["arp"] * ("arp" in self._protocols)
            if all(_of_family(side, family) for side in (self.sources, self.targets) if side)
        ]

    def _hosts_term(self, family: str) -> str:
        sources, targets = (_of_family(side, family) for side in (self.sources, self.targets))
        if not (sources or targets):
            return family
        # `addr` is either side, so one host that is among both would meet both conditions.
        if family != "arp" and not _overlap(sources, targets):
            return _all(_one_of(f"{family}.addr", side) for side in (sources, targets))
        return _any(
            _all([_one_of(first, sources), _one_of(second, targets)])
            for first, second in (_SIDES[family], _SIDES[family][::-1])
        )

    def _transport_term(self, protocol: str) -> str:
        if self.ports and protocol in WITH_PORTS:
            return _one_of(f"{protocol}.port", self.ports)
        if protocol == "udp" and "tcp" not in self._protocols:
            return "udp && !tcp"  # A tunnel's own datagrams do not count.
        number = PROTOCOLS.index(protocol)
        return _WIRESHARK_NAMES.get(protocol, f"(ip.proto == {number} || ipv6.nxt == {number})")


def under(name: pl.Expr, domains: Sequence[str]) -> pl.Expr:
    """Whether each name is one of the domains or lies below one."""
    # No name holds a line break, so one anchors the match to the end, for any number of domains.
    endings = [f".{domain}\n" for domain in domains]
    return ("." + name + "\n").str.contains_any(endings) if endings else pl.lit(False)


def name_pattern(domains: Iterable[str]) -> str:
    """A regular expression for `under` that is safe between quotes.

    Tools spell odd bytes each in its own way, so a run of them stands for any part of a label that
    begins with an odd character. No ordinary name has one.
    """
    patterns = [
        _ODD_RUN.join(part.translate(_BRACKETED) for part in _ODD_CHARACTERS.split(domain))
        for domain in domains
    ]
    return f"(^|[.])({'|'.join(patterns)})$"


def among(columns: Sequence[str], networks: Sequence[str]) -> pl.Expr:
    """Whether any of the columns holds an address in the networks. With none, all do."""
    if not networks:
        return pl.lit(True)
    return pl.any_horizontal(within(pl.col(name), map(ip_network, networks)) for name in columns)


def _of_family(networks: Iterable[str], family: str) -> list[str]:
    return [network for network in networks if (":" in network) == (family == "ipv6")]


def _overlap(some: list[str], others: list[str]) -> bool:
    if not any("/" in network for network in some + others):
        return not set(some).isdisjoint(others)
    return any(ip_network(one).overlaps(ip_network(other)) for one in some for other in others)


def _one_of(field: str, values: Sequence[str] | Sequence[int]) -> str:
    if len(values) < 2:
        return f"{field} == {values[0]}" if values else ""
    return f"{field} in {{{', '.join(map(str, values))}}}"


def _all(terms: Iterable[str]) -> str:
    return " && ".join(filter(None, terms))


def _any(terms: Iterable[str]) -> str:
    """In brackets, so that nothing is left to precedence."""
    given = list(filter(None, terms))
    if len(given) < 2:
        return "".join(given)
    return "(" + " || ".join(f"({term})" if "&&" in term else term for term in given) + ")"
