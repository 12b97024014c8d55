"""cdist and pdist in tiles of basic PyTorch ops, for devices where Gunwale has no kernels."""

from collections.abc import Iterable

import torch
from torch import Tensor

from gunwale.torch import _matrix_form
from gunwale.torch._budget import Budget
from gunwale.torch._settings import Settings
from gunwale.torch._tiles import Tile, cdist_tiles, pdist_tiles


def cdist_shape(x: Tensor, y: Tensor) -> tuple[int, ...]:
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])  # type: ignore[no-untyped-call]
    return (*batch, x.shape[-2], y.shape[-2])


def pair_count(x: Tensor) -> int:
    return x.shape[0] * (x.shape[0] - 1) // 2


def cdist(x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    budget = Budget("cdist", x, settings)
    budget.check_arguments(x, y, settings)
    shape = cdist_shape(x, y)
    result = budget.result(shape, x.dtype.to_real(), rows=shape[-2])
    tiles = cdist_tiles(x, y, shape, _matrix_form.cost(x, settings), budget)
    return _fill(result, tiles, x, y, settings, budget)


def pdist(x: Tensor, settings: Settings) -> Tensor:
    budget = Budget("pdist", x, settings)
    budget.check_arguments(x, None, settings)
    result = budget.result((pair_count(x),), x.dtype.to_real(), rows=None)
    tiles = pdist_tiles(x, _matrix_form.cost(x, settings), budget)
    return _fill(result, tiles, x, x, settings, budget)


def _fill(
    result: Tensor, tiles: Iterable[Tile], x: Tensor, y: Tensor, settings: Settings, budget: Budget
) -> Tensor:
    for tile in tiles:
        values = _matrix_form.distances(tile.of_x(x), tile.of_y(y), settings, budget.elements)
        tile.place.write(result, values)
    return result
