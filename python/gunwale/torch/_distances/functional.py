"""The public functions: they settle dtypes and settings, and call an op."""

import math
import operator

import torch

from gunwale import _options
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._neighbors import Neighbors
from gunwale.torch import _eager
from gunwale.torch._distances import ops
from gunwale.torch._registration import define_check
from gunwale.torch._settings import Settings, constant, limits_and_path, require_dense

_EXPONENTS = {
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    **dict.fromkeys(("cityblock", "manhattan", "l1"), 1.0),
    "chebyshev": math.inf,
}
_METRICS = ("minkowski", "sqeuclidean", "cosine", "inner_product")
# PyTorch's default, as an object that tells a p left out from a 2 that was asked for.
_NO_P = float("2")
_COMPUTE_MODES = (
    "use_mm_for_euclid_dist_if_necessary",
    "use_mm_for_euclid_dist",
    "donot_use_mm_for_euclid_dist",
)


def cdist(
    x1: torch.Tensor,
    x2: torch.Tensor,
    p: float = _NO_P,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
    *,
    metric: str = "minkowski",
) -> torch.Tensor:
    """`torch.cdist`: [..., m, d] and [..., n, d] give [..., m, n].

    Args:
        x1: The first rows.
        x2: The second rows, on the same device.
        p: Minkowski's exponent, from 0 to infinity. Another metric takes only its own.
        compute_mode: Changes no result, since every mode is as accurate as the direct form.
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
    result: torch.Tensor = ops.call("cdist", (x1, x2), (), _settings("cdist", x1, metric, p))
    return result


def pdist(input: torch.Tensor, p: float = _NO_P, *, metric: str = "minkowski") -> torch.Tensor:
    """`torch.pdist`: the distances of the pairs i < j of [n, d] rows, by i and then j.

    >>> gunwale.torch.pdist(torch.tensor([[0.0], [1.0], [3.0]]))
    tensor([1., 3., 2.])
    """
    (rows,) = _in_one_dtype("pdist", input)
    result: torch.Tensor = ops.call("pdist", (rows,), (), _settings("pdist", rows, metric, p))
    return result


def knn(
    queries: torch.Tensor,
    base: torch.Tensor | None,
    k: int,
    p: float = _NO_P,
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
    if not isinstance(k, int | torch.SymInt):
        k = operator.index(k)
    if type(k) is int and not -(2**63) <= k < 2**63:
        raise InvalidArgument(f"knn: k must fit in 64 bits, got {k}")
    if base is None:
        (queries,) = _in_one_dtype("knn", queries)
    else:
        queries, base = _in_one_dtype("knn", queries, base)
    return Neighbors(*ops.call("knn", (queries, base), (k,), _settings("knn", queries, metric, p)))


def _in_one_dtype(op: str, *inputs: torch.Tensor) -> list[torch.Tensor]:
    """The inputs in the floating or complex type in which their distances are computed."""
    for tensor in inputs:
        if not isinstance(tensor, torch.Tensor):
            raise InvalidArgument(
                f"{op}: expected a torch.Tensor, got {type(tensor).__name__}; "
                f"gunwale.{op} takes other arrays"
            )
        require_dense(op, "an input", tensor)
    first, last = inputs[0], inputs[-1]
    if first.device != last.device:
        raise InvalidArgument(f"{op}: the inputs are on {first.device} and {last.device}")
    dtype = _computed_dtype(first)
    if last.dtype != first.dtype:
        dtype = torch.promote_types(dtype, _computed_dtype(last))
    return [tensor if tensor.dtype == dtype else _converted(op, tensor, dtype) for tensor in inputs]


def _converted(op: str, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    is_long = rows.dtype in (torch.int64, torch.uint64)
    converted: torch.Tensor = _exact_doubles(rows, op) if is_long else rows
    return converted.to(dtype)


def _doubles(rows: torch.Tensor, op: str) -> torch.Tensor:
    doubles = rows.to(torch.float64, memory_format=torch.contiguous_format)
    # The largest values round up to one that some devices convert back to themselves.
    is_past = doubles >= float(torch.iinfo(rows.dtype).max)
    if ((doubles.to(rows.dtype).view(torch.int64) != rows.view(torch.int64)) | is_past).any():
        raise Unsupported(
            f"{op}: the {rows.dtype} rows have a value beyond 2^53 that float64 would round; "
            "subtract a common offset, or convert them with .double() to accept that"
        )
    return doubles


_exact_doubles = define_check(
    "exact_doubles(Tensor rows, str op) -> Tensor",
    _doubles,
    lambda rows, op: rows.new_empty(rows.shape, dtype=torch.float64),
)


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
    if name not in _METRICS and name not in _EXPONENTS:
        problem = Unsupported if name in _options.METRICS else InvalidArgument
        raise problem(
            f"{op}: gunwale.torch has the metrics {', '.join((*_METRICS, *_EXPONENTS))}; "
            f"got {metric!r}"
        )
    exponent = constant(op, "p", p)
    if name != "minkowski":
        # The metrics outside Minkowski's family rest on the 2-norm.
        own = _EXPONENTS.get(name, 2.0)
        is_default = exponent == 2 if torch.compiler.is_compiling() else p is _NO_P
        if exponent != own and not is_default:
            raise InvalidArgument(
                f'{op}: the metric {name} does not use p={p}; leave p out or use "minkowski"'
            )
        name, exponent = "minkowski" if name in _EXPONENTS else name, own
    return Settings(name, exponent, *limits_and_path(rows))
