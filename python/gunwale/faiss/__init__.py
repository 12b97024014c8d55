"""FAISS's flat indexes and k-means, over Gunwale's own.

>>> import gunwale.faiss as faiss
>>> index = faiss.IndexFlatL2(2)
>>> index.add(np.array([[0, 0], [3, 4]], "float32"))
>>> index.search(np.array([[3, 3]], "float32"), 2)
(array([[ 1., 18.]], dtype=float32), array([[1, 0]]))

`install()` gives this module to libraries that import `faiss` themselves.
"""

import sys
from typing import Any, NoReturn

from gunwale._errors import InvalidArgument
from gunwale.faiss import _factory, contrib
from gunwale.faiss._devices import (
    GpuClonerOptions,
    GpuIndexFlat,
    GpuIndexFlatConfig,
    GpuIndexFlatIP,
    GpuIndexFlatL2,
    GpuMultipleClonerOptions,
    StandardGpuResources,
    clone_index,
    get_num_gpus,
    index_cpu_to_all_gpus,
    index_cpu_to_gpu,
    index_cpu_to_gpus_list,
    index_gpu_to_cpu,
    omp_get_max_threads,
    omp_set_num_threads,
)
from gunwale.faiss._factory import index_binary_factory, index_factory
from gunwale.faiss._files import (
    IO_FLAG_MMAP,
    IO_FLAG_READ_ONLY,
    BufferedIOReader,
    BufferedIOWriter,
    PyCallbackIOReader,
    PyCallbackIOWriter,
    deserialize_index,
    deserialize_index_binary,
    read_index,
    read_index_binary,
    serialize_index,
    serialize_index_binary,
    write_index,
    write_index_binary,
)
from gunwale.faiss._flat import (
    Index,
    IndexBinary,
    IndexBinaryFlat,
    IndexFlat,
    IndexFlatIP,
    IndexFlatL2,
)
from gunwale.faiss._functions import (
    downcast_index,
    knn,
    normalize_L2,
    pairwise_distances,
    swig_ptr,
    vector_to_array,
)
from gunwale.faiss._id_maps import IndexBinaryIDMap, IndexBinaryIDMap2, IndexIDMap, IndexIDMap2
from gunwale.faiss._kmeans import Kmeans
from gunwale.faiss._metrics import (
    METRIC_INNER_PRODUCT,
    METRIC_L1,
    METRIC_L2,
    METRIC_BrayCurtis,
    METRIC_Canberra,
    METRIC_JensenShannon,
    METRIC_Linf,
    METRIC_Lp,
)
from gunwale.faiss._selectors import (
    IDSelector,
    IDSelectorAll,
    IDSelectorAnd,
    IDSelectorArray,
    IDSelectorBatch,
    IDSelectorBitmap,
    IDSelectorNot,
    IDSelectorOr,
    IDSelectorRange,
    IDSelectorXOr,
    SearchParameters,
)

__all__ = [
    "IO_FLAG_MMAP",
    "IO_FLAG_READ_ONLY",
    "METRIC_INNER_PRODUCT",
    "METRIC_L1",
    "METRIC_L2",
    "BufferedIOReader",
    "BufferedIOWriter",
    "GpuClonerOptions",
    "GpuIndexFlat",
    "GpuIndexFlatConfig",
    "GpuIndexFlatIP",
    "GpuIndexFlatL2",
    "GpuMultipleClonerOptions",
    "IDSelector",
    "IDSelectorAll",
    "IDSelectorAnd",
    "IDSelectorArray",
    "IDSelectorBatch",
    "IDSelectorBitmap",
    "IDSelectorNot",
    "IDSelectorOr",
    "IDSelectorRange",
    "IDSelectorXOr",
    "Index",
    "IndexBinary",
    "IndexBinaryFlat",
    "IndexBinaryIDMap",
    "IndexBinaryIDMap2",
    "IndexFlat",
    "IndexFlatIP",
    "IndexFlatL2",
    "IndexIDMap",
    "IndexIDMap2",
    "Kmeans",
    "METRIC_BrayCurtis",
    "METRIC_Canberra",
    "METRIC_JensenShannon",
    "METRIC_Linf",
    "METRIC_Lp",
    "PyCallbackIOReader",
    "PyCallbackIOWriter",
    "SearchParameters",
    "StandardGpuResources",
    "clone_index",
    "deserialize_index",
    "deserialize_index_binary",
    "downcast_index",
    "get_num_gpus",
    "index_binary_factory",
    "index_cpu_to_all_gpus",
    "index_cpu_to_gpu",
    "index_cpu_to_gpus_list",
    "index_factory",
    "index_gpu_to_cpu",
    "install",
    "knn",
    "normalize_L2",
    "omp_get_max_threads",
    "omp_set_num_threads",
    "pairwise_distances",
    "read_index",
    "read_index_binary",
    "serialize_index",
    "serialize_index_binary",
    "swig_ptr",
    "vector_to_array",
    "write_index",
    "write_index_binary",
]

_OTHER_INDEXES = (
    "IVF",
    "HNSW",
    "PQ",
    "LSH",
    "NSG",
    "Scalar",
    "RaBitQ",
    "Refine",
    "PreTransform",
    "NNDescent",
    "Residual",
    "Hash",
    "Cagra",
    "Lattice",
    "LocalSearch",
    "Additive",
    "Shards",
    "Replicas",
)


def install() -> None:
    """Makes `import faiss` give this module. Call it before importing the library that does so."""
    this = sys.modules[__name__]
    if sys.modules.setdefault("faiss", this) is not this:
        raise InvalidArgument(
            "install: faiss has already been imported; call install() before that"
        )
    sys.modules["faiss.contrib"] = contrib
    sys.modules["faiss.contrib.torch_utils"] = contrib.torch_utils


def __getattr__(name: str) -> type:
    """FAISS's other index types exist, so that `isinstance` works, but cannot be made."""
    if not (
        name.startswith(("Index", "GpuIndex")) and any(kind in name for kind in _OTHER_INDEXES)
    ):
        raise AttributeError(f"module 'gunwale.faiss' has no attribute {name!r}")

    def refuse(*_: Any, **__: Any) -> NoReturn:
        _factory.refuse_approximate(name)

    return type(name, (), {"__init__": refuse})
