"""A task that applies a formula to each tile of its inputs, and adds up the results.

Its pullback is a fold of the formula's pullback, so no derivative holds more than a tile's graph.

A tile is made of units: pairs of rows for a distance, and rows for a loss. A unit is idle if, at
some order, every gradient that reaches it is 0. It then adds nothing, but 0 times its NaN would. So
a formula is told which units are idle, and gives those that are not finite harmless inputs.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.tasks import Flags, Inputs, Result, Task, pull_back

# The graph of a tile holds this many times the tensors that its formula does.
_DERIVATIVE_COST = 3


class Role(NamedTuple):
    """One way in which a formula meets an array."""

    place: str
    """The field of a tile that says where its part lies."""
    is_shared: bool
    """Whether several tiles have the same part."""
    own_axes: int = 1
    """How many last axes of a part do not count units."""


class Slot(NamedTuple):
    """An input or a result. The formula has one part of it for each role."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    roles: tuple[Role, ...]

    @staticmethod
    def of(tensor: Tensor | None, *roles: Role) -> "Slot":
        if tensor is None:
            return Slot((), torch.float32, roles)
        return Slot(tuple(tensor.shape), tensor.dtype, roles)


@dataclasses.dataclass(kw_only=True)
class Fold(Task):
    """Made by `fold`.

    Attributes:
        formula: Takes the idle units (None unless it is differentiated) and the inputs' parts in
            their working types. It gives the results' parts.
        tiles: Takes the inputs and the most elements in a part.
        least: The elements of the smallest tile.
        cost: By how much the tiles must be smaller than the budget's.
    """

    formula: Callable[..., Sequence[Tensor]]
    tiles: Callable[[Inputs, int], Iterable[Any]]
    inputs: Sequence[Slot]
    outputs: Sequence[Slot]
    least: int
    cost: int

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        targets = _with_roles(results, self.outputs)
        for tile, parts in self.parts(inputs, budget):
            for (whole, role), values in zip(targets, self.formula(None, *parts), strict=True):
                getattr(tile, role.place).add(whole, values)

    def parts(self, inputs: Inputs, budget: Budget) -> Iterable[tuple[Any, list[Any]]]:
        sources = _with_roles(inputs, self.inputs)
        for tile in self.tiles(inputs, budget.tile(self.least * self.cost) // self.cost):
            yield tile, [_read(whole, getattr(tile, role.place)) for whole, role in sources]

    def pullback(self, needs: Flags) -> Task:
        part_needs = [needed for needed, _ in _with_roles(needs, self.inputs)]
        roles = [role for slot in self.outputs for role in slot.roles]

        def formula(idle: Tensor | None, *parts: Any) -> Sequence[Tensor]:
            given, upstream = parts[: len(part_needs)], parts[len(part_needs) :]
            is_unused = functools.reduce(torch.logical_and, map(_is_zero, upstream, roles))
            idle = is_unused if idle is None else idle | is_unused
            return pull_back(functools.partial(self.formula, idle), given, part_needs, upstream)

        outputs = list(itertools.compress(self.inputs, needs))
        inputs, cost = [*self.inputs, *self.outputs], self.cost * _DERIVATIVE_COST
        extent = self.least, self.size / self.cost
        return fold(self.budget, formula, self.tiles, inputs, outputs, extent, cost)


def fold(
    budget: Budget,
    formula: Callable[..., Sequence[Tensor]],
    tiles: Callable[[Inputs, int], Iterable[Any]],
    inputs: Sequence[Slot],
    outputs: Sequence[Slot],
    extent: tuple[int, float],
    cost: int = 1,
) -> Fold:
    """`extent` has the elements of the smallest tile, and of one that covers everything."""
    return Fold(
        budget=budget,
        results=[
            Result(slot.shape, slot.dtype, any(role.is_shared for role in slot.roles))
            for slot in outputs
        ],
        size=max([extent[1], *(math.prod(slot.shape) for slot in outputs)]) * cost,
        formula=formula,
        tiles=tiles,
        inputs=inputs,
        outputs=outputs,
        least=max(extent[0], 1),
        cost=cost,
    )


def is_finite(*parts: Tensor) -> Tensor:
    """For each unit, whether all its values are."""
    each = (part.isfinite().all(-1, keepdim=True) for part in parts)
    return functools.reduce(torch.logical_and, each)


def _with_roles(values: Sequence[Any], slots: Sequence[Slot]) -> list[tuple[Any, Role]]:
    return [(value, role) for value, slot in zip(values, slots, strict=True) for role in slot.roles]


def _read(whole: Tensor | None, place: Any) -> Tensor | None:
    if whole is None:
        return None
    part: Tensor = place.read(whole)
    is_whole_number = not (part.is_floating_point() or part.is_complex())
    return part if is_whole_number else part.to(working_dtype(part.dtype))


def _is_zero(part: Tensor, role: Role) -> Tensor:
    return (part == 0).unsqueeze(-1).flatten(-role.own_axes - 1).all(-1, keepdim=True)
