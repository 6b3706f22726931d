"""A network that can run on encrypted rows, as it only adds and multiplies."""

from tocsin.learning.examples import Examples
from tocsin.learning.methods.classic import ROWS
from tocsin.learning.recipe import Method, Recipe
from tocsin.learning.scorers.base import Step
from tocsin.learning.stages.reduction import Pca
from tocsin.learning.stages.scaling import standardise, unit_range

_COMPONENTS, _UNITS = 48, 16  # A request grows with the first, and scoring time with both.


def _squares(examples: Examples) -> Step:
    from tocsin.learning.deep import modules, training_loop

    with training_loop.seeded(examples.seed):
        body = modules.Layers((examples.matrix.shape[1], _UNITS), "square")
        return training_loop.classifier(body, examples, training_loop.adam(0.01), epochs=30)


METHODS: dict[str, Method] = {
    "square-network": Recipe(
        "One layer of 16 squaring units, for private scoring.",
        (standardise, unit_range, Pca(_COMPONENTS), _squares),
        max_rows=ROWS,
        deep=True,
    ),
}
