"""CUDA against PyTorch, with the inputs already on the device."""

import math
from collections.abc import Callable
from functools import partial

import torch
from checks import cdist_error, clustered, gradient_error, knn_error, uniform
from harness import Bench, Row, Work, show
from torch import Tensor

import gunwale
import gunwale.torch

on_gpu = partial(uniform, device="cuda")


def normal(rows: int, features: int) -> Tensor:
    return torch.randn(rows, features, device="cuda")


def size(x: Tensor, y: Tensor) -> str:
    return f"{len(x):,} x {len(y):,} x {x.shape[1]}"


def cdist(
    bench: Bench, name: str, x: Tensor, y: Tensor, needed: float, p: float = 2, note: str = ""
) -> None:
    ours = partial(gunwale.cdist, x, y, "minkowski", p=p)
    result = ours()
    error = cdist_error(result, x, y, p)
    peers: dict[str, Work] = {"torch": partial(torch.cdist, x, y, p=p)}
    if note:
        exact = "donot_use_mm_for_euclid_dist"
        peers = {"torch's exact mode": partial(torch.cdist, x, y, compute_mode=exact)}
    peers["filling the result"] = partial(result.fill_, 1.0)
    bench.compare(name, f"cdist {size(x, y)}, p = {p:g}{note}", ours, peers, needed, error)


def chunked_knn(x: Tensor, y: Tensor, k: int) -> object:
    """cdist and topk over chunks of a billion pairs."""
    chunks = torch.split(x, 10**9 // len(y))
    return [torch.cdist(chunk, y).topk(k, largest=False) for chunk in chunks]


def knn(bench: Bench, name: str, x: Tensor, y: Tensor, k: int, needed: float) -> None:
    ours = partial(gunwale.knn, x, y, k)
    peers: dict[str, Work] = {"torch": partial(chunked_knn, x, y, k)}
    bench.compare(name, f"knn {size(x, y)}, k = {k}", ours, peers, needed, knn_error(ours(), x, y))


def clustered_knn(bench: Bench, centres: Tensor) -> None:
    x, y = clustered(100_000, centres), clustered(200_000, centres)
    ours = partial(gunwale.knn, x, y, 10)
    peers: dict[str, Work] = {
        "Gunwale on G8": partial(gunwale.knn, on_gpu(100_000, 100), on_gpu(200_000, 100), 10)
    }
    work = f"knn {size(x, y)}, k = 10, ten clusters"
    bench.compare("G15", work, ours, peers, 1 / 5, knn_error(ours(), x, y))


def small_call(bench: Bench) -> None:
    x, y = on_gpu(256, 100), on_gpu(256, 100)
    peers: dict[str, Work] = {"torch": partial(torch.cdist, x, y)}
    ours = partial(gunwale.cdist, x, y)
    bench.compare("G6", f"cdist {size(x, y)}", ours, peers, 1, cdist_error(ours(), x, y))


def forward_and_backward(function: Callable[..., Tensor], x: Tensor, y: Tensor, p: float) -> Tensor:
    """Computes both gradients, and returns that by x."""
    return torch.autograd.grad(function(x, y, p=p).sum(), (x, y))[0]


def gradients(bench: Bench) -> None:
    x, y = on_gpu(4096, 100).requires_grad_(), on_gpu(4096, 100).requires_grad_()
    for p, needed in ((2, 1), (1, 10)):
        ours = partial(forward_and_backward, gunwale.torch.cdist, x, y, p)
        peers: dict[str, Work] = {"torch": partial(forward_and_backward, torch.cdist, x, y, p)}
        error = gradient_error(ours(), x, y, p)
        work = f"cdist forward and backward {size(x, y)}, p = {p}"
        bench.compare("G7", work, ours, peers, needed, error)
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
    cases: list[tuple[str, Work]] = [
        ("G1", lambda: cdist(bench, "G1", on_gpu(21_475, 100), on_gpu(200_000, 100), 2.5)),
        ("G2", lambda: cdist(bench, "G2", normal(16_384, 768), normal(16_384, 768), 1.5)),
        ("G3", lambda: cdist(bench, "G3", on_gpu(16_384, 3), on_gpu(16_384, 3), 3)),
        ("G4", lambda: cdist(bench, "G4", on_gpu(8192, 100), on_gpu(8192, 100), 30, p=1)),
        ("G4", lambda: cdist(bench, "G4", on_gpu(8192, 100), on_gpu(8192, 100), 30, p=math.inf)),
        (
            "G5",
            lambda: cdist(
                bench,
                "G5",
                clustered(8192, centres),
                clustered(8192, centres),
                20,
                note=", ten clusters",
            ),
        ),
        ("G6", lambda: small_call(bench)),
        ("G7", lambda: gradients(bench)),
        ("G8", lambda: knn(bench, "G8", on_gpu(100_000, 100), on_gpu(200_000, 100), 10, 4)),
        ("G9", lambda: knn(bench, "G9", normal(10_000, 128), normal(1_000_000, 128), 100, 2.5)),
        ("G15", lambda: clustered_knn(bench, centres)),
        ("GM1", lambda: memory(bench)),
        ("GM3", lambda: scaling(bench)),
    ]
    for name, case in cases:
        if bench.wants(name):
            case()
            torch.cuda.empty_cache()
