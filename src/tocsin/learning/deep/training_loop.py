"""Mini-batch training with early stopping, on a GPU where there is one."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from tocsin.learning.deep.modules import Body, export_layer
from tocsin.learning.examples import Examples
from tocsin.learning.scorers.base import Chain, Step

BATCH_ROWS = 64
EPOCH_ROWS = 32_000  # More rows than this give more variety, not longer training.
VALIDATION_SHARE, VALIDATION_ROWS = 0.1, 8000
PATIENCE = 8  # Epochs without a validation loss that is lower by MIN_PROGRESS.
MIN_PROGRESS = 2e-4
SPARSITY_WEIGHT = 0.05

Optimiser = Callable[[nn.Module], torch.optim.Optimizer]


def adam(rate: float) -> Optimiser:
    return lambda network: torch.optim.Adam(network.parameters(), rate, fused=True)


def rmsprop(rate: float) -> Optimiser:
    return lambda network: torch.optim.RMSprop(network.parameters(), rate, alpha=0.9, eps=1e-7)


def training_device() -> torch.device:
    """The first CUDA GPU, if PyTorch sees one. An empty CUDA_VISIBLE_DEVICES hides them all."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed PyTorch in the block. One thread is deterministic, and fastest on small batches."""
    threads = torch.get_num_threads()
    with (
        torch.random.fork_rng(range(torch.cuda.device_count())),
        torch.backends.cudnn.flags(enabled=True, deterministic=True),
    ):
        torch.manual_seed(seed)
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


def classifier(body: Body, examples: Examples, optimiser: Optimiser, epochs: int = 100) -> Step:
    """Train under one logistic output for two classes, else a softmax, by cross-entropy."""
    binary = len(examples.categories) == 2
    head = nn.Linear(body.width, 1 if binary else len(examples.categories))

    def loss(rows: Tensor, classes: Tensor) -> Tensor:
        output = head(body(rows))
        if binary:
            return functional.binary_cross_entropy_with_logits(output[:, 0], classes.float())
        return functional.cross_entropy(output, classes)

    _train(nn.ModuleList([body, head]), loss, examples, optimiser, epochs)
    return Chain((body.export(), export_layer(head, "identity" if binary else "softmax")))


def autoencoder(
    body: Body, examples: Examples, activity: float | None = None, epochs: int = 30
) -> Step:
    """Train to reconstruct the input. `activity` is a sparsity target for the code's mean."""
    head = nn.Linear(body.width, examples.matrix.shape[1])

    def loss(rows: Tensor, _: Tensor) -> Tensor:
        code = body(rows)
        error = functional.mse_loss(head(code), rows)
        if activity is None:
            return error
        # The Kullback-Leibler divergence from the wanted activity, but for a constant.
        mean, wanted = code.mean(dim=0), code.new_full((body.width,), activity)
        divergence = functional.binary_cross_entropy(mean, wanted, reduction="sum")
        return error + SPARSITY_WEIGHT * divergence

    _train(nn.ModuleList([body, head]), loss, examples, adam(0.003), epochs)
    return Chain((body.export(), export_layer(head)))


def _train(
    network: nn.Module,
    loss: Callable[[Tensor, Tensor], Tensor],
    examples: Examples,
    optimiser: Optimiser,
    epochs: int,
) -> None:
    """Run the epochs, and restore the weights that had the lowest validation loss."""
    device = training_device()
    rows = torch.tensor(examples.matrix, dtype=torch.float32, device=device)
    classes = torch.tensor(examples.classes, device=device)
    share = min(VALIDATION_SHARE, VALIDATION_ROWS / len(rows))
    fitted = torch.tensor(examples.part(1 - share))
    training = fitted.nonzero()[:, 0]
    validation = training if fitted.all() else (~fitted).nonzero()[:, 0]
    descent = optimiser(network.to(device))
    best, lowest, stale = deepcopy(network.state_dict()), float("inf"), 0
    examples.losses.clear()
    for _ in range(epochs):
        network.train()
        drawn = training[torch.randperm(len(training))[:EPOCH_ROWS]].to(device)
        total = torch.zeros((), device=device)  # Read once an epoch, since a read stalls a GPU.
        for batch in torch.split(drawn, BATCH_ROWS):
            descent.zero_grad()
            torch.autograd.backward(batch_loss := loss(rows[batch], classes[batch]))
            descent.step()
            total += batch_loss.detach() * len(batch)
        network.eval()
        with torch.no_grad():
            current = loss(rows[validation], classes[validation]).item()
        examples.losses.append((total.item() / len(drawn), current))
        stale = 0 if current < lowest - MIN_PROGRESS else stale + 1
        if current < lowest:
            best, lowest = deepcopy(network.state_dict()), current
        if stale == PATIENCE:
            break
    network.load_state_dict(best)
