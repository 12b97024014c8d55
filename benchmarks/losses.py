"""The losses, forward and backward, beside their peers. Targets are checked in every call."""

from collections.abc import Callable
from functools import partial

import floors
import peers
import torch
import torch.nn.functional as F
from checks import sampled_rows
from harness import Bench, Cases
from results import Row
from torch import Tensor

import gunwale.torch

Results = tuple[Tensor, ...]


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


def cross_entropy(bench: Bench, shape: tuple[int, int], dtype: torch.dtype, note: str = "") -> Row:
    logits = torch.randn(shape, dtype=dtype, device=bench.device, requires_grad=True)
    target = torch.randint(shape[1], shape[:1], device=bench.device)
    ours = partial(forward_and_backward, gunwale.torch.cross_entropy, target, logits)
    # Liger writes the gradient over its logits, so the peers get their own.
    spare = logits.detach().clone().requires_grad_()
    others = peers.losses(
        bench,
        lambda loss: forward_and_backward(loss, target, spare),
        F.cross_entropy,
        lambda *inputs: peers.liger("LigerCrossEntropyLoss")(*inputs),
    )
    kind = str(dtype).removeprefix("torch.")
    work = f"cross-entropy {shape[0]:,} x {shape[1]:,}, {kind}{note}"
    check = partial(cross_entropy_error, logits=logits, target=target)
    bound = max(1e-5, torch.finfo(dtype).eps)
    return bench.compare(work, ours, others, check, bound, partial(floors.cross_entropy, logits))


def on_one_thread(bench: Bench) -> Row:
    """Waking autograd's own thread takes a virtual machine longer than the kernels take."""
    with torch.autograd.set_multithreading_enabled(False):
        return cross_entropy(bench, (65_536, 1000), torch.float16, ", autograd on one thread")


def cases(bench: Bench) -> Cases:
    if bench.device == "cpu":
        yield "C4-float32", partial(cross_entropy, bench, (2048, 50_257), torch.float32)
        yield "C4-float16", partial(cross_entropy, bench, (2048, 50_257), torch.float16)
        yield "C4-small", partial(cross_entropy, bench, (8, 10), torch.float32)
        return
    yield "G10", partial(cross_entropy, bench, (8192, 128_256), torch.float16)
    yield "G11", partial(cross_entropy, bench, (16_384, 50_257), torch.float16)
    yield "G12", partial(cross_entropy, bench, (65_536, 1000), torch.float16)
    yield "G12-thread", partial(on_one_thread, bench)
