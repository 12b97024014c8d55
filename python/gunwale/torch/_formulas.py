"""Distances and their derivatives in basic PyTorch ops.

`a` and `b` hold rows along their last axis, and their other axes broadcast to the pairs. A complex
row is measured by the moduli of its differences, and by the real part of its products.
"""

import math

import torch
from torch import Tensor

from gunwale.torch._settings import Settings


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b.conj()).real.sum(-1, keepdim=True)


def _divided(values: Tensor, divisor: Tensor) -> Tensor:
    """Part by part, since a complex division squares the divisor, which may overflow."""
    if values.is_complex():
        return torch.complex(values.real / divisor, values.imag / divisor)
    return values / divisor


def _scaled(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Rows whose largest modulus is 1, so that no power overflows, and the scale of each."""
    largest = rows.detach().abs().amax(-1, keepdim=True)
    scale = torch.where((largest > 0) & (largest < math.inf), largest, 1)
    return _divided(rows, scale), scale


def direction(rows: Tensor, *, length_of_zero: float) -> tuple[Tensor, Tensor]:
    """Unit rows, and one over the length of each, as if a zero row had `length_of_zero`."""
    scaled, scale = _scaled(rows)
    total = dot(scaled, scaled)
    length = torch.where(total == 0, length_of_zero, total).sqrt()
    return _divided(scaled, length), 1 / length / scale


def unit(rows: Tensor) -> Tensor:
    return direction(rows, length_of_zero=math.nan)[0]


def distances(a: Tensor, b: Tensor, settings: Settings) -> Tensor:
    """The direct form, which holds a tensor of pairs x features."""
    metric, p = settings.metric, settings.p
    if metric == "inner_product":
        return dot(a, b).squeeze(-1)
    if metric == "cosine":
        difference = unit(a) - unit(b)
        return dot(difference, difference).squeeze(-1) / 2
    if metric == "sqeuclidean":
        difference = a - b
        return dot(difference, difference).squeeze(-1)
    gaps = (a - b).abs()
    if p == 0:
        # Unlike a comparison, this keeps NaN.
        return gaps.clamp(max=1).ceil().sum(-1)
    if p == 1:
        return gaps.sum(-1)
    if p == math.inf:
        return gaps.amax(-1)
    scaled, scale = _scaled(gaps)
    return scaled.pow(p).sum(-1).pow(1 / p) * scale.squeeze(-1)


def _slope(difference: Tensor, settings: Settings) -> Tensor:
    """The gradient of a Minkowski or squared distance by a - b. It is 0 where that is 0."""
    p = settings.p
    if settings.metric == "sqeuclidean":
        return 2 * difference
    if p == 2:
        return direction(difference, length_of_zero=math.inf)[0]
    if p == 0:
        return torch.zeros_like(difference)
    gaps = difference.abs()
    if p == 1:
        return difference.sgn()
    if p == math.inf:
        # Every feature that ties for the largest gap gets the whole gradient, as in torch.cdist.
        return difference.sgn() * (gaps == gaps.amax(-1, keepdim=True))
    scaled, _ = _scaled(gaps)
    # A negative power of 0 would turn this and its derivative into NaN.
    powers = scaled.masked_fill(scaled == 0, 1).pow(p - 1)
    total = (powers * scaled).sum(-1, keepdim=True)
    return difference.sgn() * powers * total.masked_fill(total == 0, 1).pow(1 / p - 1)


def gradients(upstream: Tensor, a: Tensor, b: Tensor, settings: Settings) -> tuple[Tensor, Tensor]:
    """The gradients of `(upstream * distances(a, b)).sum()`, in the shapes of `a` and `b`."""
    weight = upstream.unsqueeze(-1)
    if settings.metric == "inner_product":
        return (weight * b).sum_to_size(a.shape), (weight * a).sum_to_size(b.shape)
    if settings.metric != "cosine":
        pull = weight * _slope(a - b, settings)
        return pull.sum_to_size(a.shape), -pull.sum_to_size(b.shape)

    # The distance is |u - v|^2 / 2 for unit rows, which only move at right angles to themselves.
    u, a_inverse = direction(a, length_of_zero=math.nan)
    v, b_inverse = direction(b, length_of_zero=math.nan)
    pull = weight * (u - v)
    on_u, on_v = pull.sum_to_size(a.shape), -pull.sum_to_size(b.shape)
    return (on_u - u * dot(u, on_u)) * a_inverse, (on_v - v * dot(v, on_v)) * b_inverse
