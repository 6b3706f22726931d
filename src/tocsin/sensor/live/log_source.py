"""Turns the lines of logs into batches, though a flow's name or answer lies in another line."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

from tocsin.errors import TocsinError
from tocsin.records.batch import Batch
from tocsin.records.events.dns import DNS
from tocsin.sensor.live.halves import Halves
from tocsin.sensor.live.source import Source
from tocsin.sources.format import Reading
from tocsin.sources.tabular.assembly import with_origins
from tocsin.sources.tabular.blocks import Block
from tocsin.sources.tabular.dns_exchanges import DnsExchanges
from tocsin.sources.tabular.layout import Layout, Records
from tocsin.sources.tabular.parser import Parser
from tocsin.sources.tabular.server_names import ServerNames
from tocsin.sources.tabular.times import check_zone
from tocsin.state.checkpoint import Tables

BLOCK_BYTES = 1 << 23
_MOST_NAMES = 1 << 18
_LONGEST_FLOW, _LONGEST_ANSWER = timedelta(days=1), timedelta(minutes=1)
_HALVES, _NAMES, _QUESTIONS = "logs/halves", "logs/names", "logs/questions"


class LogSource(Source):
    """What waits for a later line is held in plain tables, so that it can outlast a crash."""

    def __init__(self, reading: Reading, bookmark: Tables) -> None:
        check_zone(reading.timezone)
        self._reading = reading
        self._parsers: dict[Layout, Parser] = {}
        self._halves = Halves(bookmark.get(_HALVES))
        self._names = bookmark.get(_NAMES, pl.DataFrame())
        self._questions = bookmark.get(_QUESTIONS, pl.DataFrame())
        self._with_whole_flows: set[Layout] = set()

    def cut(self) -> tuple[list[Batch], list[Batch]]:
        return self._halves.release(), [*self._halves.preview(), self._unanswered()]

    def metrics(self) -> dict[str, float]:
        return {"evicted_flows_total": self._halves.released_early}

    def _waiting(self) -> Tables:
        return {_HALVES: self._halves.held(), _NAMES: self._names, _QUESTIONS: self._questions}

    def _give_up_waiting(self) -> list[Batch]:
        batches, self._questions = [*self._halves.drain(), self._unanswered()], pl.DataFrame()
        return batches

    def _unanswered(self) -> Batch:
        return (
            Batch(events={DNS: DNS.conform(self._questions)}) if self._questions.height else Batch()
        )

    def _parsed(self, layout: Layout, blocks: Iterable[Block]) -> list[Batch]:
        """The flows and events have an `origin`."""
        batches, tally = [], self._reading.tally
        parser = self._parsers.setdefault(layout, Parser(layout, self._reading))
        for block in blocks:
            tally.read["lines"] += block.lines
            try:
                batches += self._assembled(parser.parse(block), layout)
            except TocsinError as error:
                tally.skip("unreadable_line", block.lines, block.where(0))
                tally.warn(str(error))
        return batches

    def _assembled(self, records: Records, layout: Layout) -> list[Batch]:
        flows, events = records.flows, dict(records.events)
        if records.server_names is not None:
            names = records.server_names.select("link", "start", "server_name").drop_nulls()
            self._names = pl.concat([self._names, names], how="diagonal").tail(_MOST_NAMES)
        if records.dns_messages is not None and records.dns_messages.height:
            events[DNS] = self._answered(records.dns_messages)
        if flows is not None and flows.height:
            self._with_whole_flows.add(layout)
            flows = self._named(flows) if "link" in flows.columns and self._names.height else flows
        batches = [with_origins(flows, events)]
        if records.one_way is None:
            return batches
        if layout in self._with_whole_flows:  # Suricata can log each flow both ways.
            self._reading.tally.skip("repeated_flow", records.one_way.height)
            if len(self._parsers) == 1:  # Then all that are held are its own.
                self._halves = Halves(None)
            return batches
        return batches + self._halves.add(records.one_way)

    def _named(self, flows: pl.DataFrame) -> pl.DataFrame:
        names = ServerNames()
        names.add(self._names)
        too_old = flows.select(pl.col("start").min() - _LONGEST_FLOW).item()
        unclaimed = self._names.join(flows, on="link", how="anti", maintain_order="left")
        self._names = unclaimed.filter(pl.col("start") >= too_old)
        return names.attach(flows)

    def _answered(self, messages: pl.DataFrame) -> pl.DataFrame:
        exchanges = DnsExchanges()
        settled = exchanges.add(
            pl.concat([messages.clear(), self._questions, messages], how="diagonal")
        )
        waiting = exchanges.unanswered()
        assert waiting is not None
        is_late = pl.col("time") < messages.select(pl.col("time").median() - _LONGEST_ANSWER).item()
        self._questions = waiting.remove(is_late)
        return pl.concat([settled, waiting.filter(is_late)])
