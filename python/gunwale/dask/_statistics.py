"""Variances and whitening from all rows of a call, as one task that every block waits for."""

from collections.abc import Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np

from gunwale import _distance
from gunwale._arrays import Array
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray

_ORIGIN_SAMPLE = 255


def with_variances(inputs: Sequence[Array]) -> tuple[list[Array], Any]:
    """The inputs and their delayed `V`.

    One NaN spoils every distance, as in one process. `V` cannot hold it, so the rows do.
    """
    variances = _deviations(inputs).var(axis=0, ddof=1).real
    spoiled = da.isnan(variances).any()
    marked = [
        rows
        if rows.dtype.kind in "biu"
        else da.blockwise(_spoil, "if", rows, "if", spoiled, "", meta=rows._meta)
        for rows in inputs
    ]
    return marked, dask.delayed(np.nan_to_num, pure=True)(variances, nan=1.0)


def _spoil(rows: NDArray, spoiled: bool) -> NDArray:
    return np.full_like(rows, np.nan) if spoiled else rows


def whitened(op: str, inputs: Sequence[Array], inverse_covariance: NDArray | None) -> list[Array]:
    """Float64 rows whose Euclidean distances are the inputs' Mahalanobis distances.

    Given `VI`, each block's call would choose its own origin, and equal rows in two blocks would
    not tie.
    """
    features, count = inputs[0].shape[1], sum(len(rows) for rows in inputs)
    if inverse_covariance is not None:
        whitening = dask.delayed(_root_of, pure=True)(inverse_covariance.astype(np.float64))
    elif count <= features:
        raise InvalidArgument(
            f"{op}: mahalanobis cannot estimate the covariance of {features} features from "
            f"{count} rows; give more rows, or the inverse covariance"
        )
    else:
        deviations = _deviations(inputs)
        centred = deviations - deviations.mean(axis=0)
        whitening = dask.delayed(_inverse_root_of, pure=True)(op, centred.T @ centred / (count - 1))
    sample = (inputs[-1] if len(inputs[-1]) else inputs[0])[:_ORIGIN_SAMPLE]
    origin = dask.delayed(_origin_of, pure=True)(sample)
    meta = np.empty((0, 0), np.float64)
    return [
        da.blockwise(_whiten, "if", rows, "if", origin, None, whitening, None, meta=meta)
        for rows in inputs
    ]


def _deviations(inputs: Sequence[Array]) -> Array:
    """Differences from the first row lose nothing to an offset, and are 0 in a constant feature."""
    wide = np.complex128 if any(rows.dtype.kind == "c" for rows in inputs) else np.float64
    stacked = da.concatenate([rows.astype(wide) for rows in inputs if len(rows)])
    return stacked - stacked[0]


def _origin_of(sample: NDArray) -> NDArray:
    values = sample.astype(np.float64)
    origin: NDArray = np.median(np.where(np.isfinite(values), values, 0), axis=0)
    return origin


def _root_of(matrix: NDArray) -> NDArray:
    """R with R'R = `matrix`, which may be singular. Features of unlike scales are evened first."""
    scales = np.sqrt(np.abs(np.diag(matrix)))
    divisors = np.where(scales > 0, scales, 1)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2 / np.outer(divisors, divisors))
    values[values <= 8e-16 * len(values)] = 0
    root: NDArray = np.sqrt(values)[:, None] * vectors.T * scales
    return root


def _inverse_root_of(op: str, covariance: NDArray) -> NDArray:
    """R with R'R = the inverse of `covariance`."""
    if not np.isfinite(covariance).all():
        return np.full_like(covariance, np.nan)
    scales = np.sqrt(np.diag(covariance))
    if scales.all():
        values, vectors = np.linalg.eigh(covariance / np.outer(scales, scales))
        if values[0] > 8e-16 * len(values):
            root: NDArray = vectors.T / np.sqrt(values)[:, None] / scales
            return root
    raise InvalidArgument(
        f"{op}: the covariance of the rows is singular: a feature is constant or follows from "
        "others; drop it, or give the inverse covariance"
    )


def _whiten(rows: NDArray, origin: NDArray, whitening: NDArray) -> NDArray:
    # Unlike those of a BLAS product, these bits do not depend on a row's place in its block.
    result: NDArray = _distance.cdist(rows.astype(np.float64) - origin, whitening, "inner_product")
    return result
