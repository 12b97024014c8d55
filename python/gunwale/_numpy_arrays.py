"""NumPy arrays, and whatever NumPy converts, in and out."""

import math
import numbers
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from gunwale import _core, _list_columns
from gunwale._errors import InvalidArgument, Unsupported

NDArray: TypeAlias = npt.NDArray[Any]

# Keyed by dtype, since `dtype.name` takes microseconds. Swapped byte orders do not match.
_NAMES = {
    np.dtype(name): name
    for name in (
        *("bool", "uint8", "int8", "int16", "int32", "int64"),
        *("float16", "float32", "float64", "complex64", "complex128"),
    )
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}

# Objects are what a frame of mixed columns holds.
_CONVERSIONS = {"uint16": "float32", "uint32": "int64", "uint64": "int64", "object": "float64"}
_WHOLE_IN_FLOAT64 = 2**53


def view(array: NDArray) -> _core.Array | None:
    """`array` without a copy, or None if its dtype or alignment calls for one."""
    name = _NAMES.get(array.dtype)
    if name is None and array.dtype.name == "bfloat16":
        name = "bfloat16"
    if name is None or not array.flags.aligned:
        return None
    # NumPy aligns a complex number like its parts, so its strides may not be whole elements.
    size = array.itemsize
    if array.dtype.kind == "c" and any(stride % size for stride in array.strides):
        return None
    return _core.from_numpy(array, name)


def read(op: str, name: str, value: Any) -> _core.Array:
    """`value` as an input, copied only if it must be."""
    array = (
        value if type(value) is np.ndarray and value.dtype.kind != "O" else convert(op, name, value)
    )
    result = view(array)
    if result is None:
        dtype = _CONVERSIONS.get(array.dtype.name) or array.dtype.newbyteorder("=")
        try:
            converted = array.astype(dtype, order="C")
        except (TypeError, ValueError, OverflowError) as error:
            raise InvalidArgument(f"{op}: {name} must hold numbers only: {error}") from None
        if array.dtype.name == "uint64" and converted.min(initial=0) < 0:
            raise Unsupported(
                f"{op}: {name} holds {array.max()}, which int64 cannot; for hamming view it as "
                "int64, or convert it to float64 to accept the rounding"
            )
        result = view(
            _unrounded(op, name, converted, array) if array.dtype == object else converted
        )
    if result is None:
        raise Unsupported(
            f"{op}: {name} has the unsupported dtype {array.dtype}; "
            f"supported: {', '.join(_DTYPES)}, bfloat16 and unsigned integers"
        )
    return result


def convert(op: str, name: str, value: Any) -> NDArray:
    """`numpy.asarray`, without the conversions that lose the meaning of the data."""
    if value is None:
        raise InvalidArgument(f"{op}: {name} must be an array, got None")
    if hasattr(type(value), "tocsr"):
        raise Unsupported(f"{op}: {name} is sparse; pass {name}.toarray()")
    if isinstance(value, np.ma.MaskedArray) and np.ma.is_masked(value):
        raise Unsupported(f"{op}: {name} has masked values; pass {name}.filled(numpy.nan)")
    try:
        array = _list_columns.as_array(value)
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{op}: {name} is not a rectangular array: {error}") from None
    may_be_mixed = array.dtype == np.float64 and not hasattr(value, "dtype")
    return _unrounded(op, name, array, value) if may_be_mixed else array


def _unrounded(op: str, name: str, floats: NDArray, given: Any) -> NDArray:
    """`floats`, unless it has rounded an integer of `given`: then int64s, or else an error."""
    large = np.abs(floats) >= _WHOLE_IN_FLOAT64
    if not large.any():
        return floats
    items = np.asarray(given.astype(object) if hasattr(given, "astype") else given, dtype=object)
    wholes = (int(item) for item in items[large] if isinstance(item, numbers.Integral))
    rounded = next((whole for whole in wholes if whole != float(whole)), None)
    if rounded is None:
        return floats
    if np.all(floats == np.trunc(floats)) and np.abs(floats).max() < 2**63:
        return items.astype(np.int64)
    raise Unsupported(
        f"{op}: {name} holds {rounded}, which float64 would round, among numbers that int64 "
        "cannot hold; convert it to float64 to accept the rounding"
    )


def dtype_for(name: str) -> np.dtype[Any]:
    if name in _DTYPES:
        return _DTYPES[name]
    if name != "bfloat16":
        raise Unsupported(f"numpy: there is no dtype {name}; convert to complex64")
    try:
        import ml_dtypes
    except ImportError:
        raise Unsupported("numpy: a bfloat16 array needs the package ml_dtypes") from None
    bfloat16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return bfloat16


class _Memory:
    """The base of an exported array, which keeps its storage alive."""

    __slots__ = ("__array_interface__", "_array")

    def __init__(self, array: _core.Array, interface: dict[str, object]) -> None:
        self._array = array
        self.__array_interface__ = interface


def export(array: _core.Array, writable: bool = True) -> NDArray:
    """A view of `array`, which is on the host and has no lazy flags."""
    dtype, shape = dtype_for(array.dtype), tuple(array.shape)
    if math.prod(shape) == 0:
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "shape": shape,
        "strides": tuple([stride * dtype.itemsize for stride in array.strides]),
        "typestr": dtype.str,
        "data": (array.address, not writable),
    }
    result = np.asarray(_Memory(array, interface))
    return result if result.dtype is dtype else result.view(dtype)
