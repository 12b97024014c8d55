from collections.abc import Callable, Sequence
from typing import Any, final

HAS_CUDA: bool
UNLIMITED: int

def version() -> str: ...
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

class Allocator: ...

@final
class PythonAllocator(Allocator):
    def __init__(self, source: object, /) -> None: ...
    def block_of(self, array: Array, /) -> Any: ...

@final
class Options:
    weights: Array
    variances: Array
    inverse_covariance: Array
    out: Array
    max_pairs: int | None
    each_pair_once: bool
    device: Device | None
    memory: int | None
    def __init__(self, metric: str, p: float, /) -> None: ...
    def set_dtype(self, name: str, /) -> None: ...
    def set_exclude(self, offsets: Array, indices: Array, /) -> None: ...
    def set_limits(self, limits: Limits, /) -> None: ...
    def set_threads(self, threads: int, /) -> None: ...
    def set_allocator(self, allocator: Allocator, /) -> None: ...
    def set_progress(self, report: Callable[[int, int], object], /) -> None: ...
    def set_stream(self, device: Device, handle: int, /) -> None: ...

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
def cdist_backward(
    upstream: Array,
    x: Array,
    y: Array,
    distances: Array,
    needs_x: bool,
    needs_y: bool,
    options: Options,
    /,
) -> tuple[Array | None, Array | None]: ...
def pdist_backward(upstream: Array, x: Array, distances: Array, options: Options, /) -> Array: ...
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
def rank(
    queries: Array, base: Array | None, target: Array, options: Options
) -> tuple[Array, Array]: ...

@final
class Index:
    size: int
    features: int
    metric: str
    device: Device
    def __init__(self, base: Array, options: Options, /) -> None: ...
    def knn(self, queries: Array, k: int, options: Options, /) -> tuple[Array, Array]: ...
    def radius_neighbors(
        self, queries: Array, radius: float, options: Options, /
    ) -> tuple[Array, Array, Array]: ...
    def rank(self, queries: Array, targets: Array, options: Options, /) -> tuple[Array, Array]: ...

@final
class LossRule:
    weight: Array
    softcap: float | None
    overwrite: bool
    def __init__(
        self,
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

def call_op(op: str, values: list[object], options: Options, /) -> Any: ...
def op_names() -> list[str]: ...
def op_parameters(op: str, /) -> list[tuple[str, int]]: ...
def lazy_flags(array: Array, /) -> tuple[bool, bool]: ...
def same_storage(a: Array, b: Array, /) -> bool: ...
