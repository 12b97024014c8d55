"""The usual eager calls, by the shortest way to the kernels.

A GPU finishes a call of millions of values sooner than the interpreter gets through the general
checks and layers, above all on autograd's thread, whose caches are cold. So these functions leave
the checks to the library. They give None for any other call, and for a wrong one, which the general
way then reports.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _has_storage,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad

from gunwale._errors import InvalidArgument, Unsupported
from gunwale._torch_arrays import BRIDGE, Helper
from gunwale.torch import _loss_checks, _loss_ops, _ops
from gunwale.torch._registration import short_function
from gunwale.torch._settings import HAS_CUDA_KERNELS, LossSettings, Settings, guard_state

Rule = tuple[int, str, float, float | None, float, float, str]
"""The fields of `LossSettings` up to `check`."""

_RULE_TYPES = [(int, str, float, cap, float, float, str) for cap in (type(None), float)]
_TENSOR_TYPES = Helper.tensor_types


def _is_eager(*tensors: Tensor | None) -> bool:
    """Whether nothing traces or transforms a call, and its tensors have plain memory."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _TENSOR_TYPES
            or not _has_storage(tensor)
            or torch._is_functional_tensor(tensor)
        ):
            return False
    return not (
        _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _len_torch_dispatch_stack()
        or _is_tracing()
        or torch.is_inference_mode_enabled()
    )


def _is_native(first: Tensor, second: Tensor) -> bool:
    if first is None or second is None or not _is_eager(first, second) or not guard_state.native:
        return False
    if first.is_cuda:
        return HAS_CUDA_KERNELS and second.is_cuda and first.get_device() == second.get_device()
    return first.is_cpu and second.is_cpu


def _with_saved(ctx: Any, saved: tuple[Tensor | None, ...]) -> SimpleNamespace:
    """`ctx` for the general way. Under checkpointing, its tensors can be read only once."""
    return SimpleNamespace(
        saved_tensors=saved, settings=ctx.settings, needs_input_grad=ctx.needs_input_grad
    )


def _loss_forward(ctx: Any, logits: Tensor, target: Tensor, settings: LossSettings) -> Tensor:
    loss, state = BRIDGE.cross_entropy(logits, target, None, settings)
    ctx.save_for_backward(logits, target, None, state)
    ctx.settings = settings
    return loss


def _loss_backward(ctx: Any, upstream: Tensor) -> _ops.Gradients:
    saved = ctx.saved_tensors
    if torch.is_grad_enabled() or not _is_eager(upstream, *saved):
        return _loss_ops.cross_entropy_gradients(_with_saved(ctx, saved), upstream)[0], None, None
    return BRIDGE.cross_entropy_backward(upstream, *saved, ctx.settings), None, None


def _cdist_forward(ctx: Any, x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    distances: Tensor = BRIDGE.cdist(x, y, settings)
    ctx.save_for_backward(x, y, distances)
    ctx.settings = settings
    return distances


def _cdist_backward(ctx: Any, upstream: Tensor) -> _ops.Gradients:
    saved = ctx.saved_tensors
    if torch.is_grad_enabled() or not _is_eager(upstream, *saved):
        return *_ops.cdist_gradients(_with_saved(ctx, saved), upstream), None
    needs_x, needs_y, _ = ctx.needs_input_grad
    on_x, on_y = BRIDGE.cdist_backward(upstream, *saved, needs_x, needs_y, ctx.settings)
    return on_x if needs_x else None, on_y if needs_y else None, None


_loss = short_function("cross_entropy", _loss_forward, _loss_backward)
_cdist = short_function("cdist", _cdist_forward, _cdist_backward)


def cross_entropy(logits: Tensor, target: Tensor, rule: Rule) -> Tensor | None:
    """For rows of logits and their classes, with no class weights."""
    if not _is_native(logits, target) or tuple(map(type, rule)) not in _RULE_TYPES:
        return None
    if abs(rule[0]) >> 63 or not (rule[1].isascii() and rule[-1].isascii()):
        return None
    if target.dtype is not torch.int64 or logits.dim() < 2 or not logits.numel():
        return None
    dtype = _loss_checks.loss_dtype(logits, target)
    try:
        loss: Tensor = _loss(
            logits, target, LossSettings(*rule, False, dtype, guard_state.limits, True)
        )
    except (InvalidArgument, Unsupported):
        return None
    return loss


def cdist(x: Tensor, y: Tensor, p: float) -> Tensor | None:
    """For a Minkowski distance between rows that need no conversion."""
    if not _is_native(x, y) or type(p) not in (float, int):
        return None
    if x.dtype is not y.dtype or x.dtype not in (torch.float32, torch.float64):
        return None
    try:
        distances: Tensor = _cdist(x, y, Settings("minkowski", float(p), guard_state.limits, True))
    except (InvalidArgument, Unsupported, OverflowError):
        return None
    return distances
