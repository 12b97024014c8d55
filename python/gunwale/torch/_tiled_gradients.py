"""First and second derivatives of cdist and pdist, in tiles of basic PyTorch ops.

Each tile measures its distances again, since the saved ones may be rounded to a half type. Where
`y` may be None, that stands for pdist.
"""

import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gunwale.torch import _formulas
from gunwale.torch._budget import Budget, working_dtype
from gunwale.torch._settings import Settings
from gunwale.torch._tiles import Cost, Tile, cdist_tiles, pdist_tiles

# The graph of a tile holds several times the tensors that its formula does.
_SECOND_DERIVATIVE_COST = 3


def zeros_for(rows: Tensor, needed: bool = True) -> Tensor:
    """Where to sum the gradient of `rows`; a tensor with no elements if it is not needed."""
    return rows.new_zeros(rows.shape if needed else 0, dtype=working_dtype(rows.dtype))


def _tiles(
    upstream: Tensor, x: Tensor, y: Tensor | None, settings: Settings, factor: int = 1
) -> Iterator[Tile]:
    features = x.shape[-1]
    if features == 0:
        return iter(())
    cost = Cost(features * factor, features * factor)
    if y is None:
        return pdist_tiles(x, cost, Budget("pdist_backward", x, settings))
    return cdist_tiles(x, y, upstream.shape, cost, Budget("cdist_backward", x, settings))


def _add_gradients(
    x_sum: Tensor, y_sum: Tensor, upstream: Tensor, x: Tensor, y: Tensor | None, settings: Settings
) -> None:
    for tile in _tiles(upstream, x, y, settings):
        a, b = tile.of_x(x), tile.of_y(x if y is None else y)
        on_a, on_b = _formulas.gradients(tile.place.read(upstream), a, b, settings)
        if x_sum.numel():
            x_sum[tile.x_part] += on_a.squeeze(-2)
        if y_sum.numel():
            y_sum[tile.y_part] += on_b.squeeze(-3)


def cdist_backward(
    upstream: Tensor,
    x: Tensor,
    y: Tensor,
    distances: Tensor,
    needs_x: bool,
    needs_y: bool,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    x_sum, y_sum = zeros_for(x, needs_x), zeros_for(y, needs_y)
    _add_gradients(x_sum, y_sum, upstream, x, y, settings)
    return x_sum.to(x.dtype), y_sum.to(y.dtype)


def pdist_backward(upstream: Tensor, x: Tensor, distances: Tensor, settings: Settings) -> Tensor:
    total = zeros_for(x)
    _add_gradients(total, total, upstream, x, None, settings)
    return total.to(x.dtype)


def second_gradients(
    inputs: tuple[Tensor, Tensor, Tensor | None],
    needs: Sequence[bool],
    along_x: Tensor | None,
    along_y: Tensor | None,
    settings: Settings,
) -> list[Tensor | None]:
    """Differentiates the first gradients' products with `along_*` by (upstream, x, y), as needed.

    Autograd differentiates one tile at a time, so only a third derivative keeps the whole graph.
    """
    upstream, x, y = inputs
    keeps_graph = torch.is_grad_enabled()
    on_upstream = upstream.new_zeros(upstream.shape if needs[0] else 0)
    x_sum = zeros_for(x, needs[1])
    y_sum = x_sum if y is None else zeros_for(y, needs[2])
    for tile in _tiles(upstream, x, y, settings, _SECOND_DERIVATIVE_COST):
        with torch.enable_grad():
            parts = tile.place.read(upstream), tile.of_x(x), tile.of_y(x if y is None else y)
            on_a, on_b = _formulas.gradients(*parts, settings)
        products = [
            (gradient, part_of(along))
            for gradient, along, part_of in [(on_a, along_x, tile.of_x), (on_b, along_y, tile.of_y)]
            if along is not None and gradient.requires_grad
        ]
        if not products:
            continue
        gradients, directions = zip(*products, strict=True)
        wanted = list(itertools.compress(parts, needs))
        found = iter(
            torch.autograd.grad(
                gradients, wanted, directions, create_graph=keeps_graph, materialize_grads=True
            )
        )
        if needs[0]:
            tile.place.write(on_upstream, next(found))
        if needs[1]:
            x_sum[tile.x_part] += next(found).squeeze(-2)
        if needs[2]:
            y_sum[tile.y_part] += next(found).squeeze(-3)
    return [on_upstream, x_sum.to(x.dtype), y_sum.to(x.dtype)]
