"""One call of a loss as the tiled path sees it: its targets, its logits, and its tiles."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gunwale.torch._losses import formulas
from gunwale.torch._settings import LossSettings
from gunwale.torch._tiled.budget import working_dtype
from gunwale.torch._tiled.fold import Role, Sources, read
from gunwale.torch._tiled.tasks import Inputs
from gunwale.torch._tiled.tiles import Block, Part, cut

ROWS, CLASSES, CLASS_ROWS = Role("rows", True), Role("classes", True), Role("classes", True, 2)
LOGITS, ONE_HOT, ALL = Role("logits", False), Role("one_hot", True), Role("all", True, 0)


class _OneHot(NamedTuple):
    """Reads a class for each row as a mask of the tile's classes."""

    rows: Part
    classes: slice

    def read(self, whole: Tensor) -> Tensor:
        numbers = torch.arange(self.classes.start, self.classes.stop, device=whole.device)
        return whole[self.rows] == numbers


class Tile(NamedTuple):
    """Some classes of some rows."""

    rows: Block
    classes: Block
    logits: Block
    one_hot: _OneHot
    all: Block

    @staticmethod
    def at(rows: Any, classes: slice) -> "Tile":
        blocks = Block(rows), Block((classes,)), Block((*rows, classes))
        return Tile(*blocks, _OneHot(rows, classes), Block(()))


def tiles(shape: tuple[int, ...], features: int, inputs: Inputs, elements: int) -> Iterator[Tile]:
    """For logits of `shape`, which are products of `features` terms, or are given if that is 0."""
    return itertools.starmap(Tile.at, itertools.product(*cut(shape, elements, features)))


def classes_last(tensor: Tensor) -> Tensor:
    """A view of logits or probabilities. Class indices come back as they are."""
    return tensor.movedim(1, -1) if tensor.dim() > 2 and tensor.is_floating_point() else tensor


class Targets:
    """The targets and class weights. Every array has a last axis of classes, or of 1 for a row.

    Attributes:
        dtype: The working type.
        shares: Each row's share of the mean's denominator; NaN for a target outside the classes.
        is_ignored: For each row, or None if the targets are probabilities.
        of_masses: What `formulas.masses` reads.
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
            self.target, role = target, LOGITS
            self.shares = target.new_ones((*target.shape[:-1], 1), dtype=self.dtype)
        else:
            self.target, role = target.long().unsqueeze(-1), ONE_HOT
            self.is_ignored = self.target == settings.ignore_index
            self.nearest_class = self.target.clamp(0, classes - 1)
            if self.weight is None:
                shares = torch.ones_like(self.target, dtype=self.dtype)
            else:
                shares = self.weight[self.nearest_class]
            shares = shares.masked_fill(self.nearest_class != self.target, math.nan)
            self.shares = shares.masked_fill(self.is_ignored, 0)
        self.of_masses: Sources = [(self.target, role), (self.shares, ROWS), (self.weight, CLASSES)]

    def masses(self, tile: Tile) -> Tensor:
        return formulas.masses(self.classes, self.settings, *read(self.of_masses, tile))

    def without_ignored(self, values: Tensor) -> Tensor:
        return values if self.is_ignored is None else values.masked_fill(self.is_ignored, 0)

    def reduce(self, losses: Tensor) -> Tensor:
        """The result, from each row's loss."""
        losses = self.without_ignored(losses)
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


class Loss(Targets):
    """From an op's tensors: the logits or their layer's three, the target and the class weights.

    Attributes:
        of_logits: What `formulas.logits` reads.
        features: The elements that a tile needs for each row and each class of a layer, or else 0.
    """

    def __init__(self, tensors: Inputs, settings: LossSettings) -> None:
        first, *layer, target, weight = tensors
        if layer:
            self.of_logits: Sources = [(first, ROWS), (layer[0], CLASS_ROWS), (layer[1], CLASSES)]
            self.features, classes = max(first.shape[-1], 2), layer[0].shape[0]
        else:
            first, target = classes_last(first), classes_last(target)
            self.of_logits, self.features, classes = [(first, LOGITS)], 0, first.shape[-1]
        # The one class index of a vector may itself come in a vector.
        if first.dim() == 1 and not target.is_floating_point():
            target = target.reshape(())
        super().__init__(target, weight, classes, first.dtype, settings)
        self.leading = tuple(first.shape[:-1])

    def scalar(self, scale: Tensor | None) -> Tensor | None:
        return None if scale is None else scale.to(self.target.device, self.dtype).reshape(())
