"""Searches among points of three features, with the tree's construction included."""

from functools import partial
from typing import Any

import numpy as np
import torch
from checks import knn_error
from harness import Bench, Cases, Peer
from peers import member
from results import Row
from torch import Tensor

import gunwale

K = 16
ROWS = 200_000


def cloud(kind: str) -> Tensor:
    if kind == "uniform":
        return torch.rand(ROWS, 3)
    points = torch.randn(ROWS, 3)
    if kind == "sphere":
        return points.div_(points.norm(dim=1, keepdim=True))
    return 0.01 * points + 100 * torch.rand(10, 3)[torch.arange(ROWS) % 10]


def search(bench: Bench, kind: str) -> Row:
    x = cloud(kind)
    rows = x.numpy()

    def as_tensors(found: Any) -> tuple[Tensor, Tensor]:
        return torch.from_numpy(found[0]), torch.from_numpy(found[1].astype(np.int64))

    def scipy() -> Any:
        return member("scipy.spatial", "cKDTree")(rows).query(rows, K, workers=-1)

    def pykdtree() -> Any:
        return member("pykdtree.kdtree", "KDTree")(rows).query(rows, K)

    return bench.compare(
        f"knn {ROWS:,} x {ROWS:,} x 3, k = {K}, {kind}",
        partial(gunwale.knn, x, x, K),
        {"SciPy": Peer(scipy, read=as_tensors), "pykdtree": Peer(pykdtree, read=as_tensors)},
        lambda found: knn_error(found, x, x),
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
    for kind in ("uniform", "sphere", "clusters"):
        yield f"CT-{kind}", partial(search, bench, kind)
    yield "CT-dbscan", partial(dbscan, bench)
