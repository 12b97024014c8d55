"""PyTorch's tensors, streams and memory. Imported only once a caller has passed a tensor."""

from collections.abc import Sequence

import torch
from torch.autograd import forward_ad

from gunwale import _core
from gunwale._errors import InvalidArgument, Unsupported

_PROXY_MODE = torch._C._TorchDispatchModeKey.PROXY
_IN_GUNWALE_TORCH = (
    *("cdist", "pdist", "knn", "cross_entropy", "linear_cross_entropy"),
    *("nll_loss", "softmax", "log_softmax"),
)


def read(op: str, name: str, tensor: torch.Tensor) -> _core.Array:
    """`tensor`, ready in the order of its device's current stream. It is copied if unaligned."""
    if (array := BRIDGE.read(tensor)) is not None:
        return array
    if not (tensor.is_cuda or tensor.is_cpu):
        raise Unsupported(
            f"{op}: {name} is on {tensor.device}, where Gunwale has no kernels; "
            "gunwale.torch runs cdist, pdist and knn on any device"
        )
    if tensor.layout is not torch.strided or tensor.is_nested:
        raise Unsupported(f"{op}: {name} is sparse or nested; pass a dense tensor")
    if tensor._is_zerotensor():
        return read(op, name, torch.zeros_like(tensor))
    # DLPack has no lazy flags, so they come off before the exchange and go back on after it.
    if tensor.is_conj():
        return read(op, name, tensor.conj()).conj()
    if tensor.is_neg():
        return read(op, name, torch._neg_view(tensor)).neg_view()
    try:
        capsule = torch._C._to_dlpack(tensor)
    except (RuntimeError, BufferError) as error:
        raise Unsupported(f"{op}: the memory of {name} cannot be shared: {error}") from None
    try:
        array = _core.from_dlpack(capsule)[0]
    except InvalidArgument:
        if is_aligned(tensor):
            raise
        return read(op, name, tensor.detach().clone())
    if tensor.numel() and array.address == tensor.storage_offset() * tensor.itemsize:
        raise InvalidArgument(f"{op}: {name} has no memory; its storage may have been freed")
    return array


def is_aligned(tensor: torch.Tensor) -> bool:
    """Weights that are mapped from a file lie wherever its header ends."""
    return tensor.data_ptr() % tensor.dtype.to_real().itemsize == 0


def tracks_gradient(tensor: torch.Tensor) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    if forward_ad._current_level < 0:
        return False
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def is_traced() -> bool:
    """Whether ops are being recorded in a program, which would keep our results as constants."""
    return torch._C._is_tracing() or torch._C._get_dispatch_mode(_PROXY_MODE) is not None


def require_untracked(op: str, name: str, tensor: torch.Tensor, drops_gradients: bool) -> None:
    """PyTorch sees nothing of what the functions outside `gunwale.torch` compute."""
    advice = f"call gunwale.torch.{op}" if op in _IN_GUNWALE_TORCH else "use PyTorch's own ops"
    if drops_gradients and tracks_gradient(tensor):
        raise Unsupported(
            f"{op}: {name} needs a gradient, which this function does not record; {advice}, or "
            "else detach the tensor or call under torch.no_grad()"
        )
    if is_traced():
        raise Unsupported(f"{op}: a trace would keep the result as a constant; {advice}")


def prepare_out(op: str, out: torch.Tensor, name: str = "out") -> _core.Array:
    if tracks_gradient(out):
        raise InvalidArgument(
            f"{op}: {name} requires grad, and writing to it is not differentiable"
        )
    if out._is_zerotensor():
        raise InvalidArgument(f"{op}: {name} is a lazy zero, which cannot be written; clone it")
    array = read(op, name, out)
    if not is_aligned(out):
        raise InvalidArgument(f"{op}: {name} must be aligned to be written in place; clone it")
    # Autograd must learn of the write, or it would use a saved copy of `out` that has changed.
    torch.autograd.graph.increment_version(out)
    return array


def export(array: _core.Array) -> torch.Tensor:
    """A tensor on the memory of `array`.

    If that came from PyTorch, the result owns the very storage, so that `record_stream` and
    `resize_` work on it as on any tensor.
    """
    return BRIDGE.give(array)


def export_view(array: _core.Array) -> torch.Tensor:
    """`export`, for an array that may have lazy flags, or negative strides that force a copy."""
    conjugated, negated = _core.lazy_flags(array)
    if conjugated:
        return export_view(array.conj()).conj()
    if negated:
        return torch._neg_view(export_view(array.neg_view()))
    backwards = [axis for axis, stride in enumerate(array.strides) if stride < 0]
    for axis in backwards:
        array = _core.call_op("slice", [array, axis, None, None, -1], _core.Options("euclidean", 2))
    return export(array).flip(backwards) if backwards else export(array)


class Helper:
    """What `_core.Torch` needs from Python. Devices are CUDA's numbers, or -1 for the CPU."""

    tensor_types = (torch.Tensor, torch.nn.Parameter)
    out_of_memory = torch.OutOfMemoryError
    empty = staticmethod(torch.empty)
    read = staticmethod(read)
    to_capsule = staticmethod(_core.to_dlpack)
    from_capsule = staticmethod(torch._C._from_dlpack)
    threads = staticmethod(torch.get_num_threads)

    @staticmethod
    def is_watched() -> bool:
        """Whether even a tensor that does not require grad may be tracked."""
        return forward_ad._current_level >= 0 or is_traced()

    def dtype(self, name: str) -> torch.dtype:
        found: torch.dtype = getattr(torch, name)
        return found

    def device(self, index: int) -> torch.device:
        return torch.device("cuda", index) if index >= 0 else torch.device("cpu")

    def empty_on(
        self, stream: int, shape: Sequence[int], dtype: torch.dtype, index: int
    ) -> torch.Tensor | None:
        """None if memory is short."""
        if stream != self.current_stream(index):
            # PyTorch reuses a block in the order of the stream on which it was made.
            own = torch.cuda.get_stream_from_external(stream, index) if stream else None
            with torch.cuda.stream(own or torch.cuda.default_stream(index)):
                return self.empty_on(stream, shape, dtype, index)
        try:
            return torch.empty(shape, dtype=dtype, device=self.device(index))
        except torch.OutOfMemoryError:
            return None

    def view_of(self, block: torch.Tensor | None, array: _core.Array) -> torch.Tensor:
        """`array` as a part of the tensor that holds it. Without one, it has no elements."""
        dtype = self.dtype(array.dtype)
        if block is None:
            return torch.empty(array.shape, dtype=dtype, device=str(array.device))
        return block.new_empty(0, dtype=dtype).set_(
            block.untyped_storage(), array.offset, array.shape, array.strides
        )

    def written(self, tensor: torch.Tensor) -> torch.Tensor:
        torch.autograd.graph.increment_version(tensor)
        return tensor

    def export_result(self, result: object) -> object:
        """What an array op returned, with tensors for its arrays."""
        if isinstance(result, list):
            return tuple(map(export_view, result))
        return export_view(result) if isinstance(result, _core.Array) else result

    def cached_bytes(self, index: int) -> int:
        stats = torch.cuda.memory_stats_as_nested_dict(index)
        reserved, active = stats["reserved_bytes"], stats["active_bytes"]
        return int(reserved["all"]["current"] - active["all"]["current"])

    def current_stream(self, index: int) -> int:
        # `torch.cuda.current_stream` gives the same, but builds an object on every call.
        return torch._C._cuda_getCurrentRawStream(index) if index >= 0 else 0


BRIDGE = _core.Torch(Helper(), getattr(torch.Tensor, "__dlpack_c_exchange_api__", None))


def has_started(device: _core.Device) -> bool:
    """Whether PyTorch has streams and memory on `device`."""
    started: bool = torch.cuda.is_initialized()  # type: ignore[no-untyped-call]
    return device.is_cuda and started and device.index < torch.cuda.device_count()


def synchronize(device: _core.Device) -> None:
    if has_started(device):
        torch.cuda.current_stream(device.index).synchronize()
