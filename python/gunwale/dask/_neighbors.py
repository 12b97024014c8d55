"""Searches each pair of blocks, and merges the candidates in a tree.

A candidate keeps the float64 value that one process ranks by, so merging loses no order.
"""

from functools import partial
from typing import Any, Unpack

import dask.array as da
import numpy as np

from gunwale import _core, _plan, _scalars
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._neighbors import Neighbors
from gunwale._numpy_arrays import NDArray
from gunwale._options import Options
from gunwale.dask import _statistics
from gunwale.dask._job import describe, on_this_worker
from gunwale.dask._tree import fold_blocks

_CANDIDATE = np.dtype([("distance", np.float64), ("index", np.int64)])
# Fills the places that a block of fewer than k rows leaves, and sorts after every row.
_NOBODY = np.array((np.nan, np.iinfo(np.int64).max), _CANDIDATE)


def knn(
    queries: Array,
    base: Array | None,
    k: int,
    *,
    metric: str | None = None,
    split_every: int = 8,
    **options: Unpack[Options],
) -> Neighbors:
    """The `k` rows of `base` closest to each query, in the order of `gunwale.knn`.

    Args:
        queries: [m, d] rows: a Dask array, or anything that `dask.array.asarray` takes.
        base: [n, d] rows, or None to search each query's other rows.
        k: How many to find, up to the number of rows.
        metric: As for `gunwale.cdist`.
        split_every: How many lists of candidates one task merges.
        **options: As for `gunwale.dask.cdist`.

    Returns:
        Lazy distances and indices. Compute or store both at once, or the search runs twice.

    >>> import dask
    >>> dask.compute(*gunwale.dask.knn(np.array([[2.0]]), np.array([[0.0], [3.0], [7.0]]), k=2))
    (array([[1., 2.]]), array([[1, 0]]))
    """
    job = describe("knn", queries, base, metric, options)
    k = _scalars.integer("knn", "k", k)
    _plan.plan("knn", job.x.shape, None if base is None else job.y.shape, k=k, limits={})
    if _scalars.integer("knn", "split_every", split_every) < 2:
        raise InvalidArgument(f"knn: split_every must be 2 or more, got {split_every}")
    if k == 0 or len(job.x) == 0:
        shape, chunks = (len(job.x), k), (job.x.chunks[0], (k,))
        return Neighbors(*(da.zeros(shape, dtype=t, chunks=chunks) for t in (job.dtype, np.int64)))

    search = partial(
        _search_block, k=k, skips_self=base is None, metric=job.metric, options=job.options
    )
    meta = np.empty((0, 0), _CANDIDATE)
    candidates = da.blockwise(
        *(search, "ij"),
        *(job.x, "if", _first_rows(job.x), "i"),
        *(job.y, "jf", _first_rows(job.y), "j"),
        *(job.statistics, "st"),
        concatenate=True,
        align_arrays=False,
        adjust_chunks={"i": job.x.chunks[0], "j": k},
        token="gunwale-search",
        meta=meta,
    )
    best = fold_blocks(candidates, partial(_merged, metric=job.metric), split_every)
    return Neighbors(
        best.map_blocks(_distances, job.metric, job.dtype, meta=np.empty((0, 0), job.dtype)),
        best.map_blocks(_indices, meta=np.empty((0, 0), np.int64)),
    )


def _first_rows(rows: Array) -> Array:
    """A block for each block of `rows`, which holds the number of its first row."""
    return da.from_array(np.cumsum([0, *rows.chunks[0][:-1]]), chunks=1)


def _search_block(
    queries: NDArray,
    first_query: NDArray,
    base: NDArray,
    first_row: NDArray,
    statistics: NDArray,
    *,
    k: int,
    skips_self: bool,
    metric: str,
    options: Any,
) -> NDArray:
    count, available = len(queries), len(base)
    # An index ranks in the precision of its rows, and gives the values in any type.
    building = Call("knn", metric, on_this_worker(options))
    _statistics.give(building, statistics)
    index = building.run(_core.Index, building.rows("base", base), None, None, [], [], 0)
    limits = {name: options.get(name) for name in ("memory", "limits", "threads")}
    call = Call("knn", None, {"dtype": np.float64, **limits})
    if skips_self and first_query[0] == first_row[0]:
        call.exclude((np.arange(count + 1), np.arange(count)))
        available -= 1
    found = min(k, available)
    distances, indices = map(
        call.export, call.run(index.knn, call.rows("queries", queries), found, None)
    )
    candidates = np.full((count, k), _NOBODY)
    candidates["distance"][:, :found] = distances
    candidates["index"][:, :found] = indices + first_row[0]
    return candidates


def _closest(candidates: NDArray, k: int, metric: str, dtype: Any) -> list[NDArray]:
    call = Call("knn", metric, {"dtype": dtype})
    fields = [call.array(name, candidates[name]) for name in ("distance", "index")]
    return [call.export(field) for field in call.run(_core.merge_neighbors, *fields, k)]


def _merged(candidates: NDArray, width: int, *, metric: str) -> NDArray:
    best = np.empty((len(candidates), width), _CANDIDATE)
    best["distance"], best["index"] = _closest(candidates, width, metric, np.float64)
    return best


def _distances(best: NDArray, metric: str, dtype: np.dtype[Any]) -> NDArray:
    return _closest(best, best.shape[1], metric, dtype)[0]


def _indices(best: NDArray) -> NDArray:
    return np.ascontiguousarray(best["index"])
