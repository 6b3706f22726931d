"""Data leaving in bulk: a lopsided upload to a place that few here use."""

from collections.abc import Iterator

import polars as pl

from tocsin.detectors.detector import NO_SIZES, NO_SUSPECTS, Detector, closest, is_host, strength
from tocsin.detectors.servers import (
    MOST_CALLERS,
    by_server,
    is_by_proxy,
    with_server_facts,
)
from tocsin.detectors.tracing import Trace, active_minutes, into_stories, trace
from tocsin.features.channels import SERVER, server
from tocsin.features.contacts import CONTACTS, of_hosts, totals
from tocsin.features.home import is_group
from tocsin.features.messages import QUERIES
from tocsin.features.outcomes import is_tcp
from tocsin.features.site import Site
from tocsin.features.summary import DAY, HOUR, Shard, Store, frequent
from tocsin.records.finding import Evidence, Finding, Severity
from tocsin.records.wording import lasting, service, volume

_LEAST_BYTES, _SURE_BYTES = 50e6, 500e6  # To one server in a day.
_UNNAMED_WEIGHT = 10  # Sent over TCP to an address that no name led to, a byte counts as this many.
_ADDRESSED_PORTS = (22, 443)  # People copy files to bare addresses, and apps resolve over HTTPS.
_LEAST_RATIO = 10  # Acknowledgements alone come to a thirtieth of what is sent.
_LARGEST_ACK = 100  # Bytes.
_GATEWAY_PEERS = 1_000  # In an hour. Such a host is a proxy or NAT gateway, and speaks for many.
_BUSY_SENDER = 3  # A host that uploads to more places is a server or shares files.

_sent, _received, _weight = pl.col("src_bytes"), pl.col("dst_bytes"), pl.col("weight")


class Exfiltration(Detector):
    name = "exfiltration"
    reads = (CONTACTS, QUERIES)

    def lacks(self, site: Site) -> str | None:
        return None if site.has_sizes else super().lacks(site) or NO_SIZES

    def explain(self, shard: Shard, site: Site, host: int) -> tuple[Evidence, ...]:
        label = "bytes of a lopsided upload to one host in a day"
        uploads = _uploads(shard.unmerged(CONTACTS).filter(is_host(host)), site)
        return closest(uploads, {label: (_sent, _LEAST_BYTES)})

    def screen(self, shard: Shard, site: Site) -> pl.LazyFrame:
        contacts, least = shard.unmerged(CONTACTS), _LEAST_BYTES / _UNNAMED_WEIGHT
        # A quick sieve: so lopsided an upload leaves at least four fifths of itself as a surplus.
        surplus = contacts.filter(_sent > _received).select("src_ip", surplus=_sent - _received)
        senders = frequent(surplus.collect(), ["src_ip"], "surplus", int(0.8 * least))["src_ip"]
        if senders.is_empty():
            return NO_SUSPECTS
        uploads = (
            _uploads(of_hosts(contacts, senders.unique()), site).filter(_sent >= least).collect()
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

    def judge(self, suspects: pl.DataFrame, site: Site, store: Store) -> Iterator[Finding]:
        if suspects.is_empty():
            return
        is_direct = pl.col("unnamed") & pl.col("opened") & ~pl.col("port").is_in(_ADDRESSED_PORTS)
        uploads = (
            with_server_facts(suspects, site, store)
            .with_columns(weight=_sent * pl.when(is_direct).then(_UNNAMED_WEIGHT).otherwise(1))
            .filter("outward", _weight >= _LEAST_BYTES, pl.col("callers") <= MOST_CALLERS)
        )
        stories = into_stories(uploads.drop("port"), ["src_ip"])
        by_story = stories.partition_by("story", as_dict=True)
        for story, traced in trace(store, by_server(stories)).items():
            yield _finding(traced, by_story[story,])


def _uploads(contacts: pl.LazyFrame, site: Site) -> pl.LazyFrame:
    """What each host at home sent in a day to each server outside, where little came back."""
    at_home = site.home.holds
    return (
        contacts.filter(pl.col("futile") == 0 if site.hears_replies else is_tcp)
        .filter(at_home("src_ip"), ~at_home("dst_ip") | is_by_proxy, ~is_group(pl.col("dst_ip")))
        .with_columns(server)
        .group_by("src_ip", *SERVER, day=pl.col("minute") // DAY)
        .agg(
            *totals("src_bytes", "dst_bytes", "src_packets"),
            *active_minutes(),
            pl.min("dst_ip", "port"),
            opened=(is_tcp & (pl.col("midstream") == 0)).all(),
        )
        # Where only one direction is seen, the acknowledgements of a download are all there is.
        .filter(_sent >= _LEAST_RATIO * _received, _sent > _LARGEST_ACK * pl.col("src_packets"))
    )


def _finding(traced: Trace, days: pl.DataFrame) -> Finding:
    largest = days.sort(-_weight, "dst_ip", "day").row(0, named=True)
    sent, received = traced.totals["src_bytes"], traced.totals["dst_bytes"]
    excused = (largest["peers"] or 0) >= _GATEWAY_PEERS or days["vendor"].all()
    sure = largest["weight"] >= _SURE_BYTES and days.n_unique(SERVER) <= _BUSY_SENDER
    port = service(traced.ports[0]["protocol"], traced.ports[0]["port"])
    return traced.finding(
        kind="exfiltration",
        subject=f"{traced.sources} upload",
        severity=Severity.MEDIUM if sure and not excused else Severity.LOW,
        strength=strength(sent, _LEAST_BYTES),
        summary=f"{traced.sources} uploaded {volume(sent)} to {traced.targets} on {port} in "
        f"{lasting(traced.seconds)}, and got back {volume(received)}.",
        evidence=(
            Evidence("sent for each byte received", sent // max(received, 1), usual="under 1"),
            Evidence("hosts here that call it", largest["callers"]),
            Evidence("its name", largest["known_as"] or "none seen"),
        ),
        techniques=("T1048",),
        chart=traced.timeline("src_bytes", "bytes of the uploads begun"),
    )
