"""Neural networks. PyTorch trains them, and is not needed to score."""

from functools import partial

from tocsin.learning.methods.classic import ROWS
from tocsin.learning.recipe import Method, Recipe, Stage
from tocsin.learning.stages import networks
from tocsin.learning.stages.networks import FineTuned, Perceptron, RecurrentNetwork
from tocsin.learning.stages.optimisers import ANT_OPTIONS
from tocsin.learning.stages.scaling import standardise, unit_range
from tocsin.learning.stages.tuning import Tuned
from tocsin.stored import Doubles

_network = partial(Recipe, max_rows=ROWS, deep=True)


def _perceptron_at(settings: Doubles) -> tuple[Stage, ...]:
    layers, units, rate, dropout = (int(setting * ANT_OPTIONS) for setting in settings)
    return (Perceptron((16 << units,) * (layers + 1), 0.0003 * 3**rate, 0.1 * dropout, epochs=20),)


METHODS: dict[str, Method] = {
    "mlp": _network("A perceptron with layers of 20 and 10.", (standardise, Perceptron((20, 10)))),
    "lstm": _network("An LSTM of 64 units.", (standardise, RecurrentNetwork("lstm"))),
    "cnn": _network("A convolution along each row.", (standardise, networks.Convolutional())),
    "deep-belief": _network(
        "Two stacked RBMs, fine-tuned with labels.",
        (standardise, unit_range, FineTuned(networks.boltzmann_machines)),
        "category",
    ),
    "sparse-autoencoder": _network(
        "A sparse autoencoder under a head for every attack type.",
        (standardise, FineTuned(networks.sparse_encoder)),
        "type",
    ),
    "ant-colony-network": _network(
        "A perceptron whose shape and rates an ant colony finds.",
        (standardise, Tuned("ant-colony", _perceptron_at, settings=4, trials=20)),
    ),
    "autoencoder": _network(
        "How badly a narrow network gives a row back.",
        (standardise, networks.Autoencoder()),
        "benign",
    ),
}
