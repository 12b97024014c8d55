"""Element-wise ops, copies and reductions on large contiguous tensors, against PyTorch."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from harness import Bench, Target
from torch import Tensor

from gunwale import ops

TARGET = Target(0.9)
COLUMNS = 4096
REAL = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
USUAL = [torch.float32, torch.float16, torch.complex64]

# Each takes gunwale.ops or torch, and two matrices.
Case = Callable[[Any, Tensor, Tensor], Tensor]
CASES: dict[str, tuple[Case, list[torch.dtype]]] = {
    "add": (lambda m, x, y: m.add(x, y), [*REAL, torch.complex64, torch.int32, torch.int8]),
    "add_": (lambda m, x, y: x.add_(y) if m is torch else m.add_(x, y), USUAL),
    "scale": (lambda m, x, y: m.mul(x, 1.5), USUAL),
    "mul": (lambda m, x, y: m.mul(x, y), USUAL),
    "div": (lambda m, x, y: m.div(x, y), USUAL),
    "abs": (lambda m, x, y: m.abs(x), USUAL),
    "sqrt": (lambda m, x, y: m.sqrt(x), USUAL),
    "exp": (lambda m, x, y: m.exp(x), [*USUAL, torch.float64]),
    "log": (lambda m, x, y: m.log(x), [*USUAL, torch.float64]),
    "clone": (lambda m, x, y: m.clone(x), USUAL),
    "cat": (lambda m, x, y: m.cat([x, y]), [torch.float32]),
    "tofloat": (lambda m, x, y: x.float() if m is torch else m.to(x, "float32"), REAL[1:]),
    "tohalf": (lambda m, x, y: x.half() if m is torch else m.to(x, "float16"), [torch.float32]),
    "sum": (lambda m, x, y: m.sum(x), [*REAL, torch.complex64, torch.int32]),
    "sumrows": (lambda m, x, y: m.sum(x, 1), USUAL),
    "sumcolumns": (lambda m, x, y: m.sum(x, 0), USUAL),
    "mean": (lambda m, x, y: m.mean(x), USUAL),
    "amax": (lambda m, x, y: m.amax(x), [torch.float32, torch.float16, torch.int32]),
    "dot": (lambda m, x, y: m.dot(x.view(-1), y.view(-1)), [torch.float32]),
}


def draw(rows: int, dtype: torch.dtype, device: str, scale: float = 1) -> Tensor:
    if dtype.is_floating_point or dtype.is_complex:
        return torch.rand(rows, COLUMNS, dtype=dtype, device=device).add_(1).mul_(scale)
    return torch.randint(1, 60, (rows, COLUMNS), dtype=dtype, device=device)


def worst_error(case: Case, x: Tensor, y: Tensor) -> tuple[float, float]:
    """The worst relative error against float64, and its bound: a few roundings of the result."""
    wide = torch.complex128 if x.is_complex() else torch.float64
    got = case(ops, x.clone(), y)
    expected = case(torch, x.to(wide, copy=True), y.to(wide))
    error = float(((got - expected).abs() / expected.abs()).max())
    exact = not (got.is_floating_point() or got.is_complex())
    return error, 0 if exact else 4 * torch.finfo(got.dtype).eps


def run(bench: Bench) -> None:
    device = bench.device
    # At a GPU's smaller size an op takes 0.05 to 0.5 ms, so the call's fixed cost shows.
    sizes = {"CA": 4096} if device == "cpu" else {"GA": 16_384, "GB": 65_536}
    for (prefix, rows), (op, (case, dtypes)) in itertools.product(sizes.items(), CASES.items()):
        for dtype in dtypes:
            type_name = str(dtype).removeprefix("torch.")
            name = f"{prefix}-{op}-{type_name}"
            if not bench.wants(name):
                continue
            # The sum of all of x is finite in float16, and x / y is normal.
            x, y = draw(rows, dtype, device, 2**-13), draw(rows, dtype, device)
            error, bound = worst_error(case, x, y)
            ours, peer = partial(case, ops, x, y), partial(case, torch, x, y)
            work = f"{op} {rows:,} x {COLUMNS:,}, {type_name}"
            bench.compare(name, work, ours, {"torch": peer}, TARGET, error, bound)
