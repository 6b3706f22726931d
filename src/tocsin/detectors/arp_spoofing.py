"""ARP spoofing (cache poisoning): a MAC address that claims another host's IP address."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.scored import ScoredDetector, worst
from tocsin.features.home import is_group
from tocsin.features.messages import ARP_MESSAGES
from tocsin.features.site import Site
from tocsin.features.summary import DAY, Shard, Store, gather
from tocsin.records.address import literal, to_text
from tocsin.records.finding import Chart, Evidence, Finding, Hosts
from tocsin.records.selector import Selector
from tocsin.records.wording import counted, listed
from tocsin.verdict.scorecard import Scorecard, Signal, log_ramp, ramp
from tocsin.verdict.tuning import Option, Tuning

MIN_PUSHED = Option(
    "arp_spoofing.min_pushed",
    5,
    "Unsolicited claims in a day. Fewer may be replies whose requests the sensor missed.",
)

_MIN_REPLY_BURST = 10  # Replies to one host in a minute: more than any host requests.
_MIN_REQUEST_BURST = 4  # Requests to a live host in a minute. One answer should be enough.
_CONFLICT_MINUTES = 5  # A DHCP lease takes longer than this to pass to another MAC address.
_MAX_SEPARATE_MACS = 10  # More spoofing MACs in a day are one attacker who randomises them.

_MAC_DAY = ("sender_mac", "day")
_CLAIM = (*_MAC_DAY, "sender_ip")
_pushed = pl.col("pushed")
_address, _mac, _count = pl.col("sender_ip"), pl.col("sender_mac"), pl.col("count")
_target, _is_reply = pl.col("target_ip"), pl.col("is_reply")
_is_announcement = _address == _target

_only_announces, _addresses = pl.col("only_announces"), pl.col("addresses")
_persists = pl.max_horizontal(ramp(_pushed, 20, 30), ramp(pl.col("seconds"), 5, 10))

ARP_SPOOFING = Scorecard(
    "arp_spoofing",
    -2.5,
    (
        Signal(
            "unsolicited",
            3,
            lambda tuning: ramp(_pushed / tuning[MIN_PUSHED], 0, 1.2),
            "nobody asked for {pushed:,} of its claims to another address",
        ),
        Signal("keeps_on", 4, log_ramp(_pushed, 10, 2_560), "it keeps on, as a poisoner must"),
        Signal(
            "contested",
            2.5,
            pl.col("contested") & pl.col("src_ip").is_not_null() & ~_only_announces,
            "another card holds that address, and this one has its own",
        ),
        Signal(
            "defends",
            -7,
            _only_announces & (_addresses == 1),
            "it only announces its one address, as a victim does in defence",
        ),
        Signal(
            "failover",
            -4.5,
            (1 - _persists * ramp(_pushed, 5, 10)) * (_only_announces & (_addresses > 1)),
            "it only announced the address for a moment, as a standby does when it takes over",
        ),
    ),
)


class ArpSpoofing(ScoredDetector):
    name = "arp_spoofing"
    reads = (ARP_MESSAGES,)
    scorecard = ARP_SPOOFING

    def lacks(self, site: Site) -> str | None:
        return None if site.has_arp else "the input has no ARP messages"

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        """Each MAC's claims to each IP address by day, and whether another MAC claimed it too."""
        minute = pl.col("minute")
        claims = shard[ARP_MESSAGES].filter(~is_group(_address))
        to_one_host = _is_reply & ~_is_announcement & ~is_group(_target)
        rival_near = pl.any_horizontal(
            (
                (_mac.shift(step) != _mac)
                & ((minute.shift(step) - minute).abs() <= _CONFLICT_MINUTES)
            ).over(_address)
            for step in (-1, 1)
        )
        return (
            claims.sort("first", "sender_mac", "target_ip", "is_reply")
            .with_columns(contested=rival_near.fill_null(False))
            .group_by(_address, _mac, day=minute // DAY)
            .agg(
                pl.min("first"),
                pl.max("last", "contested"),
                asked=_count.filter(~_is_reply).sum(),
                insistent=(to_one_host & (_count >= _MIN_REPLY_BURST)).any(),
            )
        )

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        """One row for each MAC and day, with its `messages` and its real address as `src_ip`."""
        # After a failover or a move to another access point, the former holder falls silent.
        overlap = pl.col("last").min() > pl.col("first").max()
        claims = suspects.with_columns(
            addresses=pl.len().over(_MAC_DAY), shared=overlap.over(_address, "day")
        )
        doubtful = claims.filter(
            pl.col("contested") | pl.col("insistent") | (pl.col("addresses") > 1)
        )
        if doubtful.is_empty():
            return pl.DataFrame()
        forged = _with_own_address(_unsolicited_claims(store, doubtful, claims), claims)
        # An attacker may use a random MAC address for each message.
        is_crowd = _mac.n_unique().over("day", _address) > _MAX_SEPARATE_MACS
        return (
            forged.with_columns(forger=pl.when(~is_crowd).then(_mac), messages=pl.struct(pl.all()))
            .group_by("forger", "day")
            .agg(
                "messages",
                _pushed.sum(),
                pl.max("contested", "addresses"),
                src_ip=pl.min("own"),
                claimed=_address.unique().sort(),
                only_announces=_is_announcement.all(),
                seconds=(pl.max("last") - pl.min("first")).dt.total_seconds(),
            )
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"claims to be {listed([to_text(address) for address in row['claimed']])}"

    def concerns(self, host: int) -> pl.Expr:
        own, claimed = (pl.element().struct[it] == literal(host) for it in ("own", "sender_ip"))
        return pl.col("messages").list.eval(own | claimed).list.any()

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        forger = pl.col("forger")
        is_crowd = forger.n_unique().over("day") > _MAX_SEPARATE_MACS
        for rows in scored.with_columns(pl.when(~is_crowd).then(forger)).partition_by(
            "forger", "day"
        ):
            forged = rows.select("forger", "messages").explode("messages").unnest("messages")
            yield _finding(forged, worst(rows, "src_ip", "pushed", "seconds"), site.tuning)


def _unsolicited_claims(store: Store, doubtful: pl.DataFrame, claims: pl.DataFrame) -> pl.DataFrame:
    """The messages behind the suspect claims. `pushed` counts those that were unsolicited."""
    wanted = doubtful["sender_ip"].implode()
    messages = gather(
        store,
        lambda shard: shard[ARP_MESSAGES].filter(_address.is_in(wanted) | _target.is_in(wanted)),
    )
    is_request = ~_is_reply & ~_is_announcement
    made = messages.with_columns(day=pl.col("minute") // DAY).join(
        doubtful.drop("first", "last"), on=_CLAIM
    )
    unsolicited = _unsolicited_replies(made.filter(~is_request), messages.filter(is_request))
    return pl.concat([unsolicited, _poisoning_requests(made.filter(is_request), claims)])


def _unsolicited_replies(replies: pl.DataFrame, requests: pl.DataFrame) -> pl.DataFrame:
    """Replies without a request, and gratuitous ARP for an address that another MAC claims."""
    on = ["minute", "sender_ip", "target_ip"]
    asked = requests.select("minute", sender_ip="target_ip", target_ip="sender_ip", asks=_count)
    # A request at the end of one minute is answered in the next.
    earlier = asked.with_columns(pl.col("minute") + 1, pl.col("asks").clip(0, 1))
    return (
        replies.join(pl.concat([asked, earlier]).group_by(on).sum(), on=on, how="left")
        .with_columns(pushed=_count - pl.col("asks").fill_null(0))
        .filter(_pushed > 0, pl.col("contested") | ~_is_announcement)
        .drop("asks")
    )


def _poisoning_requests(requests: pl.DataFrame, claims: pl.DataFrame) -> pl.DataFrame:
    """Repeated requests to a live host. A request also updates its target's ARP cache.

    They count if the MAC has a second IP address, and either another MAC goes on using that
    address, or the MAC queries two hosts in each other's name.
    """
    mirrored = requests.select(*_MAC_DAY, sender_ip="target_ip", target_ip="sender_ip").unique()
    live = claims.select("day", target_ip="sender_ip")
    return (
        requests.filter(_count >= _MIN_REQUEST_BURST, pl.col("addresses") > 1)
        .join(live, on=["day", "target_ip"], how="semi")
        .join(mirrored.with_columns(mirrored=True), on=[*_CLAIM, "target_ip"], how="left")
        .filter((pl.col("contested") & pl.col("shared")) | pl.col("mirrored"))
        .drop("mirrored")
        .with_columns(pushed=_count)
    )


def _with_own_address(pushed: pl.DataFrame, claims: pl.DataFrame) -> pl.DataFrame:
    """Add each MAC's real address, `own`, where known, and drop its claims to that address."""
    # A MAC's real address is one that it never claims unsolicited, or sends uncontested requests
    # from.
    by_claim = pushed.group_by(_CLAIM).agg(_pushed.sum(), in_replies=_is_reply.all())
    asks_alone = (pl.col("asked") > 0) & ~pl.col("contested") & pl.col("in_replies")
    own = (
        claims.filter(pl.col("addresses") > 1)
        .join(by_claim, on=_CLAIM, how="left")
        .filter(_pushed.is_null() | asks_alone)
        .sort(_pushed.fill_null(0), -pl.col("asked"), "first", "sender_ip")
        .unique(_MAC_DAY, keep="first")
        .select(*_MAC_DAY, own="sender_ip")
    )
    return pushed.join(own, on=_MAC_DAY, how="left").filter(_address.ne_missing(pl.col("own")))


def _ranked_addresses(forged: pl.DataFrame, column: str) -> list[str]:
    weights = forged.drop_nulls(column).group_by(column).agg(_pushed.sum()).sort(-_pushed, column)
    return [to_text(address) for address in weights[column]]


def _forger(forged: pl.DataFrame, sources: Hosts) -> tuple[str, str]:
    """The subject of a finding, and the start of its summary."""
    card = forged["forger"][0]
    if card is None:
        return "many cards", counted(forged["sender_mac"].n_unique(), "network card")
    mac = card.to_bytes(6).hex(":")
    return mac, f"The network card {mac}" + (f" of {sources}" if sources.count else "")


def _finding(forged: pl.DataFrame, row: Mapping[str, Any], tuning: Tuning) -> Finding:
    start, end, pushed, contested, addresses = forged.select(
        pl.min("first"), pl.max("last"), _pushed.sum(), pl.max("contested", "addresses")
    ).row(0)
    sources, claimed = (
        Hosts.of(*_ranked_addresses(forged, "own")),
        _ranked_addresses(forged, "sender_ip"),
    )
    subject, forger = _forger(forged, sources)
    evidence = (
        Evidence("addresses that the card claims", addresses, usual=1),
        Evidence("another card claims the same", "yes" if contested else "not seen"),
    )
    by_minute = forged.group_by("minute").agg(_pushed.sum()).sort("minute").head(400)
    return Finding(
        kind="arp_spoofing",
        subject=subject,
        start=start,
        end=end,
        sources=sources,
        targets=Hosts.of(*dict.fromkeys(_ranked_addresses(forged, "target_ip") + claimed)),
        flows=0,
        summary=f"{forger} claimed to be {listed(claimed)} in {counted(pushed, 'ARP message')} "
        "that nobody asked for.",
        techniques=("T1557.002",),
        selector=Selector(sources=Hosts.of(*claimed).complete, protocols=("arp",)),
        chart=Chart(
            "Unsolicited claims in each minute",
            "time",
            "claims",
            tuple((60.0 * minute, count) for minute, count in by_minute.rows()),
            "bars",
            bar_width=60,
        ),
        **ARP_SPOOFING.verdict(row, tuning, *evidence),
    )
