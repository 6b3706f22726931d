"""`--since`, `--until` and `--host`: the part of the traffic that a user asks for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from ipaddress import ip_network
from typing import Self
from zoneinfo import ZoneInfo

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records import flow
from tocsin.records.address import Prefix, listed_networks, within
from tocsin.records.batch import Batch
from tocsin.records.detection import Detection
from tocsin.records.incident import Incident
from tocsin.records.tally import Tally
from tocsin.sources.format import Reading
from tocsin.sources.tabular.times import check_zone


@dataclass(frozen=True)
class TrafficFilter:
    since: datetime | None = None
    until: datetime | None = None
    hosts: tuple[Prefix, ...] = ()

    @classmethod
    def of(cls, reading: Reading) -> Self:
        since = parse_moment(reading.since, reading.timezone)
        until = parse_moment(reading.until, reading.timezone)
        if since and until and since >= until:
            raise TocsinError(
                f"--since ({reading.since}) must be before --until ({reading.until})."
            )
        return cls(since, until, listed_networks(reading.host))

    def __bool__(self) -> bool:
        return bool(self.since or self.until or self.hosts)

    def apply(self, batches: Iterator[Batch], tally: Tally) -> Iterator[Batch]:
        return self.narrowed(self.insisting(batches), tally) if self else batches

    def keeps(self, start: pl.Expr, end: pl.Expr, *addresses: str) -> pl.Expr:
        """True for the rows that overlap the period and involve one of the hosts."""
        terms = [pl.lit(True)]
        if self.since:
            terms.append(end >= self.since)
        if self.until:
            terms.append(start < self.until)
        if self.hosts:
            terms.append(pl.any_horizontal(within(pl.col(a), self.hosts) for a in addresses))
        return pl.all_horizontal(terms)

    def incidents(self, detection: Detection) -> list[Incident]:
        """The incidents that match, also by a host beyond the 100 that an incident lists."""
        naming = {
            story.incident.id
            for story in detection.stories
            for side in (story.sources, story.targets)
            if side.whole and any(map(side.has_any_in, self.hosts))
        }
        anyone = replace(self, hosts=())
        return [it for it in detection if (anyone if it.id in naming else self).concerns(it)]

    def concerns(self, incident: Incident) -> bool:
        """Where its list of hosts was cut, an incident's selector gives the range of them all."""
        if (self.since and incident.end < self.since) or (
            self.until and incident.start >= self.until
        ):
            return False
        selector = incident.selector
        named = [*incident.sources, *incident.targets, *selector.sources, *selector.targets]
        return not self.hosts or any(
            host.overlaps(network) for network in map(ip_network, named) for host in self.hosts
        )

    def matches(self, batch: Batch) -> bool:
        part = self._part(batch)
        return bool(part.flows.height or part.traffic)

    def _part(self, batch: Batch) -> Batch:
        """Filter a batch. Host names are kept, whenever they were given."""
        start, time = pl.col("start"), pl.col("time")
        flows = batch.flows.filter(self.keeps(start, flow.end, "src_ip", "dst_ip"))
        events = {
            type: rows.filter(self.keeps(time, time, *type.hosts))
            for type, rows in batch.traffic.items()
        }
        return Batch(flows, {**batch.events, **events})

    def narrowed(self, batches: Iterable[Batch], tally: Tally) -> Iterator[Batch]:
        for batch in batches:
            part = self._part(batch)
            tally.skip("flow_not_asked_for", batch.flows.height - part.flows.height)
            yield part

    def insisting(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Pass every batch on, and fail at the end if none matched the filter."""
        found = not self
        for batch in batches:
            found = found or self.matches(batch)
            yield batch
        if not found:
            bounds = {"since": self.since, "until": self.until}
            asked = [f"{word} {at:%Y-%m-%d %H:%M:%S} UTC" for word, at in bounds.items() if at]
            hosts = f"of {', '.join(map(str, self.hosts))} " if self.hosts else ""
            raise TocsinError(f"The input has no traffic {hosts}{' '.join(asked)}".rstrip() + ".")


def parse_moment(time: datetime | str | None, zone: str = "UTC") -> datetime | None:
    if time is None:
        return None
    text = str(time).strip().upper()
    if re.fullmatch(r"\d{9,10}(\.\d+)?", text):
        return datetime.fromtimestamp(float(text), UTC)
    check_zone(zone)
    try:
        moment = datetime.fromisoformat(text.replace(" UTC", "Z"))
        local = UTC if zone == "UTC" else ZoneInfo(zone)
        return moment.replace(tzinfo=moment.tzinfo or local).astimezone(UTC)
    except (ValueError, OverflowError):
        raise TocsinError(
            f'"{time}" is not a time. Write it like 2025-03-04, "2025-03-04 09:30" or '
            "2025-03-04T09:30:00+01:00."
        ) from None
