"""Cuts all pairs of rows into tiles, and finds each tile's place in the result."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from gunwale.torch._budget import Budget, working_dtype

# The rows of the result that a tile lies in stay under 2^31 bytes too, even in float64.
_MOST_ELEMENTS_SPANNED = 1 << 27


class Place(Protocol):
    """Where a tile's [..., rows, columns] values lie in a result, or in its gradient."""

    def read(self, whole: Tensor) -> Tensor: ...
    def write(self, whole: Tensor, values: Tensor) -> None: ...


class Tile(NamedTuple):
    x_part: tuple[slice, ...]
    y_part: tuple[slice, ...]
    place: Place

    def of_x(self, x: Tensor) -> Tensor:
        """The tile's rows of `x` as [..., rows, 1, features], in the working type."""
        return x[self.x_part].unsqueeze(-2).to(working_dtype(x.dtype))

    def of_y(self, y: Tensor) -> Tensor:
        """The tile's rows of `y` as [..., 1, columns, features], in the working type."""
        return y[self.y_part].unsqueeze(-3).to(working_dtype(y.dtype))


class Cost(NamedTuple):
    """The elements that a formula's largest tensors have for each pair and for each row."""

    pair: int
    row: int


def spans(start: int, stop: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def extents(rows: int, columns: int, cost: Cost, elements: int) -> tuple[int, int]:
    """The largest tile of at most `elements`, as near to square as the two sides allow."""
    pairs, longest = elements // cost.pair, elements // cost.row
    width = max(1, min(columns, longest, max(math.isqrt(pairs), pairs // max(rows, 1))))
    return max(1, min(rows, longest, pairs // width)), width


class _Block(NamedTuple):
    part: tuple[slice, ...]

    def read(self, whole: Tensor) -> Tensor:
        return whole[self.part]

    def write(self, whole: Tensor, values: Tensor) -> None:
        whole[self.part] = values


def cdist_tiles(
    x: Tensor, y: Tensor, shape: Sequence[int], cost: Cost, budget: Budget
) -> Iterator[Tile]:
    """The tiles of a result of `shape`. Small batches share a tile."""
    budget.require(cost.row)
    most_rows = min(shape[-2], _MOST_ELEMENTS_SPANNED // max(shape[-1], 1))
    height, width = extents(most_rows, shape[-1], cost, budget.elements)
    room = budget.elements // max(height * width * cost.pair, max(height, width) * cost.row)
    steps = [height, width]
    for size in reversed(shape[:-2]):
        steps.insert(0, max(1, min(size, room)))
        room //= steps[0]

    def own_part(rows: Tensor, batch: Sequence[slice]) -> list[slice]:
        sizes = rows.shape[:-2]
        parts = zip(sizes, batch[len(batch) - len(sizes) :], strict=True)
        return [slice(None) if size == 1 else part for size, part in parts]

    axes = [spans(0, size, step) for size, step in zip(shape, steps, strict=True)]
    for *batch, rows, columns in itertools.product(*axes):
        x_part, y_part = (*own_part(x, batch), rows), (*own_part(y, batch), columns)
        yield Tile(x_part, y_part, _Block((*batch, rows, columns)))


class _Triangle:
    """A tile's pairs i < j, in the vector of pdist. The other pairs read as 0."""

    def __init__(self, count: int, rows: slice, columns: slice, device: torch.device) -> None:
        def position(i: int | Tensor, j: int | Tensor) -> int | Tensor:
            return i * (2 * count - i - 3) // 2 + j - 1

        last_row = min(rows.stop - 1, columns.stop - 2)
        first = int(position(rows.start, columns.start))
        self._run = slice(first, int(position(last_row, columns.stop - 1)) + 1)
        i = torch.arange(rows.start, rows.stop, device=device).unsqueeze(1)
        j = torch.arange(columns.start, columns.stop, device=device)
        self._is_pair = i < j
        self._positions = torch.where(self._is_pair, position(i, j) - first, 0)

    def read(self, whole: Tensor) -> Tensor:
        return torch.where(self._is_pair, whole[self._run][self._positions], 0)

    def write(self, whole: Tensor, values: Tensor) -> None:
        whole[self._run][self._positions[self._is_pair]] = values[self._is_pair].to(whole.dtype)


def pdist_tiles(x: Tensor, cost: Cost, budget: Budget) -> Iterator[Tile]:
    """The tiles above the diagonal, so low that the run of the result under each fits a tile."""
    budget.require(cost.row)
    count = x.shape[0]
    most_rows = max(1, min(count, budget.elements // max(count, 1)))
    height, width = extents(most_rows, count, cost, budget.elements)
    for rows in spans(0, count - 1, height):
        for columns in spans(rows.start + 1, count, width):
            yield Tile((rows,), (columns,), _Triangle(count, rows, columns, x.device))
