"""Black-box evasion by a GAN and by reinforcement learning. Both need PyTorch."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from tocsin.lab.robustness.target import BlackBox
from tocsin.learning.deep.modules import Layers
from tocsin.learning.deep.training_loop import adam, seeded
from tocsin.learning.hardening.perturbation import LEVERS
from tocsin.learning.stages.scaling import standardise
from tocsin.stored import Array, Doubles

_BATCH, _UNITS, _RATE = 128, 64, 0.003
_GAN_STEPS, _NOISE, _DIFFERENCE_STEP = 200, 4, 0.05
_DIVERSITY_WEIGHT = (
    1.0  # The reward for variety, without which all of a row's tries come out alike.
)
_EPISODES, _MOVES, _UPDATES = 15, 8, 20
_ACTIONS = np.vstack([size * np.eye(LEVERS) for size in (0.07, 0.3)])
_DISCOUNT, _EXPLORATION = 0.9, 0.3


def gan(box: BlackBox) -> Doubles:
    """A generator turns a row and noise into efforts. A discriminator learns the verdicts."""
    scaled, benign = _scaling(box), box.own.matrix[~box.own.is_attack]
    width = scaled(box.rows).shape[1]
    with seeded(box.own.seed):
        generator, discriminator = _Learner(width + _NOISE, LEVERS), _Learner(width, 1)

        def generated(rows: Array) -> Tensor:
            noise = torch.randn(len(rows), _NOISE)
            return torch.sigmoid(generator.network(torch.hstack([scaled(rows), noise])))

        for _ in range(_GAN_STEPS):
            rows = box.own_attacks(_BATCH // 2).repeat(2, axis=0)
            efforts = generated(rows)
            made = efforts.detach().numpy()
            changed = box.perturber.changed(rows, made)
            asked = np.vstack([changed, box.random.choice(benign, _BATCH // 2)])
            verdicts = torch.tensor(box.flags(asked), dtype=torch.float32)
            guesses = discriminator.network(scaled(asked))[:, 0]
            discriminator.step(functional.binary_cross_entropy_with_logits(guesses, verdicts))
            # The change is not written in PyTorch, so the gradient goes through its differences.
            seen = scaled(changed)
            nudged = [
                scaled(box.perturber.changed(rows, made + e))
                for e in _DIFFERENCE_STEP * np.eye(LEVERS)
            ]
            slopes = (torch.stack(nudged, dim=1) - seen[:, None]) / _DIFFERENCE_STEP
            seen = seen + torch.einsum("rl,rlc->rc", efforts - efforts.detach(), slopes)
            variety = (efforts[::2] - efforts[1::2]).abs().mean()
            generator.step(
                functional.softplus(discriminator.network(seen)).mean()
                - _DIVERSITY_WEIGHT * variety
            )
        tries = [generated(box.rows).detach().numpy() for _ in range(box.tries)]
    return np.stack(tries, axis=1).astype(np.float64)


def reinforcement(box: BlackBox) -> Doubles:
    """Deep Q-learning. An action pulls one lever further, and a benign verdict is the reward."""
    scaled = _scaling(box)

    def state(rows: Array, efforts: Array) -> Tensor:
        return torch.hstack([scaled(rows), torch.tensor(4 * efforts, dtype=torch.float32)])

    def episode(rows: Array, exploration: float) -> list[tuple[Array, Array, Array]]:
        efforts, moves = np.zeros((len(rows), LEVERS)), []
        for _ in range(_MOVES):
            actions = agent.network(state(rows, efforts)).argmax(dim=1).numpy()
            explores = box.random.random(len(rows)) < exploration
            actions[explores] = box.random.integers(len(_ACTIONS), size=explores.sum())
            moves.append((efforts, actions, efforts := (efforts + _ACTIONS[actions]).clip(0, 1)))
        return moves

    with seeded(box.own.seed):
        agent = _Learner(scaled(box.rows).shape[1] + LEVERS, len(_ACTIONS))
        memory = []
        for number in range(_EPISODES):
            rows = box.own_attacks(_BATCH)
            exploration = max(1 - number / _EPISODES, _EXPLORATION)
            for before, actions, after in episode(rows, exploration):
                won = torch.tensor(~box.flags(box.perturber.changed(rows, after)))
                memory.append((state(rows, before), torch.tensor(actions), won, state(rows, after)))
            _replay(agent, *map(torch.cat, zip(*memory, strict=True)))
        episodes = (episode(box.rows, _EXPLORATION) for _ in range(-(-box.tries // _MOVES)))
        tries = [after for moves in episodes for *_, after in moves]
    return np.stack(tries[: box.tries], axis=1)


class _Learner:
    def __init__(self, inputs: int, outputs: int) -> None:
        body = Layers((inputs, _UNITS, _UNITS), "relu")
        self.network = nn.Sequential(body, nn.Linear(_UNITS, outputs))
        self._optimiser = adam(_RATE)(self.network)

    def step(self, loss: Tensor) -> None:
        self._optimiser.zero_grad()
        torch.autograd.backward(loss)
        self._optimiser.step()


def _replay(agent: _Learner, before: Tensor, actions: Tensor, won: Tensor, after: Tensor) -> None:
    """Experience replay. Targets stay fixed throughout, as a target network would keep them."""
    with torch.no_grad():
        targets = torch.where(won, 1, _DISCOUNT * agent.network(after).amax(dim=1).clamp(0, 1))
    for batch in torch.randint(len(targets), (_UPDATES, 2 * _BATCH)):
        values = agent.network(before[batch]).gather(1, actions[batch, None])[:, 0]
        agent.step(functional.mse_loss(values, targets[batch]))


def _scaling(box: BlackBox) -> Callable[[Array], Tensor]:
    dense = standardise(box.own)
    return lambda rows: torch.tensor(dense.apply(rows).clip(-10, 10), dtype=torch.float32)
