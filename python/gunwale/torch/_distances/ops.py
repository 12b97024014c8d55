"""The distances as custom ops `torch.ops.gunwale.*`: schemas, result shapes and derivatives."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _private
from gunwale.torch._distances import folds, search, tiled
from gunwale.torch._registration import Function, Op, register
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.fold import Fold
from gunwale.torch._tiled.tasks import Flags, Inputs, Kernel, Result, Task, needs_task, spread

Gradients: TypeAlias = Sequence[Tensor | None]


class _Gradients(NamedTuple):
    """An op's first derivatives, from its tensors, its kept result and the upstream gradient."""

    fold: Callable[..., Fold]
    op: Op

    def by_op(self, needs: Flags, settings: Settings, *tensors: Any) -> list[Tensor]:
        *saved, upstream = tensors
        if len(needs) == 1:
            return [self.op.run(upstream, *saved, settings)]
        found = self.op.run(upstream, *saved, *needs, settings)
        return [gradient for gradient, needed in zip(found, needs, strict=True) if needed]

    def task(self, needs: Flags, settings: Settings, saved: Inputs) -> Task:
        tiled = self.fold(needs, settings, *saved)
        has_kernel = settings.native and self.fold is not folds.of_knn
        if not (has_kernel or _private.makes_graph()):
            return tiled
        return Kernel(
            budget=tiled.budget,
            results=tiled.results,
            function=functools.partial(self.by_op, needs, settings),
            gradients=tiled.pullback,
        )

    def backward(self, ctx: Any, upstream: Tensor) -> Gradients:
        *rows, kept = ctx.saved_tensors
        needs = ctx.needs_input_grad[: len(rows)]
        if not needs_task(upstream):
            return spread(self.by_op(needs, ctx.settings, *rows, kept, upstream), needs)
        # The task's own derivatives by the rows are total, so the distances are constants to it.
        saved = (*rows, kept.detach())
        return spread(self.task(needs, ctx.settings, saved)(*saved, upstream), needs)


def _gradients(schema: str, native: Callable[..., Any] | None, fold: Callable[..., Fold]) -> Any:
    """Defines the backward op. For a gradient that is not needed, it gives no elements."""

    def split(arguments: Sequence[Any]) -> tuple[Inputs, Flags]:
        has_flags = isinstance(arguments[-1], bool)
        return (arguments[:-2], arguments[-2:]) if has_flags else (arguments, [True])

    def shaped(gradients: Gradients, like: Tensor) -> Any:
        given = tuple(like.new_empty(0) if one is None else one for one in gradients)
        return given if len(given) > 1 else given[0]

    def tiled(upstream: Tensor, *arguments: Any) -> Any:
        saved, needs = split(arguments[:-1])
        found = fold(needs, arguments[-1], *saved).run([*saved, upstream])
        return shaped(spread(found, needs), saved[0])

    def fake(upstream: Tensor, *arguments: Any) -> Any:
        saved, needs = split(arguments[:-1])
        pairs = zip(saved, needs, strict=False)
        return shaped([x.new_empty(x.shape) if needed else None for x, needed in pairs], saved[0])

    op = register(schema, Settings, native=native or tiled, tiled=tiled, fake=fake)
    return _Gradients(fold, op)


def _save_with_last(ctx: Any, arguments: Sequence[Any], results: Any) -> None:
    rows = [value for value in arguments if isinstance(value, Tensor | None)]
    ctx.save_for_backward(*rows, results if isinstance(results, Tensor) else results[-1])


def _fake_cdist(x: Tensor, y: Tensor, settings: Settings) -> Tensor:
    _private.check(x.dim() >= 2 and y.dim() >= 2, lambda: "cdist: x and y need at least two axes")
    return x.new_empty(tiled.cdist_shape(x, y), dtype=x.real.dtype)


def _fake_pdist(x: Tensor, settings: Settings) -> Tensor:
    _private.check(x.dim() == 2, lambda: "pdist: x needs two axes")
    return x.new_empty(tiled.pair_count(x), dtype=x.real.dtype)


def _fake_knn(queries: Tensor, base: Tensor | None, k: int, settings: Settings) -> Any:
    shape = (queries.shape[0], k)
    return (
        queries.new_empty(shape, dtype=queries.real.dtype),
        queries.new_empty(shape, dtype=torch.int64),
    )


_GRADIENTS: dict[str, _Gradients] = {
    "cdist": _gradients(
        "cdist_backward(Tensor upstream, Tensor x, Tensor y, Tensor distances, bool needs_x, "
        "bool needs_y, *) -> (Tensor, Tensor)",
        BRIDGE.cdist_backward,
        folds.of_cdist,
    ),
    "pdist": _gradients(
        "pdist_backward(Tensor upstream, Tensor x, Tensor distances, *) -> Tensor",
        BRIDGE.pdist_backward,
        folds.of_pdist,
    ),
    "knn": _gradients(
        "knn_backward(Tensor upstream, Tensor queries, Tensor? base, Tensor indices, "
        "bool needs_queries, bool needs_base, *) -> (Tensor, Tensor)",
        None,
        folds.of_knn,
    ),
}
cdist_gradients = _GRADIENTS["cdist"].backward


def _distances(schema: str, tiled: Function, fake: Function) -> Op:
    name = schema.partition("(")[0]
    return register(
        schema,
        Settings,
        native=getattr(BRIDGE, name),
        tiled=tiled,
        fake=fake,
        save=_save_with_last,
        backward=_GRADIENTS[name].backward,
        shows_all=True,
    )


_OPS = {
    "cdist": _distances("cdist(Tensor x, Tensor y, *) -> Tensor", tiled.cdist, _fake_cdist),
    "pdist": _distances("pdist(Tensor x, *) -> Tensor", tiled.pdist, _fake_pdist),
    "knn": _distances(
        "knn(Tensor queries, Tensor? base, SymInt k, *) -> (Tensor, Tensor)",
        search.knn,
        _fake_knn,
    ),
}


def call(name: str, rows: Inputs, counts: Sequence[int], settings: Settings) -> Any:
    """The results of an op on `rows`. `counts` has knn's `k`."""
    if not _private.is_transformed():
        return _OPS[name].apply(*rows, *counts, settings)
    results = _as_task(name, list(rows), list(counts), *settings)
    return results if len(results) > 1 else results[0]


# torch.func refuses an op's autograd formula, and the compiler's front end cannot follow a task.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _as_task(name: str, rows: Inputs, counts: Sequence[int], *fields: Any) -> Sequence[Tensor]:
    settings, x = Settings(*fields), rows[0]
    budget = Budget(name, x, settings)
    budget.check_arguments(x, rows[-1] if len(rows) > 1 else None, settings, *counts)
    outlines = [None if one is None else _outline(one.shape, one.dtype, x) for one in rows]
    if name == "knn":
        results = [Result((len(x), *counts), dtype) for dtype in (x.dtype.to_real(), torch.int64)]
    else:
        shape = tiled.cdist_shape(*rows) if name == "cdist" else (tiled.pair_count(x),)
        results = [Result(shape, x.dtype.to_real())]
    outlines.append(_outline(results[-1].shape, results[-1].dtype, x))

    def function(*plain: Any) -> Sequence[Tensor]:
        found = _OPS[name].run(*plain, *counts, settings)
        return [found] if isinstance(found, Tensor) else found

    return Kernel(
        budget=budget,
        results=results,
        kept=-1,
        function=function,
        gradients=lambda needs: _GRADIENTS[name].task(needs, settings, outlines),
    )(*rows)


def _outline(shape: Sequence[int], dtype: torch.dtype, beside: Tensor) -> Tensor:
    """A tensor that keeps neither memory nor a transform's wrapper alive."""
    return torch.empty((), dtype=dtype, device=beside.device).expand(shape)
