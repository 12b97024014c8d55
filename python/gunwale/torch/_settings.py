"""What an op needs to know besides its tensors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from gunwale import _core, _scalars
from gunwale._errors import DeviceError, InvalidArgument, Unsupported
from gunwale.torch import _guarding, _private

NO_LIMITS = _guarding.NO_LIMITS
MPS_LIMITS = _core.Limits.profile("mps").fields()


class Settings(NamedTuple):
    """The last arguments of every distance op, in types that a PyTorch schema can hold."""

    metric: str
    """One of "minkowski", "sqeuclidean", "cosine" or "inner_product"."""
    p: float
    limits: Sequence[int]
    """The fields of `gunwale.Limits`, in order."""
    native: bool
    """Whether to run Gunwale's kernels or the tiled path."""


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
    Settings: "str metric, float p, int[] limits, bool native",
    LossSettings: "int ignore_index, str reduction, float label_smoothing, float? softcap, "
    "float logit_scale, float z_loss, str check, bool overwrite, ScalarType dtype, int[] limits, "
    "bool native",
    SoftmaxSettings: "int axis, bool log, int[] limits, bool native",
}


def tighter(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(min(one, other) for one, other in zip(first, second, strict=True))


def limits_and_path(tensor: torch.Tensor) -> tuple[tuple[int, ...], bool]:
    """The limits of a call on `tensor`, and whether it runs Gunwale's kernels."""
    limits, native, _ = _guarding.current()
    has_kernels = tensor.is_cpu or (tensor.is_cuda and _gpu_has_kernels(tensor.device.index))
    return tighter(limits, MPS_LIMITS) if tensor.is_mps else limits, native and has_kernels


@functools.cache
def gpu_has_kernels(index: int) -> bool:
    # PyTorch's builds for AMD GPUs call their device "cuda" too.
    if not _core.HAS_CUDA or torch.version.hip is not None:
        return False
    try:
        _core.device_info(_scalars.device_of(f"cuda:{index}"))
    except (DeviceError, Unsupported):
        return False
    return True


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _gpu_has_kernels(index: int) -> bool:
    return gpu_has_kernels(index)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def memory_limit(op: str, memory: _scalars.Bytes) -> int:
    count = _scalars.byte_count(op, "memory", memory)
    if count < 0:
        raise InvalidArgument(f"{op}: memory cannot be negative, got {count}")
    return count


def require_dense(op: str, name: str, tensor: torch.Tensor) -> None:
    if tensor.is_nested or tensor.layout is not torch.strided:
        raise Unsupported(f"{op}: {name} is sparse or nested; pass a dense tensor")


def varies(value: object) -> bool:
    """Whether `value` is a tensor that would lose a derivative, or a trace, as a Python number."""
    if not isinstance(value, torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return _private.is_jit_tracing() or _private.is_followed(value)


def constant(op: str, name: str, value: float) -> float:
    if type(value) is float:
        return value
    if varies(value):
        raise Unsupported(
            f"{op}: {name} is a constant, and cannot be differentiated, batched or traced; "
            "pass a Python number"
        )
    return _scalars.real(op, name, value)
