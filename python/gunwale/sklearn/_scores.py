"""scikit-learn's silhouette functions."""

from typing import Any

from sklearn.utils import check_random_state, check_X_y

from gunwale._numpy_arrays import NDArray
from gunwale._silhouette import silhouette
from gunwale.sklearn import _zero_rows
from gunwale.sklearn._parameters import DTYPES, metric_options


def silhouette_samples(X: Any, labels: Any, *, metric: str = "euclidean", **kwds: Any) -> NDArray:
    """Each row's silhouette coefficient. `kwds` are `n_jobs`, or those of `gunwale.silhouette`."""
    rows, labels = check_X_y(X, labels, dtype=DTYPES)
    jobs = kwds.pop("n_jobs", None)
    name, options = metric_options(metric, None, kwds)
    if jobs is not None and jobs > 0:
        options["threads"] = jobs
    _zero_rows.refuse("silhouette", name, rows)
    values: NDArray = silhouette(rows, labels, metric=name, **options)
    return values


def silhouette_score(
    X: Any,
    labels: Any,
    *,
    metric: str = "euclidean",
    sample_size: int | None = None,
    random_state: Any = None,
    **kwds: Any,
) -> float:
    """The mean of `silhouette_samples`, over all rows or over a sample of them.

    >>> gunwale.sklearn.silhouette_score([[0.0], [1.0], [5.0], [5.0]], [0, 0, 1, 1])
    0.8875
    """
    if sample_size is not None:
        X, labels = check_X_y(X, labels, dtype=DTYPES)
        chosen = check_random_state(random_state).permutation(len(X))[:sample_size]
        X, labels = X[chosen], labels[chosen]
    return float(silhouette_samples(X, labels, metric=metric, **kwds).mean(dtype="float64"))
