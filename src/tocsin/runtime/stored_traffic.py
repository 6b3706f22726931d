"""A state directory's flows and verdicts, as rows to learn from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from io import StringIO

import numpy as np
import polars as pl

from tocsin.adaptation.policy import LabelledRows, RowUse
from tocsin.features.flow_view import IDENTITY, ORDER, FlowView
from tocsin.features.home import BLOCKS, Home, find_home
from tocsin.features.labels import ATTACK, BENIGN, Labelling
from tocsin.features.summary import HOUR
from tocsin.features.summary_store import LocalStore
from tocsin.learning.classifier import Classifier
from tocsin.learning.flow_model import VIEWS
from tocsin.records.address import Prefix
from tocsin.records.address_text import format_addresses, parse_addresses
from tocsin.records.batch import Batch
from tocsin.records.flow import FLOW
from tocsin.records.incident import Incident
from tocsin.records.selector import Selector
from tocsin.state.directory import State
from tocsin.state.incidents import Entry, Filter
from tocsin.state.verdicts import Verdict

_PERIOD = timedelta(days=1)  # Of the flows that count as recent.
_MAX_READ = 5_000_000  # Stored flows,
_MAX_FLOWS = 300_000  # and those of them that are kept.
_MAX_FLOWS_PER_HOST = 300
_MAX_UNFLAGGED = 20_000
_MAX_FLOWS_PER_INCIDENT = 200  # For each protocol.
_MAX_VERDICTS = 500  # True ones, and as many false ones.
_HALF_LIFE_SECONDS = 14 * 86_400  # Of a verdict's weight.
_HELD_OUT_EVERY = 3

hour = pl.col("minute") // HOUR
# The same hours of a host are held out each time, so no earlier model was fitted on them.
is_held_out = pl.struct("src_ip", hour).hash() % _HELD_OUT_EVERY == 0


def home_of(flows: pl.DataFrame, given: Sequence[Prefix]) -> Home:
    with LocalStore([BLOCKS]) as store:
        store.add(Batch(flows))
        return find_home(store, given)


def with_features(flows: pl.DataFrame, view: FlowView, home: Home) -> pl.DataFrame:
    """In time order, with each flow's `label` and `server_name`."""
    rows = view.summary.rows(Batch(flows)).collect().hstack(flows["label", "server_name"])
    return view.add_features(rows, home).sort(ORDER)


def stratified_sample(
    rows: pl.DataFrame, limit: int = _MAX_FLOWS_PER_HOST, by: str = "src_ip"
) -> pl.DataFrame:
    """A sample of at most `limit` rows for each value of `by`, in their order."""
    return rows.filter(pl.struct(IDENTITY).hash().rank("ordinal").over(by) <= limit)


def belongs(incident: Incident) -> pl.Expr:
    """True for the rows of an incident's traffic, to the minute."""
    return pl.col("minute").is_between(*_minutes(incident)) & incident.selector.flows()


def suspect_incidents(state: State, since: datetime | None) -> list[Entry]:
    """Incidents that nobody has marked false or allowed."""
    return [it for it in state.incidents.each(Filter(since=since)) if it.verdict is not False]


@dataclass(frozen=True)
class StoredTraffic:
    state: State
    view_name: str
    given_home: Sequence[Prefix]

    @property
    def view(self) -> FlowView:
        return VIEWS[self.view_name]

    @cached_property
    def recent(self) -> pl.DataFrame:
        """Flows of the last day, with their features."""
        return with_features(self._flows, self.view, self._home)

    @cached_property
    def attributed(self) -> pl.DataFrame:
        """The recent flows, each with the worst suspect `incident` that it is part of, if any."""
        rows = self.recent
        entries = suspect_incidents(self.state, rows.select(pl.min("start")).item())
        minutes, rank = rows["minute"].to_numpy(), np.full(rows.height, len(entries))
        for number, entry in reversed(list(enumerate(entries))):
            # The rows are in order of time, so only those of its minutes need be tested.
            first, last = _minutes(entry)
            start, stop = np.searchsorted(minutes, [first, last + 1])
            if start < stop:
                own = rows[start:stop].with_columns(own=entry.selector.flows())["own"]
                rank[start:stop][own.to_numpy()] = number
        ids = pl.Series([*(entry.id for entry in entries), None], dtype=pl.String)
        return rows.with_columns(incident=ids.gather(rank))

    @property
    def unflagged(self) -> pl.DataFrame:
        return self.attributed.filter(pl.col("incident").is_null())

    def labelled_rows(self, champion: Classifier | None) -> LabelledRows:
        """Flows with a verdict, and a sample of those in no incident, which are taken as benign."""
        usual = stratified_sample(self.unflagged)
        usual = usual.sample(min(usual.height, _MAX_UNFLAGGED), seed=0)
        if champion:  # Its own alarms may calibrate the next model, but never teach it.
            usual = usual.filter(is_held_out | (champion.score(usual)["verdict"] == BENIGN))
        usual = usual.select(
            *self.view.meanings,
            type=pl.lit(BENIGN),
            case=pl.lit(BENIGN),
            age=0.0,
            use=pl.when(is_held_out).then(RowUse.CALIBRATE).otherwise(RowUse.LEARN),
        )
        rows = pl.concat([usual, *self.reviewed_flows()], how="vertical_relaxed")
        return LabelledRows(rows.select(*self.view.meanings), rows["type", "case", "age", "use"])

    def reviewed_flows(self) -> Iterable[pl.DataFrame]:
        """For each verdict, oldest first, the flows that it is about."""
        standing = self.state.verdicts.standing()
        # The latest of each sort, so that no run of false alarms pushes the attacks out.
        sorts = ([it for it in standing if it.is_attack == truth] for truth in (True, False))
        kept = (it for sort in sorts for it in sort[-_MAX_VERDICTS:])
        verdicts = sorted(kept, key=lambda it: it.number)
        for verdict in verdicts:
            tests = pl.int_range(pl.len()) % _HELD_OUT_EVERY == 1
            yield self._examples(verdict.incident).with_columns(
                type=pl.repeat(_type_of(verdict), pl.len()),
                case=pl.repeat(verdict.incident, pl.len()),
                age=pl.repeat((verdicts[-1].made - verdict.made) / _HALF_LIFE_SECONDS, pl.len()),
                use=pl.when(tests).then(RowUse.TEST).otherwise(RowUse.LEARN),
            )

    @cached_property
    def _flows(self) -> pl.DataFrame:
        """The last day's flows. A busy network is sampled by host, as features need whole hours."""
        segments = self.state.flows.segments()
        # One odd timestamp must not move the period, so it ends where the last one stored does.
        latest = max(segments, key=lambda it: it.stored, default=None)
        since = datetime.fromtimestamp(latest.first, UTC) - _PERIOD if latest else None
        total = min(sum(it.flows for it in self.state.flows.segments(since)), _MAX_READ)
        every = 2 * total // _MAX_FLOWS + 1 if self.view.summary.shard_by == "src_ip" else 1
        accused = [it.sources[0] for it in suspect_incidents(self.state, since) if it.sources]
        is_accused = pl.col("src_ip").is_in(
            parse_addresses(pl.Series(accused, dtype=pl.String)).implode()
        )
        flows, read = FLOW.empty(), 0
        for frame in self.state.flows.frames(since):
            flows = flows.vstack(frame.filter((pl.col("src_ip").hash() % every == 0) | is_accused))
            read += frame.height
            if flows.height >= _MAX_FLOWS or read >= _MAX_READ:
                break
        return flows

    @cached_property
    def _home(self) -> Home:
        return home_of(self._flows, self.given_home)

    def _examples(self, incident: str) -> pl.DataFrame:
        """An incident's feature rows. They are cached, since a verdict outlives its flows."""
        entry, name = self.state.incidents[incident], f"{self.view_name} examples of {incident}"
        schema = self.recent.select(*self.view.meanings).schema
        schema = pl.Schema(
            {n: pl.Float64 if t.is_numeric() else pl.String for n, t in schema.items()}
        )
        noted = self.state.notes.get(name)
        if noted is None or noted["flows"] != entry.flows:
            rows = self._flows_of(entry).select(*schema).cast(schema)
            if rows.height or noted is None:
                noted = {"flows": entry.flows, "rows": rows.write_csv()}
                self.state.notes.put(name, noted)
        return pl.read_csv(StringIO(noted["rows"]), schema=schema)

    def _flows_of(self, incident: Incident) -> pl.DataFrame:
        """An incident's flows, with features computed from all its sources did in those hours."""
        own = self.state.flows.of_incident(incident, _MAX_FLOWS)
        own = stratified_sample(own, _MAX_FLOWS_PER_INCIDENT, by="protocol")
        if own.is_empty():
            return self.recent.clear()
        hosts = Selector(sources=tuple(format_addresses(own["src_ip"].unique())))
        hours = pl.col("start").dt.truncate("1h")
        since, until = own.select(a=hours.min(), b=hours.max() + timedelta(hours=1)).row(0)
        around = self.state.flows.find(hosts, since, until, limit=_MAX_FLOWS)
        rows = with_features(around, self.view, self._home)
        return rows.join(own, IDENTITY, "semi", nulls_equal=True, maintain_order="left")


def _minutes(incident: Incident) -> tuple[int, int]:
    return int(incident.start.timestamp()) // 60, int(incident.end.timestamp()) // 60


def _type_of(verdict: Verdict) -> str:
    """A label is read as it would be in a table, but cannot overrule the verdict."""
    named = Labelling("label").types(pl.DataFrame({"label": [verdict.label]})).item()
    return BENIGN if not verdict.is_attack else ATTACK if named in (None, BENIGN) else str(named)
