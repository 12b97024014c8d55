"""scikit-learn's `DBSCAN` and `HDBSCAN`."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from gunwale import _core, _numpy_arrays, _scalars
from gunwale._call import Call
from gunwale._cluster import hdbscan, labels_and_cores
from gunwale._distance import cdist_tiles
from gunwale._errors import InvalidArgument, OutOfMemory, Unsupported
from gunwale._index import Index
from gunwale._numpy_arrays import NDArray
from gunwale.sklearn import _zero_rows
from gunwale.sklearn._parameters import DTYPES, limits_of, metric_options, resources_of

_PAIRS_AT_ONCE = 2**22
# HDBSCAN's labels for rows that are not finite.
_INFINITE, _MISSING = -2, -3


class DBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`gunwale.dbscan` as an estimator.

    >>> gunwale.sklearn.DBSCAN(1.5, min_samples=2).fit_predict([[0.0], [1.0], [9.0]])
    array([ 0,  0, -1])
    """

    __module__ = "gunwale.sklearn"

    def __init__(
        self,
        eps: float = 0.5,
        *,
        min_samples: int = 5,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int = 30,
        p: float | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        memory: _scalars.Bytes | None = None,
    ) -> None:
        self.eps = eps
        self.min_samples = min_samples
        self.metric = metric
        self.metric_params = metric_params
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.p = p
        self.n_jobs = n_jobs
        self.device = device
        self.memory = memory

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """A core row's neighbours weigh `min_samples` or more. `y` is ignored."""
        rows = validate_data(self, X, dtype=DTYPES)
        metric, options = metric_options(self.metric, self.p, self.metric_params)
        options |= resources_of(self)
        if _scalars.real("fit", "eps", self.eps) >= 1:
            _zero_rows.refuse("fit", metric, rows)
        cores = None
        if sample_weight is not None:
            weights = _check_sample_weight(sample_weight, rows)
            cores = self._weigh(rows, Index(rows, metric, **options), weights) >= self.min_samples
        call = Call("dbscan", metric, options)
        self.labels_, cores = labels_and_cores(call, rows, self.eps, self.min_samples, cores)
        self.core_sample_indices_ = np.flatnonzero(cores)
        self.components_ = rows[cores]
        return self

    def _weigh(self, rows: NDArray, index: Index, weights: NDArray) -> NDArray:
        """The weight within `eps` of each row, from as many lists at a time as are short enough."""
        sums, first, step = np.empty(len(rows)), 0, 1024
        while first < len(rows):
            part = rows[first : first + step]
            most = max(_PAIRS_AT_ONCE, len(rows))
            try:
                offsets, indices, _ = index.radius_neighbors(
                    part, self.eps, most, **limits_of(self)
                )
            except OutOfMemory:
                if step == 1:
                    raise
                step //= 2
                continue
            owners = np.repeat(np.arange(len(part)), np.diff(offsets))
            sums[first : first + step] = np.bincount(owners, weights[indices], len(part))
            first += step
        return sums

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> NDArray:
        """Fits, and returns the labels."""
        return np.asarray(self.fit(X, y, sample_weight).labels_)


class HDBSCAN(ClusterMixin, BaseEstimator):  # type: ignore[misc]
    """`gunwale.hdbscan` as an estimator. A row with NaN is labelled -3, and one with infinity -2.

    `alpha` must be 1, and `X` is never changed.

    >>> rows = [[0.0], [0.1], [0.2], [5.0], [5.1], [5.2], [np.nan]]
    >>> gunwale.sklearn.HDBSCAN(3).fit_predict(rows)
    array([ 0,  0,  0,  1,  1,  1, -3])
    """

    __module__ = "gunwale.sklearn"

    def __init__(
        self,
        min_cluster_size: int = 5,
        min_samples: int | None = None,
        cluster_selection_epsilon: float = 0.0,
        max_cluster_size: int | None = None,
        metric: str = "euclidean",
        metric_params: dict[str, Any] | None = None,
        alpha: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 40,
        n_jobs: int | None = None,
        cluster_selection_method: str = "eom",
        allow_single_cluster: bool = False,
        store_centers: str | None = None,
        copy: bool = False,
        *,
        device: str | None = None,
        memory: _scalars.Bytes | None = None,
    ) -> None:
        self.min_cluster_size = min_cluster_size
        self.min_samples = min_samples
        self.cluster_selection_epsilon = cluster_selection_epsilon
        self.max_cluster_size = max_cluster_size
        self.metric = metric
        self.metric_params = metric_params
        self.alpha = alpha
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.n_jobs = n_jobs
        self.cluster_selection_method = cluster_selection_method
        self.allow_single_cluster = allow_single_cluster
        self.store_centers = store_centers
        self.copy = copy
        self.device = device
        self.memory = memory

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` is ignored."""
        if self.alpha != 1:
            raise Unsupported(f"fit: alpha must be 1, got {self.alpha!r}")
        if self.store_centers not in (None, "centroid", "medoid", "both"):
            raise InvalidArgument(
                f"fit: store_centers must be centroid, medoid or both, got {self.store_centers!r}"
            )
        given = validate_data(self, X, dtype=DTYPES, ensure_all_finite=False, ensure_min_samples=2)
        self._is_finite = np.isfinite(given).all(axis=1)
        rows = given if self._is_finite.all() else given[self._is_finite]
        metric, options = metric_options(self.metric, None, self.metric_params)
        options |= {"metric": metric, **resources_of(self)}
        _zero_rows.refuse("fit", metric, given)
        labels, strengths, self._tree = hdbscan(
            *(rows, self.min_cluster_size, self.min_samples),
            cluster_selection_method=self.cluster_selection_method,
            cluster_selection_epsilon=self.cluster_selection_epsilon,
            max_cluster_size=self.max_cluster_size,
            allow_single_cluster=self.allow_single_cluster,
            **options,
        )
        has_nan = np.isnan(given).any(axis=1)
        self.labels_ = np.where(has_nan, _MISSING, _INFINITE)
        self.probabilities_ = np.where(has_nan, np.nan, 0)
        self.labels_[self._is_finite], self.probabilities_[self._is_finite] = labels, strengths
        if self.store_centers is not None:
            self._store_centers(rows, labels, strengths, options)
        return self

    def _store_centers(
        self, rows: NDArray, labels: NDArray, strengths: NDArray, options: dict[str, Any]
    ) -> None:
        shape = (labels.max(initial=-1) + 1, rows.shape[1])
        centroids, medoids = np.empty(shape), np.empty(shape)
        for label in range(shape[0]):
            members, weights = rows[labels == label], strengths[labels == label]
            centroids[label] = np.average(members, axis=0, weights=weights)
            if self.store_centers == "centroid":
                continue
            sums = np.zeros(len(members))
            for down, across, tile in cdist_tiles(members, members, **options):
                sums[down] += tile @ weights[across]
            medoids[label] = members[sums.argmin()]
        if self.store_centers != "medoid":
            self.centroids_ = centroids
        if self.store_centers != "centroid":
            self.medoids_ = medoids

    def dbscan_clustering(self, cut_distance: float, min_cluster_size: int = 5) -> NDArray:
        """The groups that the tree has joined below `cut_distance`. Smaller ones are noise."""
        check_is_fitted(self)
        rows = int(self._is_finite.sum())
        merges = self._tree[self._tree[:, 2] < cut_distance, :2].astype(np.int64)
        links = np.column_stack([merges.ravel(), rows + np.arange(merges.size) // 2])
        joined = _core.join_groups(rows + len(merges), _numpy_arrays.read("cut", "the tree", links))
        _, groups, sizes = np.unique(
            _numpy_arrays.export(joined)[:rows], return_inverse=True, return_counts=True
        )
        is_large = sizes >= min_cluster_size
        labels: NDArray = self.labels_.copy()
        labels[self._is_finite] = np.where(is_large, is_large.cumsum() - 1, -1)[groups]
        return labels

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags
