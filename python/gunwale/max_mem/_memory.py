"""Recognises a failure for lack of memory, and frees what it left, with or without PyTorch."""

import gc
import logging
import sys
from collections.abc import Iterable
from typing import Any

from gunwale import _scalars
from gunwale._errors import InvalidArgument, OutOfMemory

logger = logging.getLogger("gunwale.max_mem")

# PyTorch reports these as a plain RuntimeError, whose message has every phrase of one entry.
_SYMPTOMS = (
    ("CUDA out of memory.",),
    ("CUDA error: out of memory",),
    ("CUDA driver error: device not ready",),
    ("CUDACachingAllocator", "INTERNAL ASSERT FAILED"),
    ("MPS backend out of memory",),
    ("Invalid buffer size: ",),
    ("DefaultCPUAllocator: not enough memory:",),
    ("DefaultCPUAllocator: can't allocate memory",),
    ("nonzero is not supported for tensors with more than INT_MAX elements",),
    ("cuDNN error: CUDNN_STATUS_NOT_SUPPORTED.", "if you passed in a non-contiguous input."),
)


def is_oom_error(error: BaseException) -> bool:
    """Whether a smaller batch may avoid `error`, be it Gunwale's, PyTorch's or NumPy's.

    A plain `MemoryError` does not count: that is how a search says that no size fits.

    >>> gunwale.max_mem.is_oom_error(RuntimeError("Invalid buffer size: 74.51 GB"))
    True
    """
    torch = sys.modules.get("torch")
    if isinstance(error, OutOfMemory) or (torch and isinstance(error, torch.cuda.OutOfMemoryError)):
        return True
    if isinstance(error, MemoryError):
        return type(error).__module__.startswith("numpy")
    return isinstance(error, RuntimeError) and any(
        all(phrase in str(error) for phrase in phrases) for phrases in _SYMPTOMS
    )


def free_memory() -> None:
    """Collects tensors that only cycles hold, and empties PyTorch's caches."""
    gc.collect()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()
        if torch.backends.mps.is_available():
            torch.mps.empty_cache()


def tensor_devices(arguments: Iterable[object]) -> set[Any]:
    torch = sys.modules.get("torch")
    return {value.device for value in arguments if torch and isinstance(value, torch.Tensor)}


def log_memory_summaries(devices: Iterable[Any]) -> None:
    for device in devices:
        if device.type == "cuda":
            summary = sys.modules["torch"].cuda.memory_summary(device)
            logger.debug("Memory on %s:\n%s", device, summary)


def set_memory_budget(budget: _scalars.Bytes, device: Any = None) -> float:
    """Caps PyTorch's allocator on a CUDA device, and returns the cap as a share of its memory.

    Gunwale's calls on PyTorch tensors draw from that allocator, so the cap holds for them too.
    """
    size = _scalars.byte_count("set_memory_budget", "budget", budget)
    if size <= 0:
        raise InvalidArgument(f"set_memory_budget: budget must be positive, got {budget!r}")
    import torch

    with torch.cuda.device(device):
        index = torch.cuda.current_device()
    share: float = min(1.0, size / torch.cuda.get_device_properties(index).total_memory)
    torch.cuda.set_per_process_memory_fraction(share, index)
    return share
