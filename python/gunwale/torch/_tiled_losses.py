"""The losses in tiles of basic PyTorch ops, for devices where Gunwale has no kernels."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gunwale.torch import _loss_formulas, _targets
from gunwale.torch._budget import Budget, working_dtype
from gunwale.torch._loss_formulas import (
    Part,
    Summary,
    Targets,
    classes_last,
    log_probabilities,
    through_transform,
    transformed,
)
from gunwale.torch._settings import LossSettings
from gunwale.torch._tiles import Cost, extents, spans


def cut(shape: Sequence[int], budget: Budget, features: int = 0) -> tuple[list[Part], list[slice]]:
    """Parts of the leading axes and of the last: squares for a product, or else whole rows."""
    budget.require(max(features, 2))
    *leading, classes = shape
    if features:
        room, width = extents(math.prod(leading), classes, Cost(1, features), budget.elements)
    else:
        width = max(1, min(classes, budget.elements))
        room = budget.elements // max(width, 2)
    axes: list[list[slice]] = []
    for size in reversed(leading):
        step = max(1, min(size, room))
        axes.insert(0, spans(0, size, step))
        room //= step
    return list(itertools.product(*axes)), spans(0, classes, width)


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
        self.rows, self.columns = cut((*self.leading, targets.classes), self.budget, features)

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
        _targets.check(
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

        def of_tile(rows: Part, columns: slice) -> Tensor:
            logits = self.read(rows, columns)
            logp = log_probabilities(transformed(logits, self.settings), state[rows])
            slopes = targets.slopes(logp, state[rows], mass[rows], rows, columns) * scales[rows]
            return targets.without_ignored(through_transform(slopes, logits, self.settings), rows)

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
                gradient[(*rows, columns)] = self.targets.weighted(logp, columns) * scales[rows]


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
    _targets.check("nll_loss", target, classes, settings.ignore_index, settings.check)
    return _loss_formulas.nll_loss(logp, target, weight, settings)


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
    """Classes go in the outer loop, so only a tile of the weight's gradient is held in float32."""
    op = "linear_cross_entropy_backward"
    loss = _linear(op, hidden, linear_weight, bias, target, weight, settings)
    dtype, slopes = loss.targets.dtype, loss.slopes(upstream, state)
    on_hidden = loss.budget.result(hidden.shape, dtype, None).zero_() if needs[0] else None
    on_weight = loss.result_like(linear_weight) if needs[1] else None
    on_bias = loss.result_like(bias) if bias is not None and needs[2] else None
    for columns in loss.columns:
        width = columns.stop - columns.start
        weight_sum = hidden.new_zeros((width, hidden.shape[-1] if needs[1] else 0), dtype=dtype)
        bias_sum = hidden.new_zeros(width, dtype=dtype)
        for rows in loss.rows:
            tile = slopes(rows, columns)
            if on_hidden is not None:
                on_hidden[rows] += _product(tile, linear_weight[columns])
            tile = tile.reshape(-1, width)
            if on_weight is not None:
                weight_sum += _product(tile.T, hidden[rows].reshape(len(tile), hidden.shape[-1]))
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
