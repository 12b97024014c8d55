"""Calls an op by name: converts each argument by its kind, and gives back the caller's arrays."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias, TypedDict

import numpy as np

from gunwale import _arrays, _core, _numpy_arrays, _scalars, _tensor
from gunwale._arrays import BRIDGES, Array, Library, torch_arrays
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
        threads: The most CPU threads to use; by default OMP_NUM_THREADS, or else all cores.
    """

    memory: _scalars.Bytes | None
    limits: LimitsLike | None
    threads: int | None


_NUMBERS = (int, float, complex, np.number, np.bool_)
_COMPLEX = (complex, np.complexfloating)
# Looking up a member of an enum takes as long as a small op's other checks.
_NUMPY, _TORCH, _OTHER = Library.NUMPY, Library.TORCH, Library.OTHER


class _OpCall(Call):
    """Unlike a distance, a result here may be a view, with lazy flags and any strides."""

    __slots__ = ("_first", "_first_is_writable", "_own", "target")

    def __init__(self, op: str, options: Mapping[str, Any]) -> None:
        super().__init__(op, "euclidean", options, Run.__optional_keys__)
        self._first: _core.Array | None = None
        self._first_is_writable = True
        self._own: list[_core.Array] = []
        self.target: _core.Device | None = None

    def _refuse(self, name: str, wanted: str, value: object) -> InvalidArgument:
        return InvalidArgument(f"{self.op}: {name} must be {wanted}, got {type(value).__name__}")

    def flag(self, name: str, value: Any) -> object:
        if not isinstance(value, (int, np.bool_)):
            raise self._refuse(name, "a bool", value)
        return bool(value)

    def integer(self, name: str, value: Any) -> object:
        return None if value is None else _scalars.integer(self.op, name, value)

    def real(self, name: str, value: Any) -> object:
        return _scalars.real(self.op, name, value)

    def number(self, name: str, value: Any) -> object:
        if not isinstance(value, _NUMBERS):
            raise self._refuse(name, "a number", value)
        number = value.item() if isinstance(value, np.generic) else value
        if isinstance(number, int):
            return number if isinstance(number, bool) else self.integer(name, number)
        return complex(number) if isinstance(number, _COMPLEX) else float(number)

    def text(self, name: str, value: Any) -> object:
        if value is not None and not isinstance(value, str):
            raise self._refuse(name, "a string", value)
        return value

    def dtype(self, name: str, value: Any) -> object:
        return None if value is None else _scalars.dtype_name(self.op, value)

    def device(self, name: str, value: Any) -> object:
        if value is None:
            return None
        self.target = _scalars.device_of(value)
        return str(self.target)

    def integers(self, name: str, value: Any) -> object:
        if hasattr(value, "__iter__") and getattr(value, "ndim", None) != 0:
            return [_scalars.integer(self.op, name, item) for item in value]
        return self.integer(name, value)

    def operand(self, name: str, value: Any) -> object:
        return self.number(name, value) if isinstance(value, _NUMBERS) else self.tensor(name, value)

    def tensors(self, name: str, value: Any) -> object:
        if not isinstance(value, (list, tuple)):
            raise self._refuse(name, "a list of arrays", value)
        return [self.tensor(name, item) for item in value]

    def tensor(self, name: str, value: Array) -> _core.Array:
        written = self._first is None and self.op[-1] == "_"
        is_own = isinstance(value, Tensor)
        library = _OTHER if is_own else _arrays.library_of(value)
        if is_own:
            array, writable = value._array, value._writable
            self._own.append(array)
        elif library is _TORCH:
            array, writable = self._read_torch(name, value, written), True
            self._has_torch = True
        elif library is _NUMPY:
            array, writable = self._read_numpy(name, value, written)
        else:
            array, writable = _arrays.read_dlpack(self.op, name, value)
        if written and not writable:
            raise InvalidArgument(f"{self.op}: {name} is read-only")
        if self._first is None:
            self._first, self._first_is_writable = array, writable
        if library is not _NUMPY:
            device = array.device
            if device.is_cuda and not is_own:
                self._gpus.append((device, library))
            if self._rows_device is None and (device.is_cuda or self._library is _NUMPY):
                self._library, self._model = library, value
                self._rows_device = device if device.is_cuda else None
        result: _core.Array = array
        return result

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
        target: _core.Array | None = None
        if written:
            target = torch_arrays().prepare_out(self.op, value, name)
        torch_arrays().require_untracked(self.op, name, value, self.drops_gradients)
        return target or _arrays.read(self.op, name, value, _TORCH)

    def finish(self, arguments: list[object]) -> Any:
        # Gunwale's own tensors are ordered by the default stream, so they wait only for others.
        if self._gpus or self._has_torch:
            for array in self._own:
                self._note(array, _OTHER)
        gpu = self.target if self.target is not None and self.target.is_cuda else None
        return self.run(_core.call_op, self.op, arguments, device=gpu)

    def export(self, array: _core.Array) -> Array:
        first = self._first
        writable = self._first_is_writable or first is None or not _core.same_storage(array, first)
        if self._library is _TORCH:
            return torch_arrays().export_view(array)
        if self._library is _OTHER:
            if isinstance(self._model, Tensor):
                return Tensor._wrap(array, writable)
            return _tensor.export_like(array, self._model, writable)
        if first is None or array.device != _scalars.CPU:
            return Tensor._wrap(array, writable)
        if array.is_lazy:
            array, writable = array.copy(), True
        return _numpy_arrays.export(array, writable)


class Kind(NamedTuple):
    read: Callable[[_OpCall, str, Any], object]
    annotation: str


# In the order of gunwale::ops::Kind.
KINDS = (
    Kind(_OpCall.flag, "bool"),
    Kind(_OpCall.integer, "int"),
    Kind(_OpCall.real, "float"),
    Kind(_OpCall.number, "Number"),
    Kind(_OpCall.text, "str"),
    Kind(_OpCall.dtype, "object"),
    Kind(_OpCall.device, "object"),
    Kind(_OpCall.integers, "Integers"),
    Kind(_OpCall.tensor, "Array"),
    Kind(_OpCall.operand, "Array | Number"),
    Kind(_OpCall.tensors, "Sequence[Array]"),
)


@functools.cache
def _parameters(op: str) -> list[tuple[str, Callable[[_OpCall, str, Any], object]]]:
    return [(name, KINDS[kind].read) for name, kind in _core.op_parameters(op)]


def run(op: str, *values: object, **options: Any) -> Any:
    """The op's result for `values`, which are in the order of its signature."""
    first = type(values[0]) if values and not options else None
    if first is Tensor and (result := _core.call_op_on_own(op, values)) is not None:
        return result if type(result) is Tensor else _handed_back(op, values, result, Tensor._wrap)
    if first in BRIDGES and (result := _core.call_op_on(BRIDGES[first], op, values)) is not None:
        return result
    call = _OpCall(op, options)
    arguments = []
    for (name, read), value in zip(_parameters(op), values, strict=True):
        arguments.append(read(call, name, value))
    return _handed_back(op, values, call.finish(arguments), call.export)


def _handed_back(
    op: str, values: tuple[object, ...], result: object, export: Callable[[_core.Array], Array]
) -> Any:
    if op[-1] == "_":
        return values[0]
    if isinstance(result, _core.Array):
        return export(result)
    return tuple(map(export, result)) if isinstance(result, list) else result
