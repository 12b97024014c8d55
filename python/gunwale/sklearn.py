"""scikit-learn's `NearestNeighbors` and `KNeighborsTransformer`, on Gunwale's exact search."""

from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gunwale import _options, _scalars, _zero_rows
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._neighbors import RadiusNeighbors, knn, radius_neighbors
from gunwale._numpy_arrays import NDArray

__all__ = ["KNeighborsTransformer", "NearestNeighbors"]

_DTYPES = [np.float64, np.float32]
_REQUIRED_PARAMETERS = {"seuclidean": "V", "mahalanobis": "VI"}


class _NeighborsBase(BaseEstimator):  # type: ignore[misc]
    """Fitting keeps the rows, and each query searches them."""

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps `X`, of samples x features, as the rows to search. `y` is ignored."""
        rows = validate_data(self, X, dtype=_DTYPES)
        self.effective_metric_ = _options.metric_name("fit", self.metric)
        # In scikit-learn `p` has a value whatever the metric, and only "minkowski" reads it.
        exponent = {"p": self.p} if self.effective_metric_ == "minkowski" else {}
        self.effective_metric_params_ = exponent | (self.metric_params or {})
        if self.effective_metric_ in ("inner_product", "precomputed"):
            raise Unsupported(f"fit: needs a distance between rows, got metric={self.metric!r}")
        # Estimated ones would depend on the queries, so distances would not be comparable.
        required = _REQUIRED_PARAMETERS.get(self.effective_metric_)
        if required and required not in self.effective_metric_params_:
            raise InvalidArgument(f"fit: metric={self.metric!r} needs {required} in metric_params")
        # A search with no queries reports bad parameters now.
        knn(rows[:0], rows, 1, **self._search_options())
        self._fit_X = rows
        self.n_samples_fit_ = len(rows)
        return self

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[NDArray, NDArray] | NDArray:
        """The distances and indices of each row's neighbours, or only the indices.

        Without `X`, each fitted row is a query and is not its own neighbour.
        """
        queries, base = self._operands(X)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        k = _scalars.integer("kneighbors", "n_neighbors", k)
        most = self.n_samples_fit_ - (base is None)
        if not 1 <= k <= most:
            raise InvalidArgument(
                f"kneighbors: n_neighbors must be from 1 to {most} for "
                f"n_samples = {self.n_samples_fit_} fitted rows, got {k}"
            )
        found = knn(queries, base, k, **self._search_options())
        if self.effective_metric_ == "cosine":
            found = _zero_rows.among_nearest(found, queries, base)
        distances, indices = found
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The neighbours as a sparse matrix of ones, or of distances with `mode="distance"`."""
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(RadiusNeighbors(offsets, indices.ravel(), distances.ravel()), mode)

    def _operands(self, X: Any) -> tuple[NDArray, NDArray | None]:
        check_is_fitted(self)
        if X is None:
            return self._fit_X, None
        return validate_data(self, X, dtype=_DTYPES, reset=False), self._fit_X

    def _search_options(self) -> dict[str, Any]:
        return {
            "metric": self.effective_metric_,
            "device": self.device,
            "memory": self.memory,
            "threads": self.n_jobs if self.n_jobs is not None and self.n_jobs > 0 else None,
            **self.effective_metric_params_,
        }

    def _graph(self, found: RadiusNeighbors, mode: str) -> Any:
        if mode not in ("connectivity", "distance"):
            raise InvalidArgument(f"graph: mode must be connectivity or distance, got {mode!r}")
        values = found.distances if mode == "distance" else np.ones(len(found.indices))
        wants_array = get_config().get("sparse_interface") == "sparray"
        shape = (len(found.offsets) - 1, self.n_samples_fit_)
        # The constructor of a matrix narrows the indices to 32 bits, which scikit-learn expects.
        graph = sparse.csr_matrix((values, found.indices, found.offsets), shape)
        return sparse.csr_array(graph) if wants_array else graph


class NearestNeighbors(_NeighborsBase):
    """Exact neighbours by count or by radius, with scikit-learn's parameters.

    `algorithm` and `leaf_size` have no effect. `device` and `memory` are those of `gunwale.knn`.

    >>> search = gunwale.sklearn.NearestNeighbors(n_neighbors=1).fit([[0.0], [3.0], [7.0]])
    >>> search.kneighbors([[2.0]])
    (array([[1.]]), array([[1]]))
    """

    def __init__(
        self,
        *,
        n_neighbors: int = 5,
        radius: float = 1.0,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        memory: _scalars.Bytes | None = None,
    ) -> None:
        self.n_neighbors = n_neighbors
        self.radius = radius
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.memory = memory

    def radius_neighbors(
        self,
        X: Any = None,
        radius: float | None = None,
        return_distance: bool = True,
        sort_results: bool = False,
    ) -> tuple[NDArray, NDArray] | NDArray:
        """Arrays with one array for each query: of distances and of indices, or only of indices.

        Each is ordered by index, or by distance with `sort_results`.
        """
        offsets, indices, distances = self._within(X, radius, sort_results)

        def by_query(values: NDArray) -> NDArray:
            return np.fromiter(np.split(values, offsets[1:-1]), dtype=object)

        return (by_query(distances), by_query(indices)) if return_distance else by_query(indices)

    def radius_neighbors_graph(
        self,
        X: Any = None,
        radius: float | None = None,
        mode: str = "connectivity",
        sort_results: bool = False,
    ) -> Any:
        """The neighbours as a sparse matrix of ones, or of distances with `mode="distance"`."""
        return self._graph(self._within(X, radius, sort_results), mode)

    def _within(self, X: Any, radius: float | None, sort: bool) -> RadiusNeighbors:
        radius = self.radius if radius is None else radius
        queries, base = self._operands(X)
        found = radius_neighbors(queries, base, radius, **self._search_options())
        if self.effective_metric_ == "cosine" and radius >= 1:
            found = _zero_rows.among_pairs(found, queries, base)
        if not sort:
            return found
        owners = np.repeat(np.arange(len(found.offsets) - 1), np.diff(found.offsets))
        order = np.lexsort((found.distances, owners))
        return RadiusNeighbors(found.offsets, found.indices[order], found.distances[order])


class KNeighborsTransformer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    _NeighborsBase,
):
    """Turns rows into their sparse neighbour graph, for estimators with `metric="precomputed"`.

    With `mode="distance"` each row has `n_neighbors + 1` entries, as a fitted row finds itself.
    The other parameters are those of `NearestNeighbors`.

    >>> transformer = gunwale.sklearn.KNeighborsTransformer(n_neighbors=1)
    >>> transformer.fit_transform([[0.0], [3.0], [7.0]]).toarray()
    array([[0., 3., 0.],
           [3., 0., 0.],
           [0., 4., 0.]])
    """

    def __init__(
        self,
        *,
        mode: str = "distance",
        n_neighbors: int = 5,
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        memory: _scalars.Bytes | None = None,
    ) -> None:
        self.mode = mode
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.memory = memory

    @property
    def _n_features_out(self) -> int:
        return self.n_samples_fit_

    def transform(self, X: Any) -> Any:
        """The graph from the rows of `X` to the fitted rows."""
        return self.kneighbors_graph(X, self.n_neighbors + (self.mode == "distance"), self.mode)
