"""The public functions of the output layers."""

import contextlib
from typing import NamedTuple, cast

from torch import Tensor

from gunwale import _scalars
from gunwale._errors import InvalidArgument, OutOfMemory
from gunwale.torch import _private
from gunwale.torch._heads import ops
from gunwale.torch._losses import checks
from gunwale.torch._losses.linear import tries_one_pass
from gunwale.torch._settings import HeadSettings, constant, require_tensor, route, within

_NAMES = ("hidden", "the weight", "the bias")


class TokenScores(NamedTuple):
    """Each has the shape of the target. The first three are differentiable."""

    log_probs: Tensor
    """The target's log-probability."""
    entropy: Tensor
    logsumexp: Tensor
    is_top1: Tensor
    """Whether the target is the class that `argmax` would give."""


def token_scores(
    hidden: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    ignore_index: int = -100,
    *,
    temperature: float = 1.0,
    softcap: float | None = None,
    logit_scale: float = 1.0,
    check: str = "now",
    memory: _scalars.Bytes | None = None,
) -> TokenScores:
    """Scores each token under the logits `hidden @ weight.T + bias`, which are never all held.

    The scores are float32, or float64 for float64 inputs. An ignored row's are 0.

    Args:
        hidden: [..., features].
        weight: [classes, features].
        target: [...] class indices.
        bias: [classes].
        temperature: Divides the logits, after `logit_scale` and `softcap` have acted on them as in
            `cross_entropy`.
        check: As for `cross_entropy`.
        memory: The most bytes to hold beyond the inputs, the results and the gradients.

    >>> hidden, head = torch.zeros(2, 16), torch.zeros(1000, 16)
    >>> gunwale.torch.token_scores(hidden, head, torch.tensor([5, -100])).log_probs
    tensor([-6.9078,  0.0000])
    """
    op = "token_scores"
    layer = checks.layer(op, hidden, weight, bias, _NAMES)
    limits, native, _ = route(op, layer[0], target, "the target")
    checks.class_indices(op, target)
    settings = HeadSettings(
        _scalars.integer(op, "ignore_index", ignore_index),
        _scalars.word(op, "check", check),
        constant(op, "temperature", temperature),
        None if softcap is None else constant(op, "softcap", softcap),
        constant(op, "logit_scale", logit_scale),
        limits=within(op, memory, limits),
        native=native,
    )
    values, is_top1, *_ = ops.TOKENS((*layer, target), settings)
    # Autograd would refuse to change a view in place.
    log_probs, entropy, logsumexp = (column.clone() for column in values.unbind(-1))
    return TokenScores(log_probs, entropy, logsumexp, is_top1)


def linear_kl_div(
    hidden: Tensor,
    weight: Tensor,
    teacher_hidden: Tensor,
    teacher_weight: Tensor,
    beta: float = 0.0,
    temperature: float = 1.0,
    mask: Tensor | None = None,
    *,
    bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    reduction: str = "mean",
    memory: _scalars.Bytes | None = None,
) -> Tensor:
    """The divergence between a student's and a teacher's classes, holding neither one's logits.

    The loss is float32, or float64 for float64 inputs, and has no factor of the temperature
    squared. A teacher's tensor that requires a gradient gets one, which doubles the work.

    Args:
        hidden: [..., features].
        weight: [classes, features].
        teacher_hidden: [..., the teacher's features].
        teacher_weight: [classes, the teacher's features].
        beta: 0 gives KL(teacher, student), and 1 the reverse. Between them it gives
            beta KL(teacher, m) + (1 - beta) KL(student, m), where m has beta of the teacher.
        temperature: Divides both models' logits.
        mask: [...]. Rows where it is false or 0 are left out.
        reduction: "mean" over the rows that are kept, "sum" or "none".
        memory: The most bytes to hold beyond the inputs, the loss and the gradients. With it, the
            backward pass computes the logits again.

    >>> one, sure = torch.ones(1, 1), torch.tensor([[50.0], [0.0]])
    >>> gunwale.torch.linear_kl_div(one, torch.zeros(2, 1), one, sure)
    tensor(0.6931)
    """
    op = "linear_kl_div"
    student = checks.layer(op, hidden, weight, bias, _NAMES)
    names = ("teacher_hidden", "teacher_weight", "teacher_bias")
    teacher = checks.layer(op, teacher_hidden, teacher_weight, teacher_bias, names)
    limits, native, _ = route(op, student[0], teacher[0], names[0])
    if mask is not None:
        require_tensor(op, "the mask", mask, hidden)
        if mask.is_floating_point() or mask.is_complex():
            raise InvalidArgument(f"{op}: the mask must be boolean or integer, got {mask.dtype}")
        mask = mask.bool()
    settings = HeadSettings(
        temperature=constant(op, "temperature", temperature),
        beta=constant(op, "beta", beta),
        reduction=_scalars.word(op, "reduction", reduction),
        limits=within(op, memory, limits),
        native=native,
    )
    tensors = (*student, *teacher, mask)
    needs = [given is not None and given.requires_grad for given in tensors]
    is_usual = any(needs[:3]) and not any(needs[3:]) and not _private.is_transformed()
    if is_usual and tries_one_pass(settings):
        with contextlib.suppress(OutOfMemory):
            return cast(Tensor, ops.DIVERGENCE_WITH_GRADIENTS.apply(*tensors, needs[:3], settings))
    return ops.DIVERGENCE(tensors, settings)[0]


def contrastive_loss(
    a: Tensor,
    b: Tensor,
    logit_scale: float | Tensor,
    symmetric: bool = True,
    *,
    memory: _scalars.Bytes | None = None,
) -> Tensor:
    """The mean cross-entropy of `logit_scale * a @ b.T`, where rows of one number are a pair.

    It does not normalise the rows. The loss is float32, or float64 for float64 inputs.

    Args:
        a: [pairs, features].
        b: [pairs or more, features]. The further rows are negatives for every row of `a`.
        logit_scale: A positive number, or a tensor of one, which may be learnt.
        symmetric: Whether to average with the other direction, in which each paired row of `b`
            must pick out its row of `a`.
        memory: The most bytes to hold beyond the inputs, the loss and the gradients.

    >>> gunwale.torch.contrastive_loss(torch.eye(2), torch.eye(2), 3.0)
    tensor(0.0486)
    """
    op = "contrastive_loss"
    a, b, _ = checks.layer(op, a, b, None, ("a", "b"))
    limits, native, _ = route(op, a, b, "b")
    scale = logit_scale if isinstance(logit_scale, Tensor) else None
    if scale is not None:
        checks.one_number(op, scale)
    settings = HeadSettings(
        logit_scale=constant(op, "logit_scale", logit_scale) if scale is None else 1.0,
        symmetric=bool(symmetric),
        limits=within(op, memory, limits),
        native=native,
    )
    return ops.CONTRAST((a, b, scale), settings)[0]
