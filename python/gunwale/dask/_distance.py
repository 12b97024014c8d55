"""All distances, as a Dask array with one task for each block."""

import math
from functools import partial
from typing import Any, Unpack

import dask
import dask.array as da
import numpy as np
from dask.utils import parse_bytes

from gunwale import _core, _scalars
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray
from gunwale._options import Options
from gunwale.dask import _statistics
from gunwale.dask._job import Job, describe, on_this_worker


def cdist(
    x: Array,
    y: Array,
    metric: str | None = None,
    *,
    chunks: tuple[int, int] | None = None,
    **options: Unpack[Options],
) -> Array:
    """The distance from each row of `x` to each row of `y`, as a lazy Dask array.

    Args:
        x: [m, d] rows: a Dask array, or anything that `dask.array.asarray` takes.
        y: [n, d] rows.
        metric: As for `gunwale.cdist`.
        chunks: The rows and columns of a block of the result. By default they follow the inputs'
            blocks, up to Dask's `array.chunk-size`. Blocks are all alike, as Zarr needs.
        **options: Those of `gunwale.cdist` but `progress`, for each task. `device` is "auto" by
            default: the worker's first GPU, or else its CPU.

    >>> gunwale.dask.cdist(np.zeros((1, 2)), np.array([[3.0, 4.0], [6.0, 8.0]])).compute()
    array([[ 5., 10.]])
    """
    if y is None:
        raise InvalidArgument("cdist: y must be an array, got None")
    job = describe("cdist", x, y, metric, options)
    rows, columns = _default_chunks(job) if chunks is None else _given_chunks(chunks)
    task = partial(_cdist_block, metric=job.metric, options={**job.options, "dtype": job.dtype})
    return da.blockwise(
        *(task, "ij"),
        *(job.x.rechunk({0: rows}), "if"),
        *(job.y.rechunk({0: columns}), "jf"),
        *(job.statistics, "st"),
        concatenate=True,
        token="gunwale-cdist",
        meta=np.empty((0, 0), job.dtype),
    )


def _cdist_block(x: NDArray, y: NDArray, statistics: NDArray, metric: str, options: Any) -> NDArray:
    call = Call("cdist", metric, on_this_worker(options))
    _statistics.give(call, statistics)
    block: NDArray = call.export(call.run(_core.cdist, call.rows("x", x), call.rows("y", y)))
    return block


def _default_chunks(job: Job) -> tuple[int, int]:
    """As near to square as the inputs' blocks allow."""
    pairs = max(1, parse_bytes(dask.config.get("array.chunk-size")) // job.dtype.itemsize)
    rows, columns = max(1, *job.x.chunks[0]), max(1, *job.y.chunks[0])
    columns = min(columns, max(math.isqrt(pairs), pairs // rows))
    return min(rows, pairs // columns), columns


def _given_chunks(chunks: object) -> tuple[int, int]:
    if isinstance(chunks, tuple | list) and len(chunks) == 2:
        rows, columns = (_scalars.integer("cdist", "each size of chunks", size) for size in chunks)
        if rows > 0 and columns > 0:
            return rows, columns
    raise InvalidArgument(f"cdist: chunks must be two positive sizes, got {chunks!r}")
