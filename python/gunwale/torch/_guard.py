"""Sends PyTorch's own distance functions and cross-entropy to Gunwale."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gunwale import _core, _limits, _scalars
from gunwale.torch import _functional, _losses
from gunwale.torch._settings import NO_LIMITS, guard_state, tighter

_REPLACEMENTS: dict[object, Callable[..., Any]] = {
    torch.cdist: _functional.cdist,
    torch.pdist: _functional.pdist,
    torch.nn.functional.cross_entropy: _losses.cross_entropy,
}

_BACKWARD_PASSES = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_redispatch = getattr(torch.overrides, "redispatch_function", None)


class _Redirect(TorchFunctionMode):
    """It has its own copy of the guard's state, since autograd takes modes to other threads."""

    def __init__(self) -> None:
        self._state = guard_state.limits, guard_state.native

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        kwargs = kwargs or {}
        if func in _REPLACEMENTS:
            if self._state == (guard_state.limits, guard_state.native):
                return _REPLACEMENTS[func](*args, **kwargs)
            with _tightened(*self._state):
                return _REPLACEMENTS[func](*args, **kwargs)
        # A mode is off inside the functions that it sees, but checkpointed code runs in these.
        if _redispatch is not None and func in _BACKWARD_PASSES:
            with self:
                return _redispatch(func, types, args, kwargs)
        return func(*args, **kwargs)


def guard(
    *,
    limits: _limits.LimitsLike | None = None,
    memory: _scalars.Bytes | None = None,
    native: bool = True,
) -> "contextlib._GeneratorContextManager[None]":
    """A context manager and decorator under which some of PyTorch's functions run here.

    They are `torch.cdist`, `torch.pdist` and `torch.nn.functional.cross_entropy`. It acts on the
    calling thread, however they were imported. Its arguments also apply to the functions of
    `gunwale.torch`, and to the backward pass of whatever ran under it. A guard inside another can
    only tighten it.

    Args:
        limits: "mps", a `gunwale.Limits` or a mapping of its fields.
        memory: The most bytes that a call may hold beyond its inputs and its result.
        native: False takes the tiled path of basic PyTorch ops on any device.

    >>> x = torch.zeros(30_000, 1)
    >>> with gunwale.torch.guard(limits="mps"):
    ...     torch.cdist(x, torch.zeros(200_000, 1))
    Traceback (most recent call last):
    gunwale.OutOfMemory: cdist: cpu is out of memory. Invalid buffer size: 22.35 GiB ...
    """
    fields = NO_LIMITS if limits is None else _limits.to_core("guard", limits).fields()
    budget = _core.UNLIMITED if memory is None else _scalars.byte_count("guard", "memory", memory)
    return _guarded((min(fields[0], budget), *fields[1:]), bool(native))


@contextlib.contextmanager
def _guarded(limits: tuple[int, ...], native: bool) -> Iterator[None]:
    with _tightened(limits, native), _Redirect():
        yield


@contextlib.contextmanager
def _tightened(limits: tuple[int, ...], native: bool) -> Iterator[None]:
    outer = guard_state.limits, guard_state.native
    guard_state.limits = tighter(limits, guard_state.limits)
    guard_state.native = native and guard_state.native
    try:
        yield
    finally:
        guard_state.limits, guard_state.native = outer
