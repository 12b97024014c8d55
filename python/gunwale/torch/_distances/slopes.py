"""The gradients of a tile's distances, in basic PyTorch ops that autograd can differentiate again.

`a` and `b` hold rows along their last axis, and their other axes broadcast to the pairs.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import torch
from torch import Tensor

from gunwale.torch._settings import Settings
from gunwale.torch._tiled.fold import is_finite
from gunwale.torch._tiled.tasks import Flags

# Below this p, a gap counts even if its ratio to the largest underflows. Its fourth root cannot.
_ROOTS_BELOW = 4


def gradients(
    settings: Settings, needs: Flags, idle: Tensor | None, a: Tensor, b: Tensor, upstream: Tensor
) -> list[Tensor]:
    """The needed gradients of the distances' sum weighted by `upstream`, shaped as `a` and `b`."""
    weight, shapes = upstream.unsqueeze(-1), (a.shape, b.shape)
    if idle is not None:
        # A finite pair must stay, since the derivative by its weight of 0 is not 0.
        slopes = _pulls(torch.ones_like(weight), a.detach(), b.detach(), settings)
        is_absent = (idle | (weight == 0)) & ~is_finite(*slopes)
        a, b = torch.where(is_absent, 1, a), torch.where(is_absent, 1, b)
        return _summed(_pulls(torch.where(is_absent, 0, weight), a, b, settings), shapes, needs)
    if settings.metric != "cosine":
        pulls = _pulls(weight, a, b, settings)
        return _summed([pull.masked_fill_(weight == 0, 0) for pull in pulls], shapes, needs)
    # Each row is projected once, after its sum.
    sides = _Polar.of(a), _Polar.of(b)
    # A row with no direction hands its NaN to its weights, so that no feature needs a mask.
    weight = torch.where(weight == 0, 0, weight + (sides[0].length + sides[1].length) * 0)
    first, second = (side.unit.masked_fill(side.length.isnan(), 0) for side in sides)
    pull = weight * (first - second)
    return [
        side.projected(total).masked_fill_((total == 0).all(-1, keepdim=True), 0)
        for side, total in zip(compress(sides, needs), _summed([pull], shapes, needs), strict=True)
    ]


def _summed(pulls: Sequence[Tensor], shapes: Sequence[torch.Size], needs: Flags) -> list[Tensor]:
    found = [pulls[0].sum_to_size(shapes[0])] if needs[0] else []
    if needs[1]:
        total = pulls[-1].sum_to_size(shapes[1])
        found.append(total if len(pulls) == 2 else -total)
    return found


def _pulls(weight: Tensor, a: Tensor, b: Tensor, settings: Settings) -> list[Tensor]:
    """Each pair's share of the two gradients. The second is left out if it is minus the first."""
    if settings.metric == "inner_product":
        return [weight * b, weight * a]
    if settings.metric == "sqeuclidean":
        return [(a - b) * weight * 2]
    if settings.metric == "minkowski":
        return [_minkowski(weight, a, b, settings.p)]
    first, second = _Polar.of(a), _Polar.of(b)
    pull = weight * (first.unit - second.unit)
    return [first.projected(pull), second.projected(-pull)]


class _Polar(NamedTuple):
    """Rows as unit x length x scale. The cosine distance is |u - v|^2 / 2 for the unit rows."""

    unit: Tensor
    length: Tensor
    scale: Tensor

    @staticmethod
    def of(rows: Tensor) -> "_Polar":
        scale = _largest(rows)
        scaled = _divided(rows, scale)
        length = _dot(scaled, scaled).sqrt()
        return _Polar(_divided(scaled, length), length, scale)

    def projected(self, pull: Tensor) -> Tensor:
        """A gradient by the unit rows, which only move at right angles to themselves."""
        across = pull - self.unit * _dot(self.unit, pull)
        return _divided(_divided(across, self.length), self.scale)


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return ((a * b.conj()).real if a.is_complex() else a * b).sum(-1, keepdim=True)


def _divided(values: Tensor, divisor: Tensor) -> Tensor:
    """Part by part, since a complex division squares the divisor, which may overflow."""
    if values.is_complex():
        return torch.complex(values.real / divisor, values.imag / divisor)
    return values / divisor


def _largest(rows: Tensor) -> Tensor:
    return rows.detach().abs().amax(-1, keepdim=True)


def _minkowski(weight: Tensor, a: Tensor, b: Tensor, p: float) -> Tensor:
    """A difference of 0 has no slope."""
    if p == 0:
        return weight * torch.zeros_like(a - b)
    if p == 1 and not a.is_complex():
        return weight * (a - b).sgn()
    # The slope is the same for any multiple of the difference. That can overflow only where `a` is
    # above the last place of the largest number, so such rows are quartered.
    info, size = torch.finfo(a.dtype), _largest(a)
    factor = torch.ones_like(size).masked_fill_(size > info.max * info.eps / 8, 0.25)
    difference = torch.addcmul(a * factor, b, factor, value=-1)
    scale = _largest(difference)
    is_same = scale == 0
    scale = scale + is_same
    if p == 2:
        scaled = _divided(difference, scale)
        length = _dot(scaled, scaled).masked_fill(is_same, math.inf).sqrt()
        return scaled * (weight / length)
    gaps = difference.abs()
    if p == math.inf:
        # Every feature that ties for the largest gap gets the whole gradient, as in torch.cdist.
        is_zero = gaps != scale
    else:
        is_zero = gaps == 0 if p < _ROOTS_BELOW else gaps / scale == 0
    gaps = torch.where(is_zero, scale, gaps)
    signs = _divided(difference, gaps) if difference.is_complex() else difference.sgn()
    pull = weight * signs.masked_fill(is_zero, 0)
    if p in (1, math.inf):
        return pull
    # The slope itself may overflow where its product with the weight does not.
    root = _root_of_slope(gaps, scale, is_zero, p)
    return pull * root * root


def _root_of_slope(gaps: Tensor, scale: Tensor, is_zero: Tensor, p: float) -> Tensor:
    """The square root of (gap / distance)^(p - 1)."""
    if p < _ROOTS_BELOW:
        ratios, degree = gaps.sqrt().sqrt() / scale.sqrt().sqrt(), 4
    else:
        ratios, degree = gaps / scale, 1
    total = ratios.pow(degree * p).masked_fill(is_zero, 0).sum(-1, keepdim=True)
    exponent, fixed = degree * (p - 1) / 2, ratios.detach()
    # The second factor is 1. It carries the derivative, which in the first could overflow.
    powers = fixed.pow(exponent) * (ratios / fixed).pow(exponent)
    return (powers * (total + (total == 0)).pow((1 / p - 1) / 2)).masked_fill(is_zero, 0)
