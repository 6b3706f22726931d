"""The public captures and logs, held in memory so that they can be cut and mixed."""

import csv
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

import polars as pl

from tocsin.features.home import PRIVATE
from tocsin.features.labels import BENIGN, Labelling
from tocsin.features.site import survey
from tocsin.features.summary_store import LocalStore
from tocsin.learning.model import BASELINE, Model
from tocsin.learning.training import Training
from tocsin.records.address import literal, parse_networks, to_number
from tocsin.records.batch import Batch, concat_batches
from tocsin.records.finding import Severity
from tocsin.records.incident import Incident
from tocsin.runtime.baseline_learning import learn
from tocsin.runtime.tiers import assemble
from tocsin.runtime.training import TrafficTraining, train_on_traffic
from tocsin.sources.format import Reading
from tocsin.sources.reading import read_batches
from tocsin.triage.settings import Settings

BUDGET = 5
CAMPUS, CAMPUS_BOT = "ctu13-6", "147.32.84.165"
SETTINGS = Settings(home=(*PRIVATE, *parse_networks(["147.32.0.0/16"])))
# The labelled inputs. Those of one family come from one network, so are held out together.
FAMILIES = {
    "CTU-13": (CAMPUS,),
    "IoT-23": ("iot23-34-1", "iot23-44-1", "iot23-5-1"),
    "exposed hosts": ("exposed-host-008", "exposed-host-010"),
    "desktops": ("beacon-njrat-zeek", "benign-ubuntu-17h"),
}
# Long logs of small networks, each with the infected host that is left out of it, if any.
SMALL_SITES = {
    "benign-ubuntu-17h": None,
    "iot23-5-1": None,
    "beacon-2025-07-06-24h": "192.168.2.115",
}


@dataclass(frozen=True)
class Case:
    input: str
    kind: str
    source: str
    target: str
    least: str

    def names_hosts_of(self, incident: Incident) -> bool:
        sides = ((self.source, incident.sources), (self.target, incident.targets))
        return all(wanted in ("-", *hosts[:3]) for wanted, hosts in sides)

    def is_met_by(self, incident: Incident) -> bool:
        return (
            self.kind in ("none", incident.kind)
            and self.names_hosts_of(incident)
            and incident.level >= Severity[self.least.upper()]
        )


@dataclass(frozen=True)
class Corpus:
    folder: Path  # Holds cases/cases.tsv and tables/.
    _read: dict[str, Batch] = field(default_factory=dict)

    @property
    def cases(self) -> list[Case]:
        with (self.folder / "cases" / "cases.tsv").open(encoding="utf-8") as table:
            rows = list(csv.DictReader(table, delimiter="\t"))
        return [Case(*(row[name] for name in Case.__annotations__)) for row in rows]

    def path(self, name: str) -> Path:
        return self.folder / "cases" / name

    def __getitem__(self, name: str) -> Batch:
        if name not in self._read:
            self._read[name] = concat_batches(read_batches(self.path(name), Reading()))
        return self._read[name]

    def benign_site(self, name: str) -> Batch:
        infected = {CAMPUS: CAMPUS_BOT, **SMALL_SITES}[name]
        return without_host(self[name], infected) if infected else self[name]


def without_host(batch: Batch, host: str) -> Batch:
    spared = pl.all_horizontal(pl.col("src_ip", "dst_ip") != literal(to_number(host)))
    events = {t: rows.filter(spared) for t, rows in batch.events.items() if t.has_connection}
    return Batch(batch.flows.filter(spared), events)


def period(batch: Batch) -> tuple[datetime, datetime]:
    first, last = batch.flows.select(a=pl.min("start"), b=pl.max("start")).row(0)
    return first, last


def halves(batch: Batch) -> tuple[Batch, Batch]:
    first, last = period(batch)
    is_early = pl.col("^(start|time)$") < first + (last - first) / 2
    return batch.map(lambda it: it.filter(is_early)), batch.map(lambda it: it.filter(~is_early))


def labelled_benign(batch: Batch) -> Batch:
    return Batch(batch.flows.filter(Labelling("label").types(batch.flows) == BENIGN))


@contextmanager
def summarised(batch: Batch, model: Model | None = None) -> Iterator[LocalStore]:
    with LocalStore(assemble(SETTINGS, model, BUDGET).summaries) as store:
        store.add(batch)
        yield store


def baseline_of(batch: Batch) -> Model:
    """Learned without a look at the labels."""
    with summarised(batch) as store:
        baseline, _ = learn(store, survey(store, SETTINGS.home), SETTINGS)
    return Model.made_now({BASELINE: baseline})


def trained_on(
    batches: Iterable[Batch], method: str | None = None, sequences: bool = False
) -> Model:
    how = TrafficTraining(Training(method), SETTINGS, sequences=sequences)
    return Model.made_now(train_on_traffic(batches, how))


def others(corpus: Corpus, family: str | None) -> list[Batch]:
    return [corpus[name] for other, names in FAMILIES.items() if other != family for name in names]
