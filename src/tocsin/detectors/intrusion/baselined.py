"""A detector that can consult what a baseline remembers of each host."""

from abc import abstractmethod

import polars as pl

from tocsin.detectors.scored import ScoredDetector
from tocsin.features.site import Site
from tocsin.features.summary import Shard


def entry(*parts: pl.Expr | str) -> pl.Expr:
    """One thing that a baseline remembers. A text among the parts is a column's name."""
    columns = (pl.col(it) if isinstance(it, str) else it for it in parts)
    return pl.concat_str((it.cast(pl.String) for it in columns), separator=" ").alias("entry")


class BaselinedDetector(ScoredDetector):
    """`routine` holds the baseline's entries, or is None without a baseline."""

    def __init__(self, routine: tuple[str, ...] | None = None) -> None:
        self.routine = None if routine is None else pl.Series(routine, dtype=pl.String)

    @property
    @abstractmethod
    def hostile(self) -> set[str]:
        """The signals that only attackers raise. Nothing is learned of their hosts."""

    @abstractmethod
    def learned(self, shard: Shard, site: Site) -> pl.DataFrame:
        """Each `entry` that a shard of normal traffic gives, with the `src_ip` that it is of."""

    def remembers(self, *parts: pl.Expr | str) -> pl.Expr:
        known = pl.Series(dtype=pl.String) if self.routine is None else self.routine
        return entry(*parts).is_in(known.implode()).fill_null(False)
