"""What an op needs to know besides its tensors."""

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor

from gunwale import _core, _scalars
from gunwale._errors import DeviceError, InvalidArgument, Unsupported
from gunwale._torch_arrays import BRIDGE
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
    native: bool | str
    """Whether to run Gunwale's kernels or the tiled path, or the Vulkan device for the kernels."""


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
    native: bool | str


class SoftmaxSettings(NamedTuple):
    axis: int
    log: bool
    limits: Sequence[int]
    native: bool | str


class HeadSettings(NamedTuple):
    """The same for the output layers, each of which reads its own fields."""

    ignore_index: int = -100
    check: str = "now"
    temperature: float = 1.0
    softcap: float | None = None
    logit_scale: float = 1.0
    beta: float = 0.0
    reduction: str = "mean"
    symmetric: bool = True
    limits: Sequence[int] = NO_LIMITS
    native: bool | str = True


AnySettings: TypeAlias = Settings | LossSettings | SoftmaxSettings | HeadSettings

SCHEMAS: dict[type, str] = {
    Settings: "str metric, float p, int[] limits, bool native",
    LossSettings: "int ignore_index, str reduction, float label_smoothing, float? softcap, "
    "float logit_scale, float z_loss, str check, bool overwrite, ScalarType dtype, int[] limits, "
    "bool native",
    SoftmaxSettings: "int axis, bool log, int[] limits, bool native",
    HeadSettings: "int ignore_index, str check, float temperature, float? softcap, "
    "float logit_scale, float beta, str reduction, bool symmetric, int[] limits, bool native",
}


def tighter(first: Sequence[int], second: Sequence[int]) -> tuple[int, ...]:
    return tuple(min(one, other) for one, other in zip(first, second, strict=True))


def route(
    op: str, first: Tensor, second: Tensor, name: str = "the other input"
) -> tuple[tuple[int, ...], bool | str, bool]:
    """Checks two tensors. Gives their call's `limits` and `native`, and whether it is plain.

    A call is plain if nothing watches it and its tensors are ordinary ones on the CPU or on CUDA.
    The bridge tells that sooner than the attributes do, each of which passes through a guard.
    """
    limits, native, _ = _guarding.current()
    if isinstance(first, Tensor) and isinstance(second, Tensor) and not _private.is_watched():
        index = BRIDGE.plain_device(first, second)
        if index is not None:
            return limits, native if index < 0 else bool(native) and gpu_has_kernels(index), True
    require_tensor(op, "the input", first)
    require_tensor(op, name, second, first)
    has_kernels = first.is_cpu or (first.is_cuda and _gpu_has_kernels(first.device.index))
    travels = type(native) is str and (first.is_cpu or first.is_mps) and not _private.is_watched()
    native = native if travels else bool(native) and has_kernels
    return tighter(limits, MPS_LIMITS) if first.is_mps else limits, native, False


def at_home(native: bool | str, tensor: Tensor) -> bool:
    """`native` for a call that does not travel to Vulkan."""
    return native if isinstance(native, bool) else tensor.is_cpu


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


def within(op: str, memory: _scalars.Bytes | None, limits: Sequence[int]) -> Sequence[int]:
    """`limits`, under a call's own budget too."""
    return limits if memory is None else (min(limits[0], memory_limit(op, memory)), *limits[1:])


def require_tensor(op: str, name: str, tensor: object, beside: Tensor | None = None) -> None:
    if not isinstance(tensor, Tensor):
        raise InvalidArgument(
            f"{op}: {name} must be a torch.Tensor, got {type(tensor).__name__}; "
            f"gunwale.{op} takes other arrays"
        )
    if tensor.is_nested or tensor.layout is not torch.strided:
        raise Unsupported(f"{op}: {name} is sparse or nested; pass a dense tensor")
    if beside is not None and tensor.device != beside.device:
        raise InvalidArgument(
            f"{op}: {name} is on {tensor.device}, and the input on {beside.device}"
        )


def under_autocast(tensor: Tensor) -> bool:
    if tensor.is_cuda:
        return torch.is_autocast_enabled("cuda")
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def lowered(tensor: Tensor) -> Tensor:
    """Under autocast, a factor of a matrix product as autocast would cast it."""
    if tensor.dtype == torch.float64 or not under_autocast(tensor):
        return tensor
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))


def varies(value: object) -> bool:
    """Whether `value` is a tensor that would lose a derivative, or a trace, as a Python number."""
    if not isinstance(value, Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return _private.is_jit_tracing() or _private.is_followed(value)


def constant(op: str, name: str, value: float | Tensor) -> float:
    if type(value) is float:
        return value
    if type(value) is int and abs(value) < 2**53:
        return float(value)
    if varies(value):
        raise Unsupported(
            f"{op}: {name} is a constant, and cannot be differentiated, batched or traced; "
            "pass a Python number"
        )
    return _scalars.real(op, name, value)
