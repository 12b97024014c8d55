"""Chooses who computes a loss and each derivative of it: the op's kernels, or else its folds.

The kernels have the value, and first derivatives by the logits, their layer and probabilities. The
folds have everything else.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale import _core
from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _private
from gunwale.torch._losses import bad_targets, checks
from gunwale.torch._registration import Function, Gradients, plain_backward, register
from gunwale.torch._settings import LossSettings, SoftmaxSettings
from gunwale.torch._tiled.budget import Budget, settings_beside
from gunwale.torch._tiled.tasks import Flags, Inputs, Kernel, needs_task, pull_back, spread


class LossOp:
    """A loss whose tensors end with the target and the class weights.

    Args:
        schema: As for `register`, like `tiled` and `fake`.
        by_kernels: Takes `(upstream, tensors, extras, needs, settings)`, where `extras` are the
            op's further results. It gives a gradient or None for each tensor but the class weights.
        folds: The loss in `folds.py`.
        whole: The loss in `whole.py`.
    """

    def __init__(
        self,
        schema: str,
        tiled: Function,
        fake: Function,
        by_kernels: Callable[..., Gradients],
        folds: Callable[..., Tensor],
        whole: Callable[..., Tensor],
    ) -> None:
        self.name, self.count = schema.partition("(")[0], schema.partition(")")[0].count("Tensor")
        self.by_kernels, self.folds, self.whole = by_kernels, folds, whole
        tiled, fake = (checks.before(self.name, self.count, kernel) for kernel in (tiled, fake))
        self.op = register(schema, LossSettings, tiled, fake, self.backward, (self.count, 1))

    def loss(self, tensors: Inputs, scale: Tensor | None, settings: LossSettings) -> Tensor:
        """`scale` is a tensor that stands in for the settings' `logit_scale`."""
        if not needs_more_than_op(tensors[-1], scale):
            return self.op.apply(*tensors, settings)  # type: ignore[no-any-return]
        first = tensors[0]
        has_values = type(first) in _private.PLAIN_TYPES and not first.is_meta
        if has_values and not _private.makes_graph() and _private.is_only_reverse_mode():
            return self._by_op(tensors, scale, settings)
        checks.by_library(self.name, tensors, settings)
        classes = tensors[1].shape[0] if self.count > 3 else first.shape[min(first.dim() - 1, 1)]
        target = bad_targets.checked(self.name, tensors[-2], classes, settings)
        arguments = (self.name, (*tensors[:-2], target, tensors[-1]), scale, settings)
        if traces_whole_arrays(settings):
            return self.whole(*arguments)
        return outside_compiler(self.folds, *arguments)  # type: ignore[no-any-return]

    def backward(self, ctx: Any, upstream: Tensor) -> Gradients:
        saved, needs, settings = ctx.saved_tensors, ctx.needs_input_grad[: self.count], ctx.settings
        if (
            self.name == "cross_entropy"
            and needs == (True, False, False)
            and not settings.overwrite
        ):
            found = plain_backward(BRIDGE.cross_entropy_backward, (upstream, *saved, settings))
            if found is not None:
                return [found]
        tensors, extras = saved[: self.count], saved[self.count :]
        if not needs_task(upstream):
            return self.by_kernels(upstream, tensors, extras, needs, settings)
        needs = (*needs, False)
        found = self._gradients(settings, needs, *tensors, None, *extras, upstream)
        return spread(found, needs)[:-1]

    def _by_op(self, tensors: Inputs, scale: Tensor | None, settings: LossSettings) -> Tensor:
        if scale is not None:
            settings = settings._replace(logit_scale=float(scale.detach()))
        return Kernel(
            lambda *plain: self.op.run(*plain[:-1], settings),
            lambda needs: functools.partial(self._gradients, settings, needs),
            budget=Budget(self.name, tensors[0], settings),
            kept=None if self.name == "nll_loss" else 1,
        )(*tensors, scale)[0]

    def _gradients(self, settings: LossSettings, needs: Flags, *given: Any) -> Sequence[Tensor]:
        """From the tensors, the scale, the op's further results and the upstream gradient."""
        count, inputs, settings = self.count, len(given), settings._replace(overwrite=False)
        if not _private.is_only_reverse_mode() or _private.is_old_batch(given[-1]):
            return self._by_folds(settings, needs, *given)

        def first(*plain: Any) -> list[Any]:
            own, others = needs[: count - 1], [False] * (count - 1) + list(needs[count - 1 :])
            found = self.by_kernels(plain[-1], plain[:count], plain[count + 1 : -1], own, settings)
            rest = self._by_folds(settings, others, *plain) if any(others) else ()
            return [*itertools.compress(found, own), *rest]

        def second(later: Flags, *saved: Any) -> Sequence[Tensor]:
            # Autograd adds up each second derivative from two arrays of its size.
            held = sum(x.numel() * x.element_size() for x in itertools.compress(saved, needs)) * 2
            purpose = "the parts of a second derivative"
            rest = settings_beside(self.name, saved[0], settings, held, purpose)
            by_folds = functools.partial(self._by_folds, rest, needs)
            return pull_back(by_folds, saved[:inputs], later, saved[inputs:])

        budget = Budget(self.name, given[0], settings)
        return Kernel(first, lambda later: functools.partial(second, later), budget=budget)(*given)

    def _by_folds(self, settings: LossSettings, needs: Flags, *given: Any) -> Sequence[Tensor]:
        def loss(*tensors: Any) -> list[Tensor]:
            return [self.folds(self.name, tensors[:-1], tensors[-1], settings)]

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
def outside_compiler(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)
