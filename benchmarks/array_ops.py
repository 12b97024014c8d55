"""Element-wise ops, copies and reductions on large contiguous tensors, against PyTorch."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from checks import relative_error
from harness import Bench, Cases, Peer
from results import Row
from torch import Tensor

from gunwale import ops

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


def one_op(bench: Bench, op: str, rows: int, dtype: torch.dtype) -> Row:
    # The sum of all of x is finite in float16, and x / y is normal.
    x, y = draw(rows, dtype, bench.device, 2**-13), draw(rows, dtype, bench.device)
    case, wide = CASES[op][0], torch.complex128 if dtype.is_complex else torch.float64
    # An op in place changes x, so the peer and the check each have a copy.
    ours, peer, first = partial(case, ops, x, y), partial(case, torch, x.clone(), y), x.clone()

    def check(got: Tensor) -> float:
        return relative_error(got, case(torch, first.to(wide, copy=True), y.to(wide)))

    # A few roundings of the result.
    like = case(torch, x[:1].clone(), y[:1]).dtype
    bound = 4 * torch.finfo(like).eps if like.is_floating_point or like.is_complex else 0
    work = f"{op} {rows:,} x {COLUMNS:,}, {str(dtype).removeprefix('torch.')}"
    return bench.compare(work, ours, {"PyTorch": Peer(peer)}, check, bound)


def cases(bench: Bench) -> Cases:
    # At a GPU's smaller size an op takes 0.05 to 0.5 ms, so the call's fixed cost shows.
    sizes = {"CA": 4096} if bench.device == "cpu" else {"GA": 16_384, "GB": 65_536}
    for (prefix, rows), (op, (_, dtypes)) in itertools.product(sizes.items(), CASES.items()):
        for dtype in dtypes:
            name = f"{prefix}-{op}-{str(dtype).removeprefix('torch.')}"
            yield name, partial(one_op, bench, op, rows, dtype)
