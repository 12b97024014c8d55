"""The losses on Gunwale's own kernels, for tensors on the CPU and on CUDA."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gunwale import _core
from gunwale._torch_arrays import export, is_aligned
from gunwale.torch._call import Call, export_all
from gunwale.torch._settings import NO_LIMITS, LossSettings, SoftmaxSettings

Results = tuple[Tensor | None, ...]

_DTYPE_NAMES = {
    getattr(torch, name): name for name in ("float16", "bfloat16", "float32", "float64")
}


class _LossCall(Call):
    __slots__ = ("rule", "target")

    def __init__(
        self, op: str, like: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
    ) -> None:
        super().__init__(op, "the input", like, settings.limits)
        self.target = self.read("the target", target)
        self.options.set_dtype(_DTYPE_NAMES[settings.dtype])
        self.rule = _core.LossRule(
            settings.ignore_index,
            settings.reduction,
            settings.label_smoothing,
            settings.logit_scale,
            settings.z_loss,
            # The forward pass has read the targets, so a backward pass need not wait for them.
            "deferred" if op.endswith("_backward") else settings.check,
        )
        if settings.softcap is not None:
            self.rule.softcap = settings.softcap
        if weight is not None:
            self.rule.weight = self.read("the class weights", weight)

    def layer(self, linear_weight: Tensor, bias: Tensor | None) -> _core.LinearLogits:
        logits = _core.LinearLogits(self.first, self.read("the linear weight", linear_weight))
        if bias is not None:
            logits.bias = self.read("the bias", bias)
        return logits


def cross_entropy(
    logits: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
) -> Results:
    call = _LossCall("cross_entropy", logits, target, weight, settings)
    return export_all(_core.cross_entropy(call.first, call.target, call.rule, call.options))


def cross_entropy_backward(
    upstream: Tensor,
    logits: Tensor,
    target: Tensor,
    weight: Tensor | None,
    state: Tensor,
    settings: LossSettings,
) -> Tensor:
    call = _LossCall("cross_entropy_backward", logits, target, weight, settings)
    call.rule.overwrite = settings.overwrite
    arrays = (call.read("upstream", upstream), call.first, call.target, call.read("state", state))
    gradient = _core.cross_entropy_backward(*arrays, call.rule, call.options)
    is_in_place = settings.overwrite and is_aligned(logits)
    return logits.detach() if is_in_place else export(gradient)


def nll_loss(logp: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings) -> Tensor:
    call = _LossCall("nll_loss", logp, target, weight, settings)
    return export(_core.nll_loss(call.first, call.target, call.rule, call.options))


def nll_loss_backward(
    upstream: Tensor, logp: Tensor, target: Tensor, weight: Tensor | None, settings: LossSettings
) -> Tensor:
    call = _LossCall("nll_loss_backward", logp, target, weight, settings)
    arrays = (call.read("upstream", upstream), call.first, call.target)
    return export(_core.nll_loss_backward(*arrays, call.rule, call.options))


def softmax(x: Tensor, settings: SoftmaxSettings) -> Tensor:
    call = Call("softmax", "the input", x, settings.limits)
    return export(_core.softmax(call.first, settings.axis, settings.log, call.options))


def softmax_backward(upstream: Tensor, output: Tensor, settings: SoftmaxSettings) -> Tensor:
    call = Call("softmax_backward", "the output", output, settings.limits)
    arrays = (call.read("upstream", upstream), call.first)
    return export(_core.softmax_backward(*arrays, settings.axis, settings.log, call.options))


def linear_cross_entropy(
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    settings: LossSettings,
) -> Results:
    call = _LossCall("linear_cross_entropy", hidden, target, weight, settings)
    layer = call.layer(linear_weight, bias)
    return export_all(_core.linear_cross_entropy(layer, call.target, call.rule, call.options))


def linear_cross_entropy_backward(
    upstream: Tensor,
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    state: Tensor,
    needs: Sequence[bool],
    settings: LossSettings,
) -> Results:
    call = _LossCall("linear_cross_entropy_backward", hidden, target, weight, settings)
    gradients = _core.linear_cross_entropy_backward(
        call.read("upstream", upstream),
        call.layer(linear_weight, bias),
        call.target,
        call.read("state", state),
        (needs[0], needs[1], needs[2]),
        call.rule,
        call.options,
    )
    return export_all(gradients)


def linear_cross_entropy_with_gradients(
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    needs: Sequence[bool],
    settings: LossSettings,
) -> Results:
    call = _LossCall("linear_cross_entropy", hidden, target, weight, settings)
    layer, wanted = call.layer(linear_weight, bias), (needs[0], needs[1], needs[2])
    loss, gradients = _core.linear_cross_entropy_with_gradients(
        layer, call.target, wanted, call.rule, call.options
    )
    return export_all([loss, *gradients])


def scale_gradient(gradient: Tensor, upstream: Tensor, dtype: torch.dtype) -> Tensor:
    call = Call("scale_gradient", "the gradient", gradient, NO_LIMITS)
    factor = call.read("upstream", upstream)
    return export(_core.scale_gradient(call.first, factor, _DTYPE_NAMES[dtype], call.options))
