"""The losses as folds, which have every derivative and keep to the budget in each.

A first pass finds each row's leader, the class with the largest score. A fold then sums what the
other classes add, measured from that score. The sums are exact for any leader and any such offset,
so both are constants, and no derivative cancels in a confident row.

Each loss takes its op's tensors, then a `logit_scale` that is a tensor or else None.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from gunwale.torch._losses import formulas
from gunwale.torch._losses.call import ALL, ONE_HOT, ROWS, Loss, Tile, classes_last, tiles
from gunwale.torch._losses.formulas import times
from gunwale.torch._settings import LossSettings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.fold import Fold, Grid, Role, Slot, Sources, fold, is_finite
from gunwale.torch._tiled.tasks import Inputs
from gunwale.torch._tiled.tiles import row_parts

_OWN_ROWS = Role("rows", False)


class _Leaders(Fold):
    """Each row's largest score and its class, from a formula that gives them for a tile."""

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        results[0].fill_(-math.inf)
        for tile, (best, place) in self.values(inputs, budget):
            top, leader = (tile.rows.read(whole) for whole in results)
            leader.copy_(torch.where(best > top, place + tile.one_hot.classes.start, leader))
            top.copy_(torch.maximum(top, best))


def grid_of(leading: Sequence[int], classes: int, features: int) -> Grid:
    rows = math.prod(leading)
    size = max(rows * classes, (rows + classes) * features)
    return Grid(functools.partial(tiles, (*leading, classes), features), max(features, 2), size)


def leaders(
    budget: Budget, grid: Grid, scores: Callable[..., Tensor], sources: Sources, result: Slot
) -> Sequence[Tensor]:
    """Each row's largest score, which is like `result`, and its class."""
    return _Leaders(
        budget,
        grid,
        lambda _, *parts: scores(*parts).max(-1, keepdim=True),
        [Slot.of(*source) for source in sources],
        [Slot(result.shape, kind, (_OWN_ROWS,)) for kind in (result.dtype, torch.int64)],
    )(*(None if tensor is None else tensor.detach() for tensor, _ in sources))


def cross_entropy(op: str, tensors: Inputs, scale: Tensor | None, settings: LossSettings) -> Tensor:
    """Of logits or of their layer."""
    loss, budget = Loss(tensors, settings), Budget(op, tensors[0], settings)
    leading, classes, features, dtype = loss.leading, loss.classes, loss.features, loss.dtype
    grid = grid_of(leading, classes, features)

    def scores(absent: Tensor | None, scale: Tensor | None, *source: Tensor) -> Tensor:
        return formulas.scores(formulas.logits(*source, absent=absent), settings, scale)

    def sums(idle: Tensor | None, top: Tensor, is_leader: Tensor, *parts: Tensor) -> Tensor:
        given, shares, weight, absent, *of_scores = parts
        if idle is not None:
            is_bad = idle & ~is_finite(top, given, shares, of_scores[1])
            absent = is_bad if absent is None else absent | is_bad
            top, given, shares = (one.masked_fill(is_bad, 0) for one in (top, given, shares))
        below = scores(absent, *of_scores) - top
        masses = formulas.masses(classes, settings, given, shares, weight)
        others = masses.masked_fill(is_leader, 0)
        costs = below if idle is None else below.masked_fill(idle & below.isinf(), 0)
        # Each is made only for its sum, so that no two are held at once.
        terms: Sequence[Callable[[], Tensor]] = (
            lambda: below.masked_fill(~is_leader, 0),
            lambda: below.masked_fill(is_leader, -math.inf).exp(),
            lambda: times(others, -costs),
            lambda: others,
            lambda: masses.masked_fill(~is_leader, 0),
        )
        return torch.stack([term().sum(-1) for term in terms], -1)

    def losses(summed: Tensor, top: Tensor, shares: Tensor) -> Tensor:
        lead, rest, gaps, other_mass, own_mass = summed.split(1, -1)  # type: ignore[no-untyped-call]
        spread = (rest * (-lead).exp()).log1p()
        found: Tensor = gaps + other_mass * lead + (other_mass + own_mass) * spread
        if settings.z_loss:
            found = found + settings.z_loss * shares * (top + lead + spread).square()
        return found

    of_scores = [(loss.is_ignored, ROWS), (loss.scalar(scale), ALL), *loss.of_logits]
    top, leader = leaders(budget, grid, scores, of_scores, Slot((*leading, 1), dtype, ()))
    sources = [(top, ROWS), (leader, ONE_HOT), *loss.of_masses, *of_scores]
    summed = fold(budget, grid, sums, sources, Slot((*leading, 5), dtype, (ROWS,)))
    return loss.reduce(by_rows(budget, losses, [summed, top, loss.shares], 1, dtype))


def nll_loss(op: str, tensors: Inputs, scale: None, settings: LossSettings) -> Tensor:
    loss, logp = Loss(tensors, settings), classes_last(tensors[0])
    factors = [loss.shares, -logp.gather(-1, loss.nearest_class)]
    return loss.reduce(by_rows(Budget(op, logp, settings), times, factors, 1, loss.dtype))


def by_rows(
    budget: Budget,
    function: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    width: int,
    dtype: torch.dtype,
) -> Tensor:
    """`function` of tensors that differ only in their last axis, which it takes to `width`."""
    leading, widest = tuple(tensors[0].shape[:-1]), max(1, *(one.shape[-1] for one in tensors))

    def formula(idle: Tensor | None, *parts: Tensor) -> Tensor:
        if idle is None:
            return function(*parts)
        is_sound = function(*(part.detach() for part in parts)).isfinite().any(-1, keepdim=True)
        return function(*(part.masked_fill(idle & ~is_sound, 0) for part in parts))

    def whole_rows(inputs: Inputs, elements: int) -> Iterator[Tile]:
        return (Tile.at(rows, slice(None)) for rows in row_parts(leading, elements // widest))

    grid = Grid(whole_rows, widest, math.prod(leading) * widest)
    sources = [(tensor, _OWN_ROWS) for tensor in tensors]
    return fold(budget, grid, formula, sources, Slot((*leading, width), dtype, (_OWN_ROWS,)))
