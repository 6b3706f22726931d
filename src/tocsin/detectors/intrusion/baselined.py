"""The base class of detectors that excuse what a host also did in the baseline period."""

from abc import abstractmethod

import polars as pl

from tocsin.detectors.scored import ScoredDetector
from tocsin.features.site import Site
from tocsin.features.summary import Shard


def entry(*parts: pl.Expr | str) -> pl.Expr:
    """A baseline entry: the parts joined into one key. A string part names a column."""
    columns = (pl.col(it) if isinstance(it, str) else it for it in parts)
    return pl.concat_str((it.cast(pl.String) for it in columns), separator=" ").alias("entry")


class BaselinedDetector(ScoredDetector):
    """`routine` holds the baseline's entries, or is None without a baseline."""

    def __init__(self, routine: tuple[str, ...] | None = None) -> None:
        self.routine = None if routine is None else pl.Series(routine, dtype=pl.String)

    @property
    @abstractmethod
    def hostile(self) -> set[str]:
        """The signals that only attackers raise. Their hosts are kept out of the baseline."""

    @abstractmethod
    def learned(self, shard: Shard, site: Site) -> pl.DataFrame:
        """The baseline `entry` rows of a shard of normal traffic, each with its `src_ip`."""

    def remembers(self, *parts: pl.Expr | str) -> pl.Expr:
        known = pl.Series(dtype=pl.String) if self.routine is None else self.routine
        return entry(*parts).is_in(known.implode()).fill_null(False)
