"""What Dask adds to a search: the whole job on one worker, a task's overhead, and a merge."""

from collections.abc import Callable
from functools import partial

import dask
import dask.array as da
import numpy as np
import torch
from checks import knn_error
from distributed import Client
from harness import Bench, Cases, Peer
from results import Row

import gunwale
import gunwale.dask


def search(queries: da.Array, base: da.Array) -> tuple[np.ndarray, np.ndarray]:
    distances, indices = dask.compute(*gunwale.dask.knn(queries, base, 10, device="cpu"))
    return distances, indices


def uniform(rows: int, features: int, block: int) -> da.Array:
    """Rows that are made on the worker and stay there."""
    shape, chunks = (rows, features), (block, features)
    return da.random.default_rng(rows).random(shape, np.float32, chunks=chunks).persist()


def whole_job(bench: Bench) -> Row:
    blocks = uniform(4096, 100, 4096), uniform(200_000, 100, 25_000)
    x, y = dask.compute(*blocks)
    peers = {"Gunwale in one process": Peer(partial(gunwale.knn, x, y, 10), read=None)}
    check = partial(knn_error, x=torch.from_numpy(x), y=torch.from_numpy(y))
    work = "knn of C3 on one Dask worker, in 8 blocks"
    return bench.compare(work, lambda: gunwale.Neighbors(*search(*blocks)), peers, check)


def overhead(bench: Bench) -> Row:
    tiny = uniform(320, 100, 16)
    taken, _ = bench.measure(partial(search, tiny, tiny), len)
    return Row("", "a Dask task on a pair of tiny blocks", taken / 20**2)


def merging(bench: Bench) -> Row:
    """Each of 8 blocks gives all of its 10 rows to each of 125,000 queries."""
    taken, _ = bench.measure(partial(search, uniform(125_000, 1, 125_000), uniform(80, 1, 10)), len)
    return Row("", "sorting and merging a million lists of 10 in Dask", taken)


def cases(bench: Bench) -> Cases:
    def on_a_cluster(case: Callable[[Bench], Row]) -> Row:
        with gunwale.dask.local_cluster() as cluster, Client(cluster):
            return case(bench)

    for name, case in {"CD1": whole_job, "CD2": overhead, "CD3": merging}.items():
        yield name, partial(on_a_cluster, case)
