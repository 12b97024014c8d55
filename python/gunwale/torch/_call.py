"""One call into the library, on tensors that are already checked and on one device.

It skips the array-level functions, whose reading of keywords takes longer than a small call.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from gunwale import _core
from gunwale._torch_arrays import BRIDGE, export, read
from gunwale.torch._settings import NO_LIMITS


class Call:
    """Runs on the device of `like`, with PyTorch's threads, or its current stream and allocator."""

    __slots__ = ("_op", "first", "options")

    def __init__(
        self,
        op: str,
        name: str,
        like: Tensor,
        limits: Sequence[int],
        metric: str = "euclidean",
        p: float = 2.0,
    ) -> None:
        self._op = op
        self.first = read(op, name, like)
        self.options = options = _core.Options(metric, p)
        if limits is not NO_LIMITS:
            options.set_limits(_core.Limits(*limits))
        if like.is_cuda:
            BRIDGE.join(options, self.first.device)
        else:
            options.set_threads(torch.get_num_threads())

    def read(self, name: str, tensor: Tensor) -> _core.Array:
        return read(self._op, name, tensor)


def export_all(arrays: Sequence[_core.Array | None]) -> tuple[Tensor | None, ...]:
    return tuple([None if array is None else export(array) for array in arrays])
