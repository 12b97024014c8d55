"""The losses in tiles of basic PyTorch ops, for devices where Gunwale has no kernels."""

import functools
import itertools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gunwale.torch._losses import bad_targets, formulas
from gunwale.torch._losses.formulas import (
    Summary,
    Targets,
    classes_last,
    log_probabilities,
    through_transform,
    transformed,
)
from gunwale.torch._settings import LossSettings
from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.tiles import Part, cut


class _Loss:
    """One call, whose logits come from `read` in the working type with the classes last."""

    def __init__(
        self,
        op: str,
        like: Tensor,
        read: Callable[[Part, slice], Tensor],
        targets: Targets,
        features: int = 0,
    ) -> None:
        self.op, self.read, self.targets, self.settings = op, read, targets, targets.settings
        self.budget = Budget(op, like, self.settings)
        self.leading = targets.shares.shape[:-1]
        self._features = features
        self.fit(self.budget)

    def fit(self, budget: Budget) -> None:
        shape, elements = (*self.leading, self.targets.classes), budget.tile(max(self._features, 2))
        self.rows, self.columns = cut(shape, elements, self._features)

    def result_like(self, tensor: Tensor) -> Tensor:
        rows = len(tensor) if tensor.dim() > 1 else None
        return self.budget.result(tensor.shape, tensor.dtype, rows)

    def _summary(self, rows: Part) -> Summary:
        def of_tile(columns: slice) -> Summary:
            z = transformed(self.read(rows, columns), self.settings)
            return Summary.of(z, self.targets.coefficients(rows, columns))

        return functools.reduce(Summary.merge, map(of_tile, self.columns))

    def forward(self) -> tuple[Tensor, Tensor]:
        targets, settings = self.targets, self.settings
        bad_targets.check(
            self.op, targets.target, targets.classes, settings.ignore_index, settings.check
        )
        state = self.budget.result((*self.leading, 2), targets.dtype, None)
        losses = self.budget.result((*self.leading, 1), targets.dtype, None)
        for rows in self.rows:
            summary = self._summary(rows)
            state[rows] = summary.state()
            losses[rows] = targets.losses(summary, state[rows], rows)
        return targets.reduce(losses), state.view(-1, 2)

    def slopes(self, upstream: Tensor, state: Tensor) -> Callable[[Part, slice], Tensor]:
        """A function that gives a tile of the gradient by the logits."""
        targets, state = self.targets, state.view(*self.leading, 2)
        scales, mass = targets.upstream_of_rows(upstream), torch.zeros_like(targets.shares)
        if targets.is_ignored is not None and not self.settings.label_smoothing:
            mass = targets.shares
        else:
            for rows, columns in itertools.product(self.rows, self.columns):
                mass[rows] += targets.coefficients(rows, columns).sum(-1, keepdim=True)
        is_unused = targets.unused(scales)

        def of_tile(rows: Part, columns: slice) -> Tensor:
            logits = self.read(rows, columns)
            logp = log_probabilities(transformed(logits, self.settings), state[rows])
            slopes = targets.slopes(logp, state[rows], mass[rows], rows, columns) * scales[rows]
            return through_transform(slopes, logits, self.settings).masked_fill_(is_unused[rows], 0)

        return of_tile

    def write_target_gradient(self, upstream: Tensor, gradient: Tensor) -> None:
        """It finds each row's state again, since the kernels may have computed the loss."""
        scales = self.targets.upstream_of_rows(upstream) * (self.settings.label_smoothing - 1)
        for rows in self.rows:
            state = self._summary(rows).state()
            for columns in self.columns:
                logp = log_probabilities(
                    transformed(self.read(rows, columns), self.settings), state
                )
                values = self.targets.weighted(logp, columns) * scales[rows]
                gradient[(*rows, columns)] = values.masked_fill_(scales[rows] == 0, 0)


def _plain(
    op: str, logits: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
) -> _Loss:
    view = classes_last(logits)
    targets = Targets(classes_last(target), weight, view.shape[-1], logits.dtype, settings)
    return _Loss(op, logits, lambda rows, part: view[(*rows, part)].to(targets.dtype), targets)


def cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
) -> tuple[Tensor, Tensor]:
    return _plain("cross_entropy", logits, target, weight, settings).forward()


def cross_entropy_backward(
    upstream: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    state: Tensor,
    settings: LossSettings,
) -> Tensor:
    loss = _plain("cross_entropy_backward", logits, target, weight, settings)
    gradient = logits.detach() if settings.overwrite else loss.result_like(logits)
    slopes = loss.slopes(upstream, state)
    for rows, columns in itertools.product(loss.rows, loss.columns):
        classes_last(gradient)[(*rows, columns)] = slopes(rows, columns)
    return gradient


def cross_entropy_target_backward(
    upstream: Tensor, logits: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
) -> Tensor:
    loss = _plain("cross_entropy_backward", logits, target, weight, settings)
    gradient = loss.result_like(target)
    loss.write_target_gradient(upstream, classes_last(gradient))
    return gradient


def nll_loss(logp: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings) -> Tensor:
    classes = classes_last(logp).shape[-1]
    bad_targets.check("nll_loss", target, classes, settings.ignore_index, settings.check)
    return formulas.nll_loss(logp, target, weight, None, settings)


def nll_loss_backward(
    upstream: Tensor, logp: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
) -> Tensor:
    loss = _plain("nll_loss_backward", logp, target, weight, settings)
    gradient, scales = loss.result_like(logp), -loss.targets.upstream_of_rows(upstream)
    for rows, columns in itertools.product(loss.rows, loss.columns):
        slopes = loss.targets.coefficients(rows, columns) * scales[rows]
        classes_last(gradient)[(*rows, columns)] = loss.targets.without_ignored(slopes, rows)
    return gradient


def _linear(
    op: str,
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    settings: LossSettings,
) -> _Loss:
    classes, features = linear_weight.shape
    targets = Targets(target, weight, classes, hidden.dtype, settings)

    def read(rows: Part, columns: slice) -> Tensor:
        logits = _product(hidden[rows], linear_weight[columns].T)
        return logits if bias is None else logits.add_(bias[columns])

    return _Loss(op, hidden, read, targets, max(features, 2))


def _product(left: Tensor, right: Tensor) -> Tensor:
    dtype = working_dtype(left.dtype)
    with torch.autocast(left.device.type, enabled=False):
        return left.to(dtype) @ right.to(dtype)


def linear_cross_entropy(
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    settings: LossSettings,
) -> tuple[Tensor, Tensor]:
    op = "linear_cross_entropy"
    return _linear(op, hidden, linear_weight, bias, target, weight, settings).forward()


def linear_cross_entropy_backward(
    upstream: Tensor,
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    state: Tensor,
    needs: Sequence[bool],
    settings: LossSettings,
) -> tuple[Tensor | None, ...]:
    """Classes go in the outer loop, so only a tile of the weight's gradient is held in float32.

    That of the hidden rows is held whole. If it is of a half type and would take over half of the
    budget, it gets a pass of its own with the rows in the outer loop.
    """
    op = "linear_cross_entropy_backward"
    loss = _linear(op, hidden, linear_weight, bias, target, weight, settings)
    dtype = loss.targets.dtype
    held = hidden.numel() * dtype.itemsize if needs[0] and hidden.dtype != dtype else 0
    sweeps_twice = held > loss.budget.memory // 2
    loss.fit(loss.budget.beside(0 if sweeps_twice else held, "the hidden rows' gradient"))
    slopes = loss.slopes(upstream, state)
    is_unused = loss.targets.unused(loss.targets.upstream_of_rows(upstream))
    on_hidden = None
    if needs[0]:
        on_hidden = loss.budget.result(hidden.shape, hidden.dtype if sweeps_twice else dtype, None)
        on_hidden.zero_()
        for rows in loss.rows if sweeps_twice else ():
            shares = (_product(slopes(rows, part), linear_weight[part]) for part in loss.columns)
            on_hidden[rows] = functools.reduce(torch.add, shares)
    on_weight = loss.result_like(linear_weight) if needs[1] else None
    on_bias = loss.result_like(bias) if bias is not None and needs[2] else None
    for columns in () if sweeps_twice and not any(needs[1:]) else loss.columns:
        width = columns.stop - columns.start
        weight_sum = hidden.new_zeros((width, hidden.shape[-1] if needs[1] else 0), dtype=dtype)
        bias_sum = hidden.new_zeros(width, dtype=dtype)
        for rows in loss.rows:
            tile = slopes(rows, columns)
            if on_hidden is not None and not sweeps_twice:
                on_hidden[rows] += _product(tile, linear_weight[columns])
            tile = tile.reshape(-1, width)
            if on_weight is not None:
                used = hidden[rows].masked_fill(is_unused[rows], 0)
                weight_sum += _product(tile.T, used.reshape(len(tile), hidden.shape[-1]))
            bias_sum += tile.sum(0)
        if on_weight is not None:
            on_weight[columns] = weight_sum
        if on_bias is not None:
            on_bias[columns] = bias_sum
    return None if on_hidden is None else on_hidden.to(hidden.dtype), on_weight, on_bias


def linear_cross_entropy_target_backward(
    upstream: Tensor,
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    settings: LossSettings,
) -> Tensor:
    op = "linear_cross_entropy_backward"
    loss = _linear(op, hidden, linear_weight, bias, target, weight, settings)
    gradient = loss.result_like(target)
    loss.write_target_gradient(upstream, gradient)
    return gradient
