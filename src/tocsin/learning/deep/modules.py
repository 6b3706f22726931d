"""PyTorch modules for training. Each exports a NumPy `Step` that computes the same."""

from itertools import pairwise
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from tocsin.learning.scorers.base import Chain, Step
from tocsin.learning.scorers.linear import Layer
from tocsin.learning.scorers.networks import GATES, POOL, Convolution, Recurrent
from tocsin.stored import Doubles


def export_layer(linear: nn.Linear, activation: str = "identity") -> Layer:
    return Layer(_array(linear.weight.T), _array(linear.bias), activation)


class Body(nn.Module):
    """All of a network but its last layer."""

    width: int  # Of its output.

    def export(self) -> Step:
        raise NotImplementedError


class Layers(Body):
    def __init__(self, widths: tuple[int, ...], activation: str, dropout: float = 0.0) -> None:
        super().__init__()
        self.linears = [nn.Linear(*pair) for pair in pairwise(widths)]
        self.registered = nn.ModuleList(self.linears)  # PyTorch does not look into a plain list.
        self.activation, self.dropout, self.width = activation, dropout, widths[-1]

    @classmethod
    def starting_from(cls, layers: list[Layer]) -> Self:
        widths = (len(layers[0].weights), *(len(layer.bias) for layer in layers))
        body = cls(widths, layers[0].activation)
        with torch.no_grad():
            for linear, layer in zip(body.linears, layers, strict=True):
                linear.weight.copy_(torch.tensor(layer.weights.T))
                linear.bias.copy_(torch.tensor(layer.bias))
        return body

    def forward(self, rows: Tensor) -> Tensor:
        for linear in self.linears:
            rows = getattr(torch, self.activation)(linear(rows))
            rows = functional.dropout(rows, self.dropout, self.training)
        return rows

    def layers(self) -> list[Layer]:
        return [export_layer(linear, self.activation) for linear in self.linears]

    def export(self) -> Step:
        return Chain(tuple(self.layers()))


class RecurrentCell(Body):
    """An LSTM or plain RNN. PyTorch's own LSTM has no ReLU, and pads only at the end."""

    def __init__(self, cell: str, columns: int, units: int, dropout: float) -> None:
        super().__init__()
        self.cell, self.width, self.dropout = cell, units, dropout
        self.inputs = nn.Linear(columns, GATES[cell] * units)
        self.feedback = nn.Linear(units, GATES[cell] * units, bias=False)

    def forward(self, rows: Tensor) -> Tensor:
        sequences = rows[:, None] if rows.ndim == 2 else rows
        driven, paddings = self.inputs(sequences.nan_to_num()), sequences[:, :, :1].isnan()
        state = memory = rows.new_zeros(len(rows), self.width)
        for step, gates in enumerate(driven.unbind(1)):
            padding = paddings[:, step]
            if step:
                gates = gates + self.feedback(state)
            if self.cell == "lstm":
                input_gate, forget_gate, output_gate = (
                    gates[:, : -self.width].sigmoid().chunk(3, dim=1)
                )
                candidate = gates[:, -self.width :].relu()
                memory = torch.where(padding, memory, forget_gate * memory + input_gate * candidate)
                state = torch.where(padding, state, output_gate * memory.relu())
            else:
                state = torch.where(padding, state, gates.tanh())
        return functional.dropout(state, self.dropout, self.training)

    def export(self) -> Step:
        return Recurrent(self.cell, export_layer(self.inputs), _array(self.feedback.weight.T))


class ConvolutionBody(Body):
    """A convolution along the row, max pooling, and a ReLU layer."""

    def __init__(self, columns: int, filters: int, window: int, units: int) -> None:
        super().__init__()
        self.filters = nn.Linear(window, filters)
        self.hidden = nn.Linear(filters * -(-columns // POOL), units)
        self.width = units

    def forward(self, rows: Tensor) -> Tensor:
        weight, bias = self.filters.weight[:, None], self.filters.bias
        found = functional.conv1d(rows[:, None], weight, bias, padding="same")
        pooled = functional.max_pool1d(found, POOL, ceil_mode=True).relu()
        return torch.relu(self.hidden(pooled.flatten(1)))

    def export(self) -> Step:
        return Chain(
            (Convolution(export_layer(self.filters, "relu")), export_layer(self.hidden, "relu"))
        )


def _array(tensor: Tensor) -> Doubles:
    return tensor.detach().cpu().double().contiguous().numpy()
