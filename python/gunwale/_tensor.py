"""Gunwale's own array type."""

import sys
from typing import Any

import numpy as np

from gunwale import _arrays, _core, _indexing, _numpy_arrays
from gunwale._arrays import Array, Library
from gunwale._errors import Unsupported
from gunwale._scalars import CPU, device_of, dtype_name

_NO_SYNCHRONISATION = -1
_DLPACK_VULKAN = 7
_CARRIERS = {"bfloat16": "float32", "complex32": "complex64"}
"""The types that NumPy lacks, and those that hold their values in a pickle."""


class Tensor:
    """A strided view of memory on one device, made from any array without a copy.

    It keeps data on a GPU when no other library is at hand. Every function takes it and gives it
    back, and other libraries read it through DLPack.

    >>> x = gunwale.Tensor([[0.0, 0.0], [3.0, 4.0]]).to("cpu", dtype="float32")
    >>> gunwale.pdist(x)
    Tensor(shape=(1,), dtype=float32, device=cpu)
    >>> gunwale.pdist(x).numpy()
    array([5.], dtype=float32)
    """

    __module__ = "gunwale"
    __slots__ = ("_array", "_writable")

    def __init__(self, array: Array) -> None:
        library = _arrays.library_of(array)
        if library is Library.OTHER:
            self._array, self._writable = _arrays.read_dlpack("Tensor", "array", array)
            return
        if library is Library.NUMPY:
            array = _numpy_arrays.convert("Tensor", "array", array)
        else:
            _arrays.torch_arrays().require_untracked("Tensor", "array", array, True)
        self._array = _arrays.read("Tensor", "array", array, library)
        self._writable = library is Library.TORCH or array.flags.writeable
        if library is Library.TORCH:
            _arrays.torch_arrays().synchronize(self._array.device)

    @classmethod
    def _wrap(cls, array: _core.Array, writable: bool = True) -> "Tensor":
        tensor = cls.__new__(cls)
        tensor._array, tensor._writable = array, writable
        return tensor

    @property
    def shape(self) -> tuple[int, ...]:
        """The size of each axis."""
        return tuple(self._array.shape)

    @property
    def strides(self) -> tuple[int, ...]:
        """The step along each axis, in elements."""
        return tuple(self._array.strides)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._array.shape)

    @property
    def dtype(self) -> str:
        """The element type's name, such as "float32"."""
        return self._array.dtype

    @property
    def device(self) -> str:
        """Where the memory is, such as "cpu" or "cuda:0"."""
        return str(self._array.device)

    def is_conj(self) -> bool:
        """Whether the stored values are conjugated as they are read."""
        return _core.lazy_flags(self._array)[0]

    def is_neg(self) -> bool:
        """Whether the stored values are negated as they are read."""
        return _core.lazy_flags(self._array)[1]

    def __getitem__(self, key: object) -> "Tensor":
        """A view by integers, slices, None and an ellipsis, as in NumPy."""
        return self._wrap(_indexing.view(self._array, key), self._writable)

    def to(self, device: object = None, *, dtype: object = None) -> "Tensor":
        """This tensor on `device` with `dtype`: a view if it is so already, else a copy."""
        array = self._array
        if dtype is not None:
            array = array.to_dtype(dtype_name("to", dtype))
        if device is not None:
            array = array.to_device(device_of(device))
        return self._wrap(array, self._writable or array.address != self._array.address)

    def numpy(self) -> _numpy_arrays.NDArray:
        """The values as a NumPy array, which shares the memory of a tensor on the host."""
        array = self._array.to_device(CPU)
        return _numpy_arrays.export(array.copy() if array.is_lazy else array, self._writable)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> _numpy_arrays.NDArray:
        if copy is False and (self._array.device != CPU or self._array.is_lazy):
            raise ValueError("Tensor: NumPy cannot view this tensor without a copy")
        return np.array(self.numpy(), dtype, copy=bool(copy) or None)

    def _unshared(self) -> tuple[_core.Array, bool] | None:
        """The array and whether it may be written, if DLPack cannot carry it."""
        on_vulkan = self.__dlpack_device__()[0] == _DLPACK_VULKAN
        return (self._array, self._writable) if on_vulkan else None

    def __dlpack_device__(self) -> tuple[int, int]:
        device = self._array.device
        return (1 if device == CPU else 2 if device.is_cuda else _DLPACK_VULKAN), device.index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        own = self.__dlpack_device__()
        if own[0] == _DLPACK_VULKAN or (dl_device is not None and tuple(dl_device) != own):
            raise BufferError(f"Tensor: it is on {self.device}; move it with to() first")
        array, writable = self._array, self._writable
        versioned = max_version is not None and max_version[0] >= 1
        # PyTorch ends the process on a negative stride, and old capsules cannot say "read-only".
        needs_copy = (
            array.is_lazy or min(array.strides, default=0) < 0 or not (writable or versioned)
        )
        if needs_copy and copy is False:
            raise BufferError("Tensor: this view cannot be shared without a copy")
        if needs_copy or copy:
            array, writable = array.copy(), True
        if stream not in (None, _arrays.LEGACY_DEFAULT_STREAM, _NO_SYNCHRONISATION):
            _core.synchronize_default_stream(array.device)
        return _core.to_dlpack(array, versioned, writable)

    def __reduce__(self) -> tuple[object, ...]:
        carried = self.to("cpu").to(dtype=_CARRIERS.get(self.dtype))
        return _unpickled, (carried.numpy(), self.dtype, self.device)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("Tensor: a scalar has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Tensor(shape={self.shape}, dtype={self.dtype}, device={self.device})"


def _unpickled(values: _numpy_arrays.NDArray, dtype: str, device: str) -> Tensor:
    return Tensor(values).to(device, dtype=dtype)


def export_like(array: _core.Array, model: Array, writable: bool = True) -> Array:
    """`array` as an array of the library of `model`, or as a Tensor if that has no way in."""
    if hasattr(model, "__array_namespace__"):
        namespace = model.__array_namespace__()
    else:
        namespace = sys.modules.get(type(model).__module__.partition(".")[0])
    tensor = Tensor._wrap(array, writable)
    if tensor.__dlpack_device__()[0] == _DLPACK_VULKAN or not hasattr(namespace, "from_dlpack"):
        return tensor
    result = namespace.from_dlpack(tensor)
    # JAX narrows 64-bit types unless they are turned on, which small indices survive.
    kept = getattr(result, "dtype", None)
    is_narrowed = isinstance(kept, np.dtype) and kept.name != array.dtype
    if is_narrowed and not (array.dtype == "int64" and np.array_equal(result, tensor.numpy())):
        raise Unsupported(
            f"{namespace.__name__} would narrow this {array.dtype} result to {kept}; turn on its "
            "64-bit types (jax_enable_x64), or ask for a narrower dtype"
        )
    return result
