"""The labelled cases, and the ways in which a source can show less of them."""

import csv
from dataclasses import dataclass
from ipaddress import ip_network
from pathlib import Path

import polars as pl

from tocsin.records.address import within
from tocsin.records.batch import Batch, concat_batches
from tocsin.records.events.dns import DNS
from tocsin.records.events.host_name import HOST_NAME
from tocsin.records.selector import under
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches

_FROM_PAYLOADS = (
    r"^(server_name|service|service_seen|payload_\d|(src|dst)_(entropy|printable)|burst.*)$"
)


@dataclass(frozen=True)
class Case:
    name: str
    path: Path | None
    kind: str  # "malware", "benign", ...
    family: str = ""
    source: str = ""
    part: str = "fit"
    bad_hosts: tuple[str, ...] = ()
    remotes: tuple[str, ...] = ()  # Addresses, networks or domains.
    host_days: float = 0
    built: Batch | None = None

    def read(self):
        return self.built or concat_batches(read_batches([self.path], Reading(threads=1)))

    def is_bad_host(self):
        return within(pl.col("src_ip"), map(ip_network, self.bad_hosts))


def cases(data, parts):
    with (data / "corpus" / "corpus.tsv").open(encoding="utf-8") as table:
        return [
            Case(
                row["case"],
                data / "corpus" / row["case"],
                row["class"],
                row["family"],
                row["source"],
                row["part"],
                tuple(row["bad_hosts"].split()),
                tuple(row["remote"].split()),
                float(row["host_days"] or 0),
            )
            for row in csv.DictReader(table, delimiter="\t")
            if row["part"] in parts
        ]


def earlier_cases(data):
    """The beacons and the benign traffic of `cases.tsv`. They are fitted on, and not counted.

    They hold the one large network. Its hosts but the bot are unlabelled, and taken as benign.
    """
    with (data / "cases" / "cases.tsv").open(encoding="utf-8") as table:
        rows = list(csv.DictReader(table, delimiter="\t"))
    return [
        Case(
            row["input"],
            data / "cases" / row["input"],
            "benign" if row["kind"] == "none" else "malware",
            part="earlier",
            bad_hosts=() if row["kind"] == "none" else (row["source"],),
            remotes=() if row["kind"] == "none" or row["target"] == "-" else (row["target"],),
        )
        for row in rows
        if row["kind"] in ("none", "beacon")
    ]


def is_remote(remote):
    """Of channels."""
    try:
        network = [ip_network(remote)]
    except ValueError:
        return under(pl.col("known_as"), [remote]).fill_null(False)
    return within(pl.col("dst_ip"), network) | within(pl.col("other_ip"), network)


def flows_only(batch):
    unread = batch.flows.select(pl.col(_FROM_PAYLOADS)).clear(batch.flows.height)
    return Batch(batch.flows.with_columns(unread))


def flows_and_dns(batch):
    return flows_only(batch).with_events({it: batch[it] for it in (DNS, HOST_NAME)})


VIEWS = {"everything": lambda batch: batch, "flows and DNS": flows_and_dns, "flows": flows_only}
