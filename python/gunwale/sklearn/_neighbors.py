"""The estimators that find neighbours, or turn rows into their graph."""

from typing import Any

from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from gunwale import _scalars
from gunwale.sklearn._search import ByCount, ByRadius


class NearestNeighbors(ByCount, ByRadius):
    """Exact neighbours by count or by radius, with scikit-learn's parameters.

    `algorithm` and `leaf_size` have no effect. `device` and `memory` are those of `gunwale.knn`.

    >>> search = gunwale.sklearn.NearestNeighbors(n_neighbors=1).fit([[0.0], [3.0], [7.0]])
    >>> search.kneighbors([[2.0]])
    (array([[1.]]), array([[1]]))
    """

    __module__ = "gunwale.sklearn"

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


class KNeighborsTransformer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ByCount,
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

    __module__ = "gunwale.sklearn"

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


class RadiusNeighborsTransformer(
    ClassNamePrefixFeaturesOutMixin,  # type: ignore[misc]
    TransformerMixin,  # type: ignore[misc]
    ByRadius,
):
    """Turns rows into the sparse graph of their neighbours within `radius`, nearest first.

    >>> transformer = gunwale.sklearn.RadiusNeighborsTransformer(radius=3.5)
    >>> transformer.fit_transform([[0.0], [3.0], [7.0]]).toarray()
    array([[0., 3., 0.],
           [3., 0., 0.],
           [0., 0., 0.]])
    """

    __module__ = "gunwale.sklearn"

    def __init__(
        self,
        *,
        mode: str = "distance",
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
        self.mode = mode
        self.radius = radius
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
        return self.radius_neighbors_graph(X, mode=self.mode, sort_results=True)
