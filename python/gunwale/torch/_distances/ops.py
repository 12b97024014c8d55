"""The distances as ops: their schemas, the shapes of their results, and their derivatives."""

import contextlib
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale import _core
from gunwale._errors import OutOfMemory
from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _private
from gunwale.torch._distances import folds, pairs, search
from gunwale.torch._registration import (
    Gradients,
    Op,
    fake_gradients,
    is_traced,
    map_over_leading_axes,
    plain_backward,
    register,
)
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.tasks import Flags, Inputs, Kernel, Result, Task, needs_task, spread


class _Distance:
    """An op on `count` tensors of rows, and its backward op, which also takes its last result.

    A search has a `k` after its rows, and indices as a second result.
    """

    def __init__(self, count: int, schema: str, backward: "str | _Distance") -> None:
        """`backward` is a schema, or the op whose gradients these are too."""
        self.count: int = count
        self.name: str = schema.partition("(")[0] if isinstance(backward, str) else backward.name
        keeps = (count, 1 if self.name == "knn" else 0)
        self.op = register(
            schema, Settings, self._tiled, self._fake, self._backward, keeps, shows_all=True
        )
        if not isinstance(backward, str):
            self._backward_op: Op = backward._backward_op
            return
        self._backward_op = register(
            backward,
            Settings,
            functools.partial(self._backward_kernel, True),
            functools.partial(self._backward_kernel, False),
        )

    def results(self, shape: tuple[int, ...], x: Tensor) -> list[Result]:
        real = Result(shape, x.dtype.to_real())
        return [real, Result(shape, torch.int64)] if self.name == "knn" else [real]

    def _tiled(self, *arguments: Any) -> Any:
        if self.name == "knn":
            is_plain = len(arguments) == 4 and arguments[0].dim() <= 2
            return search.knn(*arguments) if is_plain else search.in_batch(*arguments)
        return folds.distances(self.name, arguments[:-1], arguments[-1])

    def _fake(self, x: Tensor, *others: Any) -> Any:
        results = self.results(pairs.result_shape(self.name, x, *others[:-1][:2]), x)
        made = [x.new_empty(shape, dtype=dtype) for shape, dtype, _ in results]
        return made if len(made) > 1 else made[0]

    def _backward_kernel(self, has_values: bool, upstream: Tensor, *arguments: Any) -> Any:
        """Only an op on two tensors is told which gradients are needed, and gives a pair."""
        saved, needs = arguments[: self.count + 1], arguments[self.count + 1 : -1] or (True,)
        if has_values:
            fold = folds.gradients(self.name, needs, arguments[-1], *saved)
            found: Gradients = spread(fold.run([*saved, upstream]), needs)
        else:
            found = fake_gradients(saved, needs)
        return tuple(found) if self.count > 1 else found[0]

    def _by_op(self, needs: Flags, settings: Settings, upstream: Tensor, saved: Inputs) -> Any:
        if self.count == 1:
            return [self._backward_op.run(upstream, *saved, settings)]
        run = functools.partial(self._backward_op.run, upstream, *saved, *needs)
        is_tight = self.name == "knn" and min(settings.limits) != _core.UNLIMITED
        found = None
        # knn's kernel may copy both inputs whole, where the fold reads a tile at a time.
        if is_tight and settings.native and not is_traced(upstream, *saved):
            with contextlib.suppress(OutOfMemory):
                found = run(settings)
        on_x, on_y = found or run(Settings(*settings[:-1], False) if is_tight else settings)
        return on_x if needs[0] else None, on_y if needs[1] else None

    def gradients(self, needs: Flags, settings: Settings, saved: Inputs) -> Task:
        """From what was saved and the upstream gradient to the needed gradients."""
        fold = folds.gradients(self.name, needs, settings, *saved)
        if not (settings.native or _private.makes_graph()):
            return fold

        def function(*given: Tensor) -> list[Tensor]:
            found = self._by_op(needs, settings, given[-1], given[:-1])
            return list(itertools.compress(found, needs))

        return Kernel(function, fold.pullback, budget=fold.budget, results=fold.results)

    def _backward(self, ctx: Any, upstream: Tensor) -> Any:
        saved, needs = ctx.saved_tensors, ctx.needs_input_grad[: self.count]
        if self.name == "cdist":
            found = plain_backward(BRIDGE.cdist_backward, (upstream, *saved, *needs, ctx.settings))
            if found is not None:
                return found
        if not needs_task(upstream):
            return self._by_op(needs, ctx.settings, upstream, saved)
        # The task's own derivatives by the rows are total, so the distances are constants to it.
        saved = (*saved[:-1], saved[-1].detach())
        return spread(self.gradients(needs, ctx.settings, saved)(*saved, upstream), needs)


DISTANCES = {
    "cdist": _Distance(
        2,
        "cdist(Tensor x, Tensor y, *) -> Tensor",
        "cdist_backward(Tensor upstream, Tensor x, Tensor y, Tensor distances, bool needs_x, "
        "bool needs_y, *) -> (Tensor, Tensor)",
    ),
    "pdist": _Distance(
        1,
        "pdist(Tensor x, *) -> Tensor",
        "pdist_backward(Tensor upstream, Tensor x, Tensor distances, *) -> Tensor",
    ),
    "knn": _Distance(
        2,
        "knn(Tensor queries, Tensor? base, SymInt k, *) -> (Tensor, Tensor)",
        "knn_backward(Tensor upstream, Tensor queries, Tensor? base, Tensor indices, "
        "bool needs_queries, bool needs_base, *) -> (Tensor, Tensor)",
    ),
}
DISTANCES["cloud_neighbors"] = _Distance(
    2,
    "cloud_neighbors(Tensor queries, Tensor? base, SymInt k, Tensor? query_lengths, "
    "Tensor? base_lengths, float? radius, *) -> (Tensor, Tensor)",
    DISTANCES["knn"],
)

FARTHEST_POINTS = register(
    "farthest_points(Tensor x, SymInt k, Tensor? lengths, Tensor? starts, *) -> Tensor",
    Settings,
    functools.partial(search.on_host, BRIDGE.farthest_points),
    lambda x, k, *_: x.new_empty((*x.shape[:-2], k), dtype=torch.int64),
)
map_over_leading_axes("farthest_points", 4)


def call(name: str, arguments: Inputs, settings: Settings) -> Any:
    if not _private.is_transformed():
        return DISTANCES[name].op.apply(*arguments, settings)
    results = _as_task(name, list(arguments), *settings)
    return results if len(results) > 1 else results[0]


# torch.func refuses an op's autograd formula, and the compiler's front end cannot follow a task.
@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _as_task(name: str, arguments: Inputs, *fields: Any) -> Sequence[Tensor]:
    distance, settings, x = DISTANCES[name], Settings(*fields), arguments[0]
    rows, counts = arguments[: distance.count], arguments[distance.count :]
    # Lists that are padded may be longer than the base.
    checked = arguments if name == distance.name else [*rows, 0]
    pairs.checked_shape(distance.name, checked, settings)
    results = distance.results(pairs.result_shape(distance.name, *arguments[:3]), x)
    # These keep neither memory nor a transform's wrapper alive.
    outlines = [
        None if one is None else torch.empty((), dtype=one.dtype, device=x.device).expand(one.shape)
        for one in (*rows, results[-1])
    ]
    return Kernel(
        lambda *plain: distance.op.run(*plain, *counts, settings),
        lambda needs: distance.gradients(needs, settings, outlines),
        budget=Budget(name, x, settings),
        results=results,
        kept=-1,
    )(*rows)
