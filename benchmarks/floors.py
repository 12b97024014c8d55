"""The least time that a piece of work can take: its bytes or its products, at measured rates."""

import functools
import time

import torch
from harness import Work
from torch import Tensor


def best_milliseconds(device: str, work: Work) -> float:
    times = []
    for _ in range(8):
        start = time.perf_counter()
        work()
        if device == "cuda":
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return 1000 * min(times[1:])


@functools.cache
def bytes_a_millisecond(device: str) -> float:
    """The faster of a fill and a copy, which counts its bytes twice."""
    source = torch.rand(2**29 if device == "cuda" else 2**26, device=device)
    copy = torch.empty_like(source)
    filling = best_milliseconds(device, lambda: copy.fill_(1))
    return source.nbytes / min(filling, best_milliseconds(device, lambda: copy.copy_(source)) / 2)


@functools.cache
def products_a_millisecond(device: str, dtype: torch.dtype) -> float:
    """Multiply-adds, in a large matrix product."""
    side = 8192 if device == "cuda" else 2048
    a, b, out = torch.randn(3, side, side, device=device, dtype=dtype)
    if device == "cpu":
        # NumPy's BLAS picks its best kernel on every maker's processors.
        return side**3 / best_milliseconds(device, lambda: a.numpy() @ b.numpy())
    return side**3 / best_milliseconds(device, lambda: torch.mm(a, b, out=out))


def cdist(x: Tensor, y: Tensor, p: float) -> float:
    """On a GPU, p = 2 takes three float16 products. Any other p takes two operations a term."""
    device, pairs = x.device.type, len(x) * len(y)
    operations = pairs * x.shape[1] * (1 if p == 2 else 2)
    computing = operations / products_a_millisecond(device, torch.float32)
    if p == 2 and device == "cuda":
        computing = min(computing, 3 * operations / products_a_millisecond(device, torch.float16))
    return max(computing, pairs * x.itemsize / bytes_a_millisecond(device))


def knn(x: Tensor, y: Tensor) -> float:
    """One 16-bit product for each term, which a CPU does at twice the rate of float32."""
    device, terms = x.device.type, len(x) * y.numel()
    if device == "cpu":
        return terms / (2 * products_a_millisecond(device, torch.float32))
    return terms / products_a_millisecond(device, torch.float16)


def cross_entropy(logits: Tensor) -> float:
    """Each pass reads the logits, and the second writes their gradient."""
    return 3 * logits.nbytes / bytes_a_millisecond(logits.device.type)


def linear_cross_entropy(hidden: Tensor, head: Tensor) -> float:
    """Its three matrix products, timed alone. An odd number of classes would slow them."""
    head = head[: len(head) // 64 * 64]

    def products() -> object:
        logits = hidden @ head.T
        return logits @ head, logits.T @ hidden

    return best_milliseconds(hidden.device.type, products)
