"""The pairs of rows that cdist, pdist and knn measure: their shape and their tiles."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gunwale import _core
from gunwale._scalars import CPU, dtype_name
from gunwale.torch import _private
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.tasks import Inputs
from gunwale.torch._tiled.tiles import Block, Cost, Place, extents, spans

# The rows of the result that a tile lies in stay under 2^31 bytes too, even in float64.
_MOST_ELEMENTS_SPANNED = 1 << 27


def result_shape(op: str, x: Tensor, y: Any = None, k: int = 1) -> tuple[int, ...]:
    if op == "knn":
        return *x.shape[:-1], k
    if op == "pdist":
        _private.check(x.dim() == 2, lambda: "pdist: x needs two axes")
        return (x.shape[0] * (x.shape[0] - 1) // 2,)
    _private.check(x.dim() >= 2 and y.dim() >= 2, lambda: "cdist: x and y need at least two axes")
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])  # type: ignore[no-untyped-call]
    return (*batch, x.shape[-2], y.shape[-2])


def checked_shape(op: str, arguments: Inputs, settings: Settings) -> tuple[int, ...]:
    """Raises what the native kernel would for these shapes, this dtype and this metric."""

    def plan(x: Tensor, y: Tensor | None = None, k: int = 1) -> None:
        dtype, options = dtype_name(op, x.dtype), _core.Options(settings.metric, settings.p)
        other = None if y is None else _core.Operand(y.shape, dtype_name(op, y.dtype), CPU)
        _core.plan(op, _core.Operand(x.shape, dtype, CPU), other, k, False, True, options)

    plan(*arguments)
    return result_shape(op, *arguments)


class Tile(NamedTuple):
    """Some pairs of rows."""

    x: Block
    """Reads [..., rows, 1, features]."""
    y: Place
    """Reads [..., 1 or rows, columns, features]."""
    pairs: "Block | _Triangle | _Found"
    """Reads [..., rows, columns]."""


def _cdist_tiles(
    cost: Cost, elements: int, x: Tensor, y: Tensor, *others: Tensor
) -> Iterator[Tile]:
    """Small batches share a tile."""
    shape = others[0].shape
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


def _pdist_tiles(cost: Cost, elements: int, x: Tensor, *_: Tensor) -> Iterator[Tile]:
    """The tiles above the diagonal, so low that the run of the result under each fits a tile."""
    count = x.shape[0]
    most_rows = max(1, min(count, elements // max(count, 1)))
    height, width = extents(most_rows, count, cost, elements)
    for rows in spans(0, count - 1, height):
        for columns in spans(rows.start + 1, count, width):
            pairs = _Triangle(count, rows, columns, x.device)
            yield Tile(Block((rows, None)), Block((None, columns)), pairs)


class _Found(NamedTuple):
    """A block of a search's result. Its padding reads as 0."""

    block: Block
    is_padding: Tensor

    def read(self, whole: Tensor) -> Tensor:
        return torch.where(self.is_padding, 0, self.block.read(whole))

    def add(self, whole: Tensor, values: Tensor) -> None:
        self.block.add(whole, torch.where(self.is_padding, 0, values))


class _Gathered(NamedTuple):
    element: tuple[int, ...]
    numbers: Tensor

    def read(self, whole: Tensor) -> Tensor:
        return whole[self.element][self.numbers]

    def add(self, whole: Tensor, values: Tensor) -> None:
        """Rows repeat, so this takes the op that uses no atomics on the device.

        Under two levels of vmap, PyTorch's `index_put_` mixes up the axes.
        """
        whole = whole[self.element]
        if whole.is_cuda and not _private.is_transformed():
            whole.index_put_((self.numbers,), values, accumulate=True)
        else:
            whole.index_add_(0, self.numbers.flatten(), values.flatten(0, 1))


def _neighbor_tiles(cost: Cost, elements: int, *inputs: Tensor) -> Iterator[Tile]:
    """Each query with the rows that were found for it."""
    indices = inputs[2]
    *batch, count, k = indices.shape
    if inputs[1] is not None and inputs[1].shape[-2] == 0:
        return
    height, width = extents(count, k, cost, elements)
    elements_of_batch = itertools.product(*map(range, batch))
    for element, rows, places in itertools.product(
        elements_of_batch, spans(0, count, height), spans(0, k, width)
    ):
        block = Block((*element, rows, places))
        numbers = block.read(indices)
        others = _Gathered(element, numbers.clamp(min=0))
        yield Tile(Block((*element, rows, None)), others, _Found(block, numbers < 0))


TILES: dict[str, Callable[..., Iterator[Tile]]] = {
    "cdist": _cdist_tiles,
    "pdist": _pdist_tiles,
    "knn": _neighbor_tiles,
}
"""Each takes a cost, the most elements in a tile, the op's rows and its last result."""
