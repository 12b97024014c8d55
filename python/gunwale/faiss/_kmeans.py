"""FAISS's `Kmeans`, over `gunwale.kmeans`."""

import types
from typing import Any

import numpy as np

import gunwale
from gunwale._arrays import Array
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._numpy_arrays import NDArray
from gunwale.faiss import _arrays
from gunwale.faiss._flat import IndexFlat
from gunwale.faiss._metrics import METRIC_INNER_PRODUCT, METRIC_L2

_PARAMETERS = {
    "niter": 25,
    "nredo": 1,
    "verbose": False,
    "spherical": False,
    "seed": 1234,
    "max_points_per_centroid": None,
    "int_centroids": False,
    "frozen_centroids": False,
    # These only tune FAISS's own warnings and indexes.
    "min_points_per_centroid": 39,
    "update_index": False,
    "decode_block_size": 32768,
}


class Kmeans:
    """Trains on every row, unless `max_points_per_centroid` is given. `obj` has the last round's.

    >>> model = gunwale.faiss.Kmeans(1, 2)
    >>> model.train(np.array([[0], [2], [10], [14]], "float32"))
    10.0
    >>> sorted(model.centroids.ravel().tolist())
    [1.0, 12.0]
    """

    def __init__(self, d: int, k: int, *, gpu: bool | int = False, **parameters: Any) -> None:
        for name in parameters.keys() - _PARAMETERS.keys():
            raise TypeError(f"Kmeans() got an unexpected keyword argument {name!r}")
        self.d, self.gpu = d, gpu
        self.cp = types.SimpleNamespace(**_PARAMETERS | parameters)
        self.reset(k)

    def reset(self, k: int | None = None) -> None:
        """Forgets the training, and perhaps changes the number of centroids."""
        if k is not None:
            self.k = k
        self.centroids: NDArray | None = None
        self.obj: NDArray | None = None
        metric = METRIC_INNER_PRODUCT if self.cp.spherical else METRIC_L2
        self.index = IndexFlat(self.d, metric, device="cuda" if self.gpu else "cpu")

    def train(self, x: Array, weights: Array = None, init_centroids: Array = None) -> float:
        """Returns the sum of the rows' squared distances, or products if `spherical`."""
        how = self.cp
        if how.int_centroids or how.frozen_centroids:
            raise Unsupported("Kmeans: int_centroids and frozen_centroids are not supported")
        if how.nredo < 1:
            raise InvalidArgument(f"Kmeans: nredo must be 1 or more, got {how.nredo}")
        rows, weights = self._training_set(_arrays.rows(x, self.d), weights)
        runs = (
            gunwale.kmeans(
                rows,
                self.k,
                init="random" if init_centroids is None else init_centroids,
                max_iter=how.niter,
                tol=0.0,
                seed=how.seed + redo,
                weights=weights,
                metric="cosine" if how.spherical else "euclidean",
                dtype="float32",
                device="cuda" if self.gpu else None,
                progress=bool(how.verbose),
            )
            for redo in range(how.nredo)
        )
        best = min(runs, key=lambda run: run.inertia)
        self.reset()
        self.centroids = _arrays.on_host(best.centers)
        self.index.add(self.centroids)
        objective = float(weights.sum()) - best.inertia if how.spherical else best.inertia
        self.obj = np.array([objective])
        return objective

    def _training_set(self, rows: Array, weights: Array) -> tuple[Array, Array]:
        how = self.cp
        if weights is not None:
            weights = _arrays.on_host(weights)
            if weights.shape != (len(rows),):
                raise InvalidArgument(
                    f"Kmeans: {len(rows)} rows need as many weights, got {weights.shape}"
                )
        kept = np.arange(len(rows))
        if how.max_points_per_centroid is not None:
            order = np.random.default_rng(how.seed % 2**64).permutation(len(rows))
            kept = np.sort(order[: self.k * how.max_points_per_centroid])
        if how.spherical:
            # FAISS sums the rows as they are, which is to weigh their directions by their lengths.
            origin = _arrays.like(rows, np.zeros((1, self.d), np.float32))
            lengths = _arrays.on_host(gunwale.cdist(rows, origin))[:, 0].astype(np.float64)
            weights = lengths if weights is None else lengths * weights
            kept = kept[lengths[kept] != 0]
        if len(kept) == len(rows):
            return rows, weights
        return rows[kept], None if weights is None else weights[kept]

    def assign(self, x: Array) -> tuple[Array, Array]:
        """Each row's distance from its nearest centroid, and the number of that."""
        if self.centroids is None:
            raise InvalidArgument("Kmeans: train it before calling assign")
        # The caller may have set the centroids.
        self.index.reset()
        self.index.add(self.centroids)
        distances, labels = self.index.search(x, 1)
        return distances.ravel(), labels.ravel()
