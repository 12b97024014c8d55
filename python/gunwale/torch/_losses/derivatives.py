"""Chooses who computes a loss and each derivative of it: the op's kernels, or else its folds.

The kernels have the value, and first derivatives by the logits, their layer and probabilities. The
folds have everything else.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale import _core
from gunwale.torch import _private
from gunwale.torch._distances.ops import Gradients
from gunwale.torch._losses import bad_targets, checks
from gunwale.torch._registration import Op
from gunwale.torch._settings import LossSettings, SoftmaxSettings
from gunwale.torch._tiled.budget import Budget, settings_beside
from gunwale.torch._tiled.tasks import Flags, Inputs, Kernel, needs_task, pull_back, spread


@dataclasses.dataclass(frozen=True)
class Derivatives:
    """A loss whose tensors end with the target and the class weights.

    Attributes:
        count: How many tensors it takes.
        by_kernels: Takes `(upstream, tensors, extras, needs, settings)`, where `extras` are the
            op's further results. It gives a gradient or None for each tensor but the class weights.
        folds: Takes the tensors, a `logit_scale` that is a tensor or else None, and the settings.
        whole: The same on whole arrays, for a tracer.
    """

    name: str
    count: int
    by_kernels: Callable[..., Gradients]
    folds: Callable[..., Tensor]
    whole: Callable[..., Tensor]

    def backward(self, ctx: Any, upstream: Tensor) -> Gradients:
        """For the op, which has saved its tensors and then its further results."""
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[: self.count]
        tensors, extras = saved[: self.count], saved[self.count :]
        if not needs_task(upstream):
            return self.by_kernels(upstream, tensors, extras, needs, ctx.settings)
        needs = (*needs, False)
        found = self._gradients(ctx.settings, needs, *tensors, None, *extras, upstream)
        return spread(found, needs)[:-1]

    def loss(
        self, op: Op, tensors: Inputs, classes: int, scale: Tensor | None, settings: LossSettings
    ) -> Tensor:
        """The loss, where `needs_more_than_op`."""
        has_values = type(tensors[0]) in _private.PLAIN_TYPES and not tensors[0].is_meta
        if has_values and not _private.makes_graph() and _private.is_only_reverse_mode():
            return self._by_op(op, tensors, scale, settings)
        target = bad_targets.checked(self.name, tensors[-2], classes, settings)
        arguments = (*tensors[:-2], target, tensors[-1], scale, settings)
        if traces_whole_arrays(settings):
            return self.whole(*arguments)
        return outside_compiler(self.folds, *arguments)  # type: ignore[no-any-return]

    def _by_op(
        self, op: Op, tensors: Inputs, scale: Tensor | None, settings: LossSettings
    ) -> Tensor:
        if scale is not None:
            value = checks.positive(self.name, "logit_scale", float(scale.detach()))
            settings = settings._replace(logit_scale=value)

        def function(*plain: Any) -> Sequence[Tensor]:
            found = op.run(*plain[:-1], settings)
            return [found] if isinstance(found, Tensor) else found

        return Kernel(
            budget=Budget(self.name, tensors[0], settings),
            results=(),
            kept=None if self.name == "nll_loss" else 1,
            function=function,
            gradients=lambda needs: functools.partial(self._gradients, settings, needs),
        )(*tensors, scale)[0]

    def _gradients(self, settings: LossSettings, needs: Flags, *given: Any) -> Sequence[Tensor]:
        """From the tensors, the scale, the op's further results and the upstream gradient."""
        count, settings = self.count, settings._replace(overwrite=False)
        if not _private.is_only_reverse_mode() or _private.is_old_batch(given[-1]):
            return self._by_folds(settings, needs, *given)

        def function(*plain: Any) -> list[Tensor]:
            own, others = needs[: count - 1], [False] * (count - 1) + list(needs[count - 1 :])
            found = self.by_kernels(plain[-1], plain[:count], plain[count + 1 : -1], own, settings)
            rest = self._by_folds(settings, others, *plain) if any(others) else ()
            return [*itertools.compress(found, own), *rest]  # type: ignore[list-item]

        inputs = len(given)

        def second(later: Flags, *saved: Any) -> Sequence[Tensor]:
            # Autograd adds up each second derivative from two arrays of its size.
            held = sum(x.numel() * x.element_size() for x in itertools.compress(saved, needs)) * 2
            purpose = "the parts of a second derivative"
            rest = settings_beside(self.name, saved[0], settings, held, purpose)
            first = functools.partial(self._by_folds, rest, needs)
            return pull_back(first, saved[:inputs], later, saved[inputs:])

        return Kernel(
            budget=Budget(self.name, given[0], settings),
            results=(),
            function=function,
            gradients=lambda later: functools.partial(second, later),
        )(*given)

    def _by_folds(self, settings: LossSettings, needs: Flags, *given: Any) -> Sequence[Tensor]:
        def loss(*tensors: Any) -> list[Tensor]:
            return [self.folds(*tensors, settings)]

        return pull_back(loss, given[: self.count + 1], needs, given[-1:])


def needs_more_than_op(weight: Tensor | None, scale: Tensor | None) -> bool:
    """Whether a derivative may be asked for in a way that the op's autograd formula cannot meet."""
    has_weight_gradient = weight is not None and weight.requires_grad and torch.is_grad_enabled()
    return scale is not None or has_weight_gradient or _private.is_transformed()


def traces_whole_arrays(settings: LossSettings | SoftmaxSettings) -> bool:
    """A tracer gets plain ops on whole arrays, unless the call has a limit to keep."""
    is_traced = _private.makes_graph() or _private.is_functionalized()
    return is_traced and min(settings.limits) == _core.UNLIMITED


# Unrolled in a graph, the tiles would be fused and kept as the compiler saw fit.
@torch.compiler.disable  # type: ignore[untyped-decorator]
def outside_compiler(function: Callable[..., Tensor], *arguments: Any) -> Tensor:
    return function(*arguments)
