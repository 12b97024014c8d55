"""The output layers as ops. Their kernels have the values and the first derivatives."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale.torch import _private
from gunwale.torch._heads import folds
from gunwale.torch._losses import checks
from gunwale.torch._losses.derivatives import outside_compiler
from gunwale.torch._losses.ops import scaled_gradients
from gunwale.torch._registration import Function, Gradients, fake_gradients, register
from gunwale.torch._settings import HeadSettings
from gunwale.torch._tiled.budget import working_dtype
from gunwale.torch._tiled.tasks import Flags, Inputs, needs_task, pull_back, spread

_LAYER = "Tensor hidden, Tensor weight, Tensor? bias"
_TWO_LAYERS = (
    f"{_LAYER}, Tensor teacher_hidden, Tensor teacher_weight, Tensor? teacher_bias, Tensor? mask"
)
# The values in a row of state, as in src/backends/shared/loss/head_math.hpp.
_TOKEN_STATE, _DIVERGENCE_STATE = 6, 5


class Head:
    """An op whose first result has derivatives and whose last is its state, and its backward op.

    Args:
        tensors: As in a schema. The backward op has gradients for the first three.
        results: How many the op has.
        fake: Gives them without values.
        fold: The op in `folds.py`.
    """

    def __init__(
        self,
        name: str,
        tensors: str,
        results: int,
        fake: Function,
        fold: Callable[[Inputs, HeadSettings], Sequence[Tensor]],
    ) -> None:
        self.name, self.count, self._fold = name, tensors.count("Tensor"), fold
        self.op = register(
            f"{name}({tensors}, *) -> ({', '.join(['Tensor'] * results)})",
            HeadSettings,
            None,
            self.checking(fake),
            self.backward,
            (self.count, results - 1),
            shows_all=results > 2,
        )
        self._backward_op = register(
            f"{name}_backward(Tensor upstream, {tensors}, Tensor state, bool[] needs, *) "
            "-> (Tensor, Tensor, Tensor)",
            HeadSettings,
            None,
            self._fake_gradients,
        ).run

    def __call__(self, tensors: Inputs, settings: HeadSettings) -> Sequence[Tensor]:
        if settings.native and not _private.is_transformed():
            found = self.op.apply(*tensors, settings)
            return [found] if isinstance(found, Tensor) else found
        self._check(tensors, settings)
        return outside_compiler(self._fold, tensors, settings)  # type: ignore[no-any-return]

    def checking(self, fake: Function) -> Function:
        def checked(*arguments: Any) -> Any:
            self._check(arguments[: self.count], arguments[-1])
            return fake(*arguments)

        return checked

    def backward(self, ctx: Any, upstream: Tensor) -> Gradients:
        saved, needs, settings = ctx.saved_tensors, ctx.needs_input_grad[: self.count], ctx.settings
        tensors, extras = saved[: self.count], saved[self.count :]
        if needs_task(upstream):

            def value(*given: Any) -> Sequence[Tensor]:
                return self._fold(given, settings)[:1]

            return spread(pull_back(value, tensors, needs, [upstream]), needs)
        found = self._gradients(upstream, tensors, extras, needs, settings)
        return [one if needed else None for one, needed in zip(found, needs, strict=False)]

    def _check(self, tensors: Inputs, settings: HeadSettings) -> None:
        checks.by_library(self.name, tensors, settings)

    def _fake_gradients(self, upstream: Tensor, *others: Any) -> Gradients:
        return fake_gradients(others, others[-2])

    def _gradients(
        self, upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: Any
    ) -> Gradients:
        return self._backward_op(upstream, *tensors, *extras, list(needs[:3]), settings)  # type: ignore[no-any-return]


class _Divergence(Head):
    def _gradients(
        self, upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: Any
    ) -> Gradients:
        """`extras` has the state, or the student's gradients for an upstream of 1."""
        if len(extras) == 3:
            return scaled_gradients(extras, upstream, tensors, needs)
        found: Gradients = [None] * 3
        if any(needs[:3]):
            found = super()._gradients(upstream, tensors, extras, needs, settings)
        if not any(needs[3:]):
            return found
        # The teacher is the student of the divergence with the opposite beta.
        tensors = (*tensors[3:6], *tensors[:3], tensors[6])
        settings = settings._replace(beta=1 - settings.beta)
        state = self.op.run(*tensors, settings)[1:]
        return *found, *super()._gradients(upstream, tensors, state, needs[3:], settings)


class _Contrast(Head):
    """The third tensor is the scale, whose gradient is always found, in the working type."""

    def _check(self, tensors: Inputs, settings: HeadSettings) -> None:
        super()._check((*tensors[:2], None), settings)

    def _fake_gradients(self, upstream: Tensor, *others: Any) -> Gradients:
        return *fake_gradients(others[:2], others[-2]), _wide(others[0])

    def _gradients(
        self, upstream: Tensor, tensors: Inputs, extras: Inputs, needs: Flags, settings: Any
    ) -> Gradients:
        *found, on_scale = super()._gradients(upstream, tensors, extras, needs, settings)
        if on_scale is None or not needs[2]:
            return found
        return *found, on_scale.to(tensors[2]).reshape(tensors[2].shape)


def _wide(like: Tensor, *shape: int) -> Tensor:
    return like.new_empty(shape, dtype=working_dtype(like.dtype))


def _fake_scores(hidden: Tensor, *_: Any) -> Sequence[Tensor]:
    rows = hidden.shape[:-1]
    is_top1 = hidden.new_empty(rows, dtype=torch.bool)
    return _wide(hidden, *rows, 3), is_top1, _wide(hidden, math.prod(rows), _TOKEN_STATE)


def _fake_divergence(hidden: Tensor, *others: Any) -> Sequence[Tensor]:
    rows = hidden.shape[:-1]
    loss = _wide(hidden, *(rows if others[-1].reduction == "none" else ()))
    return loss, _wide(hidden, math.prod(rows), _DIVERGENCE_STATE)


def _fake_with_gradients(hidden: Tensor, *others: Any) -> Gradients:
    gradients = fake_gradients((hidden, *others), others[-2], working_dtype(hidden.dtype))
    return _wide(hidden), *gradients


def _fake_contrast(a: Tensor, *others: Any) -> Sequence[Tensor]:
    return _wide(a), _wide(a, a.shape[0], _TOKEN_STATE * (1 + others[-1].symmetric))


TOKENS = Head("token_scores", f"{_LAYER}, Tensor target", 3, _fake_scores, folds.token_scores)
DIVERGENCE = _Divergence("linear_kl_div", _TWO_LAYERS, 2, _fake_divergence, folds.linear_kl_div)
DIVERGENCE_WITH_GRADIENTS = register(
    f"linear_kl_div_with_gradients({_TWO_LAYERS}, bool[] needs, *) "
    "-> (Tensor, Tensor, Tensor, Tensor)",
    HeadSettings,
    None,
    DIVERGENCE.checking(_fake_with_gradients),
    DIVERGENCE.backward,
    keeps=(7, 1),
)
CONTRAST = _Contrast(
    "contrastive_loss",
    "Tensor a, Tensor b, Tensor? scale",
    2,
    _fake_contrast,
    folds.contrastive_loss,
)
