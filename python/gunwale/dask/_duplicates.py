"""Finds the groups within each pair of blocks, and joins them in a tree.

A task's result is a link from each row to the lowest of its group, so no task holds the pairs.
"""

import itertools
from typing import Any, Unpack

import dask.array as da
import numpy as np
from dask.delayed import delayed

from gunwale import _core, _numpy_arrays, _scalars
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray
from gunwale._options import Options
from gunwale.dask import _statistics
from gunwale.dask._job import delayed_blocks, describe, on_this_worker

_FAN_IN = 8


def duplicates(
    x: Array, radius: float, *, metric: str | None = None, **options: Unpack[Options]
) -> Array:
    """What `gunwale.duplicates` gives, as a lazy array. The options are those of `cdist` here.

    >>> import dask.array
    >>> rows = dask.array.from_array(np.array([[0.0], [5.0], [0.1], [5.0]]), chunks=2)
    >>> gunwale.dask.duplicates(rows, 0.2).compute()
    array([0, 1, 0, 1])
    """
    job = describe("duplicates", x, None, metric, options)
    radius = _scalars.real("duplicates", "radius", radius)
    if "dtype" in job.options:
        raise InvalidArgument("duplicates: it takes no dtype, since it returns no distances")
    if not (radius >= 0 or (radius < 0 and job.metric == "inner_product")):
        raise InvalidArgument(f"duplicates: the radius must be 0 or more, got {radius}")
    starts = itertools.accumulate(job.x.chunks[0], initial=0)
    blocks = list(zip(starts, delayed_blocks(job.x), strict=False))
    statistics = delayed(np.asarray)(job.statistics)
    parts = [
        delayed(_links_among)(pair, statistics, radius, job.metric, job.options)
        for pair in itertools.combinations(blocks, min(2, len(blocks)))
    ]
    while len(parts) > 1:
        parts = [delayed(_merged)(parts[at : at + _FAN_IN]) for at in range(0, len(parts), _FAN_IN)]
    groups = delayed(_joined)(len(job.x), parts[0])
    if not hasattr(job.x, "to_delayed"):
        # Dask's planner of array expressions cannot take in a delayed value.
        return da.from_array(groups.compute(), chunks=(job.x.chunks[0],))
    return da.from_delayed(groups, (len(job.x),), np.int64).rechunk((job.x.chunks[0],))


def _links(rows: NDArray, groups: NDArray) -> NDArray:
    """`groups` holds places in `rows`."""
    return np.column_stack([rows, rows[groups]]).compress(groups != np.arange(len(rows)), axis=0)


def _links_among(
    blocks: list[tuple[int, NDArray]], statistics: NDArray, radius: float, metric: str, options: Any
) -> NDArray:
    call = Call("duplicates", metric, on_this_worker(options))
    _statistics.give(call, statistics)
    rows = call.rows("x", np.concatenate([block for _, block in blocks]))
    numbers = np.concatenate([start + np.arange(len(block)) for start, block in blocks])
    return _links(numbers, call.export(call.run(_core.duplicates, rows, radius)))


def _joined(rows: int, links: NDArray) -> NDArray:
    return _numpy_arrays.export(
        _core.join_groups(rows, _numpy_arrays.read("duplicates", "links", links))
    )


def _merged(parts: list[NDArray]) -> NDArray:
    rows, places = np.unique(np.concatenate(parts), return_inverse=True)
    return _links(rows, _joined(len(rows), places.reshape(-1, 2)))
