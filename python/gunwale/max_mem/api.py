"""The names of `torch_max_mem.api`."""

from gunwale.max_mem._maximizer import KeyHasher, MemoryUtilizationMaximizer
from gunwale.max_mem._memory import is_oom_error, set_memory_budget
from gunwale.max_mem._search import (
    floor_to_nearest_multiple_of,
    infer_maximum_batch_size,
    maximize_memory_utilization_decorator,
)

maximize_memory_utilization = MemoryUtilizationMaximizer

__all__ = [
    "KeyHasher",
    "MemoryUtilizationMaximizer",
    "floor_to_nearest_multiple_of",
    "infer_maximum_batch_size",
    "is_oom_error",
    "maximize_memory_utilization",
    "maximize_memory_utilization_decorator",
    "set_memory_budget",
]
