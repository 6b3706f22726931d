"""Gives every finding a count of flows that can be listed, whatever its detector counted."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tocsin.features.contact_keys import MAX_FLOWS_KEYED, contact_key, pack_keys
from tocsin.features.contacts import CONTACTS
from tocsin.features.summary import Shard, Store
from tocsin.records.address import ADDRESS, to_number
from tocsin.records.finding import Finding
from tocsin.records.selector import among


def with_flows_counted(findings: Sequence[Finding], store: Store) -> list[Finding]:
    """A detector that reads messages counts those, and thousands of them may share one flow.

    Its `flows` become those of the accused that its selector picks, and its count the `packets`.
    """
    findings = [replace(it, flows=it.flows - it.arp_requests, arp_requests=0) for it in findings]
    untraced = {
        place: it
        for place, it in enumerate(findings)
        if not it.is_traced and 0 < it.flows <= MAX_FLOWS_KEYED and it.sources.complete
    }
    if not untraced:
        return list(findings)
    hosts = {host for it in untraced.values() for host in it.sources.addresses}
    sources = pl.Series([to_number(host) for host in hosts], dtype=ADDRESS)

    def selected(shard: Shard) -> pl.DataFrame:
        rows = shard.unmerged(CONTACTS).filter(pl.col("src_ip").is_in(sources.implode()))
        # A key stands for a whole contact, so the count may not depend on how it was split.
        by_host = CONTACTS.merge(rows.filter(pl.col("protocol") != "arp").collect())
        return pl.concat(
            by_host.lazy()
            .filter(_is_of(finding))
            .select(contact_key(), pl.col("flows").cast(pl.Int64), place=pl.lit(place, pl.Int64))
            for place, finding in untraced.items()
        ).collect()

    found = pl.concat(store.map(selected, only=sources))
    by_place = found.partition_by("place", as_dict=True)
    counted = list(findings)
    for place, finding in untraced.items():
        rows = by_place.get((place,), found.clear())
        flows = int(rows["flows"].sum())
        keys = pack_keys(rows["key"]) if flows <= MAX_FLOWS_KEYED else b""
        packets = finding.packets or (finding.flows if finding.selector.reads_dns else None)
        counted[place] = replace(finding, flows=flows, contacts=keys, packets=packets)
    return counted


def _is_of(finding: Finding) -> pl.Expr:
    return (
        among(["src_ip"], finding.sources.addresses)
        & finding.selector.contacts()
        & (pl.col("last") >= finding.start)
        & (pl.col("first") <= finding.end)
    )
