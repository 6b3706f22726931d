"""All the benign cases side by side in time, as one site, with one infection at a time."""

from dataclasses import replace
from datetime import UTC, datetime

import polars as pl

from benchmarks.verdict.measuring import OTHERS
from tocsin.detectors.channels.detector import ChannelDetector
from tocsin.features.home import is_ipv4
from tocsin.features.site import SITE_SUMMARIES, survey
from tocsin.features.summary_store import LocalStore, summarise_batches
from tocsin.records.address import ADDRESS, IPV4_BASE, literal, parse_networks, to_number, to_text
from tocsin.records.batch import concat_batches
from tocsin.records.flow import TIME
from tocsin.runtime.pipeline import Pipeline, find
from tocsin.triage.risk import risks
from tocsin.triage.settings import Settings
from tocsin.verdict.tuning import Tuning

START = datetime(2025, 3, 3, 8, tzinfo=UTC)
HOME = parse_networks(["10.0.0.0/8", "fd00::/8"])
INFECTED = 255  # The second byte of an infection's addresses.


def renumbered(address, number):
    ipv4 = literal(IPV4_BASE + (10 << 24) + (number << 16)) + (address & literal(0xFFFF))
    ipv6 = literal((0xFD00 << 112) + (number << 64)) + (address & literal(2**64 - 1))
    return pl.when(is_ipv4(address)).then(ipv4).otherwise(ipv6)


def moved(batch, number):
    """A case in a subnet of its own, from the site's first moment."""
    with summarise_batches(SITE_SUMMARIES, [batch], 1) as store:
        site = survey(store)

    def move(frame):
        addresses = [name for name, dtype in frame.schema.items() if dtype == ADDRESS]
        return frame.with_columns(
            pl.col(TIME) + (START - (site.start or START)),
            *(
                pl.when(site.home.holds(it))
                .then(renumbered(pl.col(it), number))
                .otherwise(it)
                .alias(it)
                for it in addresses
            ),
        )

    return batch.map(move)


def one_site(batches):
    return concat_batches(moved(batch, number) for number, batch in enumerate(batches))


def bad_hosts(case):
    addresses = pl.Series(list(map(to_number, case.bad_hosts)), dtype=ADDRESS)
    return set(map(to_text, pl.select(renumbered(pl.lit(addresses), INFECTED)).to_series()))


class Site:
    """The other detectors judge each host alone, so they run on the site and on a case apart."""

    def __init__(self, batch):
        self.hosts = batch.flows.filter(pl.col("src_ip") // 2**24 == IPV4_BASE // 2**24 + 10)[
            "src_ip"
        ].n_unique()
        self._pipeline = Pipeline([ChannelDetector()], Settings(home=HOME), threads=1)
        self._tables = {it: it.merge(it.rows(batch).collect()) for it in self._pipeline.summaries}
        self._others = self._other_findings(batch)

    def incidents(self, weights, infection=None):
        pipeline = replace(self._pipeline, settings=Settings(home=HOME, tuning=Tuning(weights)))
        findings = list(self._others)
        with LocalStore(pipeline.summaries) as store:
            for summary, rows in self._tables.items():
                store.add_rows(summary, rows)
            if infection:
                store.add(infection := moved(infection, INFECTED))
                findings += self._other_findings(infection)
            site = survey(store, HOME, pipeline.settings.tuning)
            findings += find(pipeline.detectors, site, store)[0]
            return pipeline.triage(findings, site, store, {})

    def rank(self, case, batch, weights):
        """The place of the infected host among the riskiest, from 1. Ties count against it."""
        risk = risks(self.incidents(weights, batch))
        own = max(risk.get(host, 0) for host in bad_hosts(case))
        others = (value for host, value in risk.items() if host not in bad_hosts(case))
        return 1 + sum(value >= own for value in others) if own else self.hosts

    @staticmethod
    def _other_findings(batch):
        with summarise_batches(OTHERS.summaries, [batch], 1) as store:
            return find(OTHERS.detectors, survey(store, HOME), store)[0]
