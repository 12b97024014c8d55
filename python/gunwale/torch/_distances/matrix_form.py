"""A tile's distances from matrix products, where the metric allows and the bound holds.

A matrix product sums in an order that depends on its shape. So a distance that is a result comes
from products of whole numbers, which are exact in any order. A search needs only a bound, and takes
plain products.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gunwale.torch._distances import formulas
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.budget import working_dtype
from gunwale.torch._tiled.tiles import Cost, spans

Product = Callable[[Tensor, Tensor], Tensor]

_FEATURES_PER_PRODUCT = 256
_MOST_DIRECT_FEATURES = 8
# In float32, |a|^2 + |b|^2 - 2 a.b errs by about 1e-6 of the squared norms, so it is within 1e-5 as
# a distance wherever it is at least an eighth of them.
_LEAST_SHARE_OF_NORMS = 1 / 8


def _applies(rows: Tensor, settings: Settings) -> bool:
    if settings.metric == "minkowski" and settings.p != 2:
        return False
    # A caller may have let float32 products round their operands to TF32 or bfloat16.
    backend = torch.backends.cuda if rows.is_cuda else torch.backends.mkldnn
    is_ieee = backend.matmul.fp32_precision in ("ieee", "none")
    return is_ieee and rows.shape[-1] > _MOST_DIRECT_FEATURES


def cost(rows: Tensor, settings: Settings) -> Cost:
    """What `distances` holds. A tile has room for the digits of float32 rows, but not of wider."""
    row = max(rows.shape[-1], 1)
    if not _applies(rows, settings):
        return Cost(row, row)
    return Cost(1, row if working_dtype(rows.dtype) == torch.float32 else 2 * row)


def _centre(y: Tensor, axes: int) -> Tensor:
    """A point near the rows that no tile chooses and no single outlier moves."""
    picked = (y[..., None, None, row, :] for row in (0, y.shape[-2] // 2, -1))
    first, middle, last = (formulas.real_parts(_loaded(row, axes)) for row in picked)
    median = middle.clamp(torch.minimum(first, last), torch.maximum(first, last))
    return median.nan_to_num(0, 0, 0)


def distances(
    a: Tensor, b: Tensor, y: Tensor, settings: Settings, elements: int, product: Product
) -> Tensor:
    """[..., m, 1, d] and [..., 1, n, d] give [..., m, n], by way of no tensor above `elements`.

    `y` has all the rows of which `b` has some.
    """
    applies, axes = _applies(a, settings), max(a.dim(), b.dim())
    a, b = _loaded(a, axes), _loaded(b, axes)
    if not applies:
        return formulas.distances(a, b, settings)
    a, b = formulas.real_parts(a), formulas.real_parts(b)
    if settings.metric == "inner_product":
        (small_a, a_scale), (small_b, b_scale) = formulas.scaled(a), formulas.scaled(b)
        result = formulas.rescaled(_products(small_a, small_b, product), a_scale, b_scale)
        is_sure = result.isfinite()
    elif settings.metric == "cosine":
        cosines = _products(formulas.unit(a), formulas.unit(b), product)
        result = cosines.neg_().add_(1).clamp_(max=2)
        # Only the direct form puts identical rows exactly 0 apart. NaN needs no second look.
        is_sure = ~(result < 1e-4)
    else:
        centre = _centre(y, axes)
        result, is_sure = _squared_distances(a - centre, b - centre, product)
        if settings.metric == "minkowski":
            result = result.sqrt_()
    _repair(result, ~is_sure, a, b, settings, elements)
    return result


def _loaded(rows: Tensor, axes: int) -> Tensor:
    rows = rows[(None,) * (axes - rows.dim())]
    return formulas.features_first(rows.to(working_dtype(rows.dtype)))


def _products(a: Tensor, b: Tensor, product: Product) -> Tensor:
    if len(a) > _FEATURES_PER_PRODUCT:
        half = len(a) // 2
        return _products(a[:half], b[:half], product).add_(_products(a[half:], b[half:], product))
    return product(a, b)


def plain_product(a: Tensor, b: Tensor) -> Tensor:
    return a.squeeze(-1).movedim(0, -1) @ b.squeeze(-2).movedim(0, -2)


def exact_product(a: Tensor, b: Tensor) -> Tensor:
    """Within 1e-7 of |a| |b| in float32, beside its last roundings, and the same in any tile."""
    (a0, a1, a2), a_step, base = _digits(a)
    (b0, b1, b2), b_step, base = _digits(b)
    result = plain_product(a0, b2).add_(plain_product(a2, b0)).add_(plain_product(a1, b1))
    result.div_(base).add_(plain_product(a0, b1).add_(plain_product(a1, b0)))
    return result.div_(base).add_(plain_product(a0, b0)).mul_(a_step * b_step)


def _digits(rows: Tensor) -> tuple[list[Tensor], Tensor, float]:
    """Rows as step x (d0 + d1 / base + d2 / base^2), with rows d of whole numbers.

    No d is longer than the root of 2 / epsilon, so by Cauchy-Schwarz every partial sum of a product
    of two is a whole number that the type holds.
    """
    longest = 2.0**12 if rows.dtype == torch.float32 else 2.0**26
    # Rounding lengthens d0 by at most half the root of the features, for which 1.01 leaves room.
    step = formulas.power_of_two(formulas.total(rows * rows).sqrt_() * 1.01) * (2 / longest)
    base = 2 * longest / math.isqrt(_FEATURES_PER_PRODUCT)
    rest, digits = rows / step, []
    for _ in range(3):
        digits.append(rest.round())
        rest.sub_(digits[-1]).mul_(base)
    return digits, step, base


def _squared_distances(a: Tensor, b: Tensor, product: Product) -> tuple[Tensor, Tensor]:
    """The squared distances, and which of them can be trusted."""
    squared = _products(a, b, product).mul_(-2)
    norms = formulas.total(a * a) + formulas.total(b * b)
    squared.add_(norms)
    # Below `least`, terms that underflowed could matter.
    info = torch.finfo(squared.dtype)
    least = len(a) * info.tiny / info.eps**2
    floor = norms.mul_(_LEAST_SHARE_OF_NORMS).clamp_(min=least)
    return squared, (squared >= floor) & (squared < math.inf)


def _repair(
    result: Tensor, is_unsure: Tensor, a: Tensor, b: Tensor, settings: Settings, elements: int
) -> None:
    """Recomputes the marked pairs in the direct form."""

    def row_numbers(rows: Tensor) -> Tensor:
        numbers = torch.arange(rows.shape[1:].numel(), device=rows.device)
        return numbers.view(rows.shape[1:]).expand(result.shape)[is_unsure]

    a_numbers = row_numbers(a)
    if len(a_numbers) == 0:
        return
    b_numbers = row_numbers(b)
    a, b = a.flatten(1), b.flatten(1)
    exact = [
        formulas.distances(a[:, a_numbers[part]], b[:, b_numbers[part]], settings)
        for part in spans(0, len(a_numbers), max(1, elements // len(a)))
    ]
    result[is_unsure] = torch.cat(exact)
