"""What Dask adds to a search: the whole job on one worker, a task's overhead, and a merge."""

from functools import partial

import dask
import dask.array as da
import numpy as np
import torch
from checks import knn_error
from distributed import Client
from harness import Bench, Row, Target, Work, show

import gunwale
import gunwale.dask


def search(queries: da.Array, base: da.Array) -> tuple[np.ndarray, np.ndarray]:
    distances, indices = dask.compute(*gunwale.dask.knn(queries, base, 10, device="cpu"))
    return distances, indices


def uniform(rows: int, features: int, block: int) -> da.Array:
    """Rows that are made on the worker and stay there."""
    shape, chunks = (rows, features), (block, features)
    return da.random.default_rng(rows).random(shape, np.float32, chunks=chunks).persist()


def whole_job(bench: Bench) -> None:
    blocks = uniform(4096, 100, 4096), uniform(200_000, 100, 25_000)
    x, y = dask.compute(*blocks)
    distances, indices = map(torch.from_numpy, search(*blocks))
    error = knn_error((distances, indices), torch.from_numpy(x), torch.from_numpy(y))
    peers: dict[str, Work] = {"one process": partial(gunwale.knn, x, y, 10)}
    work = "knn of C3 on one Dask worker, in 8 blocks"
    bench.compare("CD1", work, partial(search, *blocks), peers, Target(0), error)


def overhead(bench: Bench) -> None:
    tiny = uniform(320, 100, 16)
    each = bench.milliseconds(partial(search, tiny, tiny)) / 20**2
    bench.add(Row("CD2", "a pair of tiny blocks", show(each), "", 0, 0))


def merging(bench: Bench) -> None:
    """Each of 8 blocks gives all of its 10 rows to each of 125,000 queries."""
    taken = bench.milliseconds(partial(search, uniform(125_000, 1, 125_000), uniform(80, 1, 10)))
    bench.add(Row("CD3", "sorting and merging a million lists of 10", show(taken), "", 0, 0))


def run(bench: Bench) -> None:
    cases = {"CD1": whole_job, "CD2": overhead, "CD3": merging}
    if wanted := [case for name, case in cases.items() if bench.wants(name)]:
        with gunwale.dask.local_cluster() as cluster, Client(cluster):
            for case in wanted:
                case(bench)
