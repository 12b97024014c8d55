"""cdist and pdist in tiles of basic PyTorch ops, for devices where Gunwale has no kernels."""

from collections.abc import Iterable

import torch
from torch import Tensor

from gunwale.torch._distances import matrix_form
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.tiles import Tile, cdist_tiles, pdist_tiles


def cdist_shape(x: Tensor, y: Tensor) -> tuple[int, ...]:
    batch = torch.broadcast_shapes(x.shape[:-2], y.shape[:-2])  # type: ignore[no-untyped-call]
    return (*batch, x.shape[-2], y.shape[-2])


def pair_count(x: Tensor) -> int:
    return x.shape[0] * (x.shape[0] - 1) // 2


def cdist(x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    budget = Budget("cdist", x, settings)
    budget.check_arguments(x, y, settings)
    shape, cost = cdist_shape(x, y), matrix_form.cost(x, settings)
    result = budget.result(shape, x.dtype.to_real(), rows=shape[-2])
    elements = budget.tile(cost.row)
    return _fill(result, cdist_tiles(x, y, shape, cost, elements), x, y, settings, elements)


def pdist(x: Tensor, settings: Settings) -> Tensor:
    budget = Budget("pdist", x, settings)
    budget.check_arguments(x, None, settings)
    result = budget.result((pair_count(x),), x.dtype.to_real(), rows=None)
    cost = matrix_form.cost(x, settings)
    elements = budget.tile(cost.row)
    return _fill(result, pdist_tiles(x, cost, elements), x, x, settings, elements)


def _fill(
    result: Tensor, tiles: Iterable[Tile], x: Tensor, y: Tensor, settings: Settings, elements: int
) -> Tensor:
    for tile in tiles:
        # Every row of the tile's own batch elements.
        all_of_y = y[tile.y.part[:-2]]  # type: ignore[attr-defined]
        values = matrix_form.distances(
            tile.x.read(x), tile.y.read(y), all_of_y, settings, elements, matrix_form.exact_product
        )
        tile.pairs.write(result, values)
    return result
