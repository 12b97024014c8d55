"""The main CUDA rows, with the inputs already on the device."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import floors
import torch
from checks import clustered, gradient_error, uniform
from distances import beside_itself, cdist, knn, scaling, silhouette, size
from harness import Bench, Cases, Peer, peak_bytes, peak_row
from peers import NO_BOUND
from results import Row
from torch import Tensor

import gunwale
import gunwale.torch


def gradients(bench: Bench, x: Tensor, y: Tensor, p: float) -> Row:
    inputs = x.requires_grad_(), y.requires_grad_()

    def both_passes(function: Callable[..., Tensor]) -> Tensor:
        return torch.autograd.grad(function(x, y, p=p).sum(), inputs)[0]

    ours = partial(both_passes, gunwale.torch.cdist)
    peers = {"PyTorch": Peer(partial(both_passes, torch.cdist), NO_BOUND if p == 2 else "")}
    work = f"cdist and its gradients {size(x, y)}, p = {p}"
    check = partial(gradient_error, x=x, y=y, p=p)
    row = bench.compare(work, ours, peers, check, floor=lambda: 3 * floors.cdist(x, y, p))
    return bench.with_peak(row, ours)


def memory(op: Any, x: Tensor, y: Tensor, **options: Any) -> Row:
    peak = peak_bytes(partial(getattr(gunwale, op), x, y, **options))
    work = f"{op} {size(x, y)}" + "".join(f", {key} = {value}" for key, value in options.items())
    return peak_row(work, peak, gunwale.plan(op, x, y, **options).peak_bytes)


def cases(bench: Bench) -> Cases:
    def rows(count: int, features: int = 100) -> Tensor:
        return uniform(count, features, bench.device)

    def on_clusters() -> Row:
        other = partial(gunwale.knn, rows(100_000), rows(200_000), 10)
        return beside_itself(bench, tight(100_000), tight(200_000), ", clusters", "on G8", other)

    normal = partial(torch.randn, device=bench.device)
    tight = partial(clustered, features=100, device=bench.device)
    yield "G1", lambda: cdist(bench, rows(21_475), rows(200_000))
    yield "G2", lambda: cdist(bench, normal(16_384, 768), normal(16_384, 768), 2, ", normal")
    yield "G3", lambda: cdist(bench, rows(16_384, 3), rows(16_384, 3))
    yield "G4-1", lambda: cdist(bench, rows(8192), rows(8192), 1)
    yield "G4-inf", lambda: cdist(bench, rows(8192), rows(8192), math.inf)
    yield "G5", lambda: cdist(bench, tight(8192), tight(8192), 2, ", clusters")
    yield "G6", lambda: cdist(bench, rows(256), rows(256))
    yield "G7-1", lambda: gradients(bench, rows(4096), rows(4096), 1)
    yield "G7-2", lambda: gradients(bench, rows(4096), rows(4096), 2)
    yield "G8", lambda: knn(bench, rows(100_000), rows(200_000), 10)
    yield "G9", lambda: knn(bench, normal(10_000, 128), normal(10**6, 128), 100, ", normal")
    yield "G15", on_clusters
    yield "G16", lambda: silhouette(bench, 100_000, 128, 100)
    yield "GM3", lambda: scaling(bench, 20_000, 2_000_000, "1GiB")
    if not bench.alone:
        yield "GM1-cdist", lambda: memory("cdist", rows(21_475), rows(200_000))
        yield "GM1-knn", lambda: memory("knn", rows(100_000), rows(200_000), k=10)
        yield (
            "GM1-tight",
            lambda: memory("knn", rows(100_000), rows(200_000), k=10, memory="128MiB"),
        )
