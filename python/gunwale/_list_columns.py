"""Columns that hold a row in each cell, from Arrow, pandas and polars."""

import sys
from typing import Any

import numpy as np
import numpy.typing as npt


def as_array(value: Any) -> npt.NDArray[Any]:
    """`numpy.asarray`, except that such a column becomes a matrix, or raises ValueError."""
    if is_arrow_lists(value):
        return arrow_matrix(value)
    array = np.asarray(value)
    if array.dtype.kind != "O" or array.size == 0 or array.shape[1:] not in ((), (1,)):
        return array
    cells = array.ravel().tolist()
    if not any(isinstance(cell, np.ndarray | list | tuple) for cell in cells):
        return array
    for number, cell in enumerate(cells):
        if not isinstance(cell, np.ndarray | list | tuple):
            raise ValueError(f"its row {number} is missing")
        if len(cell) != len(cells[0]):
            raise ValueError(
                f"its row {number} has {len(cell)} values, and row 0 has {len(cells[0])}"
            )
    return np.array(cells)


def is_arrow_lists(value: Any) -> bool:
    arrow = sys.modules.get("pyarrow")
    return (
        arrow is not None
        and isinstance(value, arrow.Array | arrow.ChunkedArray)
        and is_list_type(value.type)
    )


def is_list_type(arrow_type: Any) -> bool:
    return "list" in str(arrow_type).partition("<")[0]


def arrow_matrix(column: Any, first_row: int = 0, width: int | None = None) -> npt.NDArray[Any]:
    """Without a copy if the column is in one piece. Messages count its rows from `first_row`."""
    import pyarrow.compute as compute

    if column.null_count:
        raise ValueError(
            f"its row {first_row + np.argmax(np.asarray(column.is_null()))} is missing"
        )
    lengths = np.asarray(compute.list_value_length(column))
    if width is None:
        width = int(lengths[0]) if len(lengths) else getattr(column.type, "list_size", 0)
    for row in np.flatnonzero(lengths != width)[:1]:
        raise ValueError(
            f"its row {first_row + row} has {lengths[row]} values, and row 0 has {width}"
        )
    values = compute.list_flatten(column)
    if values.null_count:
        row = first_row + np.argmax(np.asarray(values.is_null())) // width
        raise ValueError(f"its row {row} has a missing value")
    return np.asarray(values).reshape(len(column), width)
