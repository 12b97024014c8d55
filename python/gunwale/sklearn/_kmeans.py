"""scikit-learn's `KMeans`."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import (
    BaseEstimator,
    ClassNamePrefixFeaturesOutMixin,
    ClusterMixin,
    TransformerMixin,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array, check_random_state
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from gunwale import _scalars
from gunwale._cluster import Clustering, kmeans
from gunwale._distance import cdist
from gunwale._errors import InvalidArgument
from gunwale._neighbors import knn
from gunwale._numpy_arrays import NDArray
from gunwale.sklearn._parameters import DTYPES, resources_of


class KMeans(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ClusterMixin,  # type: ignore[misc]
    BaseEstimator,  # type: ignore[misc]
):
    """`gunwale.kmeans` as an estimator. `verbose` shows a progress bar, and `X` is never changed.

    >>> model = gunwale.sklearn.KMeans(2, init=[[0.0], [1.0]]).fit([[0.0], [2.0], [10.0], [14.0]])
    >>> model.cluster_centers_.tolist(), model.predict([[9.0]]).tolist()
    ([[1.0], [12.0]], [1])
    """

    __module__ = "gunwale.sklearn"

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        device: str | None = None,
        memory: _scalars.Bytes | None = None,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.device = device
        self.memory = memory

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Keeps the best of `n_init` runs. `y` is ignored."""
        rows = validate_data(self, X, dtype=DTYPES)
        if len(rows) < _scalars.integer("fit", "n_clusters", self.n_clusters):
            raise InvalidArgument(
                f"fit: n_clusters={self.n_clusters} is more than n_samples={len(rows)}"
            )
        weights = None if sample_weight is None else _check_sample_weight(sample_weight, rows)
        random = check_random_state(self.random_state)
        runs = (self._run(rows, weights, random) for _ in range(self._runs()))
        best = min(runs, key=lambda run: run.inertia)
        self.cluster_centers_, self.inertia_, self.n_iter_ = (
            best.centers,
            best.inertia,
            best.iterations,
        )
        self.labels_ = best.labels.astype(np.int32)
        self._n_features_out = self.n_clusters
        if (used := np.count_nonzero(np.bincount(self.labels_))) < self.n_clusters:
            message = f"only {used} of {self.n_clusters} clusters have rows; are many rows equal?"
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def _runs(self) -> int:
        is_named = isinstance(self.init, str)
        usual = 1 if is_named and self.init == "k-means++" else 10
        runs = usual if self.n_init == "auto" else _scalars.integer("fit", "n_init", self.n_init)
        if runs < 1:
            raise InvalidArgument(f"fit: n_init must be 1 or more, got {runs}")
        return runs if is_named or callable(self.init) else 1

    def _run(self, rows: NDArray, weights: NDArray | None, random: Any) -> Clustering:
        init = self.init
        if callable(init):
            init = init(rows, self.n_clusters, random_state=random)
        if not isinstance(init, str):
            init = check_array(init, dtype=rows.dtype)
        return kmeans(
            *(rows, self.n_clusters, init, self.max_iter, self.tol, random.randint(2**31), weights),
            dtype=rows.dtype,
            progress=bool(self.verbose),
            **resources_of(self),
        )

    def _queries(self, X: Any) -> NDArray:
        check_is_fitted(self)
        return np.asarray(validate_data(self, X, dtype=DTYPES, reset=False))

    def predict(self, X: Any) -> NDArray:
        """The nearest centre to each row."""
        found = knn(self._queries(X), self.cluster_centers_, 1, **resources_of(self))
        return np.asarray(found.indices[:, 0], np.int32)

    def transform(self, X: Any) -> NDArray:
        """The distance from each row to each centre."""
        return np.asarray(cdist(self._queries(X), self.cluster_centers_, **resources_of(self)))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Minus the inertia of these rows. `y` is ignored."""
        rows = self._queries(X)
        distances = knn(rows, self.cluster_centers_, 1, **resources_of(self)).distances[:, 0]
        return -float(
            np.square(distances, dtype=np.float64) @ _check_sample_weight(sample_weight, rows)
        )

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray:
        """Fits, and returns the labels."""
        return np.asarray(self.fit(X, y, sample_weight).labels_)

    def fit_transform(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray:
        """Fits, and returns the distances to the centres."""
        return self.fit(X, y, sample_weight).transform(X)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
