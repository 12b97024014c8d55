"""The loss of a linear layer's logits, which are never all held."""

import contextlib
import itertools
from typing import cast

import torch
from torch import Tensor

from gunwale import _core, _scalars
from gunwale._errors import InvalidArgument, OutOfMemory, Unsupported
from gunwale.torch._losses import bad_targets, checks, ops
from gunwale.torch._losses.call import Targets, classes_last
from gunwale.torch._losses.derivatives import needs_more_than_op
from gunwale.torch._settings import HeadSettings, LossSettings, within
from gunwale.torch._tiled.budget import settings_beside, working_dtype
from gunwale.torch._tiled.tasks import Inputs

_OP = "linear_cross_entropy"


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    options: object = None,
    softcap: float | None = None,
    logit_scale: float | Tensor = 1.0,
    z_loss: float = 0.0,
    check: str = "now",
    dtype: torch.dtype | None = None,
    memory: _scalars.Bytes | None = None,
) -> Tensor:
    """The cross-entropy of the logits `input @ linear_weight.T + bias`, computed in tiles.

    It takes the arguments of `torch.nn.functional.linear_cross_entropy`, and the further ones of
    `cross_entropy`.

    Args:
        input: [..., features].
        linear_weight: [classes, features]. With PyTorch's [classes, d1, ..., features], `input` has
            two axes and the logits are [rows, classes, d1, ...].
        target: [...] class indices, or [..., classes] probabilities.
        bias: [classes]. `linear_bias` is PyTorch's name for it.
        weight: One weight for each class.
        ignore_index: None is -100.
        options: PyTorch's choice of chunks. It changes nothing, since `memory` sets the tiles.
        memory: The most bytes to hold beyond the inputs, the loss and the gradients. With it, the
            backward pass computes the logits again.

    >>> hidden, head = torch.zeros(2, 7, 16), torch.zeros(1000, 16)
    >>> gunwale.torch.linear_cross_entropy(hidden, head, torch.zeros(2, 7, dtype=torch.int64))
    tensor(6.9078)
    """
    if bias is not None and linear_bias is not None:
        raise InvalidArgument(f"{_OP}: bias and linear_bias are one argument; give only one")
    bias = linear_bias if bias is None else bias
    names = ("the input", "the linear weight", "the bias")
    hidden, linear_weight, bias = checks.layer(_OP, input, linear_weight, bias, names)
    if options is not None:
        _check_options(options, hidden)
    ignore_index = -100 if ignore_index is None else ignore_index
    rule = (ignore_index, reduction, check, label_smoothing, softcap, logit_scale, z_loss, dtype)
    settings, scale, _ = checks.settings(_OP, hidden, target, weight, *rule)
    if memory is not None:
        limits = within(_OP, memory, settings.limits)
        settings = LossSettings(*settings[:-2], limits, settings.native)
    function = _at_each_position if linear_weight.dim() > 2 else _loss
    return function((hidden, linear_weight, bias, target, weight), scale, settings)


def _check_options(options: object, hidden: Tensor) -> None:
    if not isinstance(options, getattr(torch.nn, "LinearCrossEntropyOptions", ())):
        raise InvalidArgument(
            f"{_OP}: options must be a torch.nn.LinearCrossEntropyOptions, got {options!r}; "
            "memory sets the size of the tiles"
        )
    if getattr(options, "acc_dtype", None) == torch.float64 != hidden.dtype:
        raise Unsupported(
            f"{_OP}: acc_dtype=torch.float64 needs an input and a weight of that type"
        )


def _loss(tensors: Inputs, scale: Tensor | None, settings: LossSettings) -> Tensor:
    """`tensors` has the hidden rows, the linear weight, the bias, the target and class weights."""
    needs = [given is not None and given.requires_grad for given in tensors[:3]]
    if any(needs) and tries_one_pass(settings) and not needs_more_than_op(tensors[-1], scale):
        with contextlib.suppress(OutOfMemory):
            return cast(Tensor, ops.LINEAR_WITH_GRADIENTS.apply(*tensors, needs, settings))
    return ops.LINEAR.loss(tensors, scale, settings)


def tries_one_pass(settings: LossSettings | HeadSettings) -> bool:
    """A sum's gradients can be found with it, from logits that are computed only once."""
    if settings.native is not True or settings.reduction == "none" or not torch.is_grad_enabled():
        return False
    # A graph has no second try, so there any limit rules it out.
    binding = settings.limits if torch.compiler.is_compiling() else settings.limits[:1]
    return min(binding) == _core.UNLIMITED


def _at_each_position(tensors: Inputs, scale: Tensor | None, settings: LossSettings) -> Tensor:
    """Each place along the weight's middle axes is a layer of its own.

    They run in the working type, so that the input's gradient is summed in it.
    """
    hidden, linear_weight, bias, target, weight = tensors
    classes, *middle, features = linear_weight.shape
    if hidden.shape[1:] != (features,) or linear_weight.dtype != hidden.dtype:
        raise InvalidArgument(
            f"{_OP}: a linear weight with middle axes needs an input of [rows, {features}] and "
            f"{linear_weight.dtype}, got {tuple(hidden.shape)} and {hidden.dtype}"
        )
    if bias is not None and bias.shape != (classes, *middle):
        raise InvalidArgument(f"{_OP}: the bias must be {[classes, *middle]}, got {bias.shape}")
    logits = hidden.new_empty(()).expand(hidden.shape[0], classes, *middle)
    checks.by_library("cross_entropy", (logits, target, weight), settings)
    dtype, count = working_dtype(hidden.dtype), torch.Size(middle).numel()
    # A half layer is copied, and the gradients of its places are held before they are joined.
    copies = (hidden.dtype != dtype) + torch.is_grad_enabled()
    held = copies * (hidden.numel() + linear_weight.numel()) * dtype.itemsize
    rest = settings_beside(_OP, hidden, settings, held, "copies of a layer with middle axes")
    of_rows = rest._replace(reduction="none", dtype=dtype)
    target = classes_last(bad_targets.checked(_OP, target, classes, settings))
    wide = hidden.to(dtype)
    weights = linear_weight.to(dtype).reshape(classes, count, features).unbind(1)
    biases = itertools.repeat(None) if bias is None else bias.to(dtype).reshape(classes, count).T
    losses = [
        _loss((wide, own_weight, own_bias, own_target, weight), scale, of_rows)
        for own_weight, own_bias, own_target in zip(
            weights, biases, target.flatten(1, len(middle)).unbind(1), strict=False
        )
    ]
    targets = Targets(target, weight, classes, dtype, settings)
    stacked = torch.stack(losses, 1) if losses else wide[:, :0]
    return targets.reduce(stacked.reshape(targets.shares.shape))
