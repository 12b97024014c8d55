"""Functions of point clouds, with PyTorch3D's meanings.

A cloud is [points, features], and leading axes are a batch. Lengths say how many points of each
cloud are no padding.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gunwale._errors import InvalidArgument
from gunwale._neighbors import Neighbors
from gunwale.torch._distances import functional, ops
from gunwale.torch._settings import Settings, at_home, constant, require_tensor, route
from gunwale.torch._tiled.budget import working_dtype


class Sample(NamedTuple):
    """[..., k, features] and [..., k]."""

    points: Tensor
    indices: Tensor


def chamfer_distance(
    x: Tensor,
    y: Tensor,
    x_lengths: Tensor | None = None,
    y_lengths: Tensor | None = None,
    *,
    weights: Tensor | None = None,
    batch_reduction: str | None = "mean",
    point_reduction: str = "mean",
    norm: int = 2,
    single_directional: bool = False,
) -> Tensor:
    """The mean squared distance from each point to the nearest of the other cloud, both ways added.

    Args:
        x: [..., m, d] points.
        y: [..., n, d] points.
        x_lengths: How many points of each cloud of `x` count.
        y_lengths: The same for `y`.
        weights: A factor for each pair of clouds. The batch's mean divides by their sum.
        batch_reduction: "mean", "sum" or None.
        point_reduction: "mean", "sum" or "max". With "max" the greater way counts, and not the sum.
        norm: 2 for squared Euclidean distances, or 1 for cityblock distances.
        single_directional: Measures only from `x` to `y`.

    >>> gunwale.torch.chamfer_distance(torch.tensor([[0.0], [1.0]]), torch.tensor([[3.0]]))
    tensor(10.5000)
    """
    op = "chamfer_distance"
    for name, value, known in (
        ("batch_reduction", batch_reduction, ("mean", "sum", None)),
        ("point_reduction", point_reduction, ("mean", "sum", "max")),
        ("norm", norm, (1, 2)),
    ):
        if value not in known:
            raise InvalidArgument(f"{op}: {name} must be one of {known}, got {value!r}")
    require_tensor(op, "y", y)
    metric = "sqeuclidean" if norm == 2 else "cityblock"
    found = functional.search(op, x, y, 1, metric, padding=(x_lengths, y_lengths, None))
    loss = _over_points(found, point_reduction)
    if not single_directional:
        back = functional.search(op, y, x, 1, metric, padding=(y_lengths, x_lengths, None))
        other = _over_points(back, point_reduction)
        loss = torch.maximum(loss, other) if point_reduction == "max" else loss + other
    count: Tensor | int = max(loss.numel(), 1)
    if weights is not None:
        require_tensor(op, "weights", weights, x)
        if weights.shape != loss.shape:
            raise InvalidArgument(
                f"{op}: weights must have the batch's shape {list(loss.shape)}, "
                f"got {list(weights.shape)}"
            )
        loss, total = loss * weights, weights.sum(dtype=loss.dtype)
        count = torch.where(total == 0, 1, total)
    if batch_reduction is not None:
        loss = loss.sum() / count if batch_reduction == "mean" else loss.sum()
    return loss.to(found.distances.dtype)


def _over_points(found: Neighbors, reduction: str) -> Tensor:
    is_real = found.indices.squeeze(-1) >= 0
    wide = found.distances.squeeze(-1).to(working_dtype(found.distances.dtype))
    distances = torch.where(is_real, wide, 0)
    if reduction == "max" and distances.shape[-1] > 0:
        return distances.amax(-1)
    total = distances.sum(-1)
    return total / is_real.sum(-1).clamp(min=1) if reduction == "mean" else total


def ball_query(
    queries: Tensor,
    base: Tensor,
    radius: float,
    k: int,
    *,
    query_lengths: Tensor | None = None,
    base_lengths: Tensor | None = None,
) -> Neighbors:
    """For each query, the first `k` points of `base`, by index, that are closer than `radius`.

    The distances are squared, and have gradients. A short list ends in the index -1 and 0.

    >>> gunwale.torch.ball_query(torch.tensor([[0.0]]), torch.tensor([[2.0], [9], [1]]), 3, k=3)
    Neighbors(distances=tensor([[4., 1., 0.]]), indices=tensor([[ 0,  2, -1]]))
    """
    radius = constant("ball_query", "radius", radius)
    if not radius >= 0:
        raise InvalidArgument(f"ball_query: the radius must be 0 or more, got {radius}")
    # A point itself is within any radius above 0, even one whose square underflows.
    square = max(radius * radius, math.ulp(0)) if radius > 0 else 0.0
    padding = query_lengths, base_lengths, square
    return functional.search("ball_query", queries, base, k, "sqeuclidean", padding=padding)


def farthest_points(
    x: Tensor, k: int, *, lengths: Tensor | None = None, random_start_point: bool = False
) -> Sample:
    """`k` points of each cloud, each the farthest from those before it, and their indices.

    The first is point 0, unless it is drawn at random. No point comes twice, and a short list ends
    in the index -1 and zeros. Gradients flow through the points.

    >>> gunwale.torch.farthest_points(torch.tensor([[0.0], [1.0], [9.0], [5.0]]), 3).indices
    tensor([0, 2, 3])
    """
    op = "farthest_points"
    limits, native, _ = route(op, x, x)
    if x.dim() < 2:
        raise InvalidArgument(f"{op}: x must have at least 2 axes, got shape {list(x.shape)}")
    lengths, starts = functional.per_cloud(op, lengths, x), None
    if random_start_point:
        starts = torch.randint(
            2**62, x.shape[:-2], device="cpu" if lengths is None else lengths.device
        )
        starts = starts % (max(x.shape[-2], 1) if lengths is None else lengths.clamp(min=1))
    settings = Settings("minkowski", 2.0, limits, at_home(native, x))
    indices = ops.FARTHEST_POINTS.run(
        x.detach(), functional.count_of(op, k), lengths, starts, settings
    )
    places = indices.unsqueeze(-1).expand(*indices.shape, x.shape[-1])
    if x.shape[-2] == 0:
        return Sample(x.sum(-2, keepdim=True).expand(places.shape), indices)
    return Sample(torch.where(places < 0, 0, x.gather(-2, places.clamp(min=0))), indices)
