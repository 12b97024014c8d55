"""CUDA against PyTorch, with the inputs already on the device."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import floors
import rivals
import torch
from checks import cdist_error, clustered, gradient_error, knn_error, uniform
from harness import Bench, Row, Target, Work, show
from torch import Tensor

import gunwale
import gunwale.torch

on_gpu = partial(uniform, device="cuda")


def normal(rows: int, features: int) -> Tensor:
    return torch.randn(rows, features, device="cuda")


def size(x: Tensor, y: Tensor) -> str:
    return f"{len(x):,} x {len(y):,} x {x.shape[1]}"


def cdist(
    bench: Bench, name: str, x: Tensor, y: Tensor, target: Target, p: float = 2, note: str = ""
) -> None:
    ours = partial(gunwale.cdist, x, y, "minkowski", p=p)
    error = cdist_error(ours(), x, y, p)
    peers: dict[str, Work] = {"torch": partial(torch.cdist, x, y, p=p)}
    if note:
        exact = "donot_use_mm_for_euclid_dist"
        peers = {"torch's exact mode": partial(torch.cdist, x, y, compute_mode=exact)}
    else:
        peers |= rivals.cdist(bench, x, y, p)
    work = f"cdist {size(x, y)}, p = {p:g}{note}"
    bench.compare(name, work, ours, peers, target, error, floor=floors.cdist(x, y, p))


def chunked_knn(x: Tensor, y: Tensor, k: int) -> object:
    """cdist and topk over chunks of a billion pairs."""
    chunks = torch.split(x, 10**9 // len(y))
    return [torch.cdist(chunk, y).topk(k, largest=False) for chunk in chunks]


def knn(bench: Bench, name: str, x: Tensor, y: Tensor, k: int, target: Target) -> None:
    ours = partial(gunwale.knn, x, y, k)
    peers: dict[str, Work] = {"torch": partial(chunked_knn, x, y, k), **rivals.knn(bench, x, y, k)}
    work, error = f"knn {size(x, y)}, k = {k}", knn_error(ours(), x, y)
    bench.compare(name, work, ours, peers, target, error, floor=floors.knn(x, y))


def clustered_knn(bench: Bench, centres: Tensor) -> None:
    x, y = clustered(100_000, centres), clustered(200_000, centres)
    ours = partial(gunwale.knn, x, y, 10)
    peers: dict[str, Work] = {
        "Gunwale on G8": partial(gunwale.knn, on_gpu(100_000, 100), on_gpu(200_000, 100), 10)
    }
    work = f"knn {size(x, y)}, k = 10, ten clusters"
    error = knn_error(ours(), x, y)
    bench.compare("G15", work, ours, peers, Target(1 / 5, 1 / 2), error, floor=floors.knn(x, y))


def small_call(bench: Bench) -> None:
    x, y = on_gpu(256, 100), on_gpu(256, 100)
    peers: dict[str, Work] = {"torch": partial(torch.cdist, x, y)}
    ours = partial(gunwale.cdist, x, y)
    bench.compare("G6", f"cdist {size(x, y)}", ours, peers, Target(1, 4), cdist_error(ours(), x, y))


def forward_and_backward(function: Callable[..., Tensor], x: Tensor, y: Tensor, p: float) -> Tensor:
    """Computes both gradients, and returns that by x."""
    return torch.autograd.grad(function(x, y, p=p).sum(), (x, y))[0]


def gradients(bench: Bench) -> None:
    x, y = on_gpu(4096, 100).requires_grad_(), on_gpu(4096, 100).requires_grad_()
    for p, target in ((2, Target(1, 2)), (1, Target(10, 30))):
        ours = partial(forward_and_backward, gunwale.torch.cdist, x, y, p)
        peers: dict[str, Work] = {"torch": partial(forward_and_backward, torch.cdist, x, y, p)}
        error = gradient_error(ours(), x, y, p)
        work = f"cdist forward and backward {size(x, y)}, p = {p}"
        bench.compare("G7", work, ours, peers, target, error, floor=3 * floors.cdist(x, y, p))
    held = peak_bytes(ours)
    bench.add(Row("G7", "the same, peak", f"{held / 1e9:.2f} GB", "0.3 GB", 0.3e9 / held, 1))


def peak_bytes(work: Work) -> int:
    """What `work` asks of PyTorch's allocator, which also serves Gunwale here."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    work()
    return int(torch.cuda.memory_stats()["requested_bytes.all.peak"] - before)


def memory(bench: Bench) -> None:
    x, y = on_gpu(100_000, 100), on_gpu(200_000, 100)
    calls: dict[str, tuple[Work, gunwale.Plan]] = {
        "cdist of G1": (
            partial(gunwale.cdist, x[:21_475], y),
            gunwale.plan("cdist", x[:21_475], y),
        ),
        "knn of G8": (partial(gunwale.knn, x, y, 10), gunwale.plan("knn", x, y, k=10)),
        "knn of G8 in 128 MiB": (
            partial(gunwale.knn, x, y, 10, memory="128MiB"),
            gunwale.plan("knn", x, y, k=10, memory="128MiB"),
        ),
    }
    for work, (call, plan) in calls.items():
        bench.add_peak("GM1", work, peak_bytes(call), plan.peak_bytes)
    held = peak_bytes(calls["knn of G8"][0])
    bench.add(Row("GM2", "knn of G8, peak", f"{held / 1e9:.2f} GB", "0.5 GB", 0.5e9 / held, 1))


def scaling(bench: Bench) -> None:
    x, y = on_gpu(20_000, 100), on_gpu(2_000_000, 100)
    small, large = (
        bench.milliseconds(partial(gunwale.knn, x, base, 10, memory="1GiB"))
        for base in (y[:200_000], y)
    )
    work = "knn 20,000 x 2,000,000 x 100 in 1 GiB"
    bench.add(
        Row("GM3", work, show(large), f"a tenth of the base {show(small)}", 11 * small / large, 1)
    )


def run(bench: Bench) -> None:
    centres = 100 * on_gpu(10, 100)

    def square(name: str, draw: Callable[[], Tensor], target: Target, **options: Any) -> Work:
        return lambda: cdist(bench, name, draw(), draw(), target, **options)

    near_centres = partial(clustered, 8192, centres)
    cases: list[tuple[str, Work]] = [
        (
            "G1",
            lambda: cdist(bench, "G1", on_gpu(21_475, 100), on_gpu(200_000, 100), Target(2.5, 5)),
        ),
        ("G2", square("G2", partial(normal, 16_384, 768), Target(1.5, 3))),
        ("G3", square("G3", partial(on_gpu, 16_384, 3), Target(3, 5))),
        ("G4", square("G4", partial(on_gpu, 8192, 100), Target(30, 100), p=1)),
        ("G4", square("G4", partial(on_gpu, 8192, 100), Target(30, 100), p=math.inf)),
        ("G5", square("G5", near_centres, Target(20, 60), note=", ten clusters")),
        ("G6", lambda: small_call(bench)),
        ("G7", lambda: gradients(bench)),
        (
            "G8",
            lambda: knn(bench, "G8", on_gpu(100_000, 100), on_gpu(200_000, 100), 10, Target(4, 12)),
        ),
        (
            "G9",
            lambda: knn(
                bench, "G9", normal(10_000, 128), normal(1_000_000, 128), 100, Target(2.5, 7)
            ),
        ),
        ("G15", lambda: clustered_knn(bench, centres)),
        ("GM1", lambda: memory(bench)),
        ("GM3", lambda: scaling(bench)),
    ]
    for name, case in cases:
        if bench.wants(name):
            case()
            torch.cuda.empty_cache()
