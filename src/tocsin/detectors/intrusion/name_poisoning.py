"""Name poisoning: false answers to LLMNR, NetBIOS and mDNS, and rogue DHCP servers and routers."""

from collections.abc import Iterator, Mapping
from datetime import timedelta
from ipaddress import ip_network
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SUSPECTS
from tocsin.detectors.intrusion.baselined import BaselinedDetector, entry
from tocsin.detectors.intrusion.finding_parts import accounts_of, ranked
from tocsin.detectors.scored import worst
from tocsin.features.actions import ACTIONS, action, detail, name
from tocsin.features.announcements import ANNOUNCEMENTS
from tocsin.features.contacts import of_hosts
from tocsin.features.home import is_group, is_ipv4
from tocsin.features.site import Site
from tocsin.features.summary import DAY, HOUR, Shard, Store, gather
from tocsin.records.address import literal, to_text, within
from tocsin.records.finding import Finding
from tocsin.records.selector import Selector
from tocsin.records.wording import listed
from tocsin.verdict.scorecard import Scorecard, Signal, ramp

_PORTS = {"llmnr": 5355, "nbns": 137, "mdns": 5353, "dhcp": 67, "dhcpv6": 547}
_SUBJECT = ("src_ip", "role", "day")
_ESTABLISHED = timedelta(minutes=30)
_LINK_LOCAL = (ip_network("fe80::/10"),)
_NETBIOS_LENGTH = 15
_MAX_OFFERS = 16  # To one client in one minute, that are compared.

_source, _protocol, _role = pl.col("src_ip"), pl.col("protocol"), pl.col("role")
_address, _label = pl.col("address"), pl.col("label")
_is_contested = pl.col("rival").is_not_null()

NAME_POISONING = Scorecard(
    "name_poisoning",
    -4,
    (
        Signal(
            "many_names",
            5,
            # A host answers NetBIOS for its domain and workgroup too.
            pl.max_horizontal(ramp(pl.col("llmnr"), 1, 2.2), ramp(pl.col("nbns"), 3, 6)),
            "it answered for several names: {names}",
        ),
        Signal("proxy_name", 5, pl.col("bait").is_not_null(), "it answered for {bait}"),
        Signal(
            "other_identity",
            4.5,
            pl.col("own_name").is_not_null(),
            "a host that it had answered logged in, and there it called itself {own_name}",
        ),
        Signal(
            "rival_offer",
            4.5,
            _is_contested,
            "another server offered the same client another router or resolver",
        ),
        Signal(
            "established",
            -4.5,
            _is_contested & pl.col("is_established"),
            "it was serving before the other, or has the address that gateways usually have",
        ),
        Signal(
            "link_local_lease",
            5,
            pl.col("leases_link_local"),
            "it leased a link-local address, which no real server does",
        ),
        Signal(
            "own_resolver",
            2.5,
            pl.col("resolves") & ~pl.col("routes"),
            "it named itself as the IPv6 resolver, but is no router",
        ),
        Signal("newcomer", 4.5, pl.col("is_new"), "it did not do this in training, as others did"),
        Signal("routine", -7, pl.col("is_routine"), "it did the same in training"),
    ),
)
_SUMMARIES = {
    "names": ("gave false answers for {names}", "T1557.001"),
    "dhcp": ("acted as a rogue DHCP server", "T1557.003"),
    "dhcpv6": ("acted as a rogue DHCPv6 server", "T1557.003"),
    "ndp": ("acted as a rogue IPv6 router", "T1557"),
}


def _announcements(shard: Shard) -> pl.LazyFrame:
    is_answer = _protocol.is_in(["llmnr", "nbns", "mdns"])
    # A WINS server answers for others, and a router with no lifetime offers no route.
    is_idle = ((_protocol == "nbns") & (_address != _source)) | (
        (_protocol == "ndp") & pl.col("router").is_null() & pl.col("resolver").is_null()
    )
    return (
        shard[ANNOUNCEMENTS]
        .filter(~is_idle.fill_null(False))
        .with_columns(
            role=pl.when(is_answer).then(pl.lit("names")).otherwise(_protocol),
            label=pl.when(is_answer).then(name.str.extract("^[^.]*", 0).str.head(_NETBIOS_LENGTH)),
            day=pl.col("minute") // DAY,
        )
    )


def _names_per_hour(where: pl.Expr) -> pl.Expr:
    """Distinct names per source and hour. Over longer, an address may pass to another host."""
    return _label.filter(where).n_unique().over(_source, pl.col("minute") // HOUR)


class NamePoisoning(BaselinedDetector):
    name = "name_poisoning"
    reads = (ANNOUNCEMENTS, ACTIONS)
    scorecard = NAME_POISONING

    def lacks(self, site: Site) -> str | None:
        return None if site.has_announcements else "the input has no leases or local name answers"

    @property
    def hostile(self) -> set[str]:
        return {f"{self.name}.{it}" for it in ("proxy_name", "other_identity", "link_local_lease")}

    def learned(self, shard: Shard, site: Site) -> pl.DataFrame:
        """Entries for the servers of leases and routes, and for each host's own names."""
        messages = _announcements(shard).filter(_protocol != "mdns").collect()
        entries = (entry("src_ip", "role", _label.fill_null("")), entry("role"))
        return pl.concat(messages.select("src_ip", it) for it in entries).unique()

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        messages = _announcements(shard).collect()
        if messages.is_empty():
            return NO_SUSPECTS
        is_bait = _label.is_in(site.tuning.known("proxy_names"))
        is_dhcpv6, is_answer = _protocol == "dhcpv6", _role == "names"
        # Devices have many names in mDNS, and some answer for others that sleep.
        messages = messages.filter((_protocol != "mdns") | is_bait)
        found = (
            messages.with_columns(
                routes=(_protocol == "ndp").any().over(_source),
                llmnr=_names_per_hour(_protocol == "llmnr"),
                nbns=_names_per_hour((_protocol == "nbns") & ~_label.str.contains("__")),
            )
            .group_by(_SUBJECT)
            .agg(
                pl.min("first"),
                pl.max("routes", "llmnr", "nbns"),
                names=_label.drop_nulls().unique().sort().head(4).str.join(", "),
                bait=_label.filter(is_bait).min(),
                leases_link_local=(is_dhcpv6 & within(_address, _LINK_LOCAL)).any(),
                resolves=(is_dhcpv6 & (pl.col("resolver") == _source)).any(),
                is_routine=self.remembers("src_ip", "role", _label.fill_null("")).all(),
                members=pl.struct(pl.exclude("name", "day", "routes"), _source, _role),
            )
            .with_columns(is_new=~is_answer & ~pl.col("is_routine") & self.remembers("role"))
        )
        is_odd = (pl.col("llmnr") > 0) | (pl.col("nbns") > 3) | pl.col("bait").is_not_null()
        found = found.filter(~is_answer | is_odd | (not site.tuning.has_first_cut))
        return found.lazy() if found.height else NO_SUSPECTS

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        with_rivals = suspects.join(_conflicting_offers(suspects), on=_SUBJECT, how="left")
        return with_rivals.join(_other_identities(suspects, store), on=_SUBJECT, how="left")

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"answers for {row['names']}" if row["names"] else f"its {row['role']} messages"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        # Where nothing tells which of two rivals is the rogue, one finding names both.
        is_tie = pl.col("rival").is_in(scored.filter(role="dhcp")["src_ip"].implode())
        about = pl.when(is_tie).then(pl.min_horizontal("rival", "src_ip")).otherwise("src_ip")
        for rows in scored.with_columns(about=about).partition_by("about", "role", "day"):
            yield _finding(rows, site, store)


def _other_identities(suspects: pl.DataFrame, store: Store) -> pl.DataFrame:
    """Hosts whose NTLM name, `own_name`, differs from the names they just answered LLMNR for."""
    messages = (
        _messages_of(suspects)
        .filter(_protocol == "llmnr")
        .with_columns(day=pl.col("minute") // DAY)
    )
    answers = messages.select(*_SUBJECT, "address", "label", at="minute").unique()
    own = detail.str.to_lowercase().str.head(_NETBIOS_LENGTH)
    visits = _inbound_logins(store, answers["address"]).filter(detail != "")
    return (
        answers.join(visits.select("minute", address="src_ip", own_name=own).unique(), on="address")
        .filter((pl.col("minute") - pl.col("at")).is_between(0, 1))
        .filter((_label != pl.col("own_name")).all().over(_source, "minute"))
        .group_by(_SUBJECT)
        .agg(pl.min("own_name"))
    )


def _inbound_logins(store: Store, hosts: pl.Series) -> pl.DataFrame:
    wanted = hosts.drop_nulls().unique()
    return gather(
        store, lambda it: of_hosts(it.unmerged(ACTIONS), wanted).filter(action == "visit")
    )


def _messages_of(rows: pl.DataFrame) -> pl.DataFrame:
    return rows["members"].explode(empty_as_null=False).struct.unnest()


def _conflicting_offers(suspects: pl.DataFrame) -> pl.DataFrame:
    """DHCP servers that offered one client different settings at once. Failover pairs agree."""
    last_byte = _source % literal(256)
    servers = suspects.filter(role="dhcp")
    offers = (
        _messages_of(servers)
        .with_columns(since=pl.min("first").over(_source))
        .filter(_address.is_not_null(), pl.col("mac").is_not_null())  # A boot server leases none.
        .select(
            "src_ip",
            "role",
            "mac",
            "minute",
            "since",
            terms=pl.struct("router", "resolver").hash(),
            is_gateway=is_ipv4(_source) & ((last_byte == 1) | (last_byte == 254)),
            server=pl.coalesce("server", "src_ip"),
        )
        .unique()
        .sort("since", "src_ip", "terms", "server")
        .group_by("mac", "minute")
        .head(_MAX_OFFERS)
    )

    def differs(column: str) -> pl.Expr:
        return pl.col(column) != pl.col(f"{column}_right")

    lead = pl.col("since_right") - pl.col("since")
    by_address = pl.col("is_gateway") & ~pl.col("is_gateway_right") & (lead > -_ESTABLISHED)
    return (
        offers.join(offers, on=["mac", "minute"])
        .filter(differs("terms"), differs("server"), differs("src_ip"))
        .group_by("src_ip", "role", day=pl.col("minute") // DAY)
        .agg(
            rival=pl.min("src_ip_right"), is_established=((lead >= _ESTABLISHED) | by_address).all()
        )
    )


def _finding(rows: pl.DataFrame, site: Site, store: Store) -> Finding:
    row, messages = worst(rows, "src_ip"), _messages_of(rows)
    misled = pl.when(_role == "dhcp").then("address").otherwise("dst_ip")
    victims = messages.with_columns(dst_ip=misled).filter(~is_group(pl.col("dst_ip")))
    sources, targets = ranked(messages, "src_ip"), ranked(victims, "dst_ip")
    start, end = messages.select(pl.min("first"), pl.max("last")).row(0)
    visits = _inbound_logins(
        store, pl.concat([messages["src_ip"], messages.filter(role="names")["address"]])
    )
    is_after = pl.col("first").is_between(start, end + timedelta(minutes=2))
    accounts, evidence = accounts_of(visits.filter(is_after))
    deed, technique = _SUMMARIES[row["role"]]
    summary = f"{sources} {deed.format_map(row)}" + f" to {targets}" * bool(targets.count)
    if sources.count > 1:
        summary = (
            f"{listed(sources.addresses)} gave {targets} conflicting leases, so one is a rogue"
        )
    ports = {_PORTS[it] for it in messages["protocol"].unique() if it in _PORTS}
    return Finding(
        kind="name_poisoning",
        subject=f"{to_text(row['about'])} {row['role']}",
        start=start,
        end=end,
        sources=sources,
        targets=targets,
        flows=0,
        summary=summary + f", and {listed(accounts)} then logged in to it" * bool(accounts) + ".",
        techniques=(technique,),
        selector=Selector(
            sources.complete, protocols=("udp" if ports else "icmp6",), ports=tuple(sorted(ports))
        ),
        **NAME_POISONING.verdict(row, site.tuning, *evidence),
    )
