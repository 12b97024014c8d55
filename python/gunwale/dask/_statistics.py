"""What seuclidean and mahalanobis learn from all rows, as one block that every task waits for."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import dask.array as da
import numpy as np

from gunwale import _core, _numpy_arrays
from gunwale._arrays import Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray
from gunwale.dask._tree import fold_blocks


def of_inputs(op: str, inputs: Sequence[Array], metric: str, options: Mapping[str, Any]) -> Array:
    """The library's statistics, transposed. They are empty for a metric that needs none."""
    is_needed = metric == "mahalanobis" or (metric == "seuclidean" and "V" not in options)
    # The base comes first, since whitening measures from the middle of the first block.
    parts = [rows for rows in reversed(inputs) if rows.size]
    if not is_needed or not parts:
        return da.zeros((1, 0), chunks=-1)
    if "VI" in options:
        parts = [parts[0][: parts[0].chunks[0][0]]]
    count, features = sum(len(rows) for rows in parts), parts[0].shape[1]
    if metric == "mahalanobis" and "VI" not in options and count <= features:
        raise InvalidArgument(
            f"{op}: mahalanobis cannot estimate the covariance of {features} features from "
            f"{count} rows; give more rows, or the inverse covariance"
        )
    is_complex = any(rows.dtype.kind == "c" for rows in inputs)
    given = {"VI": options.get("VI")}
    of_block = functools.partial(_of_block, op, metric, given, is_complex)
    width, lines = of_block(np.zeros((1, features))).shape
    blocks = [
        da.blockwise(
            *(of_block, "fi", rows, "if"),
            adjust_chunks={"i": lines, "f": width},
            meta=np.empty((0, 0)),
        )
        for rows in parts
    ]
    return fold_blocks(da.concatenate(blocks, axis=1), _merged, 8)


def give(call: Call, statistics: NDArray) -> None:
    if statistics.size:
        call.options.statistics = call.array("the statistics", statistics.T)


def _of_block(op: str, metric: str, given: Any, is_complex: bool, rows: NDArray) -> NDArray:
    call = Call(op, metric, given)
    array = call.rows("the rows", rows.astype(np.complex128) if is_complex else rows)
    return _numpy_arrays.export(call.run(_core.row_statistics, array)).T


def _merged(blocks: NDArray, width: int) -> NDArray:
    parts = np.hsplit(blocks, blocks.shape[1] // width)
    arrays = (_numpy_arrays.read("merge", "the statistics", part.T) for part in parts)
    return _numpy_arrays.export(functools.reduce(_core.merge_statistics, arrays)).T
