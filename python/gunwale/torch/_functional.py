"""The public functions: they settle dtypes and settings, and call an op."""

import math

import torch

from gunwale import _options, _scalars
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._neighbors import Neighbors
from gunwale.torch import _eager, _ops
from gunwale.torch._settings import Settings, limits_and_path

_EXPONENTS = {
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    **dict.fromkeys(("cityblock", "manhattan", "l1"), 1.0),
    "chebyshev": math.inf,
}
_METRICS = ("minkowski", "sqeuclidean", "cosine", "inner_product")
_COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def cdist(
    x1: torch.Tensor,
    x2: torch.Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    *,
    metric: str = "minkowski",
) -> torch.Tensor:
    """`torch.cdist`: [..., m, d] and [..., n, d] give [..., m, n].

    Args:
        x1: The first rows.
        x2: The second rows, on the same device.
        p: Minkowski's exponent, from 0 to infinity.
        compute_mode: Has no effect, since every mode is as accurate as the direct form.
        metric: A member of the Minkowski family, "sqeuclidean", "cosine" or "inner_product".

    >>> x = torch.zeros(1, 2, requires_grad=True)
    >>> gunwale.torch.cdist(x, torch.tensor([[0.0, 0.0], [3.0, 4.0]])).sum().backward()
    >>> x.grad
    tensor([[-0.6000, -0.8000]])
    """
    if compute_mode not in _COMPUTE_MODES:
        raise InvalidArgument(
            f"cdist: compute_mode must be one of {', '.join(_COMPUTE_MODES)}; got {compute_mode!r}"
        )
    if metric == "minkowski" and (usual := _eager.cdist(x1, x2, p)) is not None:
        return usual
    x1, x2 = _in_one_dtype("cdist", x1, x2)
    result: torch.Tensor = _ops.cdist(x1, x2, *_settings("cdist", x1, metric, p))
    return result


def pdist(input: torch.Tensor, p: float = 2.0, *, metric: str = "minkowski") -> torch.Tensor:
    """`torch.pdist`: the distances of the pairs i < j of [n, d] rows, by i and then j.

    >>> gunwale.torch.pdist(torch.tensor([[0.0], [1.0], [3.0]]))
    tensor([1., 3., 2.])
    """
    (rows,) = _in_one_dtype("pdist", input)
    result: torch.Tensor = _ops.pdist(rows, *_settings("pdist", rows, metric, p))
    return result


def knn(
    queries: torch.Tensor,
    base: torch.Tensor | None,
    k: int,
    p: float = 2.0,
    *,
    metric: str = "minkowski",
) -> Neighbors:
    """The distances and indices of the `k` rows of `base` closest to each query.

    With `base=None` it searches each query's other rows. Gradients flow from the distances to the
    queries and to the rows that were found. The distance matrix is never held.

    >>> gunwale.torch.knn(torch.tensor([[2.0]]), torch.tensor([[0.0], [3.0], [7.0]]), k=2)
    Neighbors(distances=tensor([[1., 2.]]), indices=tensor([[1, 0]]))
    """
    if isinstance(k, float) or not hasattr(k, "__index__"):
        raise InvalidArgument(f"knn: k must be an integer, got {k!r}")
    if type(k) is int and not -(2**63) <= k < 2**63:
        raise InvalidArgument(f"knn: k must fit in 64 bits, got {k}")
    if base is None:
        (queries,) = _in_one_dtype("knn", queries)
    else:
        queries, base = _in_one_dtype("knn", queries, base)
    return Neighbors(*_ops.knn(queries, base, k, *_settings("knn", queries, metric, p)))


def _in_one_dtype(op: str, *inputs: torch.Tensor) -> list[torch.Tensor]:
    """The inputs in the floating or complex type in which their distances are computed."""
    for tensor in inputs:
        if not isinstance(tensor, torch.Tensor):
            raise InvalidArgument(
                f"{op}: expected a torch.Tensor, got {type(tensor).__name__}; "
                f"gunwale.{op} takes other arrays"
            )
    first, last = inputs[0], inputs[-1]
    if first.device != last.device:
        raise InvalidArgument(f"{op}: the inputs are on {first.device} and {last.device}")
    dtype = _computed_dtype(first)
    if last.dtype != first.dtype:
        dtype = torch.promote_types(dtype, _computed_dtype(last))
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in inputs]


def _computed_dtype(tensor: torch.Tensor) -> torch.dtype:
    dtype = tensor.dtype
    if not (dtype.is_floating_point or dtype.is_complex):
        return torch.float32 if dtype.itemsize <= 2 else torch.float64
    # Autocast runs PyTorch's own cdist and pdist in float32 too.
    if dtype.itemsize <= 2 and not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type):
        return torch.float32
    return dtype


def _settings(op: str, rows: torch.Tensor, metric: str, p: float) -> Settings:
    name = _options.metric_name(op, metric)
    if name in _EXPONENTS:
        name, p = "minkowski", _EXPONENTS[name]
    elif name not in _METRICS:
        problem = Unsupported if name in _options.METRICS else InvalidArgument
        raise problem(
            f"{op}: gunwale.torch has the metrics {', '.join((*_METRICS, *_EXPONENTS))}; "
            f"got {metric!r}"
        )
    limits, native = limits_and_path(rows)
    return Settings(name, _scalars.real(op, "p", p), list(limits), native)
