"""The ops on Gunwale's own kernels, for tensors on the CPU and on CUDA."""

import torch
from torch import Tensor

from gunwale import _core
from gunwale._call import Call
from gunwale.torch._settings import Settings


def start(op: str, settings: Settings) -> Call:
    call = Call(op, settings.metric, {"p": settings.p})
    call.options.set_limits(_core.Limits(*settings.limits))
    call.options.set_threads(torch.get_num_threads())
    return call


def cdist(x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    call = start("cdist", settings)
    result: Tensor = call.export(call.run(_core.cdist, call.rows("x", x), call.rows("y", y)))
    return result


def pdist(x: Tensor, settings: Settings) -> Tensor:
    call = start("pdist", settings)
    result: Tensor = call.export(call.run(_core.pdist, call.rows("x", x)))
    return result


def cdist_backward(
    upstream: Tensor,
    x: Tensor,
    y: Tensor,
    distances: Tensor,
    needs_x: bool,
    needs_y: bool,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    call = start("cdist_backward", settings)
    arrays = map(call.rows, ("upstream", "x", "y", "distances"), (upstream, x, y, distances))
    on_x, on_y = (
        x.new_empty(0) if gradient is None else call.export(gradient)
        for gradient in call.run(_core.cdist_backward, *arrays, needs_x, needs_y)
    )
    return on_x, on_y


def pdist_backward(upstream: Tensor, x: Tensor, distances: Tensor, settings: Settings) -> Tensor:
    call = start("pdist_backward", settings)
    arrays = map(call.rows, ("upstream", "x", "distances"), (upstream, x, distances))
    result: Tensor = call.export(call.run(_core.pdist_backward, *arrays))
    return result


def knn(queries: Tensor, base: Tensor | None, k: int, settings: Settings) -> tuple[Tensor, Tensor]:
    call = start("knn", settings)
    query_rows = call.rows("queries", queries)
    base_rows = None if base is None else call.rows("base", base)
    distances, indices = call.run(_core.knn, query_rows, base_rows, k)
    return call.export(distances), call.export(indices)
