"""Cuts work into tiles, and finds each tile's place in the inputs and the results."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from torch import Tensor

from gunwale.torch import _private

Part = tuple[slice, ...]

# The rows of the result that a tile lies in stay under 2^31 bytes too, even in float64.
_MOST_ELEMENTS_SPANNED = 1 << 27


class Place(Protocol):
    """Where a tile's part of an array lies."""

    def read(self, whole: Tensor) -> Tensor: ...
    def add(self, whole: Tensor, values: Tensor) -> None: ...


class Block(NamedTuple):
    part: tuple[Any, ...]

    def read(self, whole: Tensor) -> Tensor:
        return whole[self.part]

    def add(self, whole: Tensor, values: Tensor) -> None:
        whole[self.part].add_(values)

    def write(self, whole: Tensor, values: Tensor) -> None:
        whole[self.part] = values


class Tile(NamedTuple):
    """Some pairs of rows."""

    x: Block
    """Reads [..., rows, 1, features]."""
    y: Place
    """Reads [..., 1 or rows, columns, features]."""
    pairs: "Block | _Triangle"
    """Reads [..., rows, columns]."""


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


def row_parts(leading: Sequence[int], room: int) -> list[Part]:
    """Parts of an array's leading axes, with at most `room` rows in each."""
    axes: list[list[slice]] = []
    for size in reversed(leading):
        step = max(1, min(size, room))
        axes.insert(0, spans(0, size, step))
        room //= step
    return list(itertools.product(*axes))


def cut(shape: Sequence[int], elements: int, features: int = 0) -> tuple[list[Part], list[slice]]:
    """Parts of the leading axes and of the last: squares for a product, or else whole rows."""
    *leading, classes = shape
    if features:
        room, width = extents(math.prod(leading), classes, Cost(1, features), elements)
    else:
        width = max(1, min(classes, elements))
        room = elements // max(width, 2)
    return row_parts(leading, room), spans(0, classes, width)


def cdist_tiles(
    x: Tensor, y: Tensor, shape: Sequence[int], cost: Cost, elements: int
) -> Iterator[Tile]:
    """The tiles of a result of `shape`. Small batches share a tile."""
    most_rows = min(shape[-2], _MOST_ELEMENTS_SPANNED // max(shape[-1], 1))
    height, width = extents(most_rows, shape[-1], cost, elements)
    room = elements // max(height * width * cost.pair, max(height, width) * cost.row)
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
        x_part, y_part = (*own_part(x, batch), rows, None), (*own_part(y, batch), None, columns)
        yield Tile(Block(x_part), Block(y_part), Block((*batch, rows, columns)))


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

    def add(self, whole: Tensor, values: Tensor) -> None:
        values = torch.where(self._is_pair, values, 0).to(whole.dtype)
        whole[self._run].index_add_(0, self._positions.flatten(), values.flatten())

    def write(self, whole: Tensor, values: Tensor) -> None:
        whole[self._run][self._positions[self._is_pair]] = values[self._is_pair].to(whole.dtype)


def pdist_tiles(x: Tensor, cost: Cost, elements: int) -> Iterator[Tile]:
    """The tiles above the diagonal, so low that the run of the result under each fits a tile."""
    count = x.shape[0]
    most_rows = max(1, min(count, elements // max(count, 1)))
    height, width = extents(most_rows, count, cost, elements)
    for rows in spans(0, count - 1, height):
        for columns in spans(rows.start + 1, count, width):
            pairs = _Triangle(count, rows, columns, x.device)
            yield Tile(Block((rows, None)), Block((None, columns)), pairs)


class _Gathered(NamedTuple):
    numbers: Tensor

    def read(self, whole: Tensor) -> Tensor:
        return whole[self.numbers]

    def add(self, whole: Tensor, values: Tensor) -> None:
        """Rows repeat, so this takes the op that uses no atomics on the device.

        Under two levels of vmap, PyTorch's `index_put_` mixes up the axes.
        """
        if whole.is_cuda and not _private.is_transformed():
            whole.index_put_((self.numbers,), values, accumulate=True)
        else:
            whole.index_add_(0, self.numbers.flatten(), values.flatten(0, 1))


def neighbor_tiles(indices: Tensor, cost: Cost, elements: int) -> Iterator[Tile]:
    """Each query with the rows that `indices` lists for it."""
    count, k = indices.shape
    height, width = extents(count, k, cost, elements)
    for rows, places in itertools.product(spans(0, count, height), spans(0, k, width)):
        yield Tile(Block((rows, None)), _Gathered(indices[rows, places]), Block((rows, places)))
