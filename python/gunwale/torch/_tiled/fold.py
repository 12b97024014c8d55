"""A task that applies a formula to each tile of its inputs, and adds up the results.

Its pullback is a fold of the formula's pullback, so no derivative holds more than a tile's graph.

A tile is made of units: pairs of rows for a distance, and rows for a loss. A unit is idle if, at
some order, every gradient that reaches it is 0. It then adds nothing, but 0 times its NaN would. So
a formula is told which units are idle, and gives those that are not finite harmless inputs.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.tasks import Flags, Inputs, Result, Task, pull_back

# The graph of a tile holds this many times the tensors that its formula does.
_DERIVATIVE_COST = 3


class Grid(NamedTuple):
    """How some work is cut up. A tile has a `tiles.Place` for each role."""

    tiles: Callable[[Inputs, int], Iterable[Any]]
    """Takes the inputs and the most elements in a part."""
    least: int
    """The elements of the smallest tile."""
    size: int
    """The elements of a tile that covers everything."""


class Role(NamedTuple):
    """One way in which a formula meets an array."""

    place: str
    """The field of a tile that says where its part lies."""
    is_shared: bool
    """Whether several tiles have the same part."""
    own_axes: int = 1
    """How many last axes of a part do not count units."""


Sources: TypeAlias = Sequence[tuple[Any, Role]]
"""Arrays, or None for any that is absent, each with its role."""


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


class Fold(Task):
    """Calling it with its inputs gives its results, which have every derivative.

    Args:
        formula: Takes the idle units (None unless it is differentiated) and the inputs' parts in
            their working types. It gives the results' parts. It runs below every transform, so it
            must hold no tensor of its own.
        cost: By how much the tiles must be smaller than the budget's.
    """

    def __init__(
        self,
        budget: Budget,
        grid: Grid,
        formula: Callable[..., Sequence[Tensor]],
        inputs: Sequence[Slot],
        outputs: Sequence[Slot],
        cost: int = 1,
    ) -> None:
        results = [
            Result(shape, dtype, any(role.is_shared for role in roles))
            for shape, dtype, roles in outputs
        ]
        size = max([grid.size, *(math.prod(slot.shape) for slot in outputs)]) * cost
        super().__init__(budget=budget, results=results, size=size)
        self.grid, self.formula, self.cost = grid, formula, cost
        self.inputs, self.outputs = inputs, outputs

    def values(self, inputs: Inputs, budget: Budget) -> Iterable[tuple[Any, Sequence[Tensor]]]:
        """Each tile, and the formula's values on it."""
        sources = _with_roles(inputs, self.inputs)
        elements = budget.tile(max(self.grid.least, 1) * self.cost) // self.cost
        for tile in self.grid.tiles(inputs, elements):
            yield tile, self.formula(None, *read(sources, tile))

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        targets = _with_roles(results, self.outputs)
        for tile, found in self.values(inputs, budget):
            for (whole, role), values in zip(targets, found, strict=True):
                getattr(tile, role.place).add(whole, values)

    def pullback(self, needs: Flags) -> Task:
        part_needs = [needed for needed, _ in _with_roles(needs, self.inputs)]
        roles = [role for slot in self.outputs for role in slot.roles]

        def formula(idle: Tensor | None, *parts: Any) -> Sequence[Tensor]:
            given, upstream = parts[: len(part_needs)], parts[len(part_needs) :]
            is_unused = functools.reduce(torch.logical_and, map(_is_zero, upstream, roles))
            idle = is_unused if idle is None else idle | is_unused
            return pull_back(functools.partial(self.formula, idle), given, part_needs, upstream)

        slots = [*self.inputs, *self.outputs], list(itertools.compress(self.inputs, needs))
        return Fold(self.budget, self.grid, formula, *slots, self.cost * _DERIVATIVE_COST)


def fold(
    budget: Budget,
    grid: Grid,
    formula: Callable[..., Tensor],
    sources: Sources,
    output: Slot,
    cost: int = 1,
) -> Tensor:
    """The result of a `Fold` that has only one."""
    slots = [Slot.of(tensor, role) for tensor, role in sources]
    task = Fold(budget, grid, lambda *parts: [formula(*parts)], slots, [output], cost)
    return task(*(tensor for tensor, _ in sources))[0]


def read(sources: Sources, tile: Any) -> list[Any]:
    """The tile's part of each array, in its working type."""
    return [
        None if whole is None else _widened(getattr(tile, role.place).read(whole))
        for whole, role in sources
    ]


def is_finite(*parts: Tensor) -> Tensor:
    """For each unit, whether all its values are."""
    each = (part.isfinite().all(-1, keepdim=True) for part in parts)
    return functools.reduce(torch.logical_and, each)


def _with_roles(values: Sequence[Any], slots: Sequence[Slot]) -> Sources:
    return [(value, role) for value, slot in zip(values, slots, strict=True) for role in slot.roles]


def _widened(part: Tensor) -> Tensor:
    is_whole_number = not (part.is_floating_point() or part.is_complex())
    return part if is_whole_number else part.to(working_dtype(part.dtype))


def _is_zero(part: Tensor, role: Role) -> Tensor:
    return (part == 0).unsqueeze(-1).flatten(-role.own_axes - 1).all(-1, keepdim=True)
