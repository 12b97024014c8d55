"""What a call will cost, before it is made."""

import dataclasses
from numbers import Number
from typing import Unpack

from gunwale import _core, _scalars
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._options import Options

_WITH_K = ("knn", "ball_query", "farthest_points", "rank", "kmeans", "hdbscan", "silhouette")


@dataclasses.dataclass(frozen=True)
class Plan:
    """The footprint of one call.

    Attributes:
        output_bytes: The whole result. For `radius_neighbors`, only the offsets.
        scratch_bytes: Held on the device that computes, beyond the inputs and the result.
        peak_bytes: The scratch, plus the result if the call allocates it on that device.
        host_scratch_bytes: Host buffers of a call that computes on a GPU.
        tiles: How many pieces of `tile_rows` x `tile_columns` the work is cut into.
        max_rows: The most rows of x whose result fits in one array; None if nothing binds.
        binding_limit: The limit that sets `max_rows`, or "none".
        fits: Whether this result fits in one array.
    """

    output_bytes: int
    scratch_bytes: int
    peak_bytes: int
    host_scratch_bytes: int
    tiles: int
    tile_rows: int
    tile_columns: int
    max_rows: int | None
    binding_limit: str
    fits: bool


def plan(
    op: str,
    x: Array,
    y: Array | None = None,
    *,
    k: int = 1,
    metric: str | None = None,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> Plan:
    """The cost of `op` on `x` and `y`, each an array or a shape. Nothing is computed.

    Args:
        op: "cdist", "cdist_tiles", "pdist", "knn", "radius_neighbors", "rank", "duplicates",
            "kmeans", "dbscan", "hdbscan", "silhouette", "ball_query" or "farthest_points";
            "cross_entropy" with the logits as `x`,
            or "linear_cross_entropy" with the hidden rows and the weight, either with "_backward";
            or "linear_cross_entropy_with_gradients".
        x: The first input. A shape stands for an array of `dtype` (float32 by default) on `device`.
        y: The second input, if the call has one.
        k: Neighbours per query, points to pick, targets per query for "rank", clusters for
            "kmeans" and "silhouette", or `min_samples` for "hdbscan".
        metric: As for `gunwale.cdist`.
        algorithm: As for `gunwale.knn`.
        **options: Those of the call. With `limits`, the plan describes that device and ignores the
            free memory of this one.

    >>> cost = gunwale.plan("cdist", (100_000, 100), (200_000, 100), limits="mps")
    >>> cost.output_bytes, cost.fits, cost.max_rows
    (80000000000, False, 21474)
    """
    dtype = "float32" if options.get("dtype") is None else options["dtype"]
    if _is_shape(x) and (y is None or _is_shape(y)):
        # `dtype` describes the inputs, which may be integers, and the result follows from them.
        options["dtype"] = None
    call = Call("plan", metric, options)
    call.choose_algorithm(algorithm)

    def describe(name: str, value: Array) -> _core.Operand:
        if _is_shape(value):
            shape = [_scalars.integer("plan", f"each size of {name}", size) for size in value]
            device = call.options.device or _scalars.CPU
            return _core.Operand(shape, _scalars.dtype_name("plan", dtype), device)
        array = call.rows(name, value)
        return _core.Operand(array.shape, array.dtype, array.device)

    inputs = [describe("x", x)] if y is None else [describe("x", x), describe("y", y)]
    hypothetical = options.get("limits") is not None
    is_loss = "cross_entropy" in str(op)
    if k != 1 and op not in _WITH_K:
        raise InvalidArgument(f"plan: k is for {', '.join(_WITH_K)}, and not for {op}")
    named = {"metric": metric, "algorithm": None if algorithm == "auto" else algorithm, **options}
    for name, value in named.items():
        if (
            is_loss
            and name in ("metric", "algorithm", "p", "w", "V", "VI", "period")
            and value is not None
        ):
            raise InvalidArgument(f"plan: {name} is for distances and searches, not {op}")
    if is_loss:
        cost = call.run(_core.plan_loss, str(op), inputs, hypothetical)
    else:
        in_tiles = op == "cdist_tiles"
        cost = call.run(
            _core.plan,
            "cdist" if in_tiles else str(op),
            inputs[0],
            None if y is None else inputs[1],
            _scalars.integer("plan", "k", k),
            in_tiles,
            hypothetical,
        )
    fields = {field.name: getattr(cost, field.name) for field in dataclasses.fields(Plan)}
    if cost.max_rows == _core.UNLIMITED:
        fields["max_rows"] = None
    return Plan(**fields)


def _is_shape(value: object) -> bool:
    """A flat sequence is read as a shape; one row of logits must come as an array."""
    return isinstance(value, tuple | list) and all(isinstance(size, Number) for size in value)
