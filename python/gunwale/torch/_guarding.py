"""What the guards around a call ask of it, also when a backward pass makes that call again.

A checkpoint that ran again under other guards would pair one formula's saved tensors with another
formula's gradient. So the first guarded call or guard inside it ties it to the guards outside it.
"""

import functools
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from torch.compiler import is_compiling
from torch.overrides import TorchFunctionMode

from gunwale import _core
from gunwale.torch import _private

NO_LIMITS = (_core.UNLIMITED,) * 5


class Guarding(NamedTuple):
    limits: tuple[int, ...]
    native: bool | str
    """False for the tiled path, or the name of the Vulkan device that computes."""
    mode: TorchFunctionMode | None
    """What redirects PyTorch's functions. It is None outside every guard."""


UNGUARDED = Guarding(NO_LIMITS, True, None)


class _Thread(threading.local):
    def __init__(self) -> None:
        self.guarding = UNGUARDED
        self.outer: tuple[Guarding, ...] = ()


_thread = _Thread()


def current() -> Guarding:
    guarding = _thread.guarding
    if guarding.mode is None or not _private.may_run_again():
        return guarding
    return _tie_regions(guarding)


def before_another_guard() -> Guarding:
    guarding = _thread.guarding
    return _tie_regions(guarding) if _private.may_run_again() else guarding


def enter(guarding: Guarding) -> None:
    _thread.outer, _thread.guarding = (*_thread.outer, _thread.guarding), guarding
    if guarding.mode is not None:
        guarding.mode.__enter__()  # type: ignore[no-untyped-call]


def leave() -> None:
    if _thread.guarding.mode is not None:
        _thread.guarding.mode.__exit__(None, None, None)  # type: ignore[no-untyped-call]
    _thread.outer, _thread.guarding = _thread.outer[:-1], _thread.outer[-1]


def _call_under(guarding: Guarding, function: Callable[..., Any], *arguments: Any) -> Any:
    enter(guarding)
    try:
        return function(*arguments)
    finally:
        leave()


def _tie_regions(guarding: Guarding) -> Guarding:
    if is_compiling():
        return guarding
    first_runs, later_runs = _private.checkpoints()
    # A checkpoint that was never tied made its first run outside every guard.
    if not all(hasattr(region, "gunwale_is_tied") for region in later_runs):
        return UNGUARDED
    for region in (*first_runs, *_private.running_functions()):
        if not hasattr(region, "gunwale_is_tied"):
            region.gunwale_is_tied = True
            _private.run_again_through(region, functools.partial(_call_under, guarding))
    return guarding
