from collections.abc import Callable, Sequence
from typing import Any, final

from torch import Tensor

HAS_CUDA: bool
UNLIMITED: int

def version() -> str: ...
def default_threads() -> int: ...
def set_default_threads(threads: int, /) -> None: ...
def metrics() -> list[str]: ...
def parse_bytes(text: str, /) -> int: ...
def format_bytes(count: int, /) -> str: ...

@final
class Limits:
    def __init__(
        self, memory: int, available: int, max_buffer: int, max_elements: int, max_grid: int, /
    ) -> None: ...
    @staticmethod
    def profile(name: str, /) -> Limits: ...
    def fields(self) -> tuple[int, int, int, int, int]: ...

@final
class Device:
    index: int
    is_cuda: bool
    @staticmethod
    def parse(text: str, /) -> Device: ...

@final
class DeviceInfo:
    device: Device
    name: str
    architecture: str
    processors: int
    total_memory: int
    limits: Limits

def devices() -> list[DeviceInfo]: ...
def device_info(device: Device, /) -> DeviceInfo: ...
def synchronize_default_stream(device: Device, /) -> None: ...
def memory_stats(device: Device, /) -> tuple[int, int]: ...
def reset_peak_memory(device: Device, /) -> None: ...
def release_cached_memory(device: Device, /) -> None: ...

@final
class Array:
    shape: list[int]
    strides: list[int]
    offset: int
    dtype: str
    device: Device
    address: int
    is_lazy: bool
    def conj(self) -> Array: ...
    def neg_view(self) -> Array: ...
    def to_device(self, device: Device, /) -> Array: ...
    def to_dtype(self, dtype: str, /) -> Array: ...
    def copy(self) -> Array: ...

def from_numpy(array: object, dtype: str, /) -> Array: ...
def from_dlpack(capsule: object, /) -> tuple[Array, bool]: ...
def to_dlpack(array: Array, versioned: bool, writable: bool, /) -> object: ...

@final
class Torch:
    def __init__(self, helper: object, exchange: object, /) -> None: ...
    def read(self, value: object, /) -> Array | None: ...
    def plain_device(self, *values: object) -> int | None: ...
    def join(self, options: Options, device: Device, /) -> None: ...
    def give(self, array: Array, /) -> Tensor: ...
    def usual_cdist(
        self, x: object, y: object, metric: object, options: object, /
    ) -> Tensor | None: ...
    def usual_knn(
        self, queries: object, base: object, k: object, metric: object, options: object, /
    ) -> tuple[Tensor, Tensor] | None: ...
    # The kernels of gunwale.torch, with the arguments that each family's `ops.py` gives them.
    cdist: Callable[..., Any]
    cloud_neighbors: Callable[..., tuple[Tensor, Tensor]]
    farthest_points: Callable[..., Tensor]
    knn_backward: Callable[..., tuple[Tensor | None, Tensor | None]]
    cdist_backward: Callable[..., Any]
    pdist: Callable[..., Any]
    pdist_backward: Callable[..., Any]
    knn: Callable[..., Any]
    cross_entropy: Callable[..., tuple[Tensor, Tensor]]
    cross_entropy_backward: Callable[..., Any]
    nll_loss: Callable[..., Any]
    nll_loss_backward: Callable[..., Any]
    softmax: Callable[..., Any]
    softmax_backward: Callable[..., Any]
    linear_cross_entropy: Callable[..., Any]
    linear_cross_entropy_backward: Callable[..., Any]
    linear_cross_entropy_with_gradients: Callable[..., Any]
    token_scores: Callable[..., Any]
    token_scores_backward: Callable[..., Any]
    linear_kl_div: Callable[..., Any]
    linear_kl_div_backward: Callable[..., Any]
    linear_kl_div_with_gradients: Callable[..., Any]
    contrastive_loss: Callable[..., Any]
    contrastive_loss_backward: Callable[..., Any]
    scale_gradient: Callable[..., Tensor]

@final
class Options:
    weights: Array
    variances: Array
    inverse_covariance: Array
    statistics: Array
    period: Array
    out: Array
    max_pairs: int | None
    each_pair_once: bool
    packed: bool
    device: Device | None
    memory: int | None
    def __init__(self, metric: str, p: float, /) -> None: ...
    def choose_algorithm(self, is_tree: bool, /) -> None: ...
    def set_dtype(self, name: str, /) -> None: ...
    def set_exclude(self, offsets: Array, indices: Array, /) -> None: ...
    def set_lengths(self, queries: Array | None, base: Array | None, /) -> None: ...
    def set_limits(self, limits: Limits, /) -> None: ...
    def set_threads(self, threads: int, /) -> None: ...
    def set_progress(self, report: Callable[[int, int], object], /) -> None: ...

@final
class Operand:
    def __init__(self, shape: Sequence[int], dtype: str, device: Device, /) -> None: ...

@final
class Plan:
    output_bytes: int
    scratch_bytes: int
    peak_bytes: int
    host_scratch_bytes: int
    tiles: int
    tile_rows: int
    tile_columns: int
    max_rows: int
    binding_limit: str
    fits: bool

def plan(
    op: str,
    x: Operand,
    y: Operand | None,
    k: int,
    in_tiles: bool,
    hypothetical: bool,
    options: Options,
) -> Plan: ...
def cdist(x: Array, y: Array, options: Options, /) -> Array: ...
def pdist(x: Array, options: Options, /) -> Array: ...
def row_statistics(rows: Array, options: Options, /) -> Array: ...
def merge_statistics(first: Array, second: Array, /) -> Array: ...
def squareform(distances: Array, checks: bool, options: Options, /) -> Array: ...

@final
class Tiles:
    def __init__(self, x: Array, y: Array, options: Options, /) -> None: ...
    def next(self) -> tuple[int, int, Array] | None: ...

def knn(
    queries: Array, base: Array | None, target: int, options: Options
) -> tuple[Array, Array]: ...
def radius_neighbors(
    queries: Array, base: Array | None, target: float, options: Options
) -> tuple[Array, Array, Array]: ...
def merge_neighbors(
    distances: Array, indices: Array, k: int, options: Options, /
) -> tuple[Array, Array]: ...
def rank(
    queries: Array, base: Array | None, target: Array, options: Options
) -> tuple[Array, Array]: ...

@final
class KmeansOptions:
    init: Array
    random_init: bool
    max_iter: int
    tol: float
    seed: int
    weights: Array

@final
class HdbscanOptions:
    min_cluster_size: int
    min_samples: int | None
    max_cluster_size: int | None
    cluster_selection_epsilon: float
    leaves: bool
    allow_single_cluster: bool

def kmeans(
    x: Array, k: int, settings: KmeansOptions, options: Options, /
) -> tuple[Array, Array, float, int]: ...
def spread_kmeans(
    x: Operand, rows: object, k: int, settings: KmeansOptions, options: Options, /
) -> tuple[Array, Array, float, int]: ...
def add_by_label(
    sums: Array, x: Array, labels: Array, weights: Array | None, about: Array | None, metric: str, /
) -> Array: ...
def dbscan(
    x: Array, eps: float, min_samples: int, cores: Array | None, options: Options, /
) -> tuple[Array, Array]: ...
def hdbscan(
    x: Array, settings: HdbscanOptions, options: Options, /
) -> tuple[Array, Array, Array]: ...
def duplicates(x: Array, radius: float, options: Options, /) -> Array: ...
def join_groups(rows: int, links: Array, /) -> Array: ...
def silhouette(x: Array, labels: Array, options: Options, /) -> Array: ...

@final
class Selection:
    def __init__(self, ids: Array, options: Options, /) -> None: ...

@final
class Index:
    size: int
    features: int
    dtype: str
    metric: str
    device: Device
    def __init__(
        self,
        base: Array,
        ids: Array | None,
        resident: int | None,
        labels: Sequence[str],
        feature_names: Sequence[str],
        next_id: int,
        options: Options,
        /,
    ) -> None: ...
    @staticmethod
    def open(folder: bytes, resident: int | None, options: Options, /) -> Index: ...
    def save(self, folder: bytes, options: Options, /) -> None: ...
    def ids(self) -> Array: ...
    def contains(self, id: int, /) -> bool: ...
    def label(self, id: int, /) -> str: ...
    def contents(
        self,
    ) -> tuple[Array, Array, int | None, list[str], list[str], int, tuple[Any, ...]]: ...
    def get(self, ids: Array, options: Options, /) -> Array: ...
    def add(self, rows: Array, ids: Array | None, options: Options, /) -> Array: ...
    def remove(self, ids: Array, options: Options, /) -> int: ...
    def knn(
        self, queries: Array, k: int, only: Selection | None, options: Options, /
    ) -> tuple[Array, Array]: ...
    def radius_neighbors(
        self, queries: Array, radius: float, only: Selection | None, options: Options, /
    ) -> tuple[Array, Array, Array]: ...
    def rank(
        self, queries: Array, targets: Array, only: Selection | None, options: Options, /
    ) -> tuple[Array, Array]: ...

@final
class LossRule:
    weight: Array
    softcap: float | None
    overwrite: bool
    def __init__(
        self,
        op: str,
        ignore_index: int,
        reduction: str,
        label_smoothing: float,
        logit_scale: float,
        z_loss: float,
        check: str,
        /,
    ) -> None: ...

@final
class LinearLogits:
    bias: Array
    def __init__(self, hidden: Array, weight: Array, /) -> None: ...

def cross_entropy(
    logits: Array, target: Array, rule: LossRule, options: Options, /
) -> tuple[Array, Array]: ...
def cross_entropy_backward(
    upstream: Array, logits: Array, target: Array, state: Array, rule: LossRule, options: Options, /
) -> Array: ...
def nll_loss(values: Array, target: Array, rule: LossRule, options: Options, /) -> Array: ...
def nll_loss_backward(
    upstream: Array, values: Array, target: Array, rule: LossRule, options: Options, /
) -> Array: ...
def softmax(x: Array, axis: int, logarithm: bool, options: Options, /) -> Array: ...
def softmax_backward(
    upstream: Array, output: Array, axis: int, logarithm: bool, options: Options, /
) -> Array: ...
def linear_cross_entropy(
    logits: LinearLogits, target: Array, rule: LossRule, options: Options, /
) -> tuple[Array, Array]: ...
def linear_cross_entropy_backward(
    upstream: Array,
    logits: LinearLogits,
    target: Array,
    state: Array,
    needs: tuple[bool, bool, bool],
    rule: LossRule,
    options: Options,
    /,
) -> list[Array | None]: ...
def linear_cross_entropy_with_gradients(
    logits: LinearLogits,
    target: Array,
    needs: tuple[bool, bool, bool],
    rule: LossRule,
    options: Options,
    /,
) -> tuple[Array, list[Array | None]]: ...
def plan_loss(
    op: str, inputs: Sequence[Operand], hypothetical: bool, options: Options, /
) -> Plan: ...

@final
class Module:
    training: bool
    steps_trained: int
    def forward(self, input: Array, target: Array | None, options: Options, /) -> Array: ...
    def backward(self, upstream: Array | None, options: Options, /) -> Array: ...
    def load(self, state: list[tuple[str, Array]], strict: bool, /) -> None: ...
    def zero_grad(self) -> None: ...
    def parameters(self) -> list[tuple[str, Array]]: ...
    def buffers(self) -> list[tuple[str, Array]]: ...
    def gradient(self, index: int, /) -> Array | None: ...

def new_linear(
    ins: int, outs: int, bias: bool, device: Device, dtype: str, seed: int | None, /
) -> Module: ...
def new_batch_norm(
    features: int,
    eps: float,
    momentum: float | None,
    affine: bool,
    tracks: bool,
    device: Device,
    dtype: str,
    bias: bool,
    /,
) -> Module: ...
def new_layer_norm(
    shape: list[int], eps: float, affine: bool, bias: bool, device: Device, dtype: str, /
) -> Module: ...
def new_dropout(by_feature: bool, p: float, inplace: bool, seed: int | None, /) -> Module: ...
def new_log_softmax(dim: int | None, /) -> Module: ...
def new_criterion(takes_logits: bool, rule: LossRule, /) -> Module: ...
def call_op_on(torch: Torch, op: str, values: tuple[object, ...], /) -> Any: ...
def call_op_on_own(op: str, values: tuple[object, ...], /) -> Any: ...
def call_op(op: str, values: list[object], options: Options, /) -> Any: ...
def op_names() -> list[str]: ...
def op_parameters(op: str, /) -> list[tuple[str, int]]: ...
def op_defaults(op: str, /) -> dict[str, object]: ...
def lazy_flags(array: Array, /) -> tuple[bool, bool]: ...
def same_storage(a: Array, b: Array, /) -> bool: ...
