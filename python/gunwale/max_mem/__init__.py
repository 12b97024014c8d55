"""Runs a function at the largest batch size that fits. It replaces the package `torch_max_mem`.

>>> @gunwale.max_mem.maximize_memory_utilization()
... def nearest(x, y, batch_size):
...     limits = gunwale.Limits(max_buffer="1MiB")
...     starts = range(0, len(x), batch_size)
...     parts = [gunwale.cdist(x[i : i + batch_size], y, limits=limits) for i in starts]
...     return np.concatenate([part.argmin(1) for part in parts])
>>> x = np.arange(1000.0).reshape(-1, 1)
>>> nearest(x, x, batch_size=1000)[-3:]
array([997, 998, 999])
"""

from gunwale.max_mem.api import (
    MemoryUtilizationMaximizer,
    infer_maximum_batch_size,
    is_oom_error,
    maximize_memory_utilization,
    set_memory_budget,
)

__all__ = [
    "MemoryUtilizationMaximizer",
    "infer_maximum_batch_size",
    "is_oom_error",
    "maximize_memory_utilization",
    "set_memory_budget",
]
