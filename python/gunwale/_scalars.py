"""Checks of the scalar arguments, so that a wrong type is reported by the argument's name."""

import operator
from typing import Any, TypeAlias

import numpy as np

from gunwale import _core
from gunwale._arrays import Library, library_of, torch_arrays
from gunwale._errors import InvalidArgument

Bytes: TypeAlias = int | str
"""A count of bytes, or text such as "512MiB"."""

CPU = _core.Device.parse("cpu")


def integer(op: str, name: str, value: Any, bits: int = 64) -> int:
    try:
        result = operator.index(value)
    except TypeError:
        raise InvalidArgument(f"{op}: {name} must be an integer, got {value!r}") from None
    if not -(1 << bits - 1) <= result < 1 << bits - 1:
        raise InvalidArgument(f"{op}: {name} must fit in {bits} bits, got {result}")
    return result


def real(op: str, name: str, value: Any) -> float:
    if type(value) is not float and library_of(value) is Library.TORCH:
        torch_arrays().require_untracked(op, name, value, name != "radius")
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise InvalidArgument(f"{op}: {name} must be a number, got {value!r}") from None


def word(op: str, name: str, value: object) -> str:
    """The name of a choice. The library knows which there are."""
    if not (isinstance(value, str) and value.isascii()):
        raise InvalidArgument(f"{op}: {name} must be a name in ASCII, got {value!r}")
    return value


def byte_count(op: str, name: str, value: Bytes | float) -> int:
    if isinstance(value, str):
        return _core.parse_bytes(value)
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return integer(op, name, value)


def device_of(device: object) -> _core.Device:
    """Reads "cpu", "cuda", "cuda:1", "auto" or a torch.device."""
    return _core.Device.parse(str(device))


def dtype_name(op: str, dtype: Any) -> str:
    """The name of a NumPy or PyTorch dtype, or of anything that `numpy.dtype` takes."""
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        if isinstance(dtype, str) or type(dtype).__module__ == "torch":
            return str(dtype).removeprefix("torch.")
        raise InvalidArgument(f"{op}: dtype must name a type, got {dtype!r}") from None
