"""The public functions: they settle dtypes and settings, and call an op."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from gunwale import _options
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._neighbors import Neighbors
from gunwale.torch._distances import ops
from gunwale.torch._registration import define_check
from gunwale.torch._settings import Settings, constant, require_tensor, route, under_autocast

_EXPONENTS = {
    **dict.fromkeys(("euclidean", "l2"), 2.0),
    **dict.fromkeys(("cityblock", "manhattan", "l1"), 1.0),
    "chebyshev": math.inf,
}
_METRICS = ("minkowski", "sqeuclidean", "cosine", "inner_product")
_USUAL_DTYPES = (torch.float32, torch.float64)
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
    result: torch.Tensor = _call("cdist", (x1, x2), metric, p)
    return result


def pdist(input: torch.Tensor, p: float = _NO_P, *, metric: str = "minkowski") -> torch.Tensor:
    """`torch.pdist`: the distances of the pairs i < j of [n, d] rows, by i and then j.

    >>> gunwale.torch.pdist(torch.tensor([[0.0], [1.0], [3.0]]))
    tensor([1., 3., 2.])
    """
    result: torch.Tensor = _call("pdist", (input,), metric, p)
    return result


def knn(
    queries: torch.Tensor,
    base: torch.Tensor | None,
    k: int,
    p: float = _NO_P,
    *,
    metric: str = "minkowski",
    query_lengths: torch.Tensor | None = None,
    base_lengths: torch.Tensor | None = None,
) -> Neighbors:
    """The distances and indices of the `k` rows of `base` closest to each query.

    With `base=None` it searches each query's other rows. Gradients flow from the distances to the
    queries and to the rows that were found. The distance matrix is never held.

    Leading axes are a batch, and the lengths say how many rows of each element are no padding. With
    either, a list that is short or belongs to padding ends in the index -1 and the worst distance.

    >>> gunwale.torch.knn(torch.tensor([[2.0]]), torch.tensor([[0.0], [3.0], [7.0]]), k=2)
    Neighbors(distances=tensor([[1., 2.]]), indices=tensor([[1, 0]]))
    """
    return search("knn", queries, base, k, metric, p, (query_lengths, base_lengths, None))


def search(
    op: str,
    queries: torch.Tensor,
    base: torch.Tensor | None,
    k: int,
    metric: str,
    p: float = _NO_P,
    padding: tuple[Any, Any, float | None] = (None, None, None),
) -> Neighbors:
    """`padding` is the two lengths and the radius of `ball_query`."""
    k = count_of(op, k)
    require_tensor(op, "the input", queries)
    if base is not None:
        require_tensor(op, "the other input", base)
        queries, base = _with_one_batch(op, queries, base)
    rows, others = ((queries,), (None, k)) if base is None else ((queries, base), (k,))
    if padding[0] is None and padding[1] is None and padding[2] is None:
        return Neighbors(*_call("knn", rows, metric, p, *others))
    lengths = [per_cloud(op, one, queries) for one in padding[:2]]
    return Neighbors(
        *_call(op, rows, metric, p, *others, *lengths, padding[2], name="cloud_neighbors")
    )


def count_of(op: str, k: int) -> int:
    if isinstance(k, float) or not hasattr(k, "__index__"):
        raise InvalidArgument(f"{op}: k must be an integer, got {k!r}")
    if not isinstance(k, int | torch.SymInt):
        k = operator.index(k)
    if type(k) is int and not -(2**63) <= k < 2**63:
        raise InvalidArgument(f"{op}: k must fit in 64 bits, got {k}")
    return k


def per_cloud(op: str, numbers: Any, beside: torch.Tensor) -> torch.Tensor | None:
    """Lengths as a tensor. Those on the host stay there, since kernels read them there."""
    if numbers is None or isinstance(numbers, torch.Tensor):
        return numbers
    try:
        return torch.tensor(numbers, device="meta" if beside.is_meta else "cpu")
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidArgument(f"{op}: lengths must be integers, got {numbers!r}") from error


def _with_one_batch(op: str, queries: torch.Tensor, base: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Autograd sums the gradients of what is broadcast here."""
    if queries.dim() < 2 or base.dim() < 2 or queries.dim() + base.dim() == 4:
        return queries, base
    shapes = queries.shape[:-2], base.shape[:-2]
    try:
        batch = torch.broadcast_shapes(*shapes)  # type: ignore[no-untyped-call]
    except RuntimeError:
        raise InvalidArgument(
            f"{op}: the batch axes {list(shapes[0])} and {list(shapes[1])} do not broadcast"
        ) from None
    return tuple(
        one if one.shape[:-2] == batch else one.expand(*batch, -1, -1) for one in (queries, base)
    )


def _call(
    op: str, rows: Sequence[torch.Tensor], metric: str, p: float, *others: Any, name: str = ""
) -> Any:
    """`name` is the custom op's, if that is not `op`."""
    first, last = rows[0], rows[-1]
    limits, native, is_plain = route(op, first, last)
    if first.dtype is not last.dtype or first.dtype not in _USUAL_DTYPES:
        dtype = torch.promote_types(_computed_dtype(first), _computed_dtype(last))
        rows = [one if one.dtype == dtype else _converted(op, one, dtype) for one in rows]
    if metric != "minkowski" or type(p) is not float:
        metric, p = _measure(op, metric, p)
    settings = Settings(metric, p, limits, native)
    if is_plain:
        return ops.DISTANCES[name or op].op.direct((*rows, *others, settings))
    return ops.call(name or op, (*rows, *others), settings)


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
    return torch.float32 if dtype.itemsize <= 2 and under_autocast(tensor) else dtype


def _measure(op: str, metric: str, p: float) -> tuple[str, float]:
    """The `metric` and `p` of the settings."""
    name, exponent = _options.metric_name(op, metric), constant(op, "p", p)
    if name == "minkowski":
        return name, exponent
    if name not in _METRICS and name not in _EXPONENTS:
        problem = Unsupported if name in _options.METRICS else InvalidArgument
        raise problem(
            f"{op}: gunwale.torch has the metrics {', '.join((*_METRICS, *_EXPONENTS))}; "
            f"got {metric!r}"
        )
    # The metrics outside Minkowski's family rest on the 2-norm.
    own = _EXPONENTS.get(name, 2.0)
    is_default = exponent == 2 if torch.compiler.is_compiling() else p is _NO_P
    if exponent != own and not is_default:
        raise InvalidArgument(
            f'{op}: the metric {name} does not use p={p}; leave p out or use "minkowski"'
        )
    return "minkowski" if name in _EXPONENTS else name, own
