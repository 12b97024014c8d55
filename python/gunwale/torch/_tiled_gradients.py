"""First and second derivatives of cdist and pdist, in tiles of basic PyTorch ops.

Each tile measures its distances again, since the saved ones may be rounded to a half type. Where
`y` may be None, that stands for pdist.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gunwale._errors import Unsupported
from gunwale.torch import _formulas
from gunwale.torch._budget import Budget, working_dtype
from gunwale.torch._settings import Settings
from gunwale.torch._tiles import Cost, Tile, cdist_tiles, pdist_tiles


def zeros_for(rows: Tensor, needed: bool = True) -> Tensor:
    """Where to sum the gradient of `rows`; a tensor with no elements if it is not needed."""
    return rows.new_zeros(rows.shape if needed else 0, dtype=working_dtype(rows.dtype))


def _tiles(upstream: Tensor, x: Tensor, y: Tensor | None, settings: Settings) -> Iterator[Tile]:
    features = x.shape[-1]
    if features == 0:
        return iter(())
    cost = Cost(features, features)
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
    upstream: Tensor,
    x: Tensor,
    y: Tensor | None,
    along_x: Tensor | None,
    along_y: Tensor | None,
    settings: Settings,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients by `upstream`, `x` and `y` of the first gradients' products with `along_*`."""
    if (settings.metric, settings.p) != ("minkowski", 2) and settings.metric != "sqeuclidean":
        got = f"p = {settings.p:g}" if settings.metric == "minkowski" else settings.metric
        op = "pdist" if y is None else "cdist"
        raise Unsupported(f"{op}: second derivatives exist for p = 2 and sqeuclidean, got {got}")
    on_upstream = upstream.new_zeros(upstream.shape)
    x_sum = zeros_for(x)
    y_sum = x_sum if y is None else zeros_for(y)
    for tile in _tiles(upstream, x, y, settings):
        a, b = tile.of_x(x), tile.of_y(x if y is None else y)
        along_a = torch.zeros_like(a) if along_x is None else tile.of_x(along_x)
        along_b = torch.zeros_like(b) if along_y is None else tile.of_y(along_y)
        share, pull = _formulas.second_gradients(
            tile.place.read(upstream), a - b, along_a - along_b, settings
        )
        tile.place.write(on_upstream, share)
        x_sum[tile.x_part] += pull.sum_to_size(a.shape).squeeze(-2)
        y_sum[tile.y_part] -= pull.sum_to_size(b.shape).squeeze(-3)
    return on_upstream, x_sum.to(x.dtype), y_sum.to(x.dtype)
