"""What the neighbour estimators share: fitting makes an `Index`, and each query searches it."""

from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.neighbors._base import KNeighborsMixin, RadiusNeighborsMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from gunwale import _scalars
from gunwale._errors import InvalidArgument
from gunwale._index import Index
from gunwale._neighbors import RadiusNeighbors, knn, radius_neighbors
from gunwale._numpy_arrays import NDArray
from gunwale.sklearn import _zero_rows
from gunwale.sklearn._parameters import DTYPES, limits_of, metric_options, resources_of

_REQUIRED_PARAMETERS = {"seuclidean": "V", "mahalanobis": "VI"}


class _Prepared(NamedTuple):
    device: object
    searcher: Index
    blank_rows: NDArray


class Search(BaseEstimator):  # type: ignore[misc]
    _prepared: _Prepared | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Keeps `X`, of samples x features, as the rows to search. `y` is ignored."""
        return self._keep(validate_data(self, X, dtype=DTYPES))

    def _keep(self, rows: NDArray) -> Self:
        name, parameters = metric_options(self.metric, self.p, self.metric_params)
        # Estimated ones would depend on the queries, so distances would not be comparable.
        required = _REQUIRED_PARAMETERS.get(name)
        if required and required not in parameters:
            raise InvalidArgument(f"fit: metric={self.metric!r} needs {required} in metric_params")
        self._prepared = self._prepare(rows, name, parameters)
        self.effective_metric_, self.effective_metric_params_ = name, parameters
        self._fit_X = rows
        self.n_samples_fit_ = len(rows)
        return self

    def _prepare(self, rows: NDArray, metric: str, parameters: dict[str, Any]) -> _Prepared:
        index = Index(rows, metric, **parameters, **resources_of(self))
        blank_rows = np.flatnonzero(~rows.any(axis=1) if metric == "cosine" else [])
        return _Prepared(self.device, index, blank_rows)

    def __getstate__(self) -> dict[str, Any]:
        """The index is made again by the first query, on the device that is then set."""
        return {
            name: value for name, value in super().__getstate__().items() if name != "_prepared"
        }

    def _search(self, X: Any, radius: float | None = None, k: int | None = None) -> Any:
        """By `radius` or for `k` neighbours, with scikit-learn's cosine."""
        metric, parameters = self.effective_metric_, self.effective_metric_params_
        if self._prepared is None or self._prepared.device != self.device:
            self._prepared = self._prepare(self._fit_X, metric, parameters)
        _, index, blank_rows = self._prepared
        by_count, target = k is not None, radius if k is None else k
        search: Any
        if X is None:
            queries, search = self._fit_X, knn if by_count else radius_neighbors
            found = search(queries, None, target, metric=metric, **parameters, **resources_of(self))
        else:
            queries = validate_data(self, X, dtype=DTYPES, reset=False)
            search = index.knn if by_count else index.radius_neighbors
            found = search(queries, target, **limits_of(self))
        if metric != "cosine" or (radius is not None and radius < 1):
            return found
        is_blank = np.asarray(~queries.any(axis=1))
        if not is_blank.any() and len(blank_rows) == 0:
            return found
        if by_count:
            return _zero_rows.among_nearest(found, is_blank, blank_rows)
        return _zero_rows.among_pairs(found, is_blank, blank_rows, len(index), X is None)

    def _graph(self, found: RadiusNeighbors, mode: str) -> Any:
        if mode not in ("connectivity", "distance"):
            raise InvalidArgument(f"graph: mode must be connectivity or distance, got {mode!r}")
        values = found.distances if mode == "distance" else np.ones(len(found.indices))
        wants_array = get_config().get("sparse_interface") == "sparray"
        shape = (len(found.offsets) - 1, self.n_samples_fit_)
        # The constructor of a matrix narrows the indices to 32 bits, which scikit-learn expects.
        graph = sparse.csr_matrix((values, found.indices, found.offsets), shape)
        return sparse.csr_array(graph) if wants_array else graph


class ByCount(Search, KNeighborsMixin):  # type: ignore[misc]
    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> tuple[NDArray, NDArray] | NDArray:
        """The distances and indices of each row's neighbours, or only the indices.

        Without `X`, each fitted row is a query and is not its own neighbour.
        """
        check_is_fitted(self)
        k = self.n_neighbors if n_neighbors is None else n_neighbors
        k = _scalars.integer("kneighbors", "n_neighbors", k)
        most = self.n_samples_fit_ - (X is None)
        if not 1 <= k <= most:
            raise InvalidArgument(
                f"kneighbors: n_neighbors must be from 1 to {most} for "
                f"n_samples = {self.n_samples_fit_} fitted rows, got {k}"
            )
        distances, indices = self._search(X, k=k)
        return (distances, indices) if return_distance else indices

    def kneighbors_graph(
        self, X: Any = None, n_neighbors: int | None = None, mode: str = "connectivity"
    ) -> Any:
        """The neighbours as a sparse matrix of ones, or of distances with `mode="distance"`."""
        distances, indices = self.kneighbors(X, n_neighbors)
        offsets = np.arange(0, indices.size + 1, indices.shape[1])
        return self._graph(RadiusNeighbors(offsets, indices.ravel(), distances.ravel()), mode)


class ByRadius(Search, RadiusNeighborsMixin):  # type: ignore[misc]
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
        check_is_fitted(self)
        found: RadiusNeighbors = self._search(
            X, _scalars.real("radius_neighbors", "radius", radius)
        )
        if not sort:
            return found
        owners = np.repeat(np.arange(len(found.offsets) - 1), np.diff(found.offsets))
        order = np.lexsort((found.distances, owners))
        return RadiusNeighbors(found.offsets, found.indices[order], found.distances[order])
