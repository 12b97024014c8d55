"""Cross-entropy of one tile of logits, with the classes on its last axis, in basic PyTorch ops.

A row's loss is the sum of c (top - z + log1p(rest)) over its logits z. `top` is the largest, `rest`
is the sum of exp(z - top) over the others, and the targets and class weights give each c. Nothing
is subtracted from a sum, so a confident row and a large offset lose no digits.
"""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gunwale.torch._settings import LossSettings
from gunwale.torch._tiled.budget import working_dtype
from gunwale.torch._tiled.tiles import Part


def transformed(logits: Tensor, settings: LossSettings, scale: Tensor | None = None) -> Tensor:
    """The scores. `scale` is a tensor that takes the place of the settings' `logit_scale`."""
    factor = settings.logit_scale
    if scale is not None:
        # An infinite logit adds nothing to the scale's gradient, where 0 times it would be NaN.
        is_infinite, factor = logits.isinf(), 1.0
        finite = logits.masked_fill(is_infinite, 0)
        logits = torch.where(is_infinite, logits.detach() * scale.detach(), finite * scale)
    if settings.softcap is not None:
        return torch.tanh(logits * (factor / settings.softcap)) * settings.softcap
    return logits if factor == 1 else logits * factor


def smoothed(probabilities: Tensor, classes: int, settings: LossSettings) -> Tensor:
    smoothing = settings.label_smoothing
    return probabilities * (1 - smoothing) + smoothing / classes if smoothing else probabilities


def through_transform(slopes: Tensor, logits: Tensor, settings: LossSettings) -> Tensor:
    """Slopes by the transformed logits, as slopes by `logits`. 1 - tanh^2 would cancel."""
    if settings.softcap is not None:
        slopes = slopes / torch.cosh(logits * (settings.logit_scale / settings.softcap)).square()
    return slopes if settings.logit_scale == 1 else slopes * settings.logit_scale


def times(coefficients: Tensor, values: Tensor) -> Tensor:
    """A masked class costs nothing if the target gives it nothing."""
    return coefficients * values.masked_fill((coefficients == 0) & values.isinf(), 0)


def _finite(top: Tensor) -> Tensor:
    """A tile may hold only masked logits."""
    return top.clamp(min=torch.finfo(top.dtype).min)


class Summary(NamedTuple):
    """Some classes of each row: `top`, `rest`, the sum of c and that of c (top - z)."""

    top: Tensor
    rest: Tensor
    mass: Tensor | None
    gaps: Tensor | None

    @staticmethod
    def of(z: Tensor, coefficients: Tensor | None = None) -> "Summary":
        top, place = z.max(-1, keepdim=True)
        below = z - _finite(top)
        rest = below.exp().scatter(-1, place, 0.0).sum(-1, keepdim=True)
        if coefficients is None:
            return Summary(top, rest, None, None)
        gaps = times(coefficients, -below).sum(-1, keepdim=True)
        return Summary(top, rest, coefficients.sum(-1, keepdim=True), gaps)

    def merge(self, other: "Summary") -> "Summary":
        top = torch.maximum(self.top, other.top)
        leads = self.top >= other.top
        behind = (1 + torch.where(leads, other.rest, self.rest)) * torch.exp(
            torch.minimum(self.top, other.top) - _finite(top)
        )
        rest = torch.where(leads, self.rest, other.rest) + behind
        if self.mass is None or self.gaps is None or other.mass is None or other.gaps is None:
            return Summary(top, rest, None, None)
        rise = times(self.mass, _finite(top) - self.top) + times(
            other.mass, _finite(top) - other.top
        )
        return Summary(top, rest, self.mass + other.mass, self.gaps + other.gaps + rise)

    def state(self) -> Tensor:
        """[..., 2]: `top` and log1p(rest), which is NaN for a row with no finite largest logit."""
        return torch.cat([self.top, self.rest.log1p() + self.top * 0], -1)


def log_probabilities(z: Tensor, state: Tensor) -> Tensor:
    return z - state[..., :1] - state[..., 1:]


class Targets:
    """The targets and class weights of a call. Probabilities have the classes on their last axis.

    Attributes:
        shares: Each row's share of the mean's denominator, with a last axis of 1. It is NaN for a
            target outside the classes.
    """

    def __init__(
        self,
        target: Tensor,
        weight: Tensor | None,
        classes: int,
        dtype: torch.dtype,
        settings: LossSettings,
    ) -> None:
        self.classes, self.dtype, self.settings = classes, working_dtype(dtype), settings
        self.weight = None if weight is None else weight.to(self.dtype)
        self.is_ignored: Tensor | None = None
        if target.is_floating_point():
            self.target = target
            self.shares = target.new_ones((*target.shape[:-1], 1), dtype=self.dtype)
            return
        self.target = target.long().unsqueeze(-1)
        self.is_ignored = self.target == settings.ignore_index
        self.nearest_class = self.target.clamp(0, classes - 1)
        if self.weight is None:
            shares = torch.ones_like(self.target, dtype=self.dtype)
        else:
            shares = self.weight[self.nearest_class]
        shares = shares.masked_fill(self.nearest_class != self.target, math.nan)
        self.shares = shares.masked_fill(self.is_ignored, 0)

    def without_ignored(self, values: Tensor, rows: Part = ()) -> Tensor:
        return values if self.is_ignored is None else values.masked_fill(self.is_ignored[rows], 0)

    def weighted(self, values: Tensor, columns: slice) -> Tensor:
        return values if self.weight is None else values * self.weight[columns]

    def coefficients(self, rows: Part, columns: slice) -> Tensor:
        smoothing = self.settings.label_smoothing
        if self.is_ignored is None:
            given = self.target[rows][..., columns].to(self.dtype)
            return self.weighted(smoothed(given, self.classes, self.settings), columns)
        numbers = torch.arange(columns.start, columns.stop, device=self.target.device)
        own = (numbers == self.target[rows]) * (self.shares[rows] * (1 - smoothing))
        if not smoothing:
            return own
        return own + self.weighted(own.new_full((), smoothing / self.classes), columns)

    def losses(self, summary: Summary, state: Tensor, rows: Part) -> Tensor:
        assert summary.mass is not None and summary.gaps is not None
        losses = summary.gaps + summary.mass * state[..., 1:]
        if self.settings.z_loss:
            squares = state.sum(-1, keepdim=True).square()
            losses = losses + self.settings.z_loss * self.shares[rows] * squares
        return self.without_ignored(losses, rows)

    def reduce(self, losses: Tensor) -> Tensor:
        """The result, from `losses` with a last axis of 1."""
        if self.settings.reduction == "none":
            # Autograd would refuse to change a view in place.
            return losses.squeeze(-1).to(self.settings.dtype, copy=True)
        total = losses.sum()
        if self.settings.reduction == "mean":
            total = total / self.shares.sum()
        return total.to(self.settings.dtype)

    def upstream_of_rows(self, upstream: Tensor) -> Tensor:
        scales = upstream.to(self.dtype).unsqueeze(-1)
        if self.settings.reduction == "mean":
            scales = scales / self.shares.sum()
        return scales.expand(self.shares.shape) if self.shares.dim() > 1 else scales

    def unused(self, scales: Tensor) -> Tensor:
        """The rows that add nothing to a gradient, even if they are NaN, given their upstream."""
        return scales == 0 if self.is_ignored is None else (scales == 0) | self.is_ignored

    def slopes(
        self, logp: Tensor, state: Tensor, mass: Tensor, rows: Part, columns: slice
    ) -> Tensor:
        """The derivatives of the rows' losses by their transformed logits."""
        coefficients, p = self.coefficients(rows, columns), logp.exp()
        # Near 1, p has lost the digits of p - 1.
        slopes = torch.where(
            p > 0.5, mass * logp.expm1() + (mass - coefficients), mass * p - coefficients
        )
        if self.settings.z_loss:
            slopes += 2 * self.settings.z_loss * self.shares[rows] * state.sum(-1, keepdim=True) * p
        return slopes


def classes_last(tensor: Tensor) -> Tensor:
    """A view of logits or probabilities. Class indices come back as they are."""
    return tensor.movedim(1, -1) if tensor.dim() > 2 and tensor.is_floating_point() else tensor


# The rest take whole arrays, and a tracer can follow them through any derivative.


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    scale: Tensor | None,
    settings: LossSettings,
) -> Tensor:
    logits = classes_last(logits)
    targets = Targets(classes_last(target), weight, logits.shape[-1], logits.dtype, settings)
    return _of_whole_rows(targets.without_ignored(logits.to(targets.dtype)), targets, scale)


def linear_cross_entropy(hidden: Tensor, linear_weight: Tensor, *others: Any) -> Tensor:
    bias, target, weight, scale, settings = others
    targets = Targets(target, weight, linear_weight.shape[0], hidden.dtype, settings)
    rows = targets.without_ignored(hidden.to(targets.dtype))
    with torch.autocast(hidden.device.type, enabled=False):
        logits = rows @ linear_weight.to(targets.dtype).T
    return _of_whole_rows(logits if bias is None else logits + bias, targets, scale)


def _of_whole_rows(logits: Tensor, targets: Targets, scale: Tensor | None) -> Tensor:
    scale = None if scale is None else scale.to(logits.device, logits.dtype).reshape(())
    z = transformed(logits, targets.settings, scale)
    summary = Summary.of(z, targets.coefficients((), slice(0, targets.classes)))
    return targets.reduce(targets.losses(summary, summary.state(), ()))


def nll_loss(
    logp: Tensor, target: Tensor, weight: Tensor | None, scale: None, settings: LossSettings
) -> Tensor:
    logp = classes_last(logp)
    targets = Targets(target, weight, logp.shape[-1], logp.dtype, settings)
    chosen = targets.without_ignored(logp.gather(-1, targets.nearest_class).to(targets.dtype))
    return targets.reduce(targets.without_ignored(times(targets.shares, -chosen)))
