"""The loss of a linear layer's logits, which are never all held."""

import contextlib
import itertools
from typing import cast

import torch
from torch import Tensor

from gunwale import _core, _scalars
from gunwale._errors import InvalidArgument, OutOfMemory
from gunwale.torch import _loss_checks, _loss_formulas, _loss_ops
from gunwale.torch._budget import working_dtype
from gunwale.torch._settings import LossSettings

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
    logit_scale: float = 1.0,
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
        options: Has no effect, since the tiles follow from `memory`.
        memory: The most bytes to hold beyond the inputs, the loss and the gradients. With it, the
            backward pass computes the logits again.

    >>> hidden, head = torch.zeros(2, 7, 16), torch.zeros(1000, 16)
    >>> gunwale.torch.linear_cross_entropy(hidden, head, torch.zeros(2, 7, dtype=torch.int64))
    tensor(6.9078)
    """
    if bias is not None and linear_bias is not None:
        raise InvalidArgument(f"{_OP}: bias and linear_bias are one argument; give only one")
    bias = linear_bias if bias is None else bias
    hidden, linear_weight, bias = _layer(input, linear_weight, bias)
    dtype = dtype or _loss_checks.loss_dtype(hidden, target)
    ignore_index = -100 if ignore_index is None else ignore_index
    formula = (label_smoothing, softcap, logit_scale, z_loss)
    settings = _loss_checks.settings(_OP, hidden, dtype, ignore_index, reduction, check, *formula)
    if memory is not None:
        budget = min(settings.limits[0], byte_count(memory))
        settings = LossSettings(*settings[:-2], (budget, *settings.limits[1:]), settings.native)
    shape, axis = (*hidden.shape[:-1], *linear_weight.shape[:-1]), hidden.dim() - 1
    _loss_checks.targets(_OP, hidden, shape, axis, target, weight, settings.ignore_index)
    if linear_weight.dim() > 2:
        return _at_each_position(hidden, linear_weight, bias, target, weight, settings)
    return _loss(hidden, linear_weight, bias, target, weight, settings)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def byte_count(memory: _scalars.Bytes) -> int:
    count = _scalars.byte_count(_OP, "memory", memory)
    if count < 0:
        raise InvalidArgument(f"{_OP}: memory cannot be negative, got {count}")
    return count


def _layer(
    hidden: Tensor, linear_weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Checks the three, and casts them as autocast does for `torch.nn.functional.linear`."""
    _loss_checks.floating(_OP, "the input", hidden)
    _loss_checks.floating(_OP, "the linear weight", linear_weight, hidden)
    if bias is not None:
        _loss_checks.floating(_OP, "the bias", bias, hidden)
    if hidden.dim() < 1 or linear_weight.dim() < 2 or hidden.shape[-1] != linear_weight.shape[-1]:
        raise InvalidArgument(
            f"{_OP}: the input must be [..., features] and the linear weight [classes, features], "
            f"got {tuple(hidden.shape)} and {tuple(linear_weight.shape)}"
        )
    if linear_weight.dim() > 2 and hidden.dim() != 2:
        raise InvalidArgument(
            f"{_OP}: a linear weight of shape {tuple(linear_weight.shape)} needs an input of "
            f"[rows, features], got {tuple(hidden.shape)}"
        )
    if bias is not None and bias.shape != linear_weight.shape[:-1]:
        raise InvalidArgument(
            f"{_OP}: the bias must have the shape {tuple(linear_weight.shape[:-1])}, "
            f"got {tuple(bias.shape)}"
        )
    if _loss_checks.under_autocast(hidden):
        hidden, linear_weight = _lowered(hidden), _lowered(linear_weight)
        bias = None if bias is None else _lowered(bias)
    for name, tensor in (("linear weight", linear_weight), ("bias", bias)):
        if tensor is not None and tensor.dtype != hidden.dtype:
            raise InvalidArgument(
                f"{_OP}: the input is {hidden.dtype} but the {name} is {tensor.dtype}"
            )
    return hidden, linear_weight, bias


def _lowered(tensor: Tensor) -> Tensor:
    if tensor.dtype == torch.float64:
        return tensor
    return tensor.to(torch.get_autocast_dtype(tensor.device.type))


def _loss(
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    settings: LossSettings,
) -> Tensor:
    if _loss_checks.needs_formula(weight):
        target = _loss_checks.in_range(_OP, target, len(linear_weight), settings)
        return _loss_formulas.linear_cross_entropy(
            hidden, linear_weight, bias, target, weight, settings
        )
    arguments = (hidden, linear_weight, bias, target, weight)
    needs = [given is not None and given.requires_grad for given in arguments[:3]]
    if any(needs) and torch.is_grad_enabled() and _tries_one_pass(settings):
        with contextlib.suppress(OutOfMemory):
            return cast(
                Tensor, _loss_ops.linear_cross_entropy_with_gradients(*arguments, needs, settings)
            )
    return cast(Tensor, _loss_ops.linear_cross_entropy(*arguments, settings))


def _tries_one_pass(settings: LossSettings) -> bool:
    """A sum's gradients can be found with it, from logits that are computed only once."""
    if not settings.native or settings.reduction == "none":
        return False
    # A graph has no second try, so there any limit rules it out.
    binding = settings.limits if torch.compiler.is_compiling() else settings.limits[:1]
    return min(binding) == _core.UNLIMITED


def _at_each_position(
    hidden: Tensor,
    linear_weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weight: Tensor | None,
    settings: LossSettings,
) -> Tensor:
    """Each place along the weight's middle axes is a layer of its own.

    They run in the working type, so that the input's gradient is summed in it.
    """
    classes, *middle, features = linear_weight.shape
    dtype, count = working_dtype(hidden.dtype), torch.Size(middle).numel()
    of_rows = settings._replace(reduction="none", dtype=dtype)
    target = _loss_formulas.classes_last(_loss_checks.in_range(_OP, target, classes, settings))
    wide = hidden.to(dtype)
    weights = linear_weight.to(dtype).reshape(classes, count, features).unbind(1)
    biases = itertools.repeat(None) if bias is None else bias.to(dtype).reshape(classes, count).T
    losses = [
        _loss(wide, own_weight, own_bias, own_target, weight, of_rows)
        for own_weight, own_bias, own_target in zip(
            weights, biases, target.flatten(1, len(middle)).unbind(1), strict=False
        )
    ]
    targets = _loss_formulas.Targets(target, weight, classes, dtype, settings)
    stacked = torch.stack(losses, 1) if losses else wide[:, :0]
    return targets.reduce(stacked.reshape(targets.shares.shape))
