"""Tells arrays apart by their library, and reads those that speak only DLPack."""

import enum
import functools
import importlib
import sys
from typing import Any, TypeAlias

import numpy as np

from gunwale import _core, _numpy_arrays
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._list_columns import is_arrow_lists

Array: TypeAlias = Any
"""A NumPy array, a PyTorch tensor, any other DLPack array, or something that NumPy converts."""

LEGACY_DEFAULT_STREAM = 1
"""DLPack's number for the CUDA stream on which calls without PyTorch run."""

BRIDGES: dict[type, _core.Torch] = {}
"""The short way into the library for each type of plain tensor, once a call has met PyTorch."""

_DLPACK_CUDA_TYPES = (2, 13)


class Library(enum.Enum):
    NUMPY = enum.auto()
    TORCH = enum.auto()
    OTHER = enum.auto()


def library_of(value: Array) -> Library:
    if isinstance(value, np.ndarray):
        return Library.NUMPY
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor):
        return Library.TORCH
    shareable = hasattr(value, "__dlpack__") and not is_arrow_lists(value)
    return Library.OTHER if shareable else Library.NUMPY


@functools.cache
def torch_arrays() -> Any:
    """The module `_torch_arrays`, which loads PyTorch and so cannot be imported up front."""
    module = importlib.import_module("gunwale._torch_arrays")
    BRIDGES.update(dict.fromkeys(module.Helper.tensor_types, module.BRIDGE))
    return module


def read_dlpack(op: str, name: str, value: Array) -> tuple[_core.Array, bool]:
    """The array, ready in the order of the default stream, and whether it may be written."""
    unshared: tuple[_core.Array, bool] | None = getattr(value, "_unshared", lambda: None)()
    if unshared is not None:
        return unshared
    on_cuda = value.__dlpack_device__()[0] in _DLPACK_CUDA_TYPES
    stream = LEGACY_DEFAULT_STREAM if on_cuda else None
    try:
        try:
            capsule = value.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = value.__dlpack__(stream=stream)
    except BufferError as error:
        raise Unsupported(f"{op}: the memory of {name} cannot be shared: {error}") from None
    return _core.from_dlpack(capsule)


def read(op: str, name: str, value: Array, library: Library) -> _core.Array:
    if library is Library.NUMPY:
        return _numpy_arrays.read(op, name, value)
    if library is Library.TORCH:
        array: _core.Array = torch_arrays().read(op, name, value)
        return array
    return read_dlpack(op, name, value)[0]


def prepare_out(op: str, out: Array, library: Library) -> _core.Array:
    """A view through which the result can be written into `out`."""
    array: _core.Array | None
    if library is Library.TORCH:
        array, writable = torch_arrays().prepare_out(op, out), True
    elif library is Library.OTHER:
        array, writable = read_dlpack(op, "out", out)
    elif isinstance(out, np.ndarray):
        array, writable = _numpy_arrays.view(out), out.flags.writeable
    else:
        raise InvalidArgument(f"{op}: out must be an array, got {type(out).__name__}")
    if array is None:
        raise InvalidArgument(
            f"{op}: out must be aligned, with a floating dtype in this machine's byte order; "
            f"got {out.dtype}"
        )
    if not writable:
        raise InvalidArgument(f"{op}: out is read-only")
    return array
