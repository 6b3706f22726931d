"""A trained model: its named parts, and their provenance."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import polars as pl

from tocsin import __version__
from tocsin.errors import TocsinError
from tocsin.features import columns
from tocsin.features.columns import key
from tocsin.features.flow_features import flow_features, in_order
from tocsin.features.flow_view import IDENTITY, FlowView
from tocsin.features.kdd_flows import KDD
from tocsin.features.user_data import Data, Names, reading_by
from tocsin.learning import archive
from tocsin.learning.baseline import Baseline
from tocsin.learning.classifier import Classifier
from tocsin.learning.flow_model import FlowModel, meaning_of
from tocsin.records.address import listed_networks
from tocsin.records.address_text import format_addresses
from tocsin.sources.format import Reading
from tocsin.stored import Stored, require

CLASSIFIER, FLOWS, BASELINE = "classifier", "flows", "baseline"
VERDICT = ("verdict", "score", "p_value", "category")

Part = TypeVar("Part", bound=Stored)


class Scored(NamedTuple):
    rows: pl.DataFrame  # Their columns that may hold labels.
    verdicts: pl.DataFrame
    is_traffic: bool


@dataclass(frozen=True)
class Model(Stored, kind="model"):
    """What `tocsin.train` returns and `tocsin.load` opens: a classifier, a baseline, or both."""

    parts: dict[str, Stored] = field(repr=False)
    provenance: dict[str, str]

    def __post_init__(self) -> None:
        if self.flows:
            require(self._part(CLASSIFIER, Classifier), "its classifier is missing")
            features = self.classifier.encoding.features
            known = all(meaning_of(feature.name, self.flows.view) for feature in features)
            require(known and self.flows.benign.shape[1] == len(features), "features do not fit")

    @classmethod
    def made_now(cls, parts: dict[str, Stored], **provenance: str) -> "Model":
        created = datetime.now(UTC).isoformat(timespec="seconds")
        return cls(parts, {"tocsin": __version__, "created": created, **provenance})

    @property
    def classifier(self) -> Classifier:
        if part := self._part(CLASSIFIER, Classifier):
            return part
        raise TocsinError("This model cannot score rows. Use it with `tocsin detect --model`.")

    @property
    def flows(self) -> FlowModel | None:
        """The part that lets the classifier run on traffic, if it has one."""
        return self._part(FLOWS, FlowModel)

    @property
    def baseline(self) -> Baseline | None:
        return self._part(BASELINE, Baseline)

    def score(
        self, data: Any, *, home: Names = (), reading: Reading | None = None, **options: Any
    ) -> pl.DataFrame:
        """Classify each row of a table, or each flow of some traffic.

        Args:
            data: Paths, or a Polars, pandas or Arrow table.
            home: The networks being defended, for features that depend on direction.
            **options: Those of `tocsin.read_flows`.

        Returns:
            A row for each input row, with `verdict`, `score`, `p_value` and `category`. A flow's
                row starts with its time, addresses, ports and protocol.
        """
        with reading_by(reading, options) as reading:
            return pl.concat(self.score_in_parts(Data.open(data, reading), home))

    def score_in_parts(self, source: Data, home: Names) -> Iterator[pl.DataFrame]:
        """The rows of `score`, in order, and never all in memory."""
        if not (self.flows and source.is_traffic):
            yield from (verdicts for _, verdicts in self._scored_table(source))
            return
        parts = self._scored_flows(self.flows.view, source, home, "row", *IDENTITY)
        for part in in_order(parts, (*IDENTITY, *VERDICT) if source.is_packets else ("row",)):
            addresses = (format_addresses(part[side]) for side in ("src_ip", "dst_ip"))
            yield part.drop("row").with_columns(*addresses, pl.col("protocol").cast(pl.String))

    def scored(self, source: Data, home: Names, label: str | None) -> Scored:
        """Verdicts and labels, for evaluation. Feature columns are dropped to save memory."""
        if self.flows and source.is_traffic:
            flows = pl.concat(self._scored_flows(self.flows.view, source, home, "label"))
            return Scored(flows.select("label"), flows[VERDICT], True)
        labelling = self.classifier.labelling
        labels = [str(label)] if label is not None else labelling.columns if labelling else []
        features = {key(it.name) for it in self.classifier.encoding.features} - {*map(key, labels)}
        rows, verdicts = [], []
        for part, scored in self._scored_table(source):
            rows.append(part.drop(name for name in part.columns if key(name) in features))
            verdicts.append(scored)
        return Scored(pl.concat(rows, how="vertical_relaxed"), pl.concat(verdicts), False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file: a ZIP archive of JSON and arrays, which holds no code."""
        archive.write(self, Path(path))

    @property
    def seeds(self) -> list[int]:
        """The training seed, if the provenance has it."""
        seed = self.provenance.get("seed", "")
        return [int(seed)] if seed.isdecimal() else []

    @property
    def judges_traffic(self) -> bool:
        return self.baseline is not None or self.flows is not None

    def unfit_for_traffic(self) -> TocsinError:
        """The error for running a classifier of a table on flows that lack its features."""
        features = [feature.name for feature in self.classifier.encoding.features]
        lacking = [name for name in features if not meaning_of(name, KDD)]
        return TocsinError(
            f"This model was trained on a table, and traffic does not give {len(lacking)} of its "
            f"{len(features)} features: {columns.listed(lacking, 3)}. Train it on traffic, or on "
            "KDD's table with --for-traffic."
        )

    def _scored_flows(
        self, view: FlowView, source: Data, home: Names, *kept: str
    ) -> Iterator[pl.DataFrame]:
        for part in flow_features(view, source.flows(), listed_networks(home)):
            yield part[kept].hstack(self.classifier.score(part, source.reading.threads))

    def _scored_table(self, source: Data) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Each part of a table, and its verdicts. A log is a table too, if it has the features."""
        if self.flows and self.flows.rarity:
            raise TocsinError(
                "This model was trained on traffic, and the input is no capture, log or table of "
                "flows. A table with other column names can be read with --column FIELD=COLUMN."
            )
        if source.is_packets:
            raise self.unfit_for_traffic()
        classifier, reading, first_row = self.classifier, source.reading, 1
        is_empty = source.frame is not None and source.frame.is_empty()
        for part in [source.table()] if is_empty else source.table_parts():
            found = [columns.find(part, it.name) for it in classifier.encoding.features]
            if source.is_traffic and 2 * found.count(None) > len(found):
                raise self.unfit_for_traffic()
            yield part, classifier.score(part, reading.threads, reading.tally, first_row)
            first_row += part.height

    def _part(self, name: str, kind: type[Part]) -> Part | None:
        part = self.parts.get(name)
        return part if isinstance(part, kind) else None
