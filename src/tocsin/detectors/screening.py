"""The first pass over a store, in which each detector picks its suspects."""

from collections.abc import Sequence

import polars as pl

from tocsin.detectors.detector import Detector
from tocsin.features.site import Site
from tocsin.features.summary import ResidentStore, Shard, Store


def screen_store(detectors: Sequence[Detector], site: Site, store: Store) -> list[pl.DataFrame]:
    """Each detector's suspects. They have no columns if every shard gave `NO_SUSPECTS`."""
    is_resident = isinstance(store, ResidentStore)  # A cluster sends `screen`, but not the store.

    def screen(shard: Shard) -> list[pl.DataFrame]:
        shard = shard if is_resident else shard.in_memory()
        return [detector.screen(shard, site).collect() for detector in detectors]

    return [
        pl.concat([part for part in parts if part.width] or [pl.DataFrame()])
        for parts in zip(*store.map(screen), strict=True)
    ]
