"""Cuts work into tiles, and finds each tile's place in the inputs and the results."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from torch import Tensor

Part = tuple[slice, ...]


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
