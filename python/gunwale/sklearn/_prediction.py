"""Predicts a row's target from those of its nearest neighbours."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d, validate_data

from gunwale import _scalars
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray
from gunwale.sklearn._parameters import DTYPES
from gunwale.sklearn._search import ByCount


class _Predictor(MultiOutputMixin, ByCount):  # type: ignore[misc]
    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        weights: str | Callable[[NDArray], NDArray] | None = "uniform",
        algorithm: str = "auto",
        leaf_size: int = 30,
        metric: str = "minkowski",
        p: float = 2,
        metric_params: dict[str, Any] | None = None,
        n_jobs: int | None = None,
        device: str | None = None,
        memory: _scalars.Bytes | None = None,
    ) -> None:
        self.weights = weights
        self.n_neighbors = n_neighbors
        self.algorithm = algorithm
        self.leaf_size = leaf_size
        self.metric = metric
        self.p = p
        self.metric_params = metric_params
        self.n_jobs = n_jobs
        self.device = device
        self.memory = memory

    def _fit_rows(self, X: Any, y: Any, **checks: bool) -> NDArray:
        """Returns the checked targets."""
        if not callable(self.weights) and self.weights not in (None, "uniform", "distance"):
            raise InvalidArgument(
                f"fit: weights must be uniform, distance or a function, got {self.weights!r}"
            )
        rows, targets = validate_data(self, X, y, dtype=DTYPES, multi_output=True, **checks)
        self._keep(rows)
        return np.asarray(targets)

    def _shares(self, X: Any) -> tuple[NDArray, NDArray]:
        """The neighbours' weights and indices. Under "distance", equal rows take all weight."""
        distances, indices = self.kneighbors(X)
        if callable(self.weights):
            weights = np.asarray(self.weights(distances))
        elif self.weights == "distance":
            matches = distances == 0
            with np.errstate(divide="ignore"):
                weights = np.where(matches.any(axis=1, keepdims=True), matches, 1 / distances)
        else:
            weights = np.ones(distances.shape)
        for query in np.flatnonzero(~weights.any(axis=1))[:1]:
            raise InvalidArgument(f"predict: all neighbors of row {query} have zero weights")
        return weights, indices


class KNeighborsClassifier(ClassifierMixin, _Predictor):  # type: ignore[misc]
    """A vote of the nearest fitted rows, in which the first class wins a tie.

    >>> model = gunwale.sklearn.KNeighborsClassifier(1).fit([[0.0], [9.0]], ["low", "high"])
    >>> model.predict([[2.0]]).tolist()
    ['low']
    """

    __module__ = "gunwale.sklearn"

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """`y` has a class for each row, or a column of them for each output."""
        targets = self._fit_rows(X, y)
        check_classification_targets(targets)
        self.outputs_2d_ = targets.ndim == 2 and targets.shape[1] > 1
        columns = targets.T if self.outputs_2d_ else [column_or_1d(targets, warn=True)]
        found = [np.unique(column, return_inverse=True) for column in columns]
        self._numbers = [numbers for _, numbers in found]
        self._classes = [classes for classes, _ in found]
        self.classes_ = self._classes if self.outputs_2d_ else self._classes[0]
        return self

    def _votes(self, X: Any) -> list[NDArray]:
        weights, indices = self._shares(X)
        all_votes = [np.zeros((len(indices), len(classes))) for classes in self._classes]
        for votes, numbers in zip(all_votes, self._numbers, strict=True):
            np.add.at(votes, (np.arange(len(indices))[:, None], numbers[indices]), weights)
        return all_votes

    def predict(self, X: Any) -> NDArray:
        """The class of each row. With None, each fitted row is classed by the others."""
        pairs = zip(self._votes(X), self._classes, strict=True)
        columns = [classes[votes.argmax(axis=1)] for votes, classes in pairs]
        return np.stack(columns, axis=1) if self.outputs_2d_ else np.asarray(columns[0])

    def predict_proba(self, X: Any) -> NDArray | list[NDArray]:
        """Each class's share of the votes; a list of those for several outputs."""
        shares = [votes / votes.sum(axis=1, keepdims=True) for votes in self._votes(X)]
        return shares if self.outputs_2d_ else np.asarray(shares[0])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNeighborsRegressor(RegressorMixin, _Predictor):  # type: ignore[misc]
    """The weighted mean of the targets of the nearest fitted rows.

    >>> gunwale.sklearn.KNeighborsRegressor(2).fit([[0.0], [1.0], [9.0]], [2, 4, 50]).predict([[0]])
    array([3.])
    """

    __module__ = "gunwale.sklearn"

    def fit(self, X: Any, y: Any) -> Self:  # type: ignore[override]
        """`y` has a number for each row, or a column of them for each output."""
        self._targets = self._fit_rows(X, y, y_numeric=True)
        return self

    def predict(self, X: Any) -> NDArray:
        """The estimate for each row. With None, each fitted row is estimated from the others."""
        weights, indices = self._shares(X)
        sums = np.einsum("ik,ik...->...i", weights, self._targets[indices])
        return np.asarray((sums / weights.sum(axis=1)).T)
