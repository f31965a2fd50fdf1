"""Training of multilayer perceptrons with PyTorch. The result is a NumPy `Network`."""

import math
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.nn import functional

from analysis.prediction.embeddings import Float32Array, select_device
from analysis.prediction.inputs import Blocks
from analysis.prediction.network import Dataset, Network, PerceptronConfig
from analysis.solvers import IntArray

_LEARNING_RATE = 1e-3
_ANNEALED_EPOCHS, _ANNEALED_BATCH_SIZE = 4, 256
_PAPER_EPOCHS, _PAPER_BATCH_SIZE = 20, 128
_MIN_UPDATES = 200
"""The minimum number of optimizer steps. A small dataset gets more epochs, or smaller batches, to
reach it.
"""


class _Perceptron(nn.Module):  # type: ignore[misc]  # mypy does not follow torch.
    """A perceptron for the blocks of `train`. `block_scales` multiplies their inputs."""

    def __init__(
        self, train: Dataset, config: PerceptronConfig, block_scales: Mapping[str, float], seed: int
    ) -> None:
        super().__init__()
        torch.manual_seed(seed)
        blocks, layer_sizes = train.blocks, (*config.hidden, train.targets.shape[1])
        self.config = config
        self.scales = {block_name: block_scales.get(block_name, 1.0) for block_name in blocks}
        init_bound = 1 / math.sqrt(sum(block.shape[1] for block in blocks.values()))
        self.input_weights = nn.ParameterList(
            torch.empty(block.shape[1], layer_sizes[0]).uniform_(-init_bound, init_bound)
            for block in blocks.values()
        )
        self.input_bias = nn.Parameter(torch.zeros(layer_sizes[0]))
        self.upper_layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(layer_sizes))
        self.to(select_device())

    def forward(self, blocks: Blocks, row_indices: IntArray) -> torch.Tensor:
        activations = self.input_bias
        for block_name, weights in zip(self.scales, self.input_weights, strict=True):
            block = blocks[block_name][row_indices]
            inputs = self._to_tensor(block if isinstance(block, np.ndarray) else block.data)
            inputs = functional.dropout(inputs, self.config.input_dropout)
            if isinstance(block, np.ndarray):
                product = inputs @ weights
            else:
                indices, offsets = map(self._to_tensor, (block.indices, block.indptr[:-1]))
                product = functional.embedding_bag(
                    indices, weights, offsets, mode="sum", per_sample_weights=inputs
                )
            activations = activations + self.scales[block_name] * product
        for layer in self.upper_layers:
            activations = layer(functional.dropout(activations.relu(), self.config.dropout))
        return activations

    def train_batch(
        self, optimizer: torch.optim.Optimizer, train: Dataset, rows: IntArray, power: int
    ) -> None:
        """Take one `optimizer` step on the weighted mean |error|^`power` of `rows` of `train`."""
        errors = self(train.blocks, rows) - self._to_tensor(train.targets[rows])
        optimizer.zero_grad()
        (self._to_tensor(train.weights[rows]) * errors.abs() ** power).mean().backward()
        optimizer.step()

    def to_network(self) -> Network:
        """Return a copy of the current parameters, with the block scales multiplied into the
        weights.
        """
        blocks = zip(self.scales.items(), self.input_weights, strict=True)
        input_weights = {
            block_name: _to_array(scale * weights) for (block_name, scale), weights in blocks
        }
        layers = ((_to_array(layer.weight.T), _to_array(layer.bias)) for layer in self.upper_layers)
        return Network(input_weights, _to_array(self.input_bias), tuple(layers))

    def _to_tensor(self, array: NDArray[np.generic]) -> torch.Tensor:
        return torch.from_numpy(array).to(self.input_bias.device)


def fit_paper_perceptron(
    train: Dataset, dev: Dataset, config: PerceptronConfig, seed: int
) -> Network:
    """Train as Govindarajan et al. (2019) do: L1 loss and Adam, with early stopping on `dev`.

    `train` is the training set, and `config` holds the hyperparameters. `seed` seeds the
    initialization, the dropout and the batch order.
    """
    model, rng = _Perceptron(train, config, {}, seed), np.random.default_rng(seed)
    parameters = model.parameters()
    optimizer = torch.optim.Adam(parameters, _LEARNING_RATE, weight_decay=config.l2, fused=True)
    best_network, best_error = model.to_network(), math.inf
    sample_count = len(train.targets) * _PAPER_EPOCHS
    batch_size = min(_PAPER_BATCH_SIZE, math.ceil(sample_count / _MIN_UPDATES))
    for _ in range(_PAPER_EPOCHS):
        for row_indices in _shuffle_batches(train, batch_size, rng):
            model.train_batch(optimizer, train, row_indices, power=1)
        network = model.to_network()
        if (dev_error := dev.compute_mae(network(dev.blocks))) > best_error:
            break
        best_network, best_error = network, dev_error
    return best_network


def fit_annealed_perceptron(
    train: Dataset, config: PerceptronConfig, block_scales: Mapping[str, float], seed: int
) -> Network:
    """Train with L2 loss and AdamW, with linear warm-up and linear decay of the learning rate.

    `block_scales` multiplies each block's inputs, which sets how fast its weights are learned.

    `train`, `config` and `seed` are as in `fit_paper_perceptron`.
    """
    model, rng = _Perceptron(train, config, block_scales, seed), np.random.default_rng(seed)
    batches_per_epoch = math.ceil(len(train.targets) / _ANNEALED_BATCH_SIZE)
    epochs = range(max(_ANNEALED_EPOCHS, math.ceil(_MIN_UPDATES / batches_per_epoch)))
    batches = [rows for _ in epochs for rows in _shuffle_batches(train, _ANNEALED_BATCH_SIZE, rng)]
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=config.l2, fused=True)
    for step, rows in enumerate(batches, 1):
        run_fraction = step / (len(batches) + 1)
        optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(10 * run_fraction, 1 - run_fraction)
        model.train_batch(optimizer, train, rows, power=2)
    return model.to_network()


def _shuffle_batches(train: Dataset, batch_size: int, rng: np.random.Generator) -> list[IntArray]:
    """Return the row indices of `train`, shuffled by `rng`, in batches of at most `batch_size`."""
    row_count = len(train.targets)
    return np.array_split(rng.permutation(row_count), math.ceil(row_count / batch_size))


def _to_array(tensor: torch.Tensor) -> Float32Array:
    return np.array(tensor.detach().cpu().numpy())
