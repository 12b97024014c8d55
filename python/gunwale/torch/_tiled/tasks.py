"""Computations whose derivatives and batches are such computations again.

One autograd function runs them all, so reverse mode, forward mode and vmap compose in any order and
to any depth. A task itself sees only plain tensors, and keeps to its budget at every depth.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from gunwale._errors import Unsupported
from gunwale.torch import _private
from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.tiles import spans

Inputs: TypeAlias = Sequence[Any]
"""Tensors, and None for any that is absent."""
Flags: TypeAlias = Sequence[bool]


class Result(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype
    is_sum: bool = False
    """Whether several steps add to one element, which must then wait to be rounded."""


@dataclasses.dataclass(kw_only=True)
class Task:
    """A function from tensors to a tuple of tensors.

    Attributes:
        size: The elements of a tile that would take the whole task in one step.
        kept: The position of a result that the pullback reads. If there is one, only the first
            result has derivatives.
    """

    budget: Budget
    results: Sequence[Result] = ()
    size: float = math.inf
    kept: int | None = None

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        raise NotImplementedError

    def pullback(self, needs: Flags) -> "Task":
        """From the inputs, any kept result and the results' gradients to the needed gradients."""
        raise NotImplementedError

    def run(self, inputs: Inputs) -> Sequence[Tensor]:
        dtypes = [working_dtype(one.dtype) if one.is_sum else one.dtype for one in self.results]
        pairs = list(zip(self.results, dtypes, strict=True))
        held = sum(math.prod(one.shape) * wide.itemsize for one, wide in pairs if wide != one.dtype)
        budget = self.budget.beside(held, "float32 sums for a gradient of a half type")
        sums = [budget.result(one.shape, wide, None).zero_() for one, wide in pairs]
        self.add_to(sums, inputs, budget)
        return [total.to(one.dtype) for total, one in zip(sums, self.results, strict=True)]

    def __call__(self, *inputs: Any) -> Sequence[Tensor]:
        if _private.is_functionalized() or _private.is_jit_tracing():
            raise Unsupported(
                f"{self.budget.op}: this call cannot run under torch.func.functionalize or "
                "torch.jit.trace; make it outside them"
            )
        levels = [0 if given is None else _private.old_batch_level(given) for given in inputs]
        level = max(levels)
        if level == 0:
            return _Function.apply(self, *inputs)  # type: ignore[no-any-return]
        # Autograd would record the function on this kind of batch's wrappers, which are then lost.
        plain = [
            _private.out_of_old_batch(given, level) if own == level else given
            for given, own in zip(inputs, levels, strict=True)
        ]
        batched = _batched(self, len(plain[levels.index(level)]), [own == level for own in levels])
        return [_private.into_old_batch(result, level) for result in batched(*plain)]


@dataclasses.dataclass
class Kernel(Task):
    """A task that an opaque function computes, and whose pullback is given.

    It needs its `results` only to run under vmap.
    """

    function: Callable[..., Sequence[Tensor] | Tensor]
    gradients: Callable[[Flags], Any]

    def run(self, inputs: Inputs) -> Sequence[Tensor]:
        found = self.function(*inputs)
        return [found] if isinstance(found, Tensor) else found

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        for result, found in zip(results, self.run(inputs), strict=True):
            result.add_(found)

    def pullback(self, needs: Flags) -> Task:
        return self.gradients(needs)  # type: ignore[no-any-return]


@dataclasses.dataclass(kw_only=True)
class _Batched(Task):
    """`inner` along the first axis of some inputs. A result without that axis is their sum."""

    inner: Task
    count: int
    batched_inputs: Flags
    batched_results: Flags

    def add_to(self, results: Sequence[Tensor], inputs: Inputs, budget: Budget) -> None:
        step = int(budget.elements // max(self.inner.size, 1))
        if step < 2:
            for sample in range(self.count):
                sums = _indexed(results, self.batched_results, sample)
                self.inner.add_to(sums, _indexed(inputs, self.batched_inputs, sample), budget)
            return

        def add_samples(sums: Sequence[Tensor], samples: Inputs) -> Tensor:
            self.inner.add_to(sums, samples, budget)
            return sums[0]

        axes = [0 if is_batched else None for is_batched in self.batched_inputs]
        pairs = list(zip(results, self.batched_results, strict=True))
        for span in spans(0, self.count, step):
            sums = [
                whole[span] if own else whole.new_zeros((span.stop - span.start, *whole.shape))
                for whole, own in pairs
            ]
            samples = _indexed(inputs, self.batched_inputs, span)
            # Nothing is saved here, and PyTorch 2.11's vmap refuses hooks for saved tensors.
            with _private.lifted_hooks():
                torch.vmap(add_samples, (0, axes))(sums, samples)
            for (whole, own), total in zip(pairs, sums, strict=True):
                if not own:
                    whole.add_(total.sum(0))

    def pullback(self, needs: Flags) -> Task:
        later = self.batched_results if self.kept is None else (True, True)
        wanted = list(itertools.compress(self.batched_inputs, needs))
        inner = self.inner.pullback(needs)
        return _batched(inner, self.count, [*self.batched_inputs, *later], wanted)


def _batched(inner: Task, count: int, inputs: Flags, results: Flags | None = None) -> Task:
    results = results or [True] * len(inner.results)
    return _Batched(
        budget=inner.budget,
        results=[
            one._replace(shape=(count, *one.shape)) if own else one._replace(is_sum=True)
            for one, own in zip(inner.results, results, strict=True)
        ],
        size=inner.size * max(count, 1),
        kept=inner.kept,
        inner=inner,
        count=count,
        batched_inputs=inputs,
        batched_results=results,
    )


def _indexed(tensors: Inputs, flags: Flags, index: int | slice) -> list[Any]:
    return [tensor[index] if flag else tensor for tensor, flag in zip(tensors, flags, strict=True)]


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(task: Task, *inputs: Any) -> tuple[Tensor, ...]:
        if any(one is not None and _private.is_old_batch(one) for one in inputs):
            raise Unsupported(
                f"{task.budget.op}: torch.func cannot follow vectorize=True or is_grads_batched "
                "here; use torch.func.jacrev in their place"
            )
        with _private.without_autocast():
            return tuple(task.run([one if one is None else one.detach() for one in inputs]))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
        task, *saved = inputs
        ctx.task, ctx.count, ctx.device = task, len(saved), output[0].device
        ctx.varying = [(one.shape, one.dtype) for one in output]
        if task.kept is not None:
            saved.append(output[task.kept])
            del ctx.varying[1:]
            ctx.mark_non_differentiable(*output[1:])
        ctx.constants = len(output) - len(ctx.varying)
        ctx.save_for_backward(*saved)
        ctx.save_for_forward(*saved)
        ctx.set_materialize_grads(False)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        needs = ctx.needs_input_grad[1:]
        given = [
            zero if one is None else one for one, zero in zip(upstream, _full(ctx, 0), strict=False)
        ]
        return None, *spread(ctx.task.pullback(needs)(*_saved(ctx), *given), needs)

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """The pullback is linear in the results' gradients, and its own pullback by them is this.

        It must be one task and nothing else, since an outer forward mode sees no plain op here.
        """
        saved, ones = _saved(ctx), _full(ctx, 1)
        pullback = ctx.task.pullback([tangent is not None for tangent in tangents])
        pushforward = pullback.pullback([False] * len(saved) + [True] * len(ones))
        given = [tangent for tangent in tangents if tangent is not None]
        return *pushforward(*saved, *ones, *given), *[None] * ctx.constants

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], task: Task, *inputs: Any) -> Any:
        moved = [
            given if axis is None else given.movedim(axis, 0)
            for given, axis in zip(inputs, axes[1:], strict=True)
        ]
        results = _batched(task, info.batch_size, [axis is not None for axis in axes[1:]])(*moved)
        return tuple(results), (0,) * len(results)


def _saved(ctx: Any) -> list[Any]:
    """A pullback's derivatives by the inputs are total, so a kept result is a constant to it."""
    saved = ctx.saved_tensors
    return [*saved[: ctx.count], *(kept.detach() for kept in saved[ctx.count :])]


def _full(ctx: Any, value: int) -> list[Tensor]:
    return [
        torch.full((), value, dtype=dtype, device=ctx.device).expand(shape)
        for shape, dtype in ctx.varying
    ]


def spread(gradients: Sequence[Tensor], needs: Flags) -> list[Tensor | None]:
    """The needed gradients at their inputs' positions."""
    found = iter(gradients)
    return [next(found) if needed else None for needed in needs]


def pull_back(
    function: Callable[..., Sequence[Tensor]], inputs: Inputs, needs: Flags, upstream: Inputs
) -> Sequence[Tensor]:
    """The needed gradients of a function made of ops and tasks, which any transform can follow."""

    def of_needed(*needed: Tensor) -> tuple[Tensor, ...]:
        merged = zip(inputs, spread(needed, needs), strict=True)
        return tuple(function(*(given if own is None else own for given, own in merged)))

    # torch.func takes no hooks for saved tensors, and finds only zeros in inference mode.
    records = torch.is_grad_enabled()
    with _private.lifted_hooks(), torch.inference_mode(False), torch.set_grad_enabled(records):
        # A view sheds the wrappers of transforms that have ended.
        needed = [given.view_as(given) for given in itertools.compress(inputs, needs)]
        pullback = torch.func.vjp(of_needed, *needed)[1]
        return pullback(tuple(upstream), retain_graph=records)  # type: ignore[no-any-return]


def needs_task(upstream: Tensor) -> bool:
    """Whether this backward pass is itself differentiated, or runs on a batch."""
    return torch.is_grad_enabled() or _private.is_transformed() or _private.is_old_batch(upstream)
