"""The ops on Gunwale's own kernels, for tensors on the CPU and on CUDA."""

from torch import Tensor

from gunwale import _core
from gunwale._torch_arrays import export
from gunwale.torch._call import Call, export_all
from gunwale.torch._settings import Settings


def start(op: str, x: Tensor, settings: Settings, name: str = "x") -> Call:
    return Call(op, name, x, settings.limits, settings.metric, settings.p)


def cdist(x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    call = start("cdist", x, settings)
    return export(_core.cdist(call.first, call.read("y", y), call.options))


def pdist(x: Tensor, settings: Settings) -> Tensor:
    call = start("pdist", x, settings)
    return export(_core.pdist(call.first, call.options))


def cdist_backward(
    upstream: Tensor,
    x: Tensor,
    y: Tensor,
    distances: Tensor,
    needs_x: bool,
    needs_y: bool,
    settings: Settings,
) -> tuple[Tensor, Tensor]:
    call = start("cdist_backward", x, settings)
    inputs = call.read("upstream", upstream), call.first, call.read("y", y)
    found = _core.cdist_backward(
        *inputs, call.read("distances", distances), needs_x, needs_y, call.options
    )
    on_x, on_y = (x.new_empty(0) if one is None else one for one in export_all(found))
    return on_x, on_y


def pdist_backward(upstream: Tensor, x: Tensor, distances: Tensor, settings: Settings) -> Tensor:
    call = start("pdist_backward", x, settings)
    arrays = call.read("upstream", upstream), call.first, call.read("distances", distances)
    return export(_core.pdist_backward(*arrays, call.options))


def knn(queries: Tensor, base: Tensor | None, k: int, settings: Settings) -> tuple[Tensor, Tensor]:
    call = start("knn", queries, settings, "queries")
    base_rows = None if base is None else call.read("base", base)
    distances, indices = _core.knn(call.first, base_rows, k, call.options)
    return export(distances), export(indices)
