"""The kinds of row over pairs of vectors, on either device."""

import math
from functools import partial
from typing import Any

import floors
import peers
import torch
from checks import cdist_error, knn_error, silhouette_error, uniform
from harness import Bench, Peer, Work
from results import Row
from torch import Tensor

import gunwale

METRICS = {1: "cityblock", 2: "euclidean", math.inf: "chebyshev"}


def size(x: Tensor, y: Tensor) -> str:
    dtype = "" if x.dtype == torch.float32 else str(x.dtype).replace("torch.", ", ")
    return f"{len(x):,} x {len(y):,} x {x.shape[1]:,}{dtype}"


def bound_of(dtype: torch.dtype) -> float:
    return 1e-12 if dtype == torch.float64 else 1e-5 + torch.finfo(dtype).eps / 2


def cdist(
    bench: Bench, x: Tensor, y: Tensor, p: float = 2, note: str = "", full: bool = True
) -> Row:
    """A row that is not `full` has no floor, and no peer but PyTorch."""
    ours, bound = partial(gunwale.cdist, x, y, METRICS[p]), bound_of(x.dtype)
    others = peers.pytorch(bench, x, y, p, None, bound)
    others |= peers.cdist(bench, x, y, p) if full else {}
    work = f"cdist {size(x, y)}{'' if p == 2 else f', p = {p:g}'}{note}"
    floor = partial(floors.cdist, x, y, p) if full else None
    return bench.compare(work, ours, others, partial(cdist_error, x=x, y=y, p=p), bound, floor)


def knn(bench: Bench, x: Tensor, y: Tensor, k: int, note: str = "", full: bool = True) -> Row:
    ours, bound = partial(gunwale.knn, x, y, k), bound_of(x.dtype)
    others = peers.pytorch(bench, x, y, 2, k, bound) | (peers.knn(bench, x, y, k) if full else {})
    work, floor = f"knn {size(x, y)}, k = {k:,}{note}", partial(floors.knn, x, y) if full else None
    row = bench.compare(work, ours, others, partial(knn_error, x=x, y=y), bound, floor)
    return bench.with_peak(row, ours) if full else row


def beside_itself(
    bench: Bench, x: Tensor, y: Tensor, note: str, name: str, other: Work, **options: Any
) -> Row:
    """A search for 10 neighbours, beside another call of Gunwale's."""
    ours, work = partial(gunwale.knn, x, y, 10, **options), f"knn {size(x, y)}, k = 10{note}"
    baseline = {f"Gunwale {name}": Peer(other, read=None)}
    return bench.compare(work, ours, baseline, partial(knn_error, x=x, y=y))


def scaling(bench: Bench, queries: int, base: int, memory: str) -> Row:
    x, y = uniform(queries, 100, bench.device), uniform(base, 100, bench.device)
    tenth = partial(gunwale.knn, x, y[: base // 10], 10, memory=memory)
    return beside_itself(
        bench, x, y, f", in {memory}", "on a tenth of the base", tenth, memory=memory
    )


def silhouette(bench: Bench, rows: int, features: int, clusters: int) -> Row:
    labels = torch.randint(clusters, (rows,), device=bench.device)
    x = uniform(rows, features, bench.device) + uniform(clusters, features, bench.device)[labels]
    ours = partial(peers.member("gunwale", "silhouette"), x, labels)
    work = f"silhouette {rows:,} x {features}, {clusters} labels"
    check = partial(silhouette_error, x=x, labels=labels)
    return bench.compare(work, ours, peers.silhouette(bench, x, labels), check)
