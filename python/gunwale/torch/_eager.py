"""The usual eager calls, by the shortest way to the kernels.

A GPU finishes a call of millions of values sooner than the interpreter gets through the general
checks and layers, above all on autograd's thread, whose caches are cold. So these functions leave
the checks to the library. They give None for any other call, and for a wrong one, which the general
way then reports.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, is_grad_enabled

from gunwale._errors import InvalidArgument, Unsupported
from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _guarding
from gunwale.torch._distances import ops as _ops
from gunwale.torch._losses import checks as _loss_checks
from gunwale.torch._losses import ops as _loss_ops
from gunwale.torch._private import is_eager, short_function
from gunwale.torch._settings import LossSettings, Settings, gpu_has_kernels

Rule = tuple[int, str, float, float | None, float, float, str]
"""The fields of `LossSettings` up to `check`."""

# The library also refuses a tensor with no memory of its own, and a setting of another type.
_REFUSALS = (InvalidArgument, Unsupported)


def _native_limits(first: Tensor, second: Tensor) -> tuple[int, ...] | None:
    """None unless the call goes straight to the kernels."""
    if not is_eager(first, second):
        return None
    limits, native, _ = _guarding.current()
    if first.is_cuda:
        return limits if native and second.is_cuda and gpu_has_kernels(first.get_device()) else None
    return limits if native and first.is_cpu and second.is_cpu else None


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
    if not is_grad_enabled() and is_eager(upstream, saved[0]):
        try:
            return BRIDGE.cross_entropy_backward(upstream, *saved, ctx.settings), None, None
        except _REFUSALS:
            pass
    return _loss_ops.CROSS_ENTROPY.backward(_with_saved(ctx, saved), upstream)[0], None, None


def _cdist_forward(ctx: Any, x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    distances: Tensor = BRIDGE.cdist(x, y, settings)
    ctx.save_for_backward(x, y, distances)
    ctx.settings = settings
    return distances


def _cdist_backward(ctx: Any, upstream: Tensor) -> _ops.Gradients:
    saved = ctx.saved_tensors
    if not is_grad_enabled() and is_eager(upstream, saved[0]):
        needs_x, needs_y, _ = ctx.needs_input_grad
        try:
            on_x, on_y = BRIDGE.cdist_backward(upstream, *saved, needs_x, needs_y, ctx.settings)
            return on_x if needs_x else None, on_y if needs_y else None, None
        except _REFUSALS:
            pass
    return *_ops.cdist_gradients(_with_saved(ctx, saved), upstream), None


_loss = short_function("cross_entropy", _loss_forward, _loss_backward)
_cdist = short_function("cdist", _cdist_forward, _cdist_backward)


def cross_entropy(logits: Tensor, target: Tensor, rule: Rule) -> Tensor | None:
    """For rows of logits and their classes, with no class weights."""
    if (limits := _native_limits(logits, target)) is None:
        return None
    if target.dtype is not torch.int64 or logits.dim() < 2 or not logits.numel():
        return None
    dtype = _loss_checks.loss_dtype(logits, target)
    try:
        loss: Tensor = _loss(logits, target, LossSettings(*rule, False, dtype, limits, True))
    except _REFUSALS:
        return None
    return loss


def cdist(x: Tensor, y: Tensor, p: float) -> Tensor | None:
    """For a Minkowski distance between rows that need no conversion."""
    if (limits := _native_limits(x, y)) is None or type(p) not in (float, int):
        return None
    if x.dtype is not y.dtype or x.dtype not in (torch.float32, torch.float64):
        return None
    try:
        distances: Tensor = _cdist(x, y, Settings("minkowski", float(p), limits, True))
    except (*_REFUSALS, OverflowError):
        return None
    return distances
