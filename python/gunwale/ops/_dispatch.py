"""Calls an op by name: converts each argument by its kind, and gives back the caller's arrays."""

import enum
import functools
import warnings
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias, TypedDict

import numpy as np

from gunwale import _arrays, _core, _numpy_arrays, _scalars, _tensor
from gunwale._arrays import Array, Library, torch_arrays
from gunwale._call import Call
from gunwale._errors import InvalidArgument, Unsupported
from gunwale._limits import LimitsLike
from gunwale._tensor import Tensor

Number: TypeAlias = bool | int | float | complex
Integers: TypeAlias = int | Iterable[int]


class Run(TypedDict, total=False):
    """How an op runs. None is the same as leaving a keyword out.

    Attributes:
        memory: The most bytes to hold beyond the inputs and the result, such as "512MiB".
        limits: "mps", a `Limits` or a mapping of its fields, to tighten the device's own.
        threads: The most CPU threads to use; by default all cores.
    """

    memory: _scalars.Bytes | None
    limits: LimitsLike | None
    threads: int | None


class Kind(enum.IntEnum):
    """gunwale::ops::Kind."""

    FLAG, INTEGER, REAL, NUMBER, TEXT, DTYPE, DEVICE, INTEGERS, TENSOR, OPERAND, TENSORS = range(11)


@functools.cache
def _parameters(op: str) -> list[tuple[str, Kind]]:
    return [(name, Kind(kind)) for name, kind in _core.op_parameters(op)]


def _is_number(value: object) -> bool:
    return isinstance(value, int | float | complex | np.number | np.bool_)


class _OpCall(Call):
    """Unlike a distance, a result here may be a view, with lazy flags and any strides."""

    __slots__ = ("_first", "_first_is_writable", "_own", "target")

    def __init__(self, op: str, options: Mapping[str, Any]) -> None:
        super().__init__(op, "euclidean", options, Run.__optional_keys__)
        self._first: _core.Array | None = None
        self._first_is_writable = True
        self._own: list[_core.Array] = []
        self.target: _core.Device | None = None

    def convert(self, name: str, kind: Kind, value: Any) -> object:
        op = self.op
        if kind is Kind.TENSOR or (kind is Kind.OPERAND and not _is_number(value)):
            return self._input(name, value)
        if value is None:
            return None
        match kind:
            case Kind.TENSORS if isinstance(value, list | tuple):
                return [self._input(name, item) for item in value]
            case Kind.INTEGERS if isinstance(value, Iterable) and getattr(value, "ndim", 1):
                return [_scalars.integer(op, name, item) for item in value]
            case Kind.INTEGER | Kind.INTEGERS:
                return _scalars.integer(op, name, value)
            case Kind.REAL:
                return _scalars.real(op, name, value)
            case Kind.NUMBER | Kind.OPERAND if _is_number(value):
                number = value.item() if isinstance(value, np.generic) else value
                return _scalars.integer(op, name, number) if type(number) is int else number
            case Kind.FLAG if isinstance(value, int | np.bool_):
                return bool(value)
            case Kind.TEXT if isinstance(value, str):
                return value
            case Kind.DTYPE:
                return _scalars.dtype_name(op, value)
            case Kind.DEVICE:
                self.target = _scalars.device_of(value)
                return str(self.target)
        wanted = {Kind.TENSORS: "a list of arrays", Kind.FLAG: "a bool", Kind.TEXT: "a string"}
        raise InvalidArgument(
            f"{op}: {name} must be {wanted.get(kind, 'a number')}, got {type(value).__name__}"
        )

    def _input(self, name: str, value: Array) -> _core.Array:
        written = self._first is None and self.op.endswith("_")
        library = _arrays.library_of(value)
        if isinstance(value, Tensor):
            array, writable = value._array, value._writable
            self._own.append(array)
        elif library is Library.NUMPY:
            array, writable = self._read_numpy(name, value, written)
        elif library is Library.OTHER:
            array, writable = _arrays.read_dlpack(self.op, name, value)
            self._note(array, library)
        else:
            array, writable = self._note(self._read_torch(name, value, written), library), True
        if written and not writable:
            raise InvalidArgument(f"{self.op}: {name} is read-only")
        if self._first is None:
            self._first, self._first_is_writable = array, writable
        if library is not Library.NUMPY and self._rows_device is None:
            if array.device.is_cuda:
                self._rows_device = array.device
            if array.device.is_cuda or self._library is Library.NUMPY:
                self._library, self._model = library, value
        return array

    def _read_numpy(self, name: str, value: Any, written: bool) -> tuple[_core.Array, bool]:
        source = _numpy_arrays.convert(self.op, name, value)
        if source.dtype.kind == "u" and source.itemsize > 1:
            raise Unsupported(f"{self.op}: {name} has the unsupported dtype {source.dtype}")
        array = _numpy_arrays.view(source)
        if written and (array is None or not isinstance(value, np.ndarray)):
            raise InvalidArgument(
                f"{self.op}: {name} must be an aligned array in this machine's byte order"
            )
        return array or _numpy_arrays.read(self.op, name, source), source.flags.writeable

    def _read_torch(self, name: str, value: Any, written: bool) -> _core.Array:
        if written:
            array: _core.Array = torch_arrays().prepare_out(self.op, value, name)
            return array
        if torch_arrays().tracks_gradient(value):
            warnings.warn(
                f"gunwale.ops.{self.op} records no gradient for {name}; detach the tensor",
                stacklevel=6,
            )
        return _arrays.read(self.op, name, value, Library.TORCH)

    def finish(self, arguments: list[object]) -> Any:
        # Gunwale's own tensors are ordered by the default stream, so they wait only for others.
        if self._gpus or self._has_torch:
            for array in self._own:
                self._note(array, Library.OTHER)
        gpu = self.target if self.target is not None and self.target.is_cuda else None
        return self.run(_core.call_op, self.op, arguments, device=gpu)

    def export(self, array: _core.Array) -> Array:
        first = self._first
        writable = self._first_is_writable or first is None or not _core.same_storage(array, first)
        if self._library is Library.TORCH:
            return torch_arrays().export_view(array, self._allocator)
        if self._library is Library.OTHER:
            return _tensor.export_like(array, self._model, writable)
        if first is None or array.device.is_cuda:
            return Tensor._wrap(array, writable)
        if array.is_lazy:
            array, writable = array.copy(), True
        return _numpy_arrays.export(array, writable)


def run(op: str, *values: object, **options: Any) -> Any:
    """The op's result for `values`, which are in the order of its signature."""
    call = _OpCall(op, options)
    arguments = []
    for (name, kind), value in zip(_parameters(op), values, strict=True):
        arguments.append(call.convert(name, kind, value))
    result = call.finish(arguments)
    if op.endswith("_"):
        return values[0]
    if isinstance(result, list):
        return tuple(call.export(array) for array in result)
    return call.export(result) if isinstance(result, _core.Array) else result


def make(op: str, *values: object, **options: Any) -> Tensor:
    """`run`, for an op that takes no array."""
    tensor: Tensor = run(op, *values, **options)
    return tensor


def several(op: str, *values: object, **options: Any) -> tuple[Array, ...]:
    """`run`, for an op that gives a list of arrays."""
    arrays: tuple[Array, ...] = run(op, *values, **options)
    return arrays


def sizes_of(sizes: tuple[Integers, ...]) -> object:
    """The sizes of f(2, 3) or of f((2, 3))."""
    return sizes[0] if len(sizes) == 1 else sizes
