"""GPU peers that compile their kernels first. Each takes part if it is installed and runs."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from harness import Bench, Work
from torch import Tensor

Loss = Callable[..., Tensor]


def that_run(bench: Bench, makers: dict[str, Callable[[], Work]]) -> dict[str, Work]:
    """Makes each peer and calls it once, which compiles it."""
    found: dict[str, Work] = {}
    if not bench.with_rivals or bench.device != "cuda":
        return found
    for name, make in makers.items():
        try:
            work = make()
            work()
            found[name] = work
        except Exception as error:
            print(f"{name} is left out: {type(error).__name__}: {str(error)[:200]}")
    return found


def compiled(function: Loss) -> Loss:
    torch.compiler.reset()
    return torch.compile(function, dynamic=False)


def member(module: str, name: str) -> Any:
    return getattr(importlib.import_module(module), name)


def cdist(bench: Bench, x: Tensor, y: Tensor, p: float) -> dict[str, Work]:
    def matrix_form(a: Tensor, b: Tensor) -> Tensor:
        lengths = a.square().sum(1, keepdim=True) + b.square().sum(1)
        return (lengths - 2 * a @ b.T).clamp(min=0).sqrt()

    def broadcast(a: Tensor, b: Tensor) -> Tensor:
        norms: Tensor = torch.linalg.vector_norm(a[:, None] - b, ord=p, dim=2)
        return norms

    form = matrix_form if p == 2 and x.shape[1] > 8 else broadcast
    return that_run(bench, {"torch.compile": lambda: partial(compiled(form), x, y)})


def knn(bench: Bench, x: Tensor, y: Tensor, k: int) -> dict[str, Work]:
    def keops() -> Work:
        lazy = member("pykeops.torch", "LazyTensor")
        return lambda: lazy(x[:, None]).sqdist(lazy(y[None])).Kmin_argKmin(k, dim=1)

    def flashlib() -> Work:
        return partial(member("flashlib", "flash_knn"), x, y, k)

    return that_run(bench, {"KeOps": keops, "FlashLib": flashlib})


def cross_entropy(bench: Bench, step: Callable[[Loss], object]) -> dict[str, Work]:
    """`step` runs a loss forward and backward."""

    def liger() -> Work:
        return partial(step, member("liger_kernel.transformers", "LigerCrossEntropyLoss")())

    return that_run(
        bench, {"torch.compile": lambda: partial(step, compiled(F.cross_entropy)), "Liger": liger}
    )


def linear_cross_entropy(
    bench: Bench, unfused: Loss, step: Callable[[Loss], object]
) -> dict[str, Work]:
    def liger() -> Work:
        make = member("liger_kernel.transformers", "LigerFusedLinearCrossEntropyLoss")
        loss = make(accum_dtype=torch.float32)
        return partial(step, lambda hidden, weight, target: loss(weight, hidden, target))

    return that_run(
        bench, {"torch.compile": lambda: partial(step, compiled(unfused)), "Liger": liger}
    )
