"""The `Method` protocol, and `Recipe`: a method built as a pipeline of shared stages."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Protocol

from tocsin.errors import require_extra
from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Limit
from tocsin.learning.scorers.base import UNKNOWN, Chain, Direct, Scorer, Step

# Selecting, reducing and classifying all have this shape. Tuning wraps other stages.
Stage = Callable[[Examples], Step]


class Method(Protocol):
    @property
    def summary(self) -> str: ...

    @property
    def one_class(self) -> bool:
        """Whether it learns from benign rows alone, and so needs no labels."""

    def fit(self, examples: Examples) -> Scorer: ...


@dataclass(frozen=True)
class Recipe:
    """A pipeline of stages, each fitted on the output of the one before.

    Attributes:
        summary: One line for `tocsin lab methods`.
        stages: Callables from `Examples` to a fitted `Step`. The last gives the score or votes.
        learns: The classes to tell apart. "benign" makes a one-class method.
        max_rows: The size of a sample to fit on, for stages whose cost is more than linear.
        deep: Whether fitting needs PyTorch.
    """

    summary: str
    stages: tuple[Stage, ...]
    learns: Literal["benign", "attack", "category", "type"] = "attack"
    max_rows: Limit = None
    deep: bool = False

    @property
    def one_class(self) -> bool:
        return self.learns == "benign"

    def require_libraries(self) -> None:
        if self.deep:
            require_extra("torch", "deep", "Training a neural network")

    def fit(self, examples: Examples) -> Scorer:
        self.require_libraries()
        if self.one_class:
            examples = examples.rows(~examples.is_attack)
        if self.max_rows and len(examples.classes) > self.max_rows:
            logging.getLogger(__name__).info(
                f"This method learns from about {self.max_rows:,} rows, "
                f"drawn at random from the {len(examples.classes):,}."
            )
            examples = examples.sample(self.max_rows)
        if self.one_class:
            return Direct(fit_stages(self.stages, examples), (UNKNOWN,))
        if self.learns == "attack":
            examples = examples.as_binary()
        elif self.learns == "category":
            examples = examples.merged(examples.categories)
        return Direct(fit_stages(self.stages, examples), examples.categories[1:])


def fit_stages(stages: tuple[Stage, ...], examples: Examples) -> Chain:
    steps = [stages[0](examples)]
    for stage in stages[1:]:
        examples = examples.through(steps[-1])
        steps.append(stage(examples))
    return Chain(tuple(steps))
