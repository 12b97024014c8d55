"""Copies of an index on other devices, and the threads of the CPU."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import gunwale
from gunwale import _core
from gunwale._errors import DeviceError
from gunwale.faiss import _arrays
from gunwale.faiss._flat import IndexFlat, Searchable
from gunwale.faiss._id_maps import IDMap
from gunwale.faiss._metrics import METRIC_INNER_PRODUCT, METRIC_L2

AnyIndex = TypeVar("AnyIndex", bound=Searchable)


class StandardGpuResources:
    """Stands where FAISS wants its resources. Gunwale takes scratch as a search needs it."""

    def noTempMemory(self) -> None:
        """There is no such reserve."""

    def setTempMemory(self, size: int) -> None:
        """There is no such reserve."""

    def setDefaultNullStreamAllDevices(self) -> None:
        """A search of tensors already runs on PyTorch's current stream."""


@dataclass
class GpuClonerOptions:
    """FAISS's hints for a GPU's copy. The rows stay in float32 whatever they say."""

    useFloat16: bool = False
    use_cuvs: bool = False


@dataclass
class GpuMultipleClonerOptions(GpuClonerOptions):
    """The same for several GPUs, of which Gunwale uses the first."""

    shard: bool = False


@dataclass
class GpuIndexFlatConfig:
    """The number of the GPU for a `GpuIndexFlat`."""

    device: int = 0
    useFloat16: bool = False


def _gpus() -> list[str]:
    return [info.device for info in gunwale.devices() if info.device.startswith("cuda")]


def get_num_gpus() -> int:
    """The CUDA devices that work here."""
    return len(_gpus())


def _copy_on(device: str, index: AnyIndex) -> AnyIndex:
    twin = copy.copy(index)
    if isinstance(twin, IDMap):
        twin.index = _copy_on(device, twin.index)
        twin._ids = _arrays.Growing(twin._ids.values.copy())
    else:
        twin._flat._ids = _arrays.Growing(index._flat._ids.values.copy())
        twin._flat._rebuild(device)
    return twin


def clone_index(index: AnyIndex) -> AnyIndex:
    """A copy on the same device."""
    return _copy_on(index._flat._index.device, index)


def index_gpu_to_cpu(index: AnyIndex) -> AnyIndex:
    """A copy on the CPU."""
    return _copy_on("cpu", index)


def index_cpu_to_gpu(
    provider: object, device: int, index: AnyIndex, options: object = None
) -> AnyIndex:
    """A copy on the CUDA device with this number."""
    return _copy_on(f"cuda:{device}", index)


def index_cpu_to_gpus_list(
    index: AnyIndex, co: object = None, gpus: Sequence[int] | None = None, ngpu: int = -1
) -> AnyIndex:
    """A copy on the first of these GPUs."""
    if not gpus and not _gpus():
        raise DeviceError("faiss: there is no CUDA device to copy the index to")
    return _copy_on(f"cuda:{gpus[0]}" if gpus else _gpus()[0], index)


def index_cpu_to_all_gpus(index: AnyIndex, co: object = None, ngpu: int = -1) -> AnyIndex:
    """A copy on the first GPU."""
    return index_cpu_to_gpus_list(index)


class GpuIndexFlat(IndexFlat):
    """An `IndexFlat` on a CUDA device."""

    def __init__(
        self, provider: object, d: int, metric: int, config: GpuIndexFlatConfig | None = None
    ) -> None:
        super().__init__(d, metric, device=f"cuda:{config.device if config else 0}")


class GpuIndexFlatL2(GpuIndexFlat):
    """An `IndexFlatL2` on a CUDA device."""

    def __init__(self, provider: object, d: int, config: GpuIndexFlatConfig | None = None) -> None:
        super().__init__(provider, d, METRIC_L2, config)


class GpuIndexFlatIP(GpuIndexFlat):
    """An `IndexFlatIP` on a CUDA device."""

    def __init__(self, provider: object, d: int, config: GpuIndexFlatConfig | None = None) -> None:
        super().__init__(provider, d, METRIC_INNER_PRODUCT, config)


def omp_set_num_threads(threads: int) -> None:
    """Sets the threads of all of Gunwale's calls in this process."""
    _core.set_default_threads(threads)


def omp_get_max_threads() -> int:
    """The threads of a call."""
    return _core.default_threads()
