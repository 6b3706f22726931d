"""Hyperparameter search and wrapper feature selection, on training rows alone."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, choice
from tocsin.learning.recipe import Stage, fit_stages
from tocsin.learning.scorers.base import Columns, Step, predicts_attack
from tocsin.learning.stages import optimisers
from tocsin.stored import Doubles

_SEARCHES: dict[str, optimisers.Optimiser] = {
    "genetic": optimisers.genetic,
    "particle-swarm": optimisers.particle_swarm,
    "gravitational": optimisers.gravitational,
    "bee-colony": optimisers.bee_colony,
    "ant-colony": optimisers.ant_colony,
}
_SEARCH_ROWS = 8000
_FITTED_SHARE = 0.3  # Fitting costs far more than validating does.
_DROPPED_BELOW = 0.25  # A column whose gene is below this is dropped.


@dataclass(frozen=True)
class Tuned:
    """Minimises the validation error on a sample, then refits the best stages on all rows."""

    search: Annotated[str, choice(*_SEARCHES)]
    stages: Callable[[Doubles], tuple[Stage, ...]]  # From settings, each between 0 and 1.
    settings: int
    trials: Count
    selects: bool = False  # Whether the search also chooses the columns.

    def __call__(self, examples: Examples) -> Step:
        sample = examples.sample(_SEARCH_ROWS)
        fitted = sample.part(_FITTED_SHARE)
        known, later = sample.rows(fitted), sample.rows(~fitted)

        def error(point: Doubles) -> float:
            output = fit_stages(self._recipe(point), known).apply(later.matrix)
            return float(np.mean(predicts_attack(output) != later.is_attack))

        dimensions = self.settings + self.selects * len(examples.features)
        best = optimisers.minimise(
            error, _SEARCHES[self.search], dimensions, self.trials, examples.seed
        )
        return fit_stages(self._recipe(best), examples)

    def _recipe(self, point: Doubles) -> tuple[Stage, ...]:
        stages, genes = self.stages(point[: self.settings]), point[self.settings :]
        if not self.selects:
            return stages
        return (lambda _: Columns(genes >= min(_DROPPED_BELOW, genes.max())), *stages)
