"""The losses' kernels in tiles of basic PyTorch ops, for devices where Gunwale has none.

They give the value and the first derivatives, each in one sweep over the logits. The folds would
take two for the value and three more for a gradient, and hold a half gradient whole in float32.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale.torch._losses import bad_targets, formulas, whole
from gunwale.torch._losses.call import Loss, Tile, classes_last
from gunwale.torch._losses.formulas import Summary, log_probabilities
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.fold import read
from gunwale.torch._tiled.tasks import Inputs
from gunwale.torch._tiled.tiles import Part, cut


class _Sweep(Loss):
    """A loss that is cut into `rows` and `columns`. `arguments` ends with the settings."""

    def __init__(self, op: str, arguments: Inputs) -> None:
        super().__init__(arguments[:-1], arguments[-1])
        self.budget = Budget(op, arguments[0], self.settings)
        self.fit(self.budget)

    def fit(self, budget: Budget) -> None:
        elements = budget.tile(max(self.features, 2))
        self.rows, self.columns = cut((*self.leading, self.classes), elements, self.features)

    def tiles(self, *rows: Part) -> list[Tile]:
        """Of the given rows, or of all."""
        return list(itertools.starmap(Tile.at, itertools.product(rows or self.rows, self.columns)))

    def result_like(self, tensor: Tensor) -> Tensor:
        rows = len(tensor) if tensor.dim() > 1 else None
        return self.budget.result(tensor.shape, tensor.dtype, rows)

    def scores(self, tile: Tile) -> Tensor:
        return formulas.scores(formulas.logits(*read(self.of_logits, tile)), self.settings)

    def summary(self, rows: Part) -> Summary:
        each = (Summary.of(self.scores(tile), self.masses(tile)) for tile in self.tiles(rows))
        return functools.reduce(Summary.merge, each)

    def slopes(self, upstream: Tensor, state: Tensor) -> tuple[Callable[[Tile], Tensor], Tensor]:
        """A function that gives a tile of the gradient by the logits, and the rows that get 0."""
        scales, state = self.upstream_of_rows(upstream), state.view(*self.leading, 2)
        is_unused = scales == 0 if self.is_ignored is None else (scales == 0) | self.is_ignored
        mass = self.shares
        if self.is_ignored is None or self.settings.label_smoothing:
            mass = torch.zeros_like(self.shares)
            for tile in self.tiles():
                tile.rows.add(mass, self.masses(tile).sum(-1, keepdim=True))

        def of_tile(tile: Tile) -> Tensor:
            logits = formulas.logits(*read(self.of_logits, tile))
            of_rows = map(tile.rows.read, (state, mass, self.shares, scales))
            slopes = formulas.slopes(self.settings, logits, self.masses(tile), *of_rows)
            return slopes.masked_fill_(tile.rows.read(is_unused), 0)

        return of_tile, is_unused


def forward(op: str, *arguments: Any) -> tuple[Tensor, Tensor]:
    """The cross-entropy of logits or of their layer, and its state."""
    loss = _Sweep(op, arguments)
    bad_targets.check(
        op, loss.target, loss.classes, loss.settings.ignore_index, loss.settings.check
    )
    state = loss.budget.result((*loss.leading, 2), loss.dtype, None)
    losses = loss.budget.result((*loss.leading, 1), loss.dtype, None)
    for rows in loss.rows:
        summary = loss.summary(rows)
        state[rows], losses[rows] = (
            summary.state(),
            summary.losses(loss.shares[rows], loss.settings),
        )
    return loss.reduce(losses), state.view(-1, 2)


def target_backward(op: str, upstream: Tensor, *arguments: Any) -> Tensor:
    """It finds each row's state again, since the native kernel may have computed the loss."""
    loss = _Sweep(f"{op}_backward", arguments)
    gradient = loss.result_like(arguments[-3])
    view = gradient if loss.features else classes_last(gradient)
    scales = loss.upstream_of_rows(upstream) * (loss.settings.label_smoothing - 1)
    for rows in loss.rows:
        state = loss.summary(rows).state()
        for tile in loss.tiles(rows):
            logp = log_probabilities(loss.scores(tile), state)
            values = logp if loss.weight is None else logp * tile.classes.read(loss.weight)
            tile.logits.write(view, (values * scales[rows]).masked_fill_(scales[rows] == 0, 0))
    return gradient


def cross_entropy_backward(upstream: Tensor, logits: Tensor, *others: Any) -> Tensor:
    target, weight, state, settings = others
    loss = _Sweep("cross_entropy_backward", (logits, target, weight, settings))
    gradient = logits.detach() if settings.overwrite else loss.result_like(logits)
    slopes, _ = loss.slopes(upstream, state)
    for tile in loss.tiles():
        tile.logits.write(classes_last(gradient), slopes(tile))
    return gradient


def nll_loss(logp: Tensor, target: Tensor, weight: Tensor | None, settings: Any) -> Tensor:
    classes = classes_last(logp).shape[-1]
    bad_targets.check("nll_loss", target, classes, settings.ignore_index, settings.check)
    return whole.nll_loss("nll_loss", (logp, target, weight), None, settings)


def nll_loss_backward(upstream: Tensor, *arguments: Any) -> Tensor:
    loss = _Sweep("nll_loss_backward", arguments)
    gradient = loss.result_like(arguments[0])
    scales = loss.without_ignored(-loss.upstream_of_rows(upstream))
    for tile in loss.tiles():
        tile.logits.write(classes_last(gradient), loss.masses(tile) * tile.rows.read(scales))
    return gradient


def linear_cross_entropy_backward(upstream: Tensor, *arguments: Any) -> Sequence[Tensor | None]:
    """Classes go in the outer loop, so only a tile of the weight's gradient is held in float32.

    That of the hidden rows is held whole. If it is of a half type and would take over half of the
    budget, it gets a pass of its own with the rows in the outer loop.
    """
    hidden, linear_weight, bias, *targets, state, needs, settings = arguments
    loss = _Sweep(
        "linear_cross_entropy_backward", (hidden, linear_weight, bias, *targets, settings)
    )
    dtype = loss.dtype
    held = hidden.numel() * dtype.itemsize if needs[0] and hidden.dtype != dtype else 0
    sweeps_twice = held > loss.budget.memory // 2
    loss.fit(loss.budget.beside(0 if sweeps_twice else held, "the hidden rows' gradient"))
    slopes, is_unused = loss.slopes(upstream, state)

    def on_rows(tile: Tile, on_logits: Tensor) -> Tensor:
        return on_logits @ tile.classes.read(linear_weight).to(dtype)

    on_hidden = None
    if needs[0]:
        on_hidden = loss.budget.result(hidden.shape, hidden.dtype if sweeps_twice else dtype, None)
        on_hidden.zero_()
        for rows in loss.rows if sweeps_twice else ():
            shares = (on_rows(tile, slopes(tile)) for tile in loss.tiles(rows))
            on_hidden[rows] = functools.reduce(torch.add, shares)
    on_weight = loss.result_like(linear_weight) if needs[1] else None
    on_bias = loss.result_like(bias) if bias is not None and needs[2] else None
    for columns in () if sweeps_twice and not any(needs[1:]) else loss.columns:
        width = columns.stop - columns.start
        weight_sum = hidden.new_zeros((width, hidden.shape[-1] if needs[1] else 0), dtype=dtype)
        bias_sum = hidden.new_zeros(width, dtype=dtype)
        for rows in loss.rows:
            tile = Tile.at(rows, columns)
            on_logits = slopes(tile)
            if on_hidden is not None and not sweeps_twice:
                on_hidden[rows] += on_rows(tile, on_logits)
            on_logits = on_logits.reshape(-1, width)
            if on_weight is not None:
                used = hidden[rows].masked_fill(is_unused[rows], 0).to(dtype)
                weight_sum += on_logits.T @ used.reshape(len(on_logits), hidden.shape[-1])
            bias_sum += on_logits.sum(0)
        if on_weight is not None:
            on_weight[columns] = weight_sum
        if on_bias is not None:
            on_bias[columns] = bias_sum
    return None if on_hidden is None else on_hidden.to(hidden.dtype), on_weight, on_bias
