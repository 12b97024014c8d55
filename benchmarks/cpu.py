"""The main CPU rows, and every metric against SciPy. Each library may use every core."""

import itertools
from functools import partial
from typing import Any

import numpy as np
import scipy.spatial.distance
from checks import sampled_rows, uniform
from distances import beside_itself, cdist, knn, scaling, silhouette
from harness import Bench, Cases, Peer
from numpy.typing import NDArray
from results import Row

import gunwale


def across_cores(bench: Bench) -> Row:
    x, y = uniform(4096, 100), uniform(200_000, 100)
    return beside_itself(
        bench, x, y, "", "on one thread", partial(gunwale.knn, x, y, 10, threads=1)
    )


def scipy_cdist(a: NDArray[Any], b: NDArray[Any], metric: str, **options: Any) -> NDArray[Any]:
    """SciPy has no inner product, so NumPy's product in float64, SciPy's own type, stands in."""
    if metric == "inner_product":
        return np.asarray(a, np.float64) @ np.asarray(b, np.float64).T
    return np.asarray(scipy.spatial.distance.cdist(a, b, metric, **options))


def one_metric(bench: Bench, metric: str, dtype: str) -> Row:
    a, b = np.random.default_rng(0).random((2, 4096, 100)).astype(dtype)
    if metric in (
        "hamming",
        "jaccard",
        "dice",
        "rogerstanimoto",
        "russellrao",
        "sokalsneath",
        "yule",
    ):
        a, b = a.round(), b.round()
    options: dict[str, Any] = {"p": 3} if metric == "minkowski" else {}
    angular = metric in ("cosine", "correlation")

    def check(result: NDArray[Any]) -> float:
        # The sampled rows must be measured by the statistics of all rows.
        both, fixed, rows = (
            np.vstack([a, b]).astype(np.float64),
            dict(options),
            sampled_rows(len(a)),
        )
        if metric == "seuclidean":
            fixed["V"] = both.var(axis=0, ddof=1)
        if metric == "mahalanobis":
            fixed["VI"] = np.linalg.inv(np.cov(both.T))
        want = scipy_cdist(a[rows], b, metric, **fixed)
        return float(np.max(np.abs(result[rows] - want) / (1 if angular else want)))

    ours, theirs = (partial(f, a, b, metric, **options) for f in (gunwale.cdist, scipy_cdist))
    peers = {"NumPy" if metric == "inner_product" else "SciPy": Peer(theirs)}
    bound = 1e-12 if dtype == "float64" else (1e-6 if angular else 1e-5)
    return bench.compare(f"cdist 4,096 x 4,096 x 100, {metric}, {dtype}", ours, peers, check, bound)


def cases(bench: Bench) -> Cases:
    yield "C1", lambda: cdist(bench, uniform(4096, 100), uniform(4096, 100))
    yield "C2", lambda: cdist(bench, uniform(4096, 100), uniform(4096, 100), 1)
    yield "C3", lambda: knn(bench, uniform(4096, 100), uniform(200_000, 100), 10)
    yield "C5", lambda: across_cores(bench)
    yield "C7", lambda: silhouette(bench, 20_000, 100, 20)
    yield "CM3", lambda: scaling(bench, 1024, 1_000_000, "128MiB")
    # SciPy has no haversine.
    metrics = [metric for metric in gunwale.METRICS if metric != "haversine"]
    for metric, dtype in itertools.product(metrics, ("float32", "float64")):
        yield f"C6-{metric}-{dtype}", partial(one_metric, bench, metric, dtype)
