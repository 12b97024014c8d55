"""Distances and neighbours at any size, on CPU and CUDA.

>>> import gunwale
>>> gunwale.cdist([[0.0, 0.0]], [[3.0, 4.0], [6.0, 8.0]])
array([[ 5., 10.]])

The modules `gunwale.torch`, `gunwale.sklearn`, `gunwale.pykeen` and `gunwale.max_mem` stand in
for parts of other libraries, and are imported on first use.
"""

import importlib
from types import ModuleType

from gunwale import _core
from gunwale._devices import (
    DeviceInfo,
    MemoryStats,
    devices,
    memory_stats,
    release_cached_memory,
    reset_peak_memory,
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
from gunwale._index import Index
from gunwale._limits import Limits
from gunwale._neighbors import Neighbors, RadiusNeighbors, Ranks, knn, radius_neighbors, rank
from gunwale._options import METRICS
from gunwale._plan import Plan, plan
from gunwale._tensor import Tensor

__version__ = _core.version()

__all__ = [
    "METRICS",
    "DeviceError",
    "DeviceInfo",
    "Error",
    "Index",
    "InvalidArgument",
    "IoError",
    "Limits",
    "MemoryStats",
    "Neighbors",
    "OutOfMemory",
    "OutOfRange",
    "Plan",
    "RadiusNeighbors",
    "Ranks",
    "Tensor",
    "Unsupported",
    "cdist",
    "cdist_tiles",
    "devices",
    "knn",
    "memory_stats",
    "pdist",
    "plan",
    "radius_neighbors",
    "rank",
    "release_cached_memory",
    "reset_peak_memory",
    "squareform",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("max_mem", "pykeen", "sklearn", "torch"):
        return importlib.import_module(f"gunwale.{name}")
    raise AttributeError(f"module 'gunwale' has no attribute {name!r}")
