"""Data leaving in bulk: a lopsided upload to a place that few here use."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS
from tocsin.detectors.scored import ScoredDetector, worst
from tocsin.detectors.server_context import (
    SERVER,
    by_server,
    is_address_literal,
    is_by_proxy,
    server,
    with_server_facts,
)
from tocsin.detectors.timelines import spread_timeline
from tocsin.detectors.tracing import Trace, active_minutes, into_stories, trace
from tocsin.features.contacts import CONTACTS, of_hosts, totals
from tocsin.features.grouping import frequent
from tocsin.features.home import is_group
from tocsin.features.messages import QUERIES
from tocsin.features.outcomes import is_tcp, is_udp
from tocsin.features.site import Site
from tocsin.features.summary import DAY, HOUR, Shard, Store
from tocsin.records.address import to_text
from tocsin.records.finding import Evidence, Finding
from tocsin.records.wording import duration_text, service, volume
from tocsin.verdict.scorecard import Scorecard, Signal, log_ramp, ramp, reaching
from tocsin.verdict.tuning import Option, Tuning

MIN_BYTES = Option(
    "exfiltration.min_bytes", 50_000_000, "Bytes sent to one outside server in a day."
)
MIN_UNNAMED_BYTES = Option(
    "exfiltration.min_unnamed_bytes",
    5_000_000,
    "Bytes sent over TCP in a day to an address with no name.",
)
# Acknowledgements alone come to a thirtieth of what is sent.
MIN_RATIO = Option("exfiltration.min_ratio", 10, "Bytes sent for each that comes back.")

_MAX_ACK = 100  # Bytes.
_sent, _received, _is_direct = pl.col("src_bytes"), pl.col("dst_bytes"), pl.col("is_direct")


def _multiple(tuning: Tuning) -> pl.Expr:
    return _sent / pl.when(_is_direct).then(tuning[MIN_UNNAMED_BYTES]).otherwise(tuning[MIN_BYTES])


EXFILTRATION = Scorecard(
    "exfiltration",
    -10,
    (
        Signal(
            "upload",
            9,
            lambda tuning: reaching(_multiple(tuning)),
            "sent {megabytes:,.1f} MB in a day, and got little back",
        ),
        Signal(
            "large",
            6,
            lambda tuning: log_ramp(_sent / tuning[MIN_BYTES], 2.5, 10_240),
            "more than mail and photographs take",
        ),
        Signal(
            "no_name",
            1.25,
            lambda tuning: ramp(_sent / tuning[MIN_BYTES], 0.2, 1.2) * _is_direct,
            "no look-up led to the server",
        ),
        Signal("shared", -4.5, ramp(pl.col("callers"), 2, 5), "{callers:,} hosts here use it"),
        Signal("vendor", -2.5, pl.col("vendor"), "it is a known vendor's"),
        Signal(
            "gateway",
            -3,
            log_ramp(pl.col("peers"), 500, 1_000),
            "the sender talks to {peers:,} hosts in an hour, as a proxy or NAT gateway does",
        ),
        Signal(
            "busy_sender",
            -2,
            ramp(pl.col("receivers"), 3, 5),
            "it uploads to {receivers:,} places, as a server or a file sharer does",
        ),
        Signal(
            "media",
            -1.5,
            (pl.col("is_udp") & (pl.col("port") != 443) & (pl.col("seconds") >= 60))
            * ramp(8 * _sent / pl.col("seconds"), 12e6, 6e6),
            "it is UDP at the pace of video",
        ),
        Signal(
            "call_relay",
            -1.5,
            lambda tuning: pl.col("is_udp") & pl.col("port").is_in(tuning.known("call_ports")),
            "video calls use this port, and a presenter sends far more than comes back",
        ),
    ),
)


class Exfiltration(ScoredDetector):
    name = "exfiltration"
    reads = (CONTACTS, QUERIES)
    scorecard = EXFILTRATION

    def lacks(self, site: Site) -> str | None:
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        contacts, tuning = shard.unmerged(CONTACTS), site.tuning
        cut = min(map(tuning.first_cut, (MIN_BYTES, MIN_UNNAMED_BYTES)))
        # A quick sieve: a lopsided upload leaves most of itself as a surplus.
        min_surplus = int(cut * (1 - 1 / tuning[MIN_RATIO]))
        surplus = contacts.filter(_sent > _received).select("src_ip", surplus=_sent - _received)
        senders = frequent(surplus.collect(), ["src_ip"], "surplus", min_surplus)["src_ip"]
        if senders.is_empty():
            return NO_SUSPECTS
        uploads = (
            _uploads(of_hosts(contacts, senders.unique()), site).filter(_sent >= cut).collect()
        )
        peers = (
            of_hosts(contacts, uploads["src_ip"])
            .filter(pl.col("dialogues") > 0)
            .group_by("src_ip", hour=pl.col("minute") // HOUR)
            .agg(peers=pl.col("dst_ip").n_unique())
            .group_by("src_ip")
            .agg(pl.max("peers"))
        )
        return uploads.lazy().join(peers, on="src_ip", how="left")

    def measure(self, suspects: pl.DataFrame, site: Site, store: Store) -> pl.DataFrame:
        by_address = pl.col("port").is_in(site.tuning.known("bare_address_ports"))
        is_literal = is_address_literal.fill_null(False)
        is_unnamed = (pl.col("known_as").is_null() & pl.col("resolves")) | is_literal
        is_large = _multiple(site.tuning) >= 1
        return (
            with_server_facts(suspects, site, store)
            .filter(~site.home.holds("dst_ip") | pl.col("is_public") | is_literal)
            .with_columns(
                is_direct=is_unnamed & pl.col("opened") & ~by_address,
                vendor=pl.col("vendor") & (pl.col("confirmed") | ~pl.col("resolves")),
            )
            .with_columns(
                receivers=pl.struct(SERVER).filter(is_large).n_unique().over("src_ip"),
                megabytes=_sent / 1e6,
            )
        )

    def describe(self, row: Mapping[str, Any]) -> str:
        return f"uploads to {row['known_as'] or to_text(row['dst_ip'])}"

    def report(self, scored: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        stories = into_stories(scored.drop("port"), ["src_ip"])
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace(store, by_server(stories)).items():
            yield _finding(traced, worst(by_story[story,], "dst_ip", "day", "name"), site.tuning)


def _uploads(contacts: pl.LazyFrame, site: Site) -> pl.LazyFrame:
    """What each host at home sent in a day to each server outside, where little came back."""
    at_home = site.home.holds
    return (
        contacts.filter(pl.col("no_exchange") == 0 if site.hears_replies else is_tcp)
        .filter(
            at_home("src_ip"), ~at_home("dst_ip") | is_by_proxy(site), ~is_group(pl.col("dst_ip"))
        )
        .with_columns(server)
        .group_by("src_ip", *SERVER, day=pl.col("minute") // DAY)
        .agg(
            *totals("src_bytes", "dst_bytes", "src_packets"),
            *active_minutes(),
            pl.min("dst_ip", "port"),
            other_ip=pl.max("dst_ip"),
            opened=(is_tcp & (pl.col("midstream") == 0)).all(),
            is_udp=is_udp.all(),
            seconds=(pl.max("last") - pl.min("first")).dt.total_seconds(),
        )
        .filter(_sent >= site.tuning[MIN_RATIO] * _received)
        # Where only one direction is seen, the acknowledgements of a download are all there is.
        .filter(_sent > _MAX_ACK * pl.col("src_packets"))
    )


def _finding(traced: Trace, row: Mapping[str, Any], tuning: Tuning) -> Finding:
    sent, received = traced.totals["src_bytes"], traced.totals["dst_bytes"]
    port = service(traced.ports[0]["protocol"], traced.ports[0]["port"])
    facts = (
        Evidence("sent for each byte received", sent // max(received, 1), usual="under 1"),
        Evidence("hosts here that call it", row["callers"]),
        Evidence("its name", row["known_as"] or "none seen"),
    )
    return traced.finding(
        kind="exfiltration",
        subject=f"{traced.sources} upload",
        summary=f"{traced.sources} uploaded {volume(sent)} to {traced.targets} on {port} in "
        f"{duration_text(traced.seconds)}, and got back {volume(received)}.",
        techniques=("T1048",),
        chart=spread_timeline(traced, "src_bytes", "bytes sent"),
        **EXFILTRATION.verdict(row, tuning, *facts),
    )
