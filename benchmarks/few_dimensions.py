"""Searches among points of three features, with the tree's construction included."""

import itertools
import os
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from checks import clustered, knn_error
from harness import Bench, Cases, Peer
from peers import member
from results import Row
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import gunwale
import gunwale.torch

K = 16
ROWS = 200_000


def cloud(kind: str, rows: int = ROWS, device: str = "cpu") -> Tensor:
    if kind == "uniform":
        return torch.rand(rows, 3, device=device)
    if kind == "clusters":
        return clustered(rows, 3, device)
    points = torch.randn(rows, 3, device=device)
    return points.div_(points.norm(dim=1, keepdim=True))


def cpu_peers(x: Tensor) -> dict[str, Peer]:
    rows = x.numpy()

    def as_tensors(found: Any) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(found[0]), torch.from_numpy(found[1].astype(np.int64))

    def scipy() -> Any:
        return member("scipy.spatial", "cKDTree")(rows).query(rows, K, workers=-1)

    def pykdtree() -> Any:
        return member("pykdtree.kdtree", "KDTree")(rows).query(rows, K)

    return {"SciPy": Peer(scipy, read=as_tensors), "pykdtree": Peer(pykdtree, read=as_tensors)}


def gpu_peers(x: Tensor) -> dict[str, Peer]:
    # JAX would otherwise take most of the card for itself.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    points = cache(lambda: member("jax.dlpack", "from_dlpack")(x))

    def jz_tree() -> Any:
        return member("jax", "block_until_ready")(member("jztree.knn", "knn").jit(points(), k=K))

    def as_tensors(found: Any) -> tuple[Tensor, Tensor]:
        return from_dlpack(found[0]), from_dlpack(found[1]).long()

    return {"jz-tree": Peer(jz_tree, read=as_tensors)}


def search(bench: Bench, kind: str, rows: int = ROWS) -> Row:
    x = cloud(kind, rows, bench.device)
    return bench.compare(
        f"knn {rows:,} x {rows:,} x 3, k = {K}, {kind}",
        partial(gunwale.knn, x, x, K),
        cpu_peers(x) if x.is_cpu else gpu_peers(x),
        lambda found: knn_error(found, x, x),
    )


def batch(bench: Bench) -> Row:
    x = torch.rand(32, 2048, 3, device=bench.device)

    def check(found: Any) -> float:
        return max(knn_error([part[i] for part in found], x[i], x[i]) for i in (0, len(x) - 1))

    return bench.compare(
        "knn in 32 clouds of 2,048 x 3, k = 20",
        partial(gunwale.torch.knn, x, x, 20),
        {"PyTorch": Peer(lambda: torch.cdist(x, x).topk(20, largest=False))},
        check,
    )


def dbscan(bench: Bench) -> Row:
    rows = cloud("uniform").numpy()

    def scikit_learn() -> Any:
        return member("sklearn.cluster", "DBSCAN")(0.02, n_jobs=-1).fit_predict(rows)

    return bench.compare(
        f"DBSCAN, {ROWS:,} x 3, uniform",
        partial(gunwale.dbscan, rows, 0.02),
        {"scikit-learn": Peer(scikit_learn)},
        lambda found: float((found != scikit_learn()).sum()),
        0,
    )


def cases(bench: Bench) -> Cases:
    kinds = ("uniform", "sphere", "clusters")
    if bench.device == "cpu":
        yield from ((f"CT-{kind}", partial(search, bench, kind)) for kind in kinds)
        yield "CT-dbscan", partial(dbscan, bench)
        return
    for millions, kind in itertools.product((1, 10), kinds):
        yield f"GT-{millions}M-{kind}", partial(search, bench, kind, millions * 1_000_000)
    yield "GT-batch", partial(batch, bench)
