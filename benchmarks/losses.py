"""The losses, forward and backward, against eager PyTorch. Targets are checked in every call."""

from collections.abc import Callable
from functools import partial

import floors
import rivals
import torch
import torch.nn.functional as F
from checks import sampled_rows
from gpu import peak_bytes
from harness import Bench, Row, Target, Work, show
from torch import Tensor

import gunwale.torch

Results = tuple[Tensor, ...]
COPY, PRODUCTS = "copying the logits", "its three products"


def forward_and_backward(
    function: Callable[..., Tensor], target: Tensor, *inputs: Tensor
) -> Results:
    """The loss, then its gradient by each input."""
    loss = function(*inputs, target)
    return loss.detach(), *torch.autograd.grad(loss, inputs)


def error_of(got: Tensor, want: Tensor, scale: Tensor) -> float:
    """Relative to `scale`, or to the least normal number of the type. Infinite for NaN."""
    errors = (got - want).abs() / scale.clamp(min=torch.finfo(got.dtype).tiny)
    return float(errors.nan_to_num(torch.inf).max())


def cross_entropy_error(results: Results, logits: Tensor, target: Tensor) -> float:
    """Of the loss, and of each element of the gradient on sampled rows."""
    loss, gradient = results
    chunks = zip(torch.split(logits.detach(), 256), torch.split(target, 256), strict=True)
    want = torch.cat([F.cross_entropy(x.double(), t, reduction="none") for x, t in chunks]).mean()
    rows = sampled_rows(len(logits))
    sample = logits.detach()[rows].double().requires_grad_()
    part = F.cross_entropy(sample, target[rows], reduction="sum") / len(logits)
    (slopes,) = torch.autograd.grad(part, sample)
    return max(error_of(loss, want, want), error_of(gradient[rows], slopes, slopes.abs()))


def cross_entropy(
    bench: Bench, name: str, shape: tuple[int, int], dtype: torch.dtype, aim: Target, note: str = ""
) -> None:
    logits = torch.randn(shape, dtype=dtype, device=bench.device, requires_grad=True)
    target = torch.randint(shape[1], shape[:1], device=bench.device)
    ours = partial(forward_and_backward, gunwale.torch.cross_entropy, target, logits)
    peers: dict[str, Work] = {
        "torch": partial(forward_and_backward, F.cross_entropy, target, logits),
        COPY: logits.detach().clone,
    }
    if bench.with_rivals and not note:
        # Liger writes the gradient over its logits, so the rivals get their own.
        spare = logits.detach().clone().requires_grad_()
        peers |= rivals.cross_entropy(bench, lambda loss: forward_and_backward(loss, target, spare))
    kind = str(dtype).removeprefix("torch.")
    work = f"cross-entropy forward and backward {shape[0]:,} x {shape[1]:,}, {kind}{note}"
    error = cross_entropy_error(ours(), logits, target)
    bound = max(1e-5, torch.finfo(dtype).eps)
    bench.compare(name, work, ours, peers, aim, error, bound, floors.cross_entropy(logits))


def linear_error(results: Results, hidden: Tensor, head: Tensor, target: Tensor) -> float:
    """Of the loss, and of sampled rows of both gradients, relative to their largest element."""
    loss, on_hidden, on_head = results
    x, weight = hidden.detach().double(), head.detach().double()
    rows, classes = sampled_rows(len(x)), [*sampled_rows(len(weight)), *target[:16].tolist()]
    totals = torch.cat([(part @ weight.T).logsumexp(1) for part in torch.split(x, 256)])
    want = (totals - (x * weight[target]).sum(1)).mean()

    def slopes(some_rows: list[int] | slice, numbers: Tensor) -> Tensor:
        p = (x[some_rows] @ weight[numbers].T - totals[some_rows, None]).exp()
        return (p - (target[some_rows, None] == numbers).double()) / len(x)

    every_class = torch.arange(len(weight), device=x.device)
    by_hidden = slopes(rows, every_class) @ weight
    by_head = slopes(slice(None), every_class[classes]).T @ x
    return max(
        error_of(loss, want, want),
        error_of(on_hidden[rows], by_hidden, by_hidden.abs().amax(1, keepdim=True)),
        error_of(on_head[classes], by_head, by_head.abs().amax(1, keepdim=True)),
    )


def linear_cross_entropy(
    bench: Bench, rows: int, features: int, classes: int, device: str = "cuda"
) -> None:
    hidden = torch.randn(rows, features, dtype=torch.bfloat16, device=device)
    head = torch.randn(classes, features, dtype=torch.bfloat16, device=device) / features**0.5
    target = torch.randint(classes, (rows,), device=device)
    inputs = (target, hidden.requires_grad_(), head.requires_grad_())

    def unfused(x: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(F.linear(x, weight).float(), labels)

    @torch.no_grad()
    def products() -> object:
        logits = hidden @ head.T
        return logits @ head, logits.T @ hidden

    peers: dict[str, Work] = {
        "torch": partial(forward_and_backward, unfused, *inputs),
        PRODUCTS: products,
    }
    work = f"linear cross-entropy forward and backward {rows:,} x {features:,} x {classes:,}"
    others = rivals.linear_cross_entropy(
        bench, unfused, lambda loss: forward_and_backward(loss, *inputs)
    )
    for memory, aim, room in [
        (None, Target(1.1, 1 / 1.15, PRODUCTS), 4.0),
        ("256MiB", Target(0, 1 / 1.5, PRODUCTS), 1.4),
    ]:
        function = partial(gunwale.torch.linear_cross_entropy, memory=memory)
        ours = partial(forward_and_backward, function, *inputs)
        # One unit in the last place, and the rounding of the logits' gradient.
        error, bound = linear_error(ours(), hidden, head, target), 1.5 * torch.finfo(head.dtype).eps
        described = f"{work}, bfloat16" if memory is None else f"the same in {memory}"
        bench.compare(
            "G13", described, ours, peers if memory else peers | others, aim, error, bound
        )
        held = peak_bytes(ours) / 1e9
        peak = (f"{held:.2f} GB", f"{room} GB", room / held, 1 if aim.needed else 0)
        bench.add(Row("G13", "the same, peak", *peak))


def small_call(bench: Bench) -> None:
    """So few logits that the time is the host's. A hundred calls make one timing."""
    logits, target = torch.randn(8, 10, requires_grad=True), torch.arange(8)

    def microseconds(function: Callable[..., Tensor]) -> float:
        once = partial(forward_and_backward, function, target, logits)
        return 10 * bench.milliseconds(lambda: [once() for _ in range(100)])

    ours, theirs = microseconds(gunwale.torch.cross_entropy), microseconds(F.cross_entropy)
    times = show(ours / 1000), f"torch {show(theirs / 1000)}"
    bench.add(Row("C4", "the same, 8 x 10, float32", *times, theirs / ours, 0))


def run_on_cpu(bench: Bench) -> None:
    if bench.wants("C4"):
        for dtype in (torch.float32, torch.float16):
            cross_entropy(bench, "C4", (2048, 50_257), dtype, Target(1.5, 3))
        small_call(bench)


def run_on_gpu(bench: Bench) -> None:
    for name, shape, aim in [
        ("G10", (8192, 128_256), Target(2.2, 1 / 1.65, COPY)),
        ("G11", (16_384, 50_257), Target(1.5, 1 / 1.7, COPY)),
        ("G12", (65_536, 1000), Target(1, 2)),
    ]:
        if bench.wants(name):
            cross_entropy(bench, name, shape, torch.float16, aim)
            torch.cuda.empty_cache()
    if bench.wants("G12"):
        # Waking autograd's own thread takes a virtual machine longer than the kernels take.
        with torch.autograd.set_multithreading_enabled(False):
            note = ", on the caller's thread"
            cross_entropy(bench, "G12", (65_536, 1000), torch.float16, Target(0), note)
    if bench.wants("G13"):
        linear_cross_entropy(bench, 8192, 4096, 128_256)
        torch.cuda.empty_cache()


def run(bench: Bench) -> None:
    (run_on_cpu if bench.device == "cpu" else run_on_gpu)(bench)
