"""Arrays as FAISS takes and gives them: NumPy's or PyTorch's, in float32."""

import sys
from typing import Any

import numpy as np

from gunwale import _numpy_arrays
from gunwale._arrays import Array, Library, library_of
from gunwale._errors import InvalidArgument
from gunwale._numpy_arrays import NDArray


def rows(x: Array, width: int | None, dtype: str = "float32") -> Array:
    """Floats are rounded to float32, as FAISS rounds them. A tensor stays on its device."""
    is_tensor = library_of(x) is Library.TORCH
    x = x.detach() if is_tensor else _numpy_arrays.convert("faiss", "x", x)
    given = str(x.dtype).removeprefix("torch.")
    if given != dtype and (
        dtype == "uint8" or not given.startswith(("float", "bfloat", "int", "uint", "bool"))
    ):
        raise InvalidArgument(f"faiss: the rows must be {dtype}, got {given}")
    if x.ndim != 2 or width not in (None, x.shape[1]):
        raise InvalidArgument(
            f"faiss: the rows must have shape (n, {width or 'd'}), got {tuple(x.shape)}"
        )
    if given == dtype:
        return x
    return x.float() if is_tensor else x.astype(dtype)


def on_host(array: Array) -> NDArray:
    return np.asarray(array.cpu() if library_of(array) is Library.TORCH else array)


def ids(values: Array) -> NDArray:
    array = on_host(values)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InvalidArgument(
            f"faiss: ids must be one axis of integers, got {array.dtype} of shape {array.shape}"
        )
    return array.astype(np.int64)


def like(model: Array, array: NDArray, out: Array = None) -> Any:
    """`array` as the kind of array that `model` is, and in `out` if that is given."""
    is_tensor = library_of(model) is Library.TORCH
    result = sys.modules["torch"].from_numpy(array).to(model.device) if is_tensor else array
    if out is None:
        return result
    if tuple(out.shape) != array.shape:
        raise InvalidArgument(
            f"faiss: the output must have shape {array.shape}, got {tuple(out.shape)}"
        )
    out[...] = result
    return out


class Growing:
    """Int64s that can be appended to in constant time for each."""

    def __init__(self, values: NDArray | None = None) -> None:
        self._room = np.empty(0, np.int64) if values is None else values
        self.values = self._room

    def extend(self, more: NDArray) -> None:
        count = len(self.values) + len(more)
        if count > len(self._room):
            self._room = np.concatenate([self.values, np.empty(len(more) + count // 4, np.int64)])
        self._room[len(self.values) : count] = more
        self.values = self._room[:count]
