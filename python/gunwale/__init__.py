"""Distances, neighbours, clusters and losses at any size, on CPU, CUDA and Vulkan.

>>> import gunwale
>>> gunwale.cdist([[0.0, 0.0]], [[3.0, 4.0], [6.0, 8.0]])
array([[ 5., 10.]])

The modules `gunwale.torch`, `gunwale.faiss`, `gunwale.sklearn`, `gunwale.pykeen` and
`gunwale.max_mem` stand in for parts of other libraries, and `gunwale.dask` runs on a cluster. Each
is imported on first use.
"""

import importlib
from types import ModuleType

from gunwale import _core, _threads, nn, ops
from gunwale._cluster import Clustering, Hierarchy, dbscan, duplicates, hdbscan, kmeans
from gunwale._devices import (
    DeviceInfo,
    MemoryStats,
    devices,
    memory_stats,
    release_cached_memory,
    reset_peak_memory,
    synchronize,
)
from gunwale._distance import cdist, cdist_tiles, pdist, squareform
from gunwale._errors import (
    DeviceError,
    Error,
    InvalidArgument,
    IoError,
    OutOfMemory,
    OutOfRange,
    Unsupported,
)
from gunwale._index import Index, Selection
from gunwale._limits import Limits
from gunwale._linear_loss import (
    LinearGradients,
    linear_cross_entropy,
    linear_cross_entropy_backward,
    linear_cross_entropy_with_gradients,
)
from gunwale._loss import (
    cross_entropy,
    cross_entropy_backward,
    log_softmax,
    log_softmax_backward,
    nll_loss,
    nll_loss_backward,
    softmax,
    softmax_backward,
)
from gunwale._neighbors import Neighbors, RadiusNeighbors, Ranks, knn, radius_neighbors, rank
from gunwale._options import METRICS
from gunwale._plan import Plan, plan
from gunwale._silhouette import silhouette
from gunwale._tensor import Tensor

__version__ = _core.version()
_threads.register()

__all__ = [
    "METRICS",
    "Clustering",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "Hierarchy",
    "Index",
    "InvalidArgument",
    "IoError",
    "Limits",
    "LinearGradients",
    "MemoryStats",
    "Neighbors",
    "OutOfMemory",
    "OutOfRange",
    "Plan",
    "RadiusNeighbors",
    "Ranks",
    "Selection",
    "Tensor",
    "Unsupported",
    "cdist",
    "cdist_tiles",
    "cross_entropy",
    "cross_entropy_backward",
    "dbscan",
    "devices",
    "duplicates",
    "hdbscan",
    "kmeans",
    "knn",
    "linear_cross_entropy",
    "linear_cross_entropy_backward",
    "linear_cross_entropy_with_gradients",
    "log_softmax",
    "log_softmax_backward",
    "memory_stats",
    "nll_loss",
    "nll_loss_backward",
    "nn",
    "ops",
    "pdist",
    "plan",
    "radius_neighbors",
    "rank",
    "release_cached_memory",
    "reset_peak_memory",
    "silhouette",
    "softmax",
    "softmax_backward",
    "squareform",
    "synchronize",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("dask", "faiss", "max_mem", "pykeen", "sklearn", "torch"):
        return importlib.import_module(f"gunwale.{name}")
    raise AttributeError(f"module 'gunwale' has no attribute {name!r}")
