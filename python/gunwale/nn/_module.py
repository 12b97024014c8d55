"""What the modules share: their state, their mode, and the way of arrays in and out."""

import functools
import threading
from collections.abc import Iterator, Mapping
from typing import Any, Self, Unpack

from gunwale import _arrays, _core
from gunwale._arrays import Array, Library
from gunwale._errors import InvalidArgument
from gunwale._loss_call import LossCall
from gunwale._tensor import Tensor
from gunwale.ops._dispatch import Run


class Parameter(Tensor):
    """A view of a module's parameter. Change it in place, as with `gunwale.ops.sub_`."""

    __slots__ = ("_index", "_module")

    def __init__(self, module: "Module", index: int, array: _core.Array) -> None:
        self._array, self._writable = array, True
        self._module, self._index = module, index

    @classmethod
    def _wrap(cls, array: _core.Array, writable: bool = True) -> Tensor:
        return Tensor._wrap(array, writable)

    @property
    def grad(self) -> Tensor | None:
        """The sum of the gradients since `zero_grad`, or None if there have been none."""
        with self._module._lock:
            array = self._module._native.gradient(self._index)
        return None if array is None else Tensor._wrap(array)


class _ModuleCall(LossCall):
    """A module's tensors outlive the call, so on a GPU it waits before and after."""

    __slots__ = ()

    def __init__(self, op: str, options: Mapping[str, Any]) -> None:
        for name in options.keys() - Run.__optional_keys__:
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
        super().__init__(op, None, options)

    def input(self, value: Array) -> _core.Array:
        array = self.rows("input", value)
        self._note(array, Library.OTHER)
        return array


class Module:
    """A call that raises leaves a module as it was.

    Its arguments, parameters and buffers are read-only attributes.
    """

    __slots__ = ("__weakref__", "_arguments", "_input", "_lock", "_native", "_recipe")
    _recipe: "functools.partial[Self]"

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        module = super().__new__(cls)
        module._recipe = functools.partial(cls, *arguments, **keywords)
        return module

    def __reduce__(self) -> tuple[object, ...]:
        with self._lock:
            return self._recipe, (), (self.state_dict(), self.training, self._native.steps_trained)

    def __setstate__(self, state: tuple[dict[str, Tensor], bool, int]) -> None:
        values, self._native.training, self._native.steps_trained = state
        self.load_state_dict(values)

    def __init__(self, native: _core.Module, **arguments: object) -> None:
        self._native = native
        self._arguments = arguments
        self._input: Array = None
        self._lock = threading.RLock()

    @property
    def _op(self) -> str:
        return f"nn.{type(self).__name__}"

    @property
    def training(self) -> bool:
        """Whether it is in train mode, as a new module is."""
        return self._native.training

    def train(self, mode: bool = True) -> Self:
        """Sets the mode, and returns the module."""
        if not isinstance(mode, bool):
            raise InvalidArgument(f"{self._op}: mode must be a bool, got {mode!r}")
        with self._lock:
            self._native.training = mode
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def backward(self, upstream: Array | None = None, **options: Unpack[Run]) -> Array:
        """The gradient by the last call's input, as the same kind of array.

        It also adds to each parameter's `grad`. `upstream` is the gradient by the output, and is 1
        by default for a scalar.
        """
        call = _ModuleCall(self._op, options)
        with self._lock:
            if self._input is not None:
                call.input(self._input)
            pull = None if upstream is None else call.array("upstream", upstream)
            return call.export(call.run(self._native.backward, pull))

    def zero_grad(self) -> None:
        """Sets each parameter's `grad` to None."""
        with self._lock:
            self._native.zero_grad()

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        """The names and views of what is learned."""
        for index, (name, array) in enumerate(self._native.parameters()):
            yield name, Parameter(self, index, array)

    def named_buffers(self) -> Iterator[tuple[str, Tensor]]:
        """The names and views of the rest of the state, such as running statistics."""
        for name, array in self._native.buffers():
            yield name, Tensor._wrap(array)

    def parameters(self) -> Iterator[Parameter]:
        """`named_parameters` without the names."""
        return (parameter for _, parameter in self.named_parameters())

    def buffers(self) -> Iterator[Tensor]:
        """`named_buffers` without the names."""
        return (buffer for _, buffer in self.named_buffers())

    def state_dict(self) -> dict[str, Tensor]:
        """Views of the parameters and the buffers, under PyTorch's names."""
        return dict([*self.named_parameters(), *self.named_buffers()])

    def load_state_dict(self, state_dict: Mapping[str, Array], strict: bool = True) -> None:
        """Copies arrays of any dtype and device in. With `strict`, the names must match."""
        if not isinstance(state_dict, Mapping):
            raise InvalidArgument(
                f"{self._op}: state_dict must be a mapping, got {type(state_dict).__name__}"
            )
        own = self.state_dict()
        call = _ModuleCall(self._op, {})
        call.drops_gradients = False
        state = [
            (str(name), call.array(name, value))
            for name, value in state_dict.items()
            if strict or name in own
        ]
        with self._lock:
            call.choose_stream()
            call.step(self._native.load, state, bool(strict))

    def _forward(
        self, input: Array, target: _core.Array | None, call: _ModuleCall, overwrites: bool = False
    ) -> Array:
        library = _arrays.library_of(input)
        array = call.input(input)
        if overwrites:
            array = _writable_view(self._op, input, library)
        with self._lock:
            output = call.run(self._native.forward, array, target)
            self._input = input
        is_input = _core.same_storage(output, array) and output.shape == array.shape
        if is_input and 0 not in output.shape and not isinstance(input, list | tuple | float | int):
            return input
        return call.export(output)

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_"):
            state = self.state_dict()
            if name in state:
                return state[name]
            if name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
                return None
            if name in self._arguments:
                return self._arguments[name]
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._arguments.items())
        return f"{type(self).__name__}({arguments})"


def _writable_view(op: str, value: Array, library: Library) -> _core.Array:
    # DLPack would give a copy of a Tensor with lazy flags or negative strides.
    if isinstance(value, Tensor) and value._writable:
        return value._array
    try:
        return _arrays.prepare_out(op, value, library)
    except InvalidArgument as error:
        raise InvalidArgument(f"{error}; with inplace=True, the input is out") from None


class Layer(Module):
    """A module of one input."""

    __slots__ = ()

    def forward(self, input: Array, **options: Unpack[Run]) -> Array:
        """The output, as the same kind of array as `input`. Calling the module does the same."""
        return self._forward(input, None, _ModuleCall(self._op, options), self._overwrites())

    __call__ = forward

    def _overwrites(self) -> bool:
        return False


class Criterion(Module):
    """A module of an input and a target."""

    __slots__ = ()

    def forward(self, input: Array, target: Array, **options: Unpack[Run]) -> Array:
        """The loss, as the same kind of array as `input`. Calling the module does the same."""
        call = _ModuleCall(self._op, options)
        return self._forward(input, call.target(target), call)

    __call__ = forward
