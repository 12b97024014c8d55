"""The losses as ops: their schemas, the shapes of their results, and their first derivatives."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _private
from gunwale.torch._losses import checks, folds, tiled, tiled_softmax, whole
from gunwale.torch._losses.call import classes_last
from gunwale.torch._losses.derivatives import LossOp
from gunwale.torch._registration import Function, Gradients, fake_gradients, is_traced, register
from gunwale.torch._settings import LossSettings, SoftmaxSettings
from gunwale.torch._tiled.budget import working_dtype
from gunwale.torch._tiled.tasks import Flags, Inputs, needs_task

_PLAIN = "Tensor logits, Tensor target, Tensor? weight"
_LINEAR = "Tensor hidden, Tensor linear_weight, Tensor? bias, Tensor target, Tensor? weight"


def _fake_loss(first: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    """The loss and its state, from logits or from their layer."""
    settings, is_layer = others[-1], len(others) > 3
    rows = (first if is_layer else classes_last(first)).shape[:-1]
    return (
        first.new_empty(rows if settings.reduction == "none" else (), dtype=settings.dtype),
        first.new_empty((math.prod(rows), 2), dtype=working_dtype(first.dtype)),
    )


def _gradient_op(
    name: str, tensors: str, kernel: Function, by: int, kind: Any = LossSettings
) -> Any:
    """Runs an op that gives the gradient by the tensor at the position `by`."""

    def fake(upstream: Tensor, *arguments: Any) -> Any:
        return arguments[by].new_empty(arguments[by].shape)

    return register(f"{name}(Tensor upstream, {tensors}, *) -> Tensor", kind, kernel, fake).run


_by_logits = _gradient_op(
    "cross_entropy_backward", f"{_PLAIN}, Tensor state", tiled.cross_entropy_backward, 0
)
_by_target = _gradient_op(
    "cross_entropy_target_backward", _PLAIN, partial(tiled.target_backward, "cross_entropy"), 1
)


def _cross_entropy_gradients(
    upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: LossSettings
) -> Gradients:
    # This comes first, since the other may overwrite the logits.
    on_target = _by_target(upstream, *tensors, settings) if needs[1] else None
    on_logits = _by_logits(upstream, *tensors, *extras, settings) if needs[0] else None
    if settings.overwrite and needs[0] and not is_traced(upstream, *tensors):
        # Any other use of the logits in a backward pass must now fail.
        torch.autograd.graph.increment_version(tensors[0])
    return on_logits, on_target


CROSS_ENTROPY = LossOp(
    f"cross_entropy({_PLAIN}, *) -> (Tensor, Tensor)",
    partial(tiled.forward, "cross_entropy"),
    _fake_loss,
    _cross_entropy_gradients,
    folds.cross_entropy,
    whole.cross_entropy,
)

_by_logp = _gradient_op("nll_loss_backward", _PLAIN, tiled.nll_loss_backward, 0)


def _nll_gradients(
    upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: LossSettings
) -> Gradients:
    return [_by_logp(upstream, *tensors, settings) if needs[0] else None]


NLL_LOSS = LossOp(
    f"nll_loss({_PLAIN}, *) -> Tensor",
    tiled.nll_loss,
    lambda *arguments: _fake_loss(*arguments)[0],
    _nll_gradients,
    folds.nll_loss,
    whole.nll_loss,
)

_by_lines = _gradient_op(
    "softmax_backward", "Tensor output", tiled_softmax.softmax_backward, 0, SoftmaxSettings
)


def _softmax_gradients(ctx: Any, upstream: Tensor) -> Gradients:
    function = tiled_softmax.folded_backward if needs_task(upstream) else _by_lines
    return [function(upstream, ctx.saved_tensors[0], ctx.settings)]


SOFTMAX = register(
    "softmax(Tensor x, *) -> Tensor",
    SoftmaxSettings,
    checks.before("softmax", 1, tiled_softmax.softmax),
    checks.before("softmax", 1, lambda x, settings: x.new_empty(x.shape)),
    _softmax_gradients,
)

_by_layer = register(
    f"linear_cross_entropy_backward(Tensor upstream, {_LINEAR}, Tensor state, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor)",
    LossSettings,
    tiled.linear_cross_entropy_backward,
    lambda upstream, *others: fake_gradients(others, others[-2]),
).run
_by_layer_target = _gradient_op(
    "linear_cross_entropy_target_backward",
    _LINEAR,
    partial(tiled.target_backward, "linear_cross_entropy"),
    3,
)


def _linear_gradients(
    upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: LossSettings
) -> Gradients:
    """`extras` has the state, or the three gradients for an upstream of 1."""
    of_layer = list(needs[:3])
    found: Gradients = (None, None, None)
    if len(extras) == 3:
        found = scaled_gradients(extras, upstream, tensors, of_layer)
    elif any(of_layer):
        found = _by_layer(upstream, *tensors, *extras, of_layer, settings)
    on_target = _by_layer_target(upstream, *tensors, settings) if needs[3] else None
    return *[one if needed else None for one, needed in zip(found, needs, strict=False)], on_target


def scaled_gradients(gradients: Inputs, upstream: Tensor, layer: Inputs, needs: Flags) -> Gradients:
    """A layer's gradients, from those for an upstream of 1."""
    return [
        _scaled(gradient, upstream, given.dtype) if needed else None
        for gradient, given, needed in zip(gradients, layer, needs, strict=False)
    ]


def _scaled(gradient: Tensor, upstream: Tensor, dtype: torch.dtype) -> Tensor:
    """Rounds after scaling, with no second array in the gradient's type unless it is kept.

    An upstream of 0 gives 0, even for a gradient of NaN.
    """
    upstream = upstream.to(gradient.dtype)
    if is_traced(gradient, upstream):
        return torch.where(upstream == 0, 0, gradient * upstream).to(dtype)
    if gradient.dtype != dtype and gradient.is_cuda:
        return BRIDGE.scale_gradient(gradient, upstream, dtype)
    if _private.keeps_graph():
        scaled = (gradient * upstream).to(dtype)
    else:
        scaled = gradient.detach().mul_(upstream).to(dtype)
    if gradient.is_cpu:
        return scaled if upstream else scaled.zero_()
    return scaled.masked_fill_(upstream == 0, 0)


def _fake_with_gradients(*arguments: Any) -> Gradients:
    hidden, *_, needs, settings = arguments
    loss = hidden.new_empty((), dtype=settings.dtype)
    return loss, *fake_gradients(arguments, needs, working_dtype(hidden.dtype))


LINEAR = LossOp(
    f"linear_cross_entropy({_LINEAR}, *) -> (Tensor, Tensor)",
    partial(tiled.forward, "linear_cross_entropy"),
    _fake_loss,
    _linear_gradients,
    folds.cross_entropy,
    whole.cross_entropy,
)
LINEAR_WITH_GRADIENTS = register(
    f"linear_cross_entropy_with_gradients({_LINEAR}, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    LossSettings,
    BRIDGE.linear_cross_entropy_with_gradients,
    checks.before("linear_cross_entropy", 5, _fake_with_gradients),
    LINEAR.backward,
    keeps=(5, 1),
)
