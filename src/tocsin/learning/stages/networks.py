"""Neural networks as stages. They need scaled input, and PyTorch only while they fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

from tocsin.learning.examples import Examples
from tocsin.learning.parameters import Count, Positive, Share, Widths, choice
from tocsin.learning.scorers.base import Step
from tocsin.learning.scorers.linear import Layer
from tocsin.learning.scorers.networks import Reconstruction


@dataclass(frozen=True)
class Perceptron:
    """Hidden ReLU layers. Gives log-odds for two classes, else softmax probabilities."""

    hidden: Widths
    learning_rate: Positive = 0.001
    dropout: Share = 0.0
    epochs: Count = 100
    is_multiclass = True

    def __call__(self, examples: Examples) -> Step:
        from tocsin.learning.deep import modules, training_loop

        with training_loop.seeded(examples.seed):
            widths = (examples.matrix.shape[1], *self.hidden)
            body = modules.Layers(widths, "relu", self.dropout)
            return training_loop.classifier(
                body, examples, training_loop.adam(self.learning_rate), self.epochs
            )


@dataclass(frozen=True)
class RecurrentNetwork:
    """An LSTM or a plain RNN. The matrix holds single rows, or sequences as `Recurrent` takes."""

    cell: Annotated[str, choice("lstm", "rnn")]
    units: Count = 64
    dropout: Share = 0.5
    learning_rate: Positive = 0.001
    epochs: Count = 100
    is_multiclass = True

    def __call__(self, examples: Examples) -> Step:
        from tocsin.learning.deep import modules, training_loop

        with training_loop.seeded(examples.seed):
            body = modules.RecurrentCell(
                self.cell, examples.matrix.shape[-1], self.units, self.dropout
            )
            return training_loop.classifier(
                body, examples, training_loop.rmsprop(self.learning_rate), self.epochs
            )


@dataclass(frozen=True)
class FineTuned:
    """Layers that are first learned without labels, then trained under a supervised head."""

    pretrain: Callable[[Examples], list[Layer]]
    learning_rate: Positive = 0.003
    epochs: Count = 100
    is_multiclass = True

    def __call__(self, examples: Examples) -> Step:
        from tocsin.learning.deep import modules, training_loop

        with training_loop.seeded(examples.seed):
            body = modules.Layers.starting_from(self.pretrain(examples))
            return training_loop.classifier(
                body, examples, training_loop.adam(self.learning_rate), self.epochs
            )


@dataclass(frozen=True)
class Convolutional:
    filters: Count = 16
    units: Count = 32
    learning_rate: Positive = 0.001
    epochs: Count = 100
    is_multiclass = True

    def __call__(self, examples: Examples) -> Step:
        from tocsin.learning.deep import modules, training_loop

        with training_loop.seeded(examples.seed):
            body = modules.ConvolutionBody(examples.matrix.shape[1], self.filters, 3, self.units)
            return training_loop.classifier(
                body, examples, training_loop.adam(self.learning_rate), self.epochs
            )


@dataclass(frozen=True)
class Autoencoder:
    units: Count = 32
    code_units: Count = 8  # At most half of the columns.
    epochs: Count = 30

    def __call__(self, examples: Examples) -> Step:
        from tocsin.learning.deep import modules, training_loop

        with training_loop.seeded(examples.seed):
            width = examples.matrix.shape[1]
            body = modules.Layers(
                (width, self.units, min(self.code_units, -(-width // 2)), self.units), "tanh"
            )
            return Reconstruction(training_loop.autoencoder(body, examples, epochs=self.epochs))


def sparse_encoder(examples: Examples) -> list[Layer]:
    """Pretrain the encoder of a sparse autoencoder, with 64 sigmoid units."""
    from tocsin.learning.deep import modules, training_loop

    body = modules.Layers((examples.matrix.shape[1], 64), "sigmoid")
    training_loop.autoencoder(body, examples, activity=0.05, epochs=10)
    return body.layers()


def boltzmann_machines(examples: Examples) -> list[Layer]:
    """Pretrain two stacked RBMs, as in a deep belief network. Needs input from 0 to 1."""
    from sklearn.neural_network import BernoulliRBM

    layers, visible = [], examples.matrix
    for units in (64, 32):
        machine = BernoulliRBM(
            units, learning_rate=0.05, batch_size=64, n_iter=5, random_state=examples.seed
        )
        visible = machine.fit_transform(visible)
        layers.append(Layer(machine.components_.T, machine.intercept_hidden_, "sigmoid"))
    return layers
