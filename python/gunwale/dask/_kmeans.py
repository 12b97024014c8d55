"""The library's own rounds of k-means, with the blocks labelled and summed by Dask's workers."""

import operator
from typing import Any, Unpack

import dask.array as da
import numpy as np
from dask.base import compute
from dask.delayed import delayed

from gunwale import _core, _numpy_arrays, _scalars
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._cluster import Clustering, kmeans_settings
from gunwale._neighbors import knn
from gunwale._numpy_arrays import NDArray
from gunwale._options import Options
from gunwale.dask._job import WORKER_KEYWORDS, Job, delayed_blocks, describe, on_this_worker


def kmeans(
    x: Array,
    k: int,
    init: str | Array = "k-means++",
    max_iter: int = 300,
    tol: float = 1e-4,
    seed: int = 0,
    weights: Array = None,
    *,
    metric: str | None = None,
    **options: Unpack[Options],
) -> Clustering:
    """What `gunwale.kmeans` gives, with the labels as a Dask array. It runs at once.

    Each round reads the blocks twice, so persist `x` if it is slow to make. The rows stay with the
    workers, and this process holds a few numbers for each. The options are those of `cdist` here.

    >>> found = gunwale.dask.kmeans(np.array([[0.0], [2.0], [10.0]]), 2, init=[[0.0], [9.0]])
    >>> found.labels.compute()
    array([0, 0, 1])
    """
    job = describe("kmeans", x, None, metric, options)
    here = {name: value for name, value in job.options.items() if name not in WORKER_KEYWORDS}
    call = Call("kmeans", job.metric, here)
    weights = None if weights is None else np.asarray(weights)
    settings = kmeans_settings(call, init, max_iter, tol, seed, weights)
    dtype = _read(np.empty((0, 0), job.x.dtype)).dtype
    operand = _core.Operand(job.x.shape, dtype, _scalars.CPU)
    k = _scalars.integer(call.op, "k", k)
    centers, labels, inertia, rounds = call.run(
        _core.spread_kmeans, operand, _Blocks(job), k, settings
    )
    lazy_labels = da.from_array(call.export(labels), chunks=(job.x.chunks[0],))
    return Clustering(call.export(centers), lazy_labels, inertia, rounds)


class _Blocks:
    """The methods of the library's `SpreadRows`."""

    def __init__(self, job: Job) -> None:
        self._blocks = delayed_blocks(job.x)
        self._starts = np.cumsum([0, *job.x.chunks[0]])
        self._options = {name: job.options.get(name) for name in WORKER_KEYWORDS}

    def take(self, rows: _core.Array) -> _core.Array:
        numbers = _numpy_arrays.export(rows)
        groups = np.split(numbers, np.searchsorted(numbers, self._starts[1:-1]))
        parts = [
            delayed(operator.getitem)(block, wanted - start)
            for block, start, wanted in zip(self._blocks, self._starts, groups, strict=False)
            if len(wanted)
        ]
        return _read(np.concatenate(compute(*parts)))

    def nearest(
        self, points: _core.Array, metric: str, dtype: str
    ) -> tuple[_core.Array, _core.Array]:
        base = delayed(_numpy_arrays.export(points))
        options = {**self._options, "metric": metric, "dtype": dtype}
        parts = compute(*(delayed(_nearest)(block, base, options) for block in self._blocks))
        distances, indices = (_read(np.concatenate(field)) for field in zip(*parts, strict=True))
        return distances, indices

    def add(
        self,
        sums: _core.Array,
        labels: _core.Array,
        weights: _core.Array | None,
        about: _core.Array | None,
        metric: str,
    ) -> _core.Array:
        """Each block goes on from the sums of the last, so that they round as on one machine."""
        total = _numpy_arrays.export(sums)
        centres = None if about is None else delayed(_numpy_arrays.export(about))
        for block, start, end in zip(self._blocks, self._starts, self._starts[1:], strict=False):
            own = [each and _numpy_arrays.export(each)[start:end] for each in (labels, weights)]
            total = delayed(_added)(metric, total, block, *own, centres)
        return _read(compute(total)[0])


def _read(values: NDArray) -> _core.Array:
    return _numpy_arrays.read("kmeans", "x", values)


def _nearest(block: NDArray, points: NDArray, options: Any) -> tuple[NDArray, NDArray]:
    distances, indices = knn(block, points, 1, **on_this_worker(options))
    return distances, indices


def _added(
    metric: str,
    sums: NDArray,
    block: NDArray,
    labels: NDArray,
    weights: NDArray | None,
    about: NDArray | None,
) -> NDArray:
    given, centres = (None if each is None else _read(each) for each in (weights, about))
    return _numpy_arrays.export(
        _core.add_by_label(_read(sums), _read(block), _read(labels), given, centres, metric)
    )
