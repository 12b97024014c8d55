"""The losses as custom ops `torch.ops.gunwale.*`: schemas, result shapes and autograd formulas."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _private
from gunwale.torch._distances.ops import Gradients
from gunwale.torch._losses import folds, formulas, tiled, tiled_softmax
from gunwale.torch._losses.derivatives import Derivatives
from gunwale.torch._registration import Function, is_traced, register
from gunwale.torch._settings import LossSettings, SoftmaxSettings
from gunwale.torch._tiled.budget import working_dtype
from gunwale.torch._tiled.tasks import Flags, Inputs, needs_task

_PLAIN = "Tensor logits, Tensor target, Tensor? weight"
_LINEAR = "Tensor hidden, Tensor linear_weight, Tensor? bias, Tensor target, Tensor? weight"


def _save_all(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
    extras = () if isinstance(results, Tensor) else results[1:]
    ctx.save_for_backward(*arguments, *extras)


def _fake_loss(like: Tensor, rows: Sequence[int], settings: LossSettings) -> tuple[Tensor, Tensor]:
    return (
        like.new_empty(rows if settings.reduction == "none" else (), dtype=settings.dtype),
        like.new_empty((math.prod(rows), 2), dtype=working_dtype(like.dtype)),
    )


def _fake_plain(logits: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return _fake_loss(logits, formulas.classes_last(logits).shape[:-1], others[-1])


def _like(position: int) -> Function:
    return lambda *arguments: arguments[position].new_empty(arguments[position].shape)


def _cross_entropy_gradients(
    upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: LossSettings
) -> Gradients:
    on_logits = on_target = None
    # This comes first, since the other may overwrite the logits.
    if needs[1]:
        on_target = cross_entropy_target_backward.run(upstream, *tensors, settings)
    if needs[0]:
        on_logits = cross_entropy_backward.run(upstream, *tensors, *extras, settings)
        if settings.overwrite and not is_traced((upstream, *tensors)):
            # Any other use of the logits in a backward pass must now fail.
            torch.autograd.graph.increment_version(tensors[0])
    return on_logits, on_target


def _derivatives(name: str, count: int, by_kernels: Function) -> Derivatives:
    return Derivatives(name, count, by_kernels, getattr(folds, name), getattr(formulas, name))


CROSS_ENTROPY = _derivatives("cross_entropy", 3, _cross_entropy_gradients)
cross_entropy = register(
    f"cross_entropy({_PLAIN}, *) -> (Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.cross_entropy,
    tiled=tiled.cross_entropy,
    fake=_fake_plain,
    save=_save_all,
    backward=CROSS_ENTROPY.backward,
)
cross_entropy_backward = register(
    f"cross_entropy_backward(Tensor upstream, {_PLAIN}, Tensor state, *) -> Tensor",
    LossSettings,
    native=BRIDGE.cross_entropy_backward,
    tiled=tiled.cross_entropy_backward,
    fake=_like(1),
)
cross_entropy_target_backward = register(
    f"cross_entropy_target_backward(Tensor upstream, {_PLAIN}, *) -> Tensor",
    LossSettings,
    native=tiled.cross_entropy_target_backward,
    tiled=tiled.cross_entropy_target_backward,
    fake=_like(2),
)


def _nll_gradients(
    upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: LossSettings
) -> Gradients:
    return [nll_loss_backward.run(upstream, *tensors, settings) if needs[0] else None]


NLL_LOSS = _derivatives("nll_loss", 3, _nll_gradients)
nll_loss = register(
    f"nll_loss({_PLAIN}, *) -> Tensor",
    LossSettings,
    native=BRIDGE.nll_loss,
    tiled=tiled.nll_loss,
    fake=lambda *arguments: _fake_plain(*arguments)[0],
    save=_save_all,
    backward=NLL_LOSS.backward,
)
nll_loss_backward = register(
    f"nll_loss_backward(Tensor upstream, {_PLAIN}, *) -> Tensor",
    LossSettings,
    native=BRIDGE.nll_loss_backward,
    tiled=tiled.nll_loss_backward,
    fake=_like(1),
)


def _softmax_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    function = tiled_softmax.folded_backward if needs_task(upstream) else softmax_backward.run
    return [function(upstream, ctx.saved_tensors[0], ctx.settings)]


softmax = register(
    "softmax(Tensor x, *) -> Tensor",
    SoftmaxSettings,
    native=BRIDGE.softmax,
    tiled=tiled_softmax.softmax,
    fake=_like(0),
    save=lambda ctx, arguments, result: ctx.save_for_backward(result),
    backward=_softmax_gradients,
)
softmax_backward = register(
    "softmax_backward(Tensor upstream, Tensor output, *) -> Tensor",
    SoftmaxSettings,
    native=BRIDGE.softmax_backward,
    tiled=tiled_softmax.softmax_backward,
    fake=_like(1),
)


def _linear_gradients(
    upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: LossSettings
) -> Gradients:
    """`extras` has the state, or the three gradients for an upstream of 1."""
    of_layer = list(needs[:3])
    found: Sequence[Any] = (None, None, None)
    if len(extras) == 3:
        found = [
            _scaled(gradient, upstream, given.dtype) if needed else None
            for gradient, given, needed in zip(extras, tensors, of_layer, strict=False)
        ]
    elif any(of_layer):
        found = linear_cross_entropy_backward.run(upstream, *tensors, *extras, of_layer, settings)
    on_target = None
    if needs[3]:
        on_target = linear_cross_entropy_target_backward.run(upstream, *tensors, settings)
    return *[one if needed else None for one, needed in zip(found, needs, strict=False)], on_target


def _scaled(gradient: Tensor, upstream: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds after scaling, with no second array in the gradient's type unless it is kept.

    An upstream of 0 gives 0, even for a gradient of NaN.
    """
    upstream = upstream.to(gradient.dtype)
    if is_traced((gradient, upstream)):
        return torch.where(upstream == 0, 0, gradient * upstream).to(dtype)
    if gradient.dtype != dtype and gradient.is_cuda:
        scaled: Tensor = BRIDGE.scale_gradient(gradient, upstream, dtype)
    elif _private.keeps_graph():
        scaled = (gradient * upstream).to(dtype)
    else:
        scaled = gradient.detach().mul_(upstream).to(dtype)
    if gradient.is_cpu:
        return scaled if upstream else scaled.zero_()
    return scaled.masked_fill_(upstream == 0, 0)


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


LINEAR = _derivatives("linear_cross_entropy", 5, _linear_gradients)
linear_cross_entropy = register(
    f"linear_cross_entropy({_LINEAR}, *) -> (Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.linear_cross_entropy,
    tiled=tiled.linear_cross_entropy,
    fake=lambda hidden, *others: _fake_loss(hidden, hidden.shape[:-1], others[-1]),
    save=_save_all,
    backward=LINEAR.backward,
)
linear_cross_entropy_with_gradients = register(
    f"linear_cross_entropy_with_gradients({_LINEAR}, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.linear_cross_entropy_with_gradients,
    tiled=BRIDGE.linear_cross_entropy_with_gradients,
    fake=_fake_with_gradients,
    save=lambda ctx, arguments, results: _save_all(ctx, arguments[:5], results),
    backward=LINEAR.backward,
)
linear_cross_entropy_backward = register(
    f"linear_cross_entropy_backward(Tensor upstream, {_LINEAR}, Tensor state, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor)",
    LossSettings,
    native=BRIDGE.linear_cross_entropy_backward,
    tiled=tiled.linear_cross_entropy_backward,
    fake=lambda upstream, *others: _fake_gradients(others, others[-2]),
)
linear_cross_entropy_target_backward = register(
    f"linear_cross_entropy_target_backward(Tensor upstream, {_LINEAR}, *) -> Tensor",
    LossSettings,
    native=tiled.linear_cross_entropy_target_backward,
    tiled=tiled.linear_cross_entropy_target_backward,
    fake=_like(4),
)
