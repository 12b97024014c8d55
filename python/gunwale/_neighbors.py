"""Exact searches that never hold the distance matrix.

Rows are ordered by their distance before it is rounded to the result's type, then by lowest index.
NaN comes last, and under "inner_product" larger means closer.
"""

from typing import Any, NamedTuple, TypeAlias, Unpack

from gunwale import _core, _scalars
from gunwale._arrays import BRIDGES, Array
from gunwale._call import Call
from gunwale._options import Options

Exclusions: TypeAlias = Any
"""A pair (offsets, indices) in compressed-row form, or a SciPy sparse matrix of queries x base."""


class Neighbors(NamedTuple):
    """Both are queries x k, closest first; `indices` is int64."""

    distances: Array
    indices: Array


class RadiusNeighbors(NamedTuple):
    """Query i owns the entries `offsets[i]:offsets[i + 1]`, by rising index."""

    offsets: Array
    indices: Array
    distances: Array


class Ranks(NamedTuple):
    """Both have the shape of the targets. Neither counts the target itself or excluded rows."""

    closer: Array
    ties: Array


def knn(
    queries: Array,
    base: Array | None,
    k: int,
    exclude: Exclusions = None,
    *,
    metric: str | None = None,
    algorithm: str = "auto",
    query_lengths: Array | None = None,
    base_lengths: Array | None = None,
    **options: Unpack[Options],
) -> Neighbors:
    """The `k` rows of `base` closest to each query.

    Args:
        queries: [..., m, d] rows. Leading axes are a batch, and broadcast.
        base: [..., n, d] rows, or None to search each query's other rows.
        k: How many to find, up to the number of rows.
        exclude: `(offsets, indices)`: query i skips the rows `indices[offsets[i]:offsets[i + 1]]`.
            The stored entries of a SciPy sparse matrix say the same.
        metric: One of `gunwale.METRICS`; by default "euclidean", or "minkowski" if `p` is given.
        algorithm: "scan" compares every pair, "tree" builds a k-d tree, and "auto" takes the
            faster. The result is the same.
        query_lengths: For each element of the batch, how many of its queries are no padding.
        base_lengths: The same for the base. With either, a list that is short or belongs to
            padding ends in the index -1 and the worst distance.
        **options: As for `cdist`.

    >>> distances, indices = gunwale.knn([[2.0]], [[0.0], [3.0], [7.0]], k=2)
    >>> distances, indices
    (array([[1., 2.]]), array([[1, 0]]))
    """
    is_whole = exclude is None and query_lengths is None and base_lengths is None
    bridge = BRIDGES.get(type(queries)) if is_whole and algorithm == "auto" else None
    if bridge is not None and (usual := bridge.usual_knn(queries, base, k, metric, options)):
        return Neighbors(*usual)
    call = Call("knn", metric, options)
    call.choose_algorithm(algorithm)
    query_rows = call.rows("queries", queries)
    base_rows = None if base is None else call.rows("base", base)
    call.exclude(exclude)
    call.limit_lengths(query_lengths, base_lengths)
    found = call.run(_core.knn, query_rows, base_rows, _scalars.integer("knn", "k", k))
    return Neighbors(*map(call.export, found))


def radius_neighbors(
    queries: Array,
    base: Array | None,
    radius: float,
    max_pairs: int | None = None,
    *,
    exclude: Exclusions = None,
    each_pair_once: bool = False,
    metric: str | None = None,
    algorithm: str = "auto",
    **options: Unpack[Options],
) -> RadiusNeighbors:
    """The rows of `base` at `radius` or closer to each query, in compressed-row form.

    Pairs are counted before the result is allocated, and more than `max_pairs` raise `OutOfMemory`.
    With no base, `each_pair_once` lists only the neighbours that come after their query. The other
    arguments are those of `knn`, but for a batch.

    >>> offsets, indices, distances = gunwale.radius_neighbors([[0.0], [1.0], [5.0]], None, 1.5)
    >>> offsets, indices
    (array([0, 1, 2, 2]), array([1, 0]))
    """
    call = Call("radius_neighbors", metric, options)
    call.choose_algorithm(algorithm)
    query_rows = call.rows("queries", queries)
    base_rows = None if base is None else call.rows("base", base)
    call.exclude(exclude)
    call.limit_pairs(max_pairs)
    call.options.each_pair_once = bool(each_pair_once)
    radius = _scalars.real(call.op, "radius", radius)
    found = call.run(_core.radius_neighbors, query_rows, base_rows, radius)
    return RadiusNeighbors(*map(call.export, found))


def rank(
    queries: Array,
    base: Array | None,
    targets: Array,
    exclude: Exclusions = None,
    *,
    metric: str | None = None,
    **options: Unpack[Options],
) -> Ranks:
    """How many rows of `base` are closer to each query than its target, and how many tie with it.

    `targets` holds row numbers of the base: [m], or [m, t] for several per query. The other
    arguments are those of `knn`, but for `algorithm` and a batch.

    >>> gunwale.rank([[0.0]], [[1.0], [2.0], [-2.0], [9.0]], targets=[1])
    Ranks(closer=array([1]), ties=array([1]))
    """
    call = Call("rank", metric, options)
    query_rows = call.rows("queries", queries)
    base_rows = None if base is None else call.rows("base", base)
    call.exclude(exclude)
    found = call.run(_core.rank, query_rows, base_rows, call.indices("targets", targets))
    return Ranks(*map(call.export, found))
