"""The losses as folds, which have every derivative and keep to the budget in each.

A first pass finds each row's leader, the class with the largest score. A fold then sums what the
other classes add, measured from that score. The sums are exact for any leader and any such offset,
so both are constants, and no derivative cancels in a confident row.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gunwale.torch._losses import formulas
from gunwale.torch._losses.formulas import Targets, classes_last, times
from gunwale.torch._settings import LossSettings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.fold import Fold, Role, Slot, fold, is_finite
from gunwale.torch._tiled.tasks import Inputs, Result, Task
from gunwale.torch._tiled.tiles import Block, Part, cut, row_parts

_ROWS, _OWN_ROWS = Role("rows", True), Role("rows", False)
_CLASSES, _CLASS_ROWS = Role("classes", True), Role("classes", True, 2)
_LOGITS, _ONE_HOT, _ALL = Role("logits", False), Role("one_hot", True), Role("all", True, 0)


class _OneHot(NamedTuple):
    """Reads a class for each row as a mask of the tile's classes."""

    rows: Part
    classes: slice

    def read(self, whole: Tensor) -> Tensor:
        numbers = torch.arange(self.classes.start, self.classes.stop, device=whole.device)
        return whole[self.rows] == numbers


class _Tile(NamedTuple):
    rows: Block
    classes: Block
    logits: Block
    one_hot: _OneHot
    all: Block

    @staticmethod
    def at(rows: Part, classes: slice) -> "_Tile":
        blocks = Block(rows), Block((classes,)), Block((*rows, classes))
        return _Tile(*blocks, _OneHot(rows, classes), Block(()))


@dataclasses.dataclass(kw_only=True)
class _Leaders(Task):
    """Each row's largest score, and its class."""

    scores: Fold

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        results[0].fill_(-math.inf)
        for tile, parts in self.scores.parts(inputs, budget):
            top, leader = (tile.rows.read(whole) for whole in results)
            best, place = self.scores.formula(None, *parts)[0].max(-1, keepdim=True)
            leader.copy_(torch.where(best > top, place + tile.one_hot.classes.start, leader))
            top.copy_(torch.maximum(top, best))


def cross_entropy(
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    scale: Tensor | None,
    settings: LossSettings,
) -> Tensor:
    logits = classes_last(logits)
    targets = Targets(classes_last(target), weight, logits.shape[-1], logits.dtype, settings)
    return _loss("cross_entropy", [(logits, _LOGITS)], targets, scale)


def linear_cross_entropy(
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    scale: Tensor | None,
    settings: LossSettings,
) -> Tensor:
    targets = Targets(target, weight, len(linear_weight), hidden.dtype, settings)
    layer = [(hidden, _ROWS), (linear_weight, _CLASS_ROWS), (bias, _CLASSES)]
    return _loss("linear_cross_entropy", layer, targets, scale)


def _loss(op: str, sources: Inputs, targets: Targets, scale: Tensor | None) -> Tensor:
    """`sources` pairs the logits, or the three tensors of their layer, with their roles."""
    first, settings = sources[0][0], targets.settings
    budget, leading = Budget(op, first, settings), tuple(first.shape[:-1])
    features = max(first.shape[-1], 2) if len(sources) > 1 else 0
    rows = math.prod(leading)
    extent = max(features, 2), max(rows * targets.classes, (rows + targets.classes) * features)

    def tiles(inputs: Inputs, elements: int) -> Iterator[_Tile]:
        parts, columns = cut((*leading, targets.classes), elements, features)
        return itertools.starmap(_Tile.at, itertools.product(parts, columns))

    # A task runs below every transform, so its formula must hold no tensor of theirs.
    classes, dtype = targets.classes, targets.dtype

    def scores(absent: Tensor | None, scale: Tensor | None, *source: Tensor) -> Tensor:
        logits = source[0] if absent is None else source[0].masked_fill(absent, 0)
        if features:
            logits = logits @ source[1].T
            logits = logits if source[2] is None else logits + source[2]
        return formulas.transformed(logits, settings, scale)

    def sums(idle: Tensor | None, top: Tensor, is_leader: Tensor, *parts: Tensor) -> list[Tensor]:
        given, weight, absent, *of_scores = parts
        given = given.to(dtype)
        if idle is not None:
            is_bad = idle & ~is_finite(top, given, *of_scores[1 : 2 if features else 1])
            absent = is_bad if absent is None else absent | is_bad
            top, given = top.masked_fill(is_bad, 0), given.masked_fill(is_bad, 0)
        below = scores(absent, *of_scores) - top
        masses = formulas.smoothed(given, classes, settings)
        masses = masses if weight is None else masses * weight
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
        return [torch.stack([term().sum(-1) for term in terms], -1)]

    scale = None if scale is None else scale.to(first.device, dtype).reshape(())
    of_scores = [(targets.is_ignored, _ROWS), (scale, _ALL), *sources]
    slots = [Slot.of(tensor, role) for tensor, role in of_scores]
    top, leader = _Leaders(
        budget=budget,
        results=[Result((*leading, 1), dtype), Result((*leading, 1), torch.int64)],
        size=extent[1],
        scores=fold(budget, lambda _, *parts: [scores(*parts)], tiles, slots, [], extent),
    )(*(None if tensor is None else tensor.detach() for tensor, _ in of_scores))

    inputs = [
        (top, _ROWS),
        (leader, _ONE_HOT),
        (targets.target, _LOGITS if targets.is_ignored is None else _ONE_HOT),
        (targets.weight, _CLASSES),
        *of_scores,
    ]
    slots = [Slot.of(tensor, role) for tensor, role in inputs]
    output = Slot((*leading, 5), dtype, (_ROWS,))
    (summed,) = fold(budget, sums, tiles, slots, [output], extent)(*(one for one, _ in inputs))

    def losses(summed: Tensor, top: Tensor, shares: Tensor) -> Tensor:
        lead, rest, gaps, other_mass, own_mass = summed.split(1, -1)  # type: ignore[no-untyped-call]
        spread = (rest * (-lead).exp()).log1p()
        found: Tensor = gaps + other_mass * lead + (other_mass + own_mass) * spread
        if settings.z_loss:
            found = found + settings.z_loss * shares * (top + lead + spread).square()
        # A target outside the classes has a share of NaN, which must reach the gradients too.
        return found * (1 + shares.detach() * 0)

    found = by_rows(budget, losses, [summed, top, targets.shares], 1, dtype)
    return targets.reduce(targets.without_ignored(found))


def nll_loss(
    logp: Tensor, target: Tensor, weight: Tensor | None, scale: None, settings: LossSettings
) -> Tensor:
    logp = classes_last(logp)
    targets = Targets(target, weight, logp.shape[-1], logp.dtype, settings)
    factors = [targets.shares, -logp.gather(-1, targets.nearest_class)]
    losses = by_rows(Budget("nll_loss", logp, settings), times, factors, 1, targets.dtype)
    return targets.reduce(targets.without_ignored(losses))


def by_rows(
    budget: Budget,
    function: Callable[..., Tensor],
    tensors: Sequence[Tensor],
    width: int,
    dtype: torch.dtype,
) -> Tensor:
    """`function` of tensors that differ only in their last axis, which it takes to `width`."""
    leading, widest = tuple(tensors[0].shape[:-1]), max(1, *(one.shape[-1] for one in tensors))

    def formula(idle: Tensor | None, *parts: Tensor) -> list[Tensor]:
        if idle is None:
            return [function(*parts)]
        is_sound = function(*(part.detach() for part in parts)).isfinite().any(-1, keepdim=True)
        return [function(*(part.masked_fill(idle & ~is_sound, 0) for part in parts))]

    def tiles(inputs: Inputs, elements: int) -> Iterator[_Tile]:
        return (_Tile.at(rows, slice(None)) for rows in row_parts(leading, elements // widest))

    slots = [Slot.of(tensor, _OWN_ROWS) for tensor in tensors]
    output, extent = (
        Slot((*leading, width), dtype, (_OWN_ROWS,)),
        (widest, math.prod(leading) * widest),
    )
    return fold(budget, formula, tiles, slots, [output], extent)(*tensors)[0]
