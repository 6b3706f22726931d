"""The decoder: batches of datagrams in, one-way records out."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from tocsin.capture.wire import Bytes
from tocsin.records.address_text import format_addresses
from tocsin.records.tally import Tally
from tocsin.sources.netflow import clocks, fields, framing, options, records, templates
from tocsin.sources.netflow.datagrams import Datagrams
from tocsin.sources.netflow.elements import V5_TEMPLATE
from tocsin.sources.netflow.sections import with_sections

_RATE_UNKNOWN = (
    "Some records name a sampler whose rate was not announced, so their counts are not scaled. "
    "Give the rate with --sampling-rate."
)


class ExportDecoder:
    """Keeps templates, sampling rates, clocks and undecoded data between batches.

    `state` is what `checkpoint` returned. All that is held is bounded as `limits` says.
    """

    def __init__(self, state: Mapping[str, pl.DataFrame] | None = None) -> None:
        self._data: Bytes = state["data"].to_series().to_numpy() if state else V5_TEMPLATE
        self._pieces = state["pieces"] if state else pl.DataFrame()
        self._clocks = state["clocks"] if state else pl.DataFrame()
        self._settings = state["settings"] if state else pl.DataFrame(schema=options.SETTING)

    def checkpoint(self) -> dict[str, pl.DataFrame]:
        """Plain tables, fit for Parquet."""
        return {
            "data": pl.DataFrame({"byte": self._data}),
            "pieces": self._pieces,
            "clocks": self._clocks,
            "settings": self._settings,
        }

    def decode(self, datagrams: Datagrams, tally: Tally) -> pl.DataFrame:
        """The records that these datagrams hold or make readable, ready to be stitched."""
        data, pieces = self._split(datagrams)
        pieces, self._clocks = clocks.with_boot_times(pieces, self._clocks)
        pieces = self._match(pieces)
        sets = templates.readable_sets(pieces).sort("order", maintain_order=True)
        settings = self._apply_options(data, sets, tally, first=False)
        found, damaged = fields.read_sets(data, sets.filter(~pl.col("is_options")))
        _count(tally, damaged, "damaged_export_record")
        if (two_way := options.two_way_templates(found)).height:
            settings = pl.concat([settings, two_way])
            self._settings = options.worth_holding(pl.concat([self._settings, two_way]), False)
        found = options.with_settings(found, settings)
        if found.select(((pl.col("sampler") > 0) & pl.col("rate").is_null()).any()).item():
            tally.warn(_RATE_UNKNOWN)
        if (samples := pieces.filter(kind=framing.SAMPLE)).height:
            sampled, damaged = fields.read_samples(data, samples)
            _count(tally, damaged, "damaged_sample")
            found = pl.concat([found, sampled], how="diagonal")
        held = templates.worth_holding(pieces, first_templates=False)
        self._hold(data, pieces.filter(held))
        _count_losses(tally, pieces, held)
        return _one_way_records(with_sections(data, found), tally)

    def preview(self, datagrams: Datagrams) -> None:
        """Learn the first of each template and rate, for data that `decode` will meet earlier."""
        data, pieces = self._split(datagrams)
        pieces = self._match(pieces.with_columns(booted=pl.lit(0, pl.Int64)))
        self._apply_options(data, templates.readable_sets(pieces), Tally(), first=True)
        self._hold(data, pieces.filter(templates.worth_holding(pieces, first_templates=True)))

    def finish(self, tally: Tally) -> None:
        """Give up on the data that still waits for a template."""
        if self._pieces.height:
            _count(tally, self._pieces.filter(kind=framing.DATA), "set_without_template")
            self._pieces = self._pieces.remove(kind=framing.DATA)

    def _split(self, datagrams: Datagrams) -> tuple[Bytes, pl.DataFrame]:
        """One buffer with the held bytes and the new ones, and the new pieces in it."""
        data = np.concatenate([self._data, datagrams.data])
        lengths = np.array(datagrams.arrivals["length"])
        starts = np.cumsum(lengths) - lengths + len(self._data)
        if lengths.sum() != len(datagrams.data) or (lengths < 0).any():
            raise ValueError("The datagrams' lengths do not add up to their buffer.")
        rows = np.zeros(len(datagrams.data) // 4 + len(lengths) + 1, framing.PIECE)
        rows = rows[: framing.split(data, starts, lengths, rows)]
        pieces = pl.DataFrame({name: rows[name].copy() for name in framing.PIECE.names or ()})
        return data, pieces.hstack(datagrams.arrivals.drop("length")[pieces["order"]])

    def _match(self, pieces: pl.DataFrame) -> pl.DataFrame:
        return templates.with_templates(pl.concat([self._pieces, pieces], how="diagonal"))

    def _apply_options(
        self, data: Bytes, sets: pl.DataFrame, tally: Tally, first: bool
    ) -> pl.DataFrame:
        """Take in options data. Return every setting that holds at some point of this batch."""
        settings = self._settings
        if (sets := sets.filter("is_options")).height:
            found, damaged = fields.read_sets(data, sets)
            _count(tally, damaged, "damaged_export_record")
            settings = pl.concat([settings, options.settings_in(found)])
            self._settings = options.worth_holding(settings, first)
        return settings

    def _hold(self, data: Bytes, pieces: pl.DataFrame) -> None:
        earlier = pieces.drop("name", "template_row").with_columns(order=pl.lit(-1, pl.Int64))
        self._data, self._pieces = templates.compact(data, earlier)


def _one_way_records(found: pl.DataFrame, tally: Tally) -> pl.DataFrame:
    interpreted = records.interpret_fields(found)
    for (reason,), faulty in (
        interpreted.drop_nulls("problem").partition_by("problem", as_dict=True).items()
    ):
        _count(tally, faulty, str(reason))
    valid = interpreted.filter(pl.col("problem").is_null())
    tally.read["flow records"] += valid.height
    runs = valid["exporter"].rle().struct.unnest()
    sensors = format_addresses(runs["value"].replace(0, None)).cast(pl.Categorical)
    return records.one_way(valid, sensors.gather(valid["exporter"].rle_id()))


def _count_losses(tally: Tally, pieces: pl.DataFrame, held: pl.Series) -> None:
    _count(tally, pieces.filter(templates.lacks_template() & ~held), "set_without_template")
    faulty = pieces.filter(pl.col("kind") >= framing.FOREIGN)
    for (kind,), group in faulty.partition_by("kind", as_dict=True).items():
        _count(tally, group, framing.KINDS[kind])


def _count(tally: Tally, skipped: pl.DataFrame, reason: str) -> None:
    if skipped.height:
        tally.skip(reason, skipped.height, f"{skipped['origin'][0]} {skipped['position'][0]:,}")
