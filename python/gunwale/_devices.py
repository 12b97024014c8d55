"""The devices of this machine, and the memory that Gunwale holds on them."""

import dataclasses
import sys
from typing import NamedTuple

from gunwale import _core, _limits
from gunwale._arrays import torch_arrays
from gunwale._scalars import device_of


@dataclasses.dataclass(frozen=True)
class DeviceInfo:
    """One device. Its `device`, such as "cuda:0", is what the `device` keyword takes."""

    device: str
    name: str
    architecture: str
    processors: int
    total_memory: int
    limits: _limits.Limits

    def __str__(self) -> str:
        return self.device


class MemoryStats(NamedTuple):
    """Bytes held now, and the most held since `reset_peak_memory`."""

    current_bytes: int
    peak_bytes: int


def devices() -> list[DeviceInfo]:
    """The CPU, then every GPU that works here. A missing driver is not an error.

    >>> gunwale.devices()[0].device
    'cpu'
    """
    return [
        DeviceInfo(
            str(info.device),
            info.name,
            info.architecture,
            info.processors,
            info.total_memory,
            _limits.from_core(info.limits),
        )
        for info in _core.devices()
    ]


def memory_stats(device: object = "cpu") -> MemoryStats:
    """The results and scratch that Gunwale holds on `device`.

    A result in PyTorch's CUDA memory counts until its call returns, and is PyTorch's from then on.

    >>> gunwale.reset_peak_memory()
    >>> distances = gunwale.cdist(np.ones((100, 3)), np.ones((100, 3)))
    >>> gunwale.memory_stats().peak_bytes >= distances.nbytes
    True
    """
    return MemoryStats(*_core.memory_stats(device_of(device)))


def reset_peak_memory(device: object = "cpu") -> None:
    """Starts the peak of `memory_stats` again from what is held now."""
    _core.reset_peak_memory(device_of(device))


def release_cached_memory(device: object = "cpu") -> None:
    """Gives back the freed memory that Gunwale keeps on `device` for the next call.

    Calls on PyTorch's CUDA tensors use its cache instead, which `torch.cuda.empty_cache` empties.
    """
    _core.release_cached_memory(device_of(device))


def synchronize(device: object = "cpu") -> None:
    """Waits for `device`, then raises what a call with `check="deferred"` found, once.

    On a GPU it waits for the default stream and for PyTorch's current one. On the CPU an error
    belongs to the thread that made the call.

    >>> loss = gunwale.cross_entropy([[0.0, 1.0]], [2], check="deferred")
    >>> gunwale.synchronize()
    Traceback (most recent call last):
    gunwale.OutOfRange: cross_entropy: target 2 in row 0 is outside [0, 2)
    """
    found = device_of(device)
    if found.is_cuda and "torch" in sys.modules:
        torch_arrays().synchronize(found)
    _core.synchronize_default_stream(found)
