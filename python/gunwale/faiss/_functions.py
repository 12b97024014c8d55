"""FAISS's functions on plain arrays."""

from typing import TypeVar

import numpy as np

import gunwale
from gunwale._arrays import Array
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray
from gunwale.faiss import _arrays, _metrics
from gunwale.faiss._id_maps import IdVector
from gunwale.faiss._metrics import METRIC_INNER_PRODUCT, METRIC_L2

Same = TypeVar("Same")


def _reported(distances: Array, metric: int, metric_arg: float) -> Array:
    power = _metrics.exponent(metric, metric_arg)
    return distances if power == 1 else distances**power


def knn(
    xq: Array, xb: Array, k: int, metric: int = METRIC_L2, metric_arg: float = 0.0
) -> tuple[Array, Array]:
    """The distances and numbers of the `k` rows of `xb` that are nearest to each row of `xq`."""
    base = _arrays.rows(xb, None)
    queries = _arrays.rows(xq, base.shape[1])
    found = gunwale.knn(queries, base, min(k, len(base)), **_metrics.keywords(metric, metric_arg))
    distances, rows = (_arrays.on_host(part) for part in found)
    worst = np.finfo(np.float32).max * (-1 if metric == METRIC_INNER_PRODUCT else 1)
    padding = ((0, 0), (0, k - rows.shape[1]))
    distances = np.pad(_reported(distances, metric, metric_arg), padding, constant_values=np.nan)
    rows = np.where(np.isnan(distances), -1, np.pad(rows, padding))
    return _arrays.like(queries, np.where(rows < 0, worst, distances)), _arrays.like(queries, rows)


def pairwise_distances(
    xq: Array, xb: Array, metric: int = METRIC_L2, metric_arg: float = 0.0
) -> Array:
    """The distance from each row of `xq` to each row of `xb`."""
    distances = gunwale.cdist(
        _arrays.rows(xq, None), _arrays.rows(xb, None), **_metrics.keywords(metric, metric_arg)
    )
    return _reported(distances, metric, metric_arg)


def normalize_L2(x: NDArray) -> None:
    """Scales each row of a float32 array to length 1, in place. A row of zeros stays as it is."""
    if not isinstance(x, np.ndarray) or x.dtype != np.float32 or x.ndim != 2:
        raise InvalidArgument("normalize_L2: it changes a float32 NumPy matrix in place")
    lengths = np.sqrt(np.einsum("ij,ij->i", x, x, dtype=np.float64))[:, None]
    np.divide(x, lengths, out=x, where=lengths > 0, casting="same_kind")


def vector_to_array(vector: IdVector) -> NDArray:
    """A copy of an ID map's `id_map`."""
    return vector._values.copy()


def swig_ptr(array: Same) -> Same:
    """The array itself, which the selectors take in place of its address."""
    return array


def downcast_index(index: Same) -> Same:
    """The index itself, which already has its own type."""
    return index
