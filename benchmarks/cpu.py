"""The CPU against PyTorch, FAISS, scikit-learn and SciPy, each free to use every core."""

from functools import partial
from typing import Any

import faiss
import floors
import joblib
import numpy as np
import scipy.spatial.distance
import sklearn.metrics
import sklearn.neighbors
import threadpoolctl
import torch
from checks import cdist_error, knn_error, sampled_rows, uniform
from harness import Bench, Target, Work
from numpy.typing import NDArray

import gunwale


def describe_peers() -> str:
    libraries = {
        f"{pool['internal_api']} {pool.get('architecture', '')} on {pool['num_threads']} threads"
        for pool in threadpoolctl.threadpool_info()
        if pool["user_api"] == "blas"
    }
    versions = (
        f"FAISS {faiss.__version__}, scikit-learn {sklearn.__version__}, SciPy {scipy.__version__}"
    )
    return f"{versions}; BLAS: {', '.join(sorted(libraries))}"


def minkowski(bench: Bench) -> None:
    x, y = uniform(4096, 100), uniform(4096, 100)
    a, b = x.numpy(), y.numpy()
    if bench.wants("C1"):
        peers: dict[str, Work] = {
            "torch": partial(torch.cdist, x, y),
            "FAISS (squared)": partial(faiss.pairwise_distances, a, b),
            "scikit-learn": partial(sklearn.metrics.euclidean_distances, a, b),
        }
        error = cdist_error(gunwale.cdist(x, y), x, y)
        ours, target = partial(gunwale.cdist, a, b), Target(2, 1.25, "FAISS (squared)")
        work = "cdist 4,096 x 4,096 x 100"
        bench.compare("C1", work, ours, peers, target, error, floor=floors.cdist(x, y, 2))
    if bench.wants("C2"):
        peers = {
            "FAISS": partial(faiss.pairwise_distances, a, b, faiss.METRIC_L1),
            "torch": partial(torch.cdist, x, y, p=1),
        }
        error = cdist_error(gunwale.cdist(x, y, "cityblock"), x, y, 1)
        ours, floor = partial(gunwale.cdist, a, b, "cityblock"), floors.cdist(x, y, 1)
        bench.compare("C2", "the same, p = 1", ours, peers, Target(4, 8), error, floor=floor)


def nearest(bench: Bench) -> None:
    x, y = uniform(4096, 100), uniform(200_000, 100)
    a, b = x.numpy(), y.numpy()
    searcher = sklearn.neighbors.NearestNeighbors(n_neighbors=10, algorithm="brute").fit(b)
    peers: dict[str, Work] = {
        "FAISS": partial(faiss.knn, a, b, 10),
        "scikit-learn": partial(searcher.kneighbors, a),
    }
    error = knn_error(gunwale.knn(x, y, 10), x, y)
    work = "knn 4,096 x 200,000 x 100, k = 10"
    ours = partial(gunwale.knn, a, b, 10)
    bench.compare("C3", work, ours, peers, Target(1, 2), error, floor=floors.knn(x, y))


def across_cores(bench: Bench) -> None:
    """The goal is three quarters of one thread's time over the physical cores."""
    x, y = uniform(4096, 100), uniform(200_000, 100)
    cores = joblib.cpu_count(only_physical_cores=True)
    ours = partial(gunwale.knn, x, y, 10)
    peers: dict[str, Work] = {"Gunwale on one thread": partial(ours, threads=1)}
    work = f"C3 on {cores} physical cores"
    bench.compare("C5", work, ours, peers, Target(0, 0.75 * cores), knn_error(ours(), x, y))


def scipy_cdist(a: NDArray[Any], b: NDArray[Any], metric: str, **options: Any) -> NDArray[Any]:
    """SciPy has no inner product, so NumPy's product in float64, SciPy's own type, stands in."""
    if metric == "inner_product":
        return np.asarray(a, np.float64) @ np.asarray(b, np.float64).T
    return np.asarray(scipy.spatial.distance.cdist(a, b, metric, **options))


def one_metric(bench: Bench, metric: str, dtype: str) -> None:
    random = np.random.default_rng(0)
    a, b = random.random((2, 4096, 100)).astype(dtype)
    if metric in ("hamming", "jaccard"):
        a, b = a.round(), b.round()
    options: dict[str, Any] = {"p": 3} if metric == "minkowski" else {}
    ours = partial(gunwale.cdist, a, b, metric, **options)

    # The sampled rows must be measured by the statistics of all rows.
    both = np.vstack([a, b]).astype(np.float64)
    fixed = dict(options)
    if metric == "seuclidean":
        fixed["V"] = both.var(axis=0, ddof=1)
    if metric == "mahalanobis":
        fixed["VI"] = np.linalg.inv(np.cov(both.T))
    rows = sampled_rows(len(a))
    want = scipy_cdist(a[rows], b, metric, **fixed)
    angular = metric in ("cosine", "correlation")
    error = float(np.max(np.abs(ours()[rows] - want) / (1 if angular else want)))
    bound = 1e-12 if dtype == "float64" else (1e-6 if angular else 1e-5)

    has_peer = metric != "inner_product"
    peer = "SciPy" if has_peer else "NumPy in float64"
    peers: dict[str, Work] = {peer: partial(scipy_cdist, a, b, metric, **options)}
    target = Target(3, 8) if has_peer else Target(0)
    bench.compare("C6", f"C1's shape, {metric}, {dtype}", ours, peers, target, error, bound)


def run(bench: Bench) -> None:
    minkowski(bench)
    if bench.wants("C3"):
        nearest(bench)
    if bench.wants("C5"):
        across_cores(bench)
    for metric in gunwale.METRICS:
        for dtype in ("float32", "float64"):
            if bench.wants("C6") or bench.wants(f"C6-{metric}"):
                one_metric(bench, metric, dtype)
