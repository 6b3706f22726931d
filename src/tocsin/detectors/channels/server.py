"""What a channel's server is called, and who else calls it."""

import polars as pl

from tocsin.detectors.channels import payload, traffic
from tocsin.detectors.dns_queries import RARE_CHARACTERS
from tocsin.detectors.server_context import with_server_facts
from tocsin.features.domains import is_rented
from tocsin.features.grouping import of_each_value
from tocsin.features.outcomes import is_tcp
from tocsin.features.roles import relays
from tocsin.features.site import Site
from tocsin.features.summary import Store
from tocsin.records.address import parse_networks, within
from tocsin.records.selector import under
from tocsin.verdict.scorecard import Signal, log_ramp, ramp

_name, _known_as = pl.col("name"), pl.col("known_as")


def with_server(channels: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
    """Add what the whole input says of each server, and what its name's look does."""
    known, channels = site.tuning.known, with_server_facts(channels, site, store)
    label = pl.col("domain").str.extract(r"^[^.]*", 0)
    is_cloud = under(_known_as, known("cloud_domains"))
    channels = of_each_value(
        channels,
        ["known_as", "domain"],
        cloud=is_cloud,
        rented=is_rented(_known_as, channels["known_as"]) & ~is_cloud,
        dynamic_name=under(_known_as, known("dynamic_domains")),
        mining_pool=under(_known_as, known("mining_domains")),
        drop_site=under(_known_as, known("drop_domains")),
        address_echo=under(_known_as, known("address_echo_domains")),
        cheap_suffix=_known_as.str.extract(r"[^.]*$", 0).is_in(known("cheap_suffixes")),
        private_suffix=under(_known_as, known("private_suffixes")),
        has_brand=label.str.contains_any(known("brands")),
        is_apex=_known_as == pl.col("domain"),
        is_www=_known_as == "www." + pl.col("domain"),
        label_length=label.str.len_chars(),
        rare_characters=label.str.count_matches(RARE_CHARACTERS) / label.str.len_chars(),
    )
    is_resolver = within(pl.col("dst_ip"), parse_networks(known("public_resolvers")))
    senders = channels["src_ip"].filter(channels["mail_port"])
    if len(senders):
        senders = relays(store, senders).filter(port=25)["src_ip"]
    return channels.with_columns(
        public_resolver=is_resolver, relays_mail=pl.col("src_ip").is_in(senders.implode())
    )


_outward, _confirmed = pl.col("outward"), pl.col("confirmed")
# A domain that somebody registered for themselves.
_is_lone = _outward & pl.col("is_public") & ~pl.any_horizontal("vendor", "cloud", "rented")
_is_small_site = _is_lone & (pl.col("is_apex") | pl.col("is_www")) & ~pl.col("address_echo")
_should_resolve = _outward & pl.col("opened") & ~pl.col("by_proxy") & is_tcp
# Where neither look-ups nor payloads show, as in NetFlow, no server has a name.
_could_be_named = pl.col("resolves") | pl.col("payloads").is_not_null()
_is_nameless = _should_resolve & _known_as.is_null() & _could_be_named
# A vendor's servers are many, so hundreds of calls do not all reach one address.
_is_lone_claim = pl.col("vendor") & ~pl.col("moves")
# A look-up that was made before the input began may serve for hours, but not for ever.
_unbacked = (_should_resolve & _name.is_not_null() & ~_confirmed & pl.col("resolves")) * (
    pl.when(pl.col("vendor") | (pl.col("port") != 443)).then(1).otherwise(traffic.for_hours)
)
_is_tool = pl.col("browsed").fill_null(0) == 0
_is_plain_web = (pl.col("port") == 80) & (pl.col("dialogues") > 0) & _is_tool
_is_unread = pl.col("requests").is_null() & pl.col("handshakes").is_null()

SIGNALS = (
    Signal("unnamed", 1.5, _is_nameless & pl.col("resolves"), "no look-up led to this address"),
    Signal("nameless", 0.5, _is_nameless, "nothing in the input names the server"),
    Signal(
        "persists_to_address",
        2.0,
        (_outward & ~_confirmed)
        * pl.max_horizontal(_name.is_null() | _is_lone_claim, _unbacked)
        * traffic.persistence
        # Where no look-ups show, any server is an address, and it takes more calls.
        * pl.when("resolves").then(1).otherwise(log_ramp(pl.col("flows"), 100, 400)),
        "it keeps calling an address that DNS never gave",
    ),
    Signal(
        "plain_web",
        1.0,
        _is_plain_web & _is_small_site & pl.col("handshakes").is_null(),
        "it uses plain HTTP with a small site, and nothing shows it to be a browser",
    ),
    Signal(
        "tool_at_small_site",
        1.5,
        _is_small_site * pl.col("no_alpn"),
        "a program that is no browser calls a small site",
    ),
    Signal(
        "lone_download",
        1.0,
        (_is_unread & (_is_nameless | _is_small_site) & (pl.col("port") != 443))
        * log_ramp(pl.col("dst_bytes") / pl.col("flows"), 50_000, 200_000)
        * ((pl.col("flows") <= 3) & (pl.col("dst_bytes") > pl.col("src_bytes"))),
        "it fetched one large thing, as a loader does",
    ),
    Signal(
        "private_protocol",
        1.5,
        payload.unknown
        * (_outward & pl.col("odd_port") & (pl.col("port") != 8080))
        * ((pl.col("neighbours") <= 1) & (_known_as.is_null() | (pl.col("breadth") <= 1))),
        "it has a protocol and a port of its own, with a server that stands alone",
    ),
    Signal(
        "mail_relay",
        -5.0,
        pl.col("mail_port") & pl.col("relays_mail"),
        "the host is a mail server",
    ),
    Signal(
        "check_ins",
        1.0,
        (
            (_is_nameless | _is_small_site)
            & ~pl.col("port").is_in([21, 443])
            & (pl.col("size") < 4_000)
        )
        * log_ramp(pl.col("dialogues"), 1, 6),
        "it calls again and again, and says little each time",
    ),
    Signal(
        "plain_stranger",
        1.5,
        (_is_small_site | _is_nameless) & _is_plain_web & _is_unread & pl.col("payloads").is_null(),
        "it calls a little-known server on port 80, which browsers seldom do",
    ),
    Signal(
        "server_farm",
        -1.5,
        (_is_nameless & ~pl.col("self_signed").fill_null(False))
        * log_ramp(pl.col("neighbours"), 1, 4)
        * log_ramp(pl.col("flows"), 50, 15),
        "{neighbours} servers in its block of addresses are in use here",
    ),
    Signal(
        "forged_name",
        2.0,
        _unbacked * log_ramp(pl.col("flows"), 3, 30),
        "it keeps asking for {name}, but no look-up of that name gave this address",
    ),
    Signal("dynamic_name", 3.0, pl.col("dynamic_name"), "{known_as} is dynamic DNS or a tunnel"),
    Signal(
        "free_hosting",
        1.0,
        pl.col("rented") & _outward & (pl.col("no_alpn").fill_null(1) > 0) & _is_tool,
        "anyone can have a name such as {known_as}",
    ),
    Signal(
        "mining_pool",
        6.0,
        pl.col("mining_pool") & ~pl.col("web_port"),
        "{known_as} is a mining pool",
    ),
    Signal("drop_site", 2.0, pl.col("drop_site"), "malware often uses {known_as} as a drop"),
    Signal("cheap_suffix", 1.5, pl.col("cheap_suffix"), "{domain} has an ending that is cheap"),
    Signal(
        "no_public_suffix",
        2.0,
        _outward
        & ~pl.col("is_public")
        & (pl.col("domain") != "")
        & ~pl.col("by_proxy")
        & ~pl.col("private_suffix"),
        "{known_as} is under no public suffix",
    ),
    Signal(
        "random_domain",
        1.0,
        _is_lone * ramp(pl.col("rare_characters"), 0.2, 0.45) * (pl.col("label_length") >= 7),
        "{domain} looks made up",
    ),
    Signal(
        "long_domain",
        0.7,
        _is_lone * ramp(pl.col("label_length"), 8, 14),
        "{domain} is long, as names that were still free are",
    ),
    Signal("bare_domain", 1.0, _is_lone & pl.col("is_apex"), "the server is a domain's apex"),
    Signal(
        "lone_name",
        0.7,
        _is_lone & _confirmed & (pl.col("breadth") <= 1),
        "no other name under {domain} is in use here",
    ),
    Signal(
        "borrowed_brand",
        0.7,
        _is_lone & pl.col("has_brand") & (pl.col("breadth").fill_null(0) <= 1),
        "{domain} borrows a famous name",
    ),
    Signal(
        "vendor",
        -5.0,
        pl.col("vendor") & _confirmed,
        "{known_as} is a vendor's name, and DNS gave this address for it",
    ),
    Signal(
        "vendor_claimed",
        -1.5,
        pl.col("vendor") & ~_confirmed & ((pl.col("flows") < 10) | pl.col("moves")),
        "{known_as} is a vendor's name, whose look-up may have come before the input",
    ),
    Signal("cloud", -1.0, pl.col("cloud") & _confirmed, "{known_as} is a large cloud's name"),
    Signal(
        "broad_domain",
        -1.5,
        _confirmed * log_ramp(pl.col("breadth"), 1, 6),
        "{breadth} names under {domain} are in use here",
    ),
    Signal(
        "many_addresses",
        -1.0,
        pl.col("moves") & _confirmed,
        "the name has several addresses, as large services do",
    ),
    Signal(
        "popular",
        -4.0,
        # Bots share a server too, but seldom one with a name or on a common port.
        pl.when(_known_as.is_null() & pl.col("odd_port"))
        .then(log_ramp(pl.col("callers"), 6, 100))
        .otherwise(log_ramp(pl.col("callers"), 2, 20)),
        "{callers:,} hosts here use this server",
    ),
    Signal("public_resolver", -9.0, pl.col("public_resolver"), "it is a public resolver"),
    Signal(
        "address_echo",
        -2.0,
        pl.col("address_echo") & _confirmed,
        "{known_as} only tells a host its address",
    ),
)
