"""The output layers as folds, for other devices and for every derivative that the kernels lack.

All three rest on `_Softmax`, which sums a row's classes from its leader as cross-entropy's fold
does. Each takes its op's tensors and gives its results, without the state.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gunwale.torch._losses import bad_targets, formulas
from gunwale.torch._losses.call import ALL, CLASS_ROWS, CLASSES, ONE_HOT, ROWS
from gunwale.torch._losses.folds import by_rows, grid_of, leaders
from gunwale.torch._settings import HeadSettings
from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.fold import Slot, Sources, fold, is_finite
from gunwale.torch._tiled.tasks import Inputs


class _Softmax:
    """Of a layer's logits. Every array has a last axis of its own.

    Attributes:
        top: Each row's largest score, as a constant, and `leader` its class.
        values: The target's log-probability, the entropy, and the log-sum-exp less `top`.
    """

    def __init__(
        self,
        budget: Budget,
        layer: Inputs,
        settings: HeadSettings,
        target: Tensor | None = None,
        absent: Tensor | None = None,
        scale: Tensor | None = None,
    ) -> None:
        hidden, weight, bias = layer
        leading, dtype = tuple(hidden.shape[:-1]), working_dtype(hidden.dtype)
        grid = grid_of(leading, len(weight), max(weight.shape[1], 2))
        cap = settings.softcap and settings.softcap / settings.temperature
        rule = HeadSettings(softcap=cap, logit_scale=settings.logit_scale / settings.temperature)

        def scores(absent: Tensor | None, scale: Tensor | None, *parts: Tensor) -> Tensor:
            return formulas.scores(formulas.logits(*parts, absent=absent), rule, scale)

        def sums(idle: Tensor | None, top: Tensor, leads: Tensor, *parts: Tensor) -> Tensor:
            is_target, absent, *of_scores = parts
            if idle is not None:
                is_bad = idle & ~is_finite(top, of_scores[1])
                absent, top = _either(absent, is_bad), top.masked_fill(is_bad, 0)
            below = scores(absent, *of_scores) - top
            others = below.masked_fill(leads, -math.inf).exp()
            # A target that leads is left out of both, so that no derivative cancels.
            chosen = leads, is_target & ~leads, leads & ~is_target
            terms = [below.masked_fill(~one, 0).sum(-1) for one in chosen]
            return torch.stack([*terms, others.sum(-1), formulas.times(others, below).sum(-1)], -1)

        def values(summed: Tensor) -> Tensor:
            lead, own, other, rest, moment = summed.split(1, -1)  # type: ignore[no-untyped-call]
            spread = (rest * (-lead).exp()).log1p()
            mean = (moment - lead * rest) * (-lead - spread).exp()
            return torch.cat([own - other - spread, spread - mean, lead + spread], -1)

        self.of_layer: Sources = [(hidden, ROWS), (weight, CLASS_ROWS), (bias, CLASSES)]
        of_scores = [(absent, ROWS), (scale, ALL), *self.of_layer]
        self.top, self.leader = leaders(
            budget, grid, scores, of_scores, Slot((*leading, 1), dtype, ())
        )
        aimed = self.leader if target is None else target
        sources = [(self.top, ROWS), (self.leader, ONE_HOT), (aimed, ONE_HOT), *of_scores]
        summed = fold(budget, grid, sums, sources, Slot((*leading, 5), dtype, (ROWS,)))
        self.values = by_rows(budget, values, [summed], 3, dtype)


def _either(first: Tensor | None, second: Tensor) -> Tensor:
    return second if first is None else first | second


def token_scores(tensors: Inputs, settings: HeadSettings) -> Sequence[Tensor]:
    *layer, target = tensors
    op, classes = "token_scores", len(layer[1])
    target = bad_targets.checked(op, target, classes, settings).long().unsqueeze(-1)
    is_ignored = target == settings.ignore_index
    softmax = _Softmax(Budget(op, layer[0], settings), layer, settings, target, is_ignored)
    values = softmax.values + torch.nn.functional.pad(softmax.top, (2, 0))
    is_bad = ((target < 0) | (target >= classes)) & ~is_ignored
    values = values * torch.ones_like(softmax.top).masked_fill(is_bad, math.nan)
    is_top1 = (softmax.leader == target) & ~is_ignored & ~values[..., 1:2].isnan()
    return values.masked_fill(is_ignored, 0), is_top1.squeeze(-1)


def _terms(log_a: Tensor, log_b: Tensor) -> Tensor:
    """Those of KL(a, b). A class that a does not have costs nothing."""
    a = log_a.exp()
    return a * (log_a.masked_fill(a == 0, 0) - log_b.masked_fill(a == 0, 0))


def linear_kl_div(tensors: Inputs, settings: HeadSettings) -> Sequence[Tensor]:
    *layers, mask = tensors
    hidden, beta = layers[0], settings.beta
    budget, leading = Budget("linear_kl_div", hidden, settings), tuple(hidden.shape[:-1])
    absent = None if mask is None else ~mask.unsqueeze(-1)
    # A gradient comes in two parts that partly cancel, so they must be added before it is rounded.
    for place, given in enumerate(layers):
        if given is not None and given.requires_grad and given.dtype.itemsize < 4:
            budget = budget.beside(8 * given.numel(), "float32 copies of a half layer")
            layers[place] = given.float()

    def logs(absent: Tensor | None, top: Tensor, rest: Tensor, *layer: Tensor) -> Tensor:
        if absent is not None:
            top, rest = top.masked_fill(absent, 0), rest.masked_fill(absent, 0)
        scores = formulas.logits(*layer, absent=absent) * (1 / settings.temperature)
        return scores - top - rest

    def costs(idle: Tensor | None, absent: Tensor | None, *parts: Tensor) -> Tensor:
        if idle is not None:
            absent = _either(absent, idle & ~is_finite(*parts[:3], *parts[5:8]))
        student, teacher = logs(absent, *parts[:5]), logs(absent, *parts[5:])
        if beta in (0, 1):
            terms = _terms(student, teacher) if beta else _terms(teacher, student)
        else:
            # A class that both have masked would give the mixture a gradient of NaN.
            student, teacher = (one.clamp(min=-1e4) for one in (student, teacher))
            mixed = torch.logaddexp(student + math.log1p(-beta), teacher + math.log(beta))
            terms = (1 - beta) * _terms(student, mixed) + beta * _terms(teacher, mixed)
        return terms.sum(-1, keepdim=True)

    sources = [(absent, ROWS)]
    for layer in (layers[:3], layers[3:]):
        softmax = _Softmax(budget, layer, settings, absent=absent)
        sources += [(softmax.top, ROWS), (softmax.values[..., 2:], ROWS), *softmax.of_layer]
    grid = grid_of(leading, len(layers[1]), max(hidden.shape[-1], layers[3].shape[-1], 2))
    result = Slot((*leading, 1), working_dtype(hidden.dtype), (ROWS,))
    # It holds both models' logits.
    losses = fold(budget, grid, costs, sources, result, cost=2).squeeze(-1)
    losses = losses if mask is None else losses.masked_fill(~mask, 0)
    if settings.reduction == "none":
        return [losses.clone()]
    count = losses.numel() if mask is None else mask.sum()
    return [losses.sum() / count if settings.reduction == "mean" else losses.sum()]


def contrastive_loss(tensors: Inputs, settings: HeadSettings) -> Sequence[Tensor]:
    a, b, scale = tensors
    budget = Budget("contrastive_loss", a, settings)
    own = torch.arange(len(a), device=a.device).unsqueeze(-1)
    scale = None if scale is None else scale.to(a.device, working_dtype(a.dtype)).reshape(())
    layers = [(a, b, None), (b[: len(a)], a, None)][: 1 + settings.symmetric]
    found = [_Softmax(budget, layer, settings, own, scale=scale).values for layer in layers]
    return [-torch.cat(found)[:, 0].mean()]
