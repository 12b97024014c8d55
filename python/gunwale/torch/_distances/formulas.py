"""Distances in basic PyTorch ops, with bits that depend on the two rows alone.

`a` and `b` hold rows along their first axis, and their other axes broadcast to the pairs. A complex
row is measured by the moduli of its differences, and by the real part of its products.

PyTorch's `sum` picks its order by the shape, and its `pow` and complex ops round an element by its
place in a vector. None of them is used, so that the size of a tile changes no distance.
"""

import math

import torch
from torch import Tensor

from gunwale.torch._settings import Settings


def features_first(rows: Tensor) -> Tensor:
    """Rows along the last axis as rows along the first. No features count as one zero."""
    if rows.shape[-1] == 0:
        return rows.new_zeros((1, *rows.shape[:-1]))
    return rows.movedim(-1, 0).contiguous()


def real_parts(rows: Tensor) -> Tensor:
    return torch.cat([rows.real, rows.imag]) if rows.is_complex() else rows


def total(terms: Tensor) -> Tensor:
    """The pairwise sum over the first axis, which overwrites `terms`."""
    count = len(terms)
    while count > 1:
        half, count = count // 2, count - count // 2
        terms[:half].add_(terms[count : count + half])
    return terms[0].clone()


def _usable(scale: Tensor) -> Tensor:
    return torch.where((scale > 0) & (scale < math.inf), scale, 1)


def power_of_two(size: Tensor) -> Tensor:
    """A normal number near `size` or down to half of it, by which a division is exact."""
    info = torch.finfo(size.dtype)
    return _usable(size).clamp(info.tiny, info.max / 4).log2().floor().exp2()


def scaled(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Real rows whose largest value is near 1, so that no product overflows, and their scales."""
    scale = power_of_two(rows.abs().amax(0))
    return rows / scale, scale


def unit(rows: Tensor) -> Tensor:
    small = scaled(rows)[0]
    return small / total(small * small).sqrt()


def rescaled(products: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
    """Times both scales, in an order that overflows or underflows only if the result does."""
    both = a_scale * b_scale
    is_usable = (both >= torch.finfo(both.dtype).tiny) & (both < math.inf)
    return torch.where(is_usable, products * both, products * a_scale * b_scale)


def distances(a: Tensor, b: Tensor, settings: Settings) -> Tensor:
    """The direct form, which holds a tensor of features x pairs."""
    metric, p = settings.metric, settings.p
    if metric == "minkowski" and p != 2:
        return _minkowski(_moduli(a - b), p)
    a, b = real_parts(a), real_parts(b)
    if metric == "inner_product":
        plain = total(a * b)
        (a, a_scale), (b, b_scale) = scaled(a), scaled(b)
        return torch.where(plain.isfinite(), plain, rescaled(total(a * b), a_scale, b_scale))
    if metric == "cosine":
        difference = unit(a) - unit(b)
        return total(difference.mul_(difference)).div_(2).clamp_(max=2)
    difference, scale = scaled(a - b)
    squares = total(difference.mul_(difference))
    return squares.sqrt() * scale if metric == "minkowski" else squares * scale * scale


def _moduli(values: Tensor) -> Tensor:
    if not values.is_complex():
        return values.abs_()
    real, imag = values.real.abs(), values.imag.abs()
    larger = torch.maximum(real, imag)
    ratio = torch.minimum(real, imag).div_(_usable(larger))
    return ratio.mul_(ratio).add_(1).sqrt_().mul_(larger)


def _minkowski(gaps: Tensor, p: float) -> Tensor:
    if p == 0:
        # Unlike a comparison, this keeps NaN.
        return total(gaps.clamp_(max=1).ceil_())
    if p == 1:
        return total(gaps)
    if p == math.inf:
        return gaps.amax(0)
    scale = _usable(gaps.amax(0))
    # Under a small p a ratio counts even if it underflows, which its fourth root cannot.
    if p < 1:
        logs = gaps.sqrt_().sqrt_().div_(scale.sqrt().sqrt()).log_().mul_(4)
    else:
        logs = gaps.div_(scale).log_()
    exponent = min(p, torch.finfo(gaps.dtype).max)
    root = total(logs.mul_(exponent).exp_()).log_().div_(4 * p).exp_()
    return scale * root * root * root * root
