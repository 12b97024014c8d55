"""Sends PyTorch's own distance functions and cross-entropy to Gunwale."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from gunwale import _core, _limits, _scalars
from gunwale._errors import InvalidArgument, Unsupported
from gunwale.torch import _distances, _guarding, _losses, _private, _vulkan
from gunwale.torch._settings import memory_limit, tighter

Function = TypeVar("Function", bound=Callable[..., Any])

_CROSS_ENTROPY = torch.nn.functional.cross_entropy
_REPLACEMENTS: dict[object, Callable[..., Any]] = {
    torch.cdist: _distances.cdist,
    torch.pdist: _distances.pdist,
    _CROSS_ENTROPY: _losses.cross_entropy,
}

_BACKWARD_PASSES = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_WATCHED = frozenset((*_REPLACEMENTS, *_BACKWARD_PASSES))
# What most arguments are. Asking whether anything else is a tensor is slow.
_ORDINARY = frozenset((*_private.PLAIN_TYPES, type(None), bool, int, float, str))
_redispatch = getattr(torch.overrides, "redispatch_function", None)


class _Redirect(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func is _private.compiled_checkpoint and is_dynamo_compiling():
            # A mode is off inside the functions that it sees, and this one runs the caller's code.
            return func(_private.inside_mode(self, args[0]), *args[1:], **kwargs)
        if func not in _WATCHED:
            return func(*args, **kwargs)
        if func in _REPLACEMENTS and _takes(func, (*args, *kwargs.values())):
            for kind in types:
                if kind not in _private.PLAIN_TYPES:
                    # The subclass goes first, and its own call of the function comes back here.
                    return NotImplemented
            # Arguments that only PyTorch accepts get its result. If it refuses too, ours stands.
            try:
                return _REPLACEMENTS[func](*args, **kwargs)
            except (InvalidArgument, Unsupported, TypeError):
                with contextlib.suppress(RuntimeError, ValueError, IndexError, TypeError):
                    return func(*args, **kwargs)
                raise
        if func in _BACKWARD_PASSES and not torch.compiler.is_compiling():
            # The guard belongs to this thread, so hooks and backward functions must run on it.
            had_threads = _private.has_backward_threads()
            _private.set_backward_threads(False)
            try:
                if _redispatch is None:
                    return func(*args, **kwargs)
                with self:
                    return _redispatch(func, types, args, kwargs)
            finally:
                _private.set_backward_threads(had_threads)
        return func(*args, **kwargs)


def _takes(func: object, arguments: Sequence[Any]) -> bool:
    """False for the tensors and modes that only PyTorch's own function can take."""
    _, native, mode = _guarding.current()
    is_traced = is_dynamo_compiling() or _private.is_jit_tracing()
    if is_traced or not _ORDINARY.issuperset(map(type, arguments)):
        is_compiling = torch.compiler.is_compiling()
        for value in arguments:
            is_subclass = type(value) not in _private.PLAIN_TYPES and isinstance(value, Tensor)
            if is_subclass and (is_compiling or _private.dispatches_itself(value)):
                return False
        if is_compiling or _private.is_jit_tracing():
            return mode is not None and not torch.onnx.is_in_onnx_export()
    if mode is None:
        return False
    # A CUDA graph cannot record a wait for the host, which the check of targets and the tiles need.
    waits = not native or func is _CROSS_ENTROPY
    on_gpu = waits and getattr(arguments[0], "is_cuda", False) is True
    has_started = on_gpu and torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return not (has_started and torch.cuda.is_current_stream_capturing())


class Guard:
    """What `guard` returns. It holds no state, so threads may share it and it can be pickled."""

    def __init__(self, limits: tuple[int, ...], native: bool | str) -> None:
        self._limits, self._native = limits, native

    def __enter__(self) -> None:
        outer = _guarding.before_another_guard()
        limits = tighter(self._limits, outer.limits)
        native = outer.native if self._native is True else outer.native and self._native
        _guarding.enter(_guarding.Guarding(limits, native, _Redirect()))

    def __exit__(self, *error: object) -> None:
        _guarding.leave()

    def __call__(self, function: Function) -> Function:
        is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
        if is_async or inspect.isclass(function):
            raise Unsupported(
                "guard: it cannot cover the later work of a class or an async function; "
                "use `with guard():` around that work"
            )
        return cast(Function, _private.decorated(lambda: self, function))


def guard(
    *,
    limits: _limits.LimitsLike | None = None,
    memory: _scalars.Bytes | None = None,
    native: bool = True,
    device: str | None = None,
) -> Guard:
    """A context manager and decorator under which some of PyTorch's functions run here.

    They are `torch.cdist`, `torch.pdist` and `torch.nn.functional.cross_entropy`. It acts on the
    calling thread, however they were imported. Its arguments also apply to the functions of
    `gunwale.torch`, and to the backward pass of whatever ran under it, checkpoints included. A
    guard inside another can only tighten it. A call that only PyTorch can make, such as one on
    DTensors, stays with PyTorch.

    Args:
        limits: "mps", a `gunwale.Limits` or a mapping of its fields.
        memory: The most bytes that a call may hold beyond its inputs and its result.
        native: False takes the tiled path of basic PyTorch ops on any device.
        device: "vulkan" or "vulkan:N" computes there for CPU and MPS tensors, which travel through
            the host. What Vulkan does not take, such as float64, runs as it would without this.

    >>> x = torch.zeros(30_000, 1)
    >>> with gunwale.torch.guard(limits="mps"):
    ...     torch.cdist(x, torch.zeros(200_000, 1))
    Traceback (most recent call last):
    gunwale.OutOfMemory: cdist: cpu is out of memory. Invalid buffer size: 22.35 GiB ...
    """
    fields = _guarding.NO_LIMITS if limits is None else _limits.to_core("guard", limits).fields()
    budget = _core.UNLIMITED if memory is None else memory_limit("guard", memory)
    if min(fields) < 0:
        raise InvalidArgument(f"guard: limits cannot be negative, got {limits!r}")
    if native not in (True, False):
        raise InvalidArgument(f"guard: native must be True or False, got {native!r}")
    if device is not None and not native:
        raise InvalidArgument("guard: the tiled path of native=False cannot run on another device")
    kernels = bool(native) if device is None else _vulkan.name_of(device)
    return Guard((min(fields[0], budget), *fields[1:]), kernels)
