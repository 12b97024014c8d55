"""The custom ops `torch.ops.gunwale.*`: their schemas, result shapes and autograd formulas.

A backward op takes the distances as a constant. Its own backward gives total derivatives.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch import Tensor

from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _tiled, _tiled_gradients, _tiled_knn
from gunwale.torch._registration import register
from gunwale.torch._tiled_gradients import second_gradients

Gradients: TypeAlias = Sequence[Tensor | None]


def _save_tensors(ctx: Any, arguments: Sequence[Any], result: object = None) -> None:
    ctx.save_for_backward(*[value for value in arguments if isinstance(value, Tensor | None)])


def _save_with_result(ctx: Any, arguments: Sequence[Any], result: Tensor) -> None:
    _save_tensors(ctx, (*arguments, result))


def _only_needed(gradients: Gradients, needs: Sequence[bool]) -> Gradients:
    return [found if needed else None for found, needed in zip(gradients, needs, strict=True)]


def _fake_gradients(x: Tensor, y: Tensor | None, needs: Sequence[bool]) -> tuple[Tensor, Tensor]:
    """A gradient that is not needed has no elements, since an op cannot return None."""
    return (
        x.new_empty(x.shape if needs[0] else 0),
        x.new_empty(y.shape if y is not None and needs[1] else 0),
    )


def _fake_cdist(x: Tensor, y: Tensor) -> Tensor:
    torch._check(x.dim() >= 2 and y.dim() >= 2, lambda: "cdist: x and y need at least two axes")
    return x.new_empty(_tiled.cdist_shape(x, y), dtype=x.real.dtype)


def cdist_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    x, y, distances = ctx.saved_tensors
    needs = ctx.needs_input_grad[:2]
    gradients = cdist_backward(upstream, x, y, distances.detach(), *needs, *ctx.settings)
    return _only_needed(gradients, needs)


def _save_for_second(ctx: Any, arguments: Sequence[Any], result: object) -> None:
    _save_tensors(ctx, arguments)
    ctx.needs = arguments[-2:]


def _cdist_second_gradients(ctx: Any, *along: Tensor) -> Gradients:
    upstream, x, y, _ = ctx.saved_tensors
    along_x, along_y = _only_needed(along, ctx.needs)
    needs = ctx.needs_input_grad[:3]
    found = second_gradients((upstream, x, y), needs, along_x, along_y, ctx.settings)
    return _only_needed(found, needs)


cdist = register(
    "cdist(Tensor x, Tensor y, *) -> Tensor",
    native=BRIDGE.cdist,
    tiled=_tiled.cdist,
    fake=_fake_cdist,
    save=_save_with_result,
    backward=cdist_gradients,
)
cdist_backward = register(
    "cdist_backward(Tensor upstream, Tensor x, Tensor y, Tensor distances, bool needs_x, "
    "bool needs_y, *) -> (Tensor, Tensor)",
    native=BRIDGE.cdist_backward,
    tiled=_tiled_gradients.cdist_backward,
    fake=lambda upstream, x, y, distances, *needs: _fake_gradients(x, y, needs),
    save=_save_for_second,
    backward=_cdist_second_gradients,
)


def _fake_pdist(x: Tensor) -> Tensor:
    torch._check(x.dim() == 2, lambda: "pdist: x needs two axes")
    return x.new_empty(_tiled.pair_count(x), dtype=x.real.dtype)


def _pdist_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    x, distances = ctx.saved_tensors
    return [pdist_backward(upstream, x, distances.detach(), *ctx.settings)]


def _pdist_second_gradients(ctx: Any, along: Tensor) -> Gradients:
    upstream, x, _ = ctx.saved_tensors
    needs = ctx.needs_input_grad[:2]
    found = second_gradients((upstream, x, None), (*needs, needs[1]), along, along, ctx.settings)
    return _only_needed(found[:2], needs)


pdist = register(
    "pdist(Tensor x, *) -> Tensor",
    native=BRIDGE.pdist,
    tiled=_tiled.pdist,
    fake=_fake_pdist,
    save=_save_with_result,
    backward=_pdist_gradients,
)
pdist_backward = register(
    "pdist_backward(Tensor upstream, Tensor x, Tensor distances, *) -> Tensor",
    native=BRIDGE.pdist_backward,
    tiled=_tiled_gradients.pdist_backward,
    fake=lambda upstream, x, distances: x.new_empty(x.shape),
    save=_save_tensors,
    backward=_pdist_second_gradients,
)


def _fake_knn(queries: Tensor, base: Tensor | None, k: int) -> tuple[Tensor, Tensor]:
    shape = (queries.shape[0], k)
    return (
        queries.new_empty(shape, dtype=queries.real.dtype),
        queries.new_empty(shape, dtype=torch.int64),
    )


def _save_for_knn(ctx: Any, arguments: Sequence[Any], result: tuple[Tensor, Tensor]) -> None:
    _save_tensors(ctx, (*arguments, result[1]))
    ctx.mark_non_differentiable(result[1])


def _knn_gradients(ctx: Any, upstream: Tensor, _: Tensor) -> Gradients:
    needs = ctx.needs_input_grad[:2]
    queries, base, indices = ctx.saved_tensors
    arguments = (upstream, queries, base, indices, needs[0], needs[1])
    # Autograd can differentiate the basic ops again, with a graph of only queries x k x features.
    if torch.is_grad_enabled():
        return _only_needed(_tiled_knn.knn_backward(*arguments, ctx.settings), needs)
    return _only_needed(knn_backward(*arguments, *ctx.settings), needs)


knn = register(
    "knn(Tensor queries, Tensor? base, SymInt k, *) -> (Tensor, Tensor)",
    native=BRIDGE.knn,
    tiled=_tiled_knn.knn,
    fake=_fake_knn,
    save=_save_for_knn,
    backward=_knn_gradients,
)
knn_backward = register(
    "knn_backward(Tensor upstream, Tensor queries, Tensor? base, Tensor indices, "
    "bool needs_queries, bool needs_base, *) -> (Tensor, Tensor)",
    native=_tiled_knn.knn_backward,
    tiled=_tiled_knn.knn_backward,
    fake=lambda upstream, queries, base, indices, *needs: _fake_gradients(queries, base, needs),
)
