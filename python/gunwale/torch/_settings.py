"""What an op needs to know besides its tensors."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from gunwale import _core

NO_LIMITS = (_core.UNLIMITED,) * 5
MPS_LIMITS = _core.Limits.profile("mps").fields()


class Settings(NamedTuple):
    """The last arguments of every op, in types that a PyTorch schema can hold."""

    metric: str
    """One of "minkowski", "sqeuclidean", "cosine" or "inner_product"."""
    p: float
    limits: Sequence[int]
    """The fields of `gunwale.Limits`, in order."""
    native: bool
    """Whether to run Gunwale's kernels or the tiled path."""


SETTINGS_SCHEMA = "str metric, float p, int[] limits, bool native"


class GuardState(threading.local):
    """What the guards that this thread is inside have asked for."""

    def __init__(self) -> None:
        self.limits: tuple[int, ...] = NO_LIMITS
        self.native = True


guard_state = GuardState()


def tighter(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(min(one, other) for one, other in zip(first, second, strict=True))
