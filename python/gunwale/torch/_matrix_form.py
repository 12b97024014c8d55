"""A tile's distances from matrix products, where the metric allows and the bound holds."""

import math

import torch
from torch import Tensor

from gunwale.torch import _formulas
from gunwale.torch._settings import Settings
from gunwale.torch._tiles import Cost, spans

# Equal terms all round the same way, so a product sums only this many features in a row, and adds
# those sums pairwise. In float32, |a|^2 + |b|^2 - 2 a.b then errs by about 1e-6 of the squared
# norms, so it is within 1e-5 as a distance wherever it is at least an eighth of them.
_FEATURES_PER_SUM = 32
_FEATURES_PER_COSINE_SUM = 16
_LEAST_SHARE_OF_NORMS = 1 / 8


def _applies(rows: Tensor, settings: Settings) -> bool:
    if settings.metric == "minkowski" and settings.p != 2:
        return False
    # A caller may have let float32 products round their operands to TF32 or bfloat16.
    backend = torch.backends.cuda if rows.is_cuda else torch.backends.mkldnn
    return backend.matmul.fp32_precision in ("ieee", "none")


def cost(rows: Tensor, settings: Settings) -> Cost:
    """What `distances` holds. The real view of a complex row has twice its elements."""
    row = max(rows.shape[-1], 1) * (2 if rows.is_complex() else 1)
    return Cost(1 if _applies(rows, settings) else row, row)


def distances(a: Tensor, b: Tensor, settings: Settings, elements: int) -> Tensor:
    """[..., m, 1, d] and [..., 1, n, d] give [..., m, n], by way of no tensor above `elements`."""
    if a.shape[-1] == 0:
        a, b = a.new_zeros((*a.shape[:-1], 1)), b.new_zeros((*b.shape[:-1], 1))
    if not _applies(a, settings):
        return _formulas.distances(a, b, settings)
    if settings.metric == "inner_product":
        result = _products(a, b)
        is_sure = result.isfinite()
    elif settings.metric == "cosine":
        cosines = _products(_formulas.unit(a), _formulas.unit(b), _FEATURES_PER_COSINE_SUM)
        result = cosines.neg_().add_(1).clamp_(max=2)
        # Only the direct form puts identical rows exactly 0 apart. NaN needs no second look.
        is_sure = ~(result < 1e-4)
    else:
        result, is_sure = _squared_distances(a, b)
        if settings.metric == "minkowski":
            result = result.sqrt()
    _repair(result, ~is_sure, a, b, settings, elements)
    return result


def _products(a: Tensor, b: Tensor, features_per_sum: int = _FEATURES_PER_SUM) -> Tensor:
    if a.is_complex():
        a, b = (torch.view_as_real(rows.resolve_conj()).flatten(-2) for rows in (a, b))
    with torch.autocast(a.device.type, enabled=False):
        return _pairwise_product(a.squeeze(-2), b.squeeze(-3), features_per_sum)


def _pairwise_product(a: Tensor, b: Tensor, features_per_sum: int) -> Tensor:
    if a.shape[-1] <= features_per_sum:
        return a @ b.mT
    half = a.shape[-1] // 2
    total = _pairwise_product(a[..., :half], b[..., :half], features_per_sum)
    return total.add_(_pairwise_product(a[..., half:], b[..., half:], features_per_sum))


def _squared_distances(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances, and which of them can be trusted."""
    centre = b.mean(-2, keepdim=True)
    centre = torch.where(centre.isfinite(), centre, 0)
    a, b = a - centre, b - centre
    norms = _formulas.dot(a, a).squeeze(-1) + _formulas.dot(b, b).squeeze(-1)
    squared = _products(a, b).mul_(-2).add_(norms)
    # Below `least`, terms that underflowed could matter.
    info = torch.finfo(squared.dtype)
    least = a.shape[-1] * info.tiny / info.eps
    floor = norms.mul_(_LEAST_SHARE_OF_NORMS).clamp_(min=least)
    return squared, (squared >= floor) & (squared < math.inf)


def _repair(
    result: Tensor, is_unsure: Tensor, a: Tensor, b: Tensor, settings: Settings, elements: int
) -> None:
    """Recomputes the marked pairs in the direct form."""

    def row_numbers(rows: Tensor) -> Tensor:
        numbers = torch.arange(rows.shape[:-1].numel(), device=rows.device)
        return numbers.view(rows.shape[:-1]).expand(result.shape)[is_unsure]

    a_numbers = row_numbers(a)
    if len(a_numbers) == 0:
        return
    b_numbers = row_numbers(b)
    a, b = a.flatten(0, -2), b.flatten(0, -2)
    exact = [
        _formulas.distances(a[a_numbers[part]], b[b_numbers[part]], settings)
        for part in spans(0, len(a_numbers), max(1, elements // a.shape[-1]))
    ]
    result[is_unsure] = torch.cat(exact)
