"""Checks the losses' arguments for the tiled path, the formulas and every kernel but `_eager`'s."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale import _scalars
from gunwale._errors import InvalidArgument, Unsupported
from gunwale.torch import _private
from gunwale.torch._settings import LossSettings, constant, limits_and_path, require_dense, varies

_FLOATING = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_INDICES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def floating(op: str, name: str, tensor: Tensor, beside: Tensor | None = None) -> None:
    _tensor(op, name, tensor, beside)
    if tensor.dtype not in _FLOATING:
        raise Unsupported(
            f"{op}: unsupported dtype {tensor.dtype} of {name}; "
            "supported: float16, bfloat16, float32, float64"
        )


def _tensor(op: str, name: str, tensor: object, beside: Tensor | None) -> None:
    if not isinstance(tensor, Tensor):
        raise InvalidArgument(
            f"{op}: {name} must be a torch.Tensor, got {type(tensor).__name__}; "
            f"gunwale.{op} takes other arrays"
        )
    require_dense(op, name, tensor)
    if beside is not None and tensor.device != beside.device:
        raise InvalidArgument(
            f"{op}: {name} is on {tensor.device}, and the input on {beside.device}"
        )


def targets(
    op: str,
    like: Tensor,
    shape: Sequence[int],
    axis: int,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
) -> None:
    """Checks `target` and `weight` against logits of `shape`, which has the classes on `axis`."""
    if len(shape) == 0 or shape[axis] == 0:
        raise InvalidArgument(f"{op}: there must be at least one class, got shape {tuple(shape)}")
    _tensor(op, "the target", target, like)
    if target.dtype in _INDICES:
        kind, needed = "class indices", (*shape[:axis], *shape[axis + 1 :])
    elif target.dtype in _FLOATING and op != "nll_loss":
        kind, needed = "probabilities", tuple(shape)
        if ignore_index >= 0:
            raise InvalidArgument(f"{op}: ignore_index is for class indices, not probabilities")
    else:
        raise InvalidArgument(f"{op}: the target cannot be {target.dtype}")
    if target.shape != needed:
        raise InvalidArgument(
            f"{op}: a target of {kind} for the shape {tuple(shape)} must have the shape {needed}, "
            f"got {tuple(target.shape)}"
        )
    if weight is not None:
        floating(op, "the class weights", weight, like)
        if weight.shape != (shape[axis],):
            raise InvalidArgument(
                f"{op}: the class weights must have the shape ({shape[axis]},), "
                f"got {tuple(weight.shape)}"
            )


def settings(
    op: str,
    like: Tensor,
    dtype: torch.dtype,
    ignore_index: int,
    reduction: str,
    check: str,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    z_loss: float = 0.0,
    overwrite: bool = False,
) -> LossSettings:
    if reduction not in ("mean", "sum", "none"):
        raise InvalidArgument(f"{op}: reduction must be none, sum or mean, got {reduction!r}")
    if check not in ("now", "deferred"):
        raise InvalidArgument(f"{op}: check must be now or deferred, got {check!r}")
    if dtype not in _FLOATING:
        raise InvalidArgument(f"{op}: dtype must be a floating torch.dtype, got {dtype!r}")
    label_smoothing = constant(op, "label_smoothing", label_smoothing)
    if not 0 <= label_smoothing <= 1:
        raise InvalidArgument(f"{op}: label_smoothing must be from 0 to 1, got {label_smoothing}")
    z_loss = constant(op, "z_loss", z_loss)
    if not 0 <= z_loss < math.inf:
        raise InvalidArgument(f"{op}: z_loss must be finite and not negative, got {z_loss}")
    if type(ignore_index) is not int or not -(2**63) <= ignore_index < 2**63:
        ignore_index = _scalars.integer(op, "ignore_index", ignore_index)
    softcap = None if softcap is None else positive(op, "softcap", softcap)
    logit_scale = positive(op, "logit_scale", logit_scale)
    formula = (ignore_index, reduction, label_smoothing, softcap, logit_scale, z_loss)
    fields = (*formula, check, overwrite, dtype, *limits_and_path(like))
    return LossSettings(*fields)


def positive(op: str, name: str, value: float) -> float:
    value = constant(op, name, value)
    if not 0 < value < math.inf:
        raise InvalidArgument(f"{op}: {name} must be positive and finite, got {value}")
    return value


def under_autocast(tensor: Tensor) -> bool:
    if tensor.is_cuda:
        return torch.is_autocast_enabled("cuda")
    return not tensor.is_meta and torch.is_autocast_enabled(tensor.device.type)


def loss_dtype(like: Tensor, target: Tensor) -> torch.dtype:
    """Autocast runs PyTorch's own losses in float32 too."""
    dtype = like.dtype
    if isinstance(target, Tensor) and target.dtype in _FLOATING:
        dtype = torch.promote_types(dtype, target.dtype)
    return torch.float32 if dtype.itemsize == 2 and under_autocast(like) else dtype


def reduction_of(op: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two old flags stand for a reduction, and `reduction` must not name another."""
    implied: str = _private.legacy_reduction(size_average, reduce)
    if reduction not in ("mean", implied):
        raise InvalidArgument(
            f"{op}: size_average and reduce ask for the reduction {implied!r}, not {reduction!r}; "
            "give only reduction"
        )
    return implied


def scales(op: str, logit_scale: float | Tensor) -> tuple[Any, Tensor | None]:
    """The `logit_scale` for the settings, and the tensor that stands in its place if it varies."""
    if type(logit_scale) is float or not isinstance(logit_scale, Tensor) or not varies(logit_scale):
        return logit_scale, None
    if logit_scale.numel() != 1 or logit_scale.is_complex():
        raise InvalidArgument(
            f"{op}: logit_scale must be one real number, "
            f"got {tuple(logit_scale.shape)} of {logit_scale.dtype}"
        )
    return 1.0, logit_scale
