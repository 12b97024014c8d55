"""The losses as custom ops `torch.ops.gunwale.*`: schemas, result shapes and autograd formulas."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _loss_formulas, _targets, _tiled_losses, _tiled_softmax
from gunwale.torch._budget import working_dtype
from gunwale.torch._loss_registration import register
from gunwale.torch._ops import Gradients
from gunwale.torch._registration import LIBRARY, Kernel, is_traced
from gunwale.torch._settings import LossSettings, SoftmaxSettings

_PLAIN = "Tensor logits, Tensor target, Tensor? weight"
_LINEAR = "Tensor hidden, Tensor linear_weight, Tensor? bias, Tensor target, Tensor? weight"


def _save_all(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
    extras = () if isinstance(results, Tensor) else results[1:]
    ctx.save_for_backward(*arguments, *extras)


def _needs_formula(upstream: Tensor) -> bool:
    """Whether this backward pass makes a graph, or runs on a batch of upstream gradients."""
    return (
        torch.is_grad_enabled()
        or torch._C._are_functorch_transforms_active()
        or torch._C._functorch.is_legacy_batchedtensor(upstream)
    )


def _differentiable_gradients(
    formula: Kernel, ctx: Any, upstream: Tensor, inputs: Sequence[Any]
) -> Gradients:
    needs = ctx.needs_input_grad[: len(inputs)]
    with torch.enable_grad():
        # Through aliases, no input counts as a function of another.
        aliases = [x.view_as(x) if needed else x for x, needed in zip(inputs, needs, strict=True)]
        loss = formula(*aliases, ctx.settings)
    wanted = [x for x, needed in zip(aliases, needs, strict=True) if needed]
    found = iter(torch.autograd.grad(loss, wanted, upstream, create_graph=torch.is_grad_enabled()))
    return [next(found) if needed else None for needed in needs]


def _fake_loss(like: Tensor, rows: Sequence[int], settings: LossSettings) -> tuple[Tensor, Tensor]:
    return (
        like.new_empty(rows if settings.reduction == "none" else (), dtype=settings.dtype),
        like.new_empty((math.prod(rows), 2), dtype=working_dtype(like.dtype)),
    )


def _fake_plain(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _fake_loss(logits, _loss_formulas.classes_last(logits).shape[:-1], others[-1])


def _like(position: int) -> Kernel:
    return lambda *arguments: arguments[position].new_empty(arguments[position].shape)


def cross_entropy_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    *inputs, state = ctx.saved_tensors
    if _needs_formula(upstream):
        return _differentiable_gradients(_loss_formulas.cross_entropy, ctx, upstream, inputs)
    on_logits = on_target = None
    # This comes first, since the other may overwrite the logits.
    if ctx.needs_input_grad[1]:
        on_target = cross_entropy_target_backward(upstream, *inputs, ctx.settings)
    if ctx.needs_input_grad[0]:
        on_logits = cross_entropy_backward(upstream, *inputs, state, ctx.settings)
        if ctx.settings.overwrite and not is_traced((upstream, *inputs)):
            # Any other use of the logits in a backward pass must now fail.
            torch.autograd.graph.increment_version(inputs[0])
    return on_logits, on_target


cross_entropy = register(
    f"cross_entropy({_PLAIN}, *) -> (Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.cross_entropy,
    tiled=_tiled_losses.cross_entropy,
    fake=_fake_plain,
    save=_save_all,
    backward=cross_entropy_gradients,
)
cross_entropy_backward = register(
    f"cross_entropy_backward(Tensor upstream, {_PLAIN}, Tensor state, *) -> Tensor",
    LossSettings,
    native=BRIDGE.cross_entropy_backward,
    tiled=_tiled_losses.cross_entropy_backward,
    fake=_like(1),
)
cross_entropy_target_backward = register(
    f"cross_entropy_target_backward(Tensor upstream, {_PLAIN}, *) -> Tensor",
    LossSettings,
    native=_tiled_losses.cross_entropy_target_backward,
    tiled=_tiled_losses.cross_entropy_target_backward,
    fake=_like(2),
)


def _nll_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    if _needs_formula(upstream):
        return _differentiable_gradients(_loss_formulas.nll_loss, ctx, upstream, ctx.saved_tensors)
    return [nll_loss_backward(upstream, *ctx.saved_tensors, ctx.settings)]


nll_loss = register(
    f"nll_loss({_PLAIN}, *) -> Tensor",
    LossSettings,
    native=BRIDGE.nll_loss,
    tiled=_tiled_losses.nll_loss,
    fake=lambda *arguments: _fake_plain(*arguments)[0],
    save=_save_all,
    backward=_nll_gradients,
)
nll_loss_backward = register(
    f"nll_loss_backward(Tensor upstream, {_PLAIN}, *) -> Tensor",
    LossSettings,
    native=BRIDGE.nll_loss_backward,
    tiled=_tiled_losses.nll_loss_backward,
    fake=_like(1),
)


def _softmax_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    function = _tiled_softmax.whole_backward if _needs_formula(upstream) else softmax_backward
    return [function(upstream, ctx.saved_tensors[0], ctx.settings)]


softmax = register(
    "softmax(Tensor x, *) -> Tensor",
    SoftmaxSettings,
    native=BRIDGE.softmax,
    tiled=_tiled_softmax.softmax,
    fake=_like(0),
    save=lambda ctx, arguments, result: ctx.save_for_backward(result),
    backward=_softmax_gradients,
)
softmax_backward = register(
    "softmax_backward(Tensor upstream, Tensor output, *) -> Tensor",
    SoftmaxSettings,
    native=BRIDGE.softmax_backward,
    tiled=_tiled_softmax.softmax_backward,
    fake=_like(1),
)


def _linear_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    """Saved after the five inputs is the state, or the three gradients for an upstream of 1."""
    saved, needs = ctx.saved_tensors, ctx.needs_input_grad[:3]
    inputs, extras = saved[:5], saved[5:]
    if _needs_formula(upstream):
        return _differentiable_gradients(_loss_formulas.linear_cross_entropy, ctx, upstream, inputs)
    found: Sequence[Any] = (None, None, None)
    if len(extras) == 3:
        found = [
            _scaled(gradient, upstream, given.dtype) if needed else None
            for gradient, given, needed in zip(extras, inputs, needs, strict=False)
        ]
    elif any(needs):
        found = linear_cross_entropy_backward(upstream, *saved, list(needs), ctx.settings)
    on_target = None
    if ctx.needs_input_grad[3]:
        on_target = linear_cross_entropy_target_backward(upstream, *inputs, ctx.settings)
    return *[one if needed else None for one, needed in zip(found, needs, strict=True)], on_target


def _scaled(gradient: Tensor, upstream: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds after scaling, with no second array in the gradient's type unless it is kept."""
    upstream = upstream.to(gradient.dtype)
    if is_traced((gradient, upstream)):
        return (gradient * upstream).to(dtype)
    if gradient.dtype != dtype and gradient.is_cuda:
        return BRIDGE.scale_gradient(gradient, upstream, dtype)
    if torch._C._autograd._get_current_graph_task_keep_graph():
        return (gradient * upstream).to(dtype)
    return gradient.detach().mul_(upstream).to(dtype)


def _fake_gradients(
    inputs: Sequence[Any], needs: Sequence[bool], dtype: torch.dtype | None = None
) -> tuple[Tensor, ...]:
    return tuple(
        given.new_empty(given.shape, dtype=dtype or given.dtype)
        if needed
        else inputs[0].new_empty(0, dtype=torch.uint8)
        for given, needed in zip(inputs, needs, strict=False)
    )


def _fake_with_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    hidden, *_, needs, settings = arguments
    loss = hidden.new_empty((), dtype=settings.dtype)
    return loss, *_fake_gradients(arguments, needs, working_dtype(hidden.dtype))


linear_cross_entropy = register(
    f"linear_cross_entropy({_LINEAR}, *) -> (Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.linear_cross_entropy,
    tiled=_tiled_losses.linear_cross_entropy,
    fake=lambda hidden, *others: _fake_loss(hidden, hidden.shape[:-1], others[-1]),
    save=_save_all,
    backward=_linear_gradients,
)
linear_cross_entropy_with_gradients = register(
    f"linear_cross_entropy_with_gradients({_LINEAR}, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.linear_cross_entropy_with_gradients,
    tiled=BRIDGE.linear_cross_entropy_with_gradients,
    fake=_fake_with_gradients,
    save=lambda ctx, arguments, results: _save_all(ctx, arguments[:5], results),
    backward=_linear_gradients,
)
linear_cross_entropy_backward = register(
    f"linear_cross_entropy_backward(Tensor upstream, {_LINEAR}, Tensor state, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.linear_cross_entropy_backward,
    tiled=_tiled_losses.linear_cross_entropy_backward,
    fake=lambda upstream, *others: _fake_gradients(others, others[-2]),
)
linear_cross_entropy_target_backward = register(
    f"linear_cross_entropy_target_backward(Tensor upstream, {_LINEAR}, *) -> Tensor",
    LossSettings,
    native=_tiled_losses.linear_cross_entropy_target_backward,
    tiled=_tiled_losses.linear_cross_entropy_target_backward,
    fake=_like(4),
)


def _checked(target: Tensor, op: str, classes: int, ignore_index: int, check: str) -> Tensor:
    _targets.check(op, target, classes, ignore_index, check)
    return target.clone()


# The formulas' check of their targets. As an op, it can read values under vmap and the compiler.
LIBRARY.define(  # type: ignore[no-untyped-call]
    "checked_targets(Tensor target, str op, SymInt classes, int ignore_index, str check) -> Tensor"
)
LIBRARY.impl("checked_targets", _checked, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
checked_targets: Kernel = torch.ops.gunwale.checked_targets.default
torch.library.register_fake(
    "gunwale::checked_targets", lambda target, *_: torch.empty_like(target), lib=LIBRARY
)
torch.library.register_vmap(
    "gunwale::checked_targets",
    lambda info, axes, *arguments: (checked_targets(*arguments), axes[0]),
    lib=LIBRARY,
)
