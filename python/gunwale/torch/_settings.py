"""What an op needs to know besides its tensors."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gunwale import _core

NO_LIMITS = (_core.UNLIMITED,) * 5
MPS_LIMITS = _core.Limits.profile("mps").fields()
# PyTorch's builds for AMD GPUs call their device "cuda" too.
HAS_CUDA_KERNELS = _core.HAS_CUDA and torch.version.hip is None


class Settings(NamedTuple):
    """The last arguments of every distance op, in types that a PyTorch schema can hold."""

    metric: str
    """One of "minkowski", "sqeuclidean", "cosine" or "inner_product"."""
    p: float
    limits: Sequence[int]
    """The fields of `gunwale.Limits`, in order."""
    native: bool
    """Whether to run Gunwale's kernels or the tiled path."""


SETTINGS_SCHEMA = "str metric, float p, int[] limits, bool native"


class LossSettings(NamedTuple):
    """The same for the losses. `dtype` is that of the loss."""

    ignore_index: int
    reduction: str
    label_smoothing: float
    softcap: float | None
    logit_scale: float
    z_loss: float
    check: str
    overwrite: bool
    dtype: torch.dtype
    limits: Sequence[int]
    native: bool


class SoftmaxSettings(NamedTuple):
    axis: int
    log: bool
    limits: Sequence[int]
    native: bool


SCHEMAS: dict[type, str] = {
    LossSettings: "int ignore_index, str reduction, float label_smoothing, float? softcap, "
    "float logit_scale, float z_loss, str check, bool overwrite, ScalarType dtype, int[] limits, "
    "bool native",
    SoftmaxSettings: "int axis, bool log, int[] limits, bool native",
}


class GuardState(threading.local):
    """What the guards that this thread is inside have asked for."""

    def __init__(self) -> None:
        self.limits: tuple[int, ...] = NO_LIMITS
        self.native = True


guard_state = GuardState()


def tighter(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(min(one, other) for one, other in zip(first, second, strict=True))


def limits_and_path(tensor: torch.Tensor) -> tuple[tuple[int, ...], bool]:
    """The limits of a call on `tensor`, and whether it runs Gunwale's kernels."""
    limits = tighter(guard_state.limits, MPS_LIMITS) if tensor.is_mps else guard_state.limits
    has_kernels = tensor.is_cpu or (tensor.is_cuda and HAS_CUDA_KERNELS)
    return limits, has_kernels and guard_state.native
