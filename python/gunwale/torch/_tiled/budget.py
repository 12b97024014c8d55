"""Keeps the tiled path within its limits: the size of its tiles, and whether a result fits."""

import copy
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gunwale import _core
from gunwale._errors import OutOfMemory
from gunwale._scalars import CPU
from gunwale.torch._settings import AnySettings, LossSettings

# A CPU tile should stay near the caches; a GPU tile should outweigh the cost of its launches. Both
# are far below 2^31 bytes, past which MPS kernels have been seen to fail.
_CPU_TILE_BYTES = 16 << 20
_GPU_TILE_BYTES = 256 << 20
# No formula holds more tile-sized tensors than this at once.
_LIVE_TILES = 12
_INDEX_BYTES = 8


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half types are computed in single precision and rounded once."""
    return torch.promote_types(dtype, torch.float32)


class Budget:
    """The limits of one call on rows like `rows`.

    Attributes:
        elements: The most elements in a tile or in anything computed from one, unless the smallest
            step needs more and the limits allow it.
    """

    def __init__(self, op: str, rows: Tensor, settings: AnySettings) -> None:
        self.op, self._device = op, rows.device
        self.memory, self._available, self._max_buffer, self._max_elements, _ = settings.limits
        self._element_bytes = max(working_dtype(rows.dtype).itemsize, _INDEX_BYTES)
        self._usual_bytes = _CPU_TILE_BYTES if rows.is_cpu else _GPU_TILE_BYTES

    @property
    def elements(self) -> int:
        return min(self._usual_bytes // self._element_bytes, self._largest_tile()[0])

    def _largest_tile(self) -> tuple[int, str]:
        return min(
            (self.memory // _LIVE_TILES // self._element_bytes, "memory"),
            (self._available // _LIVE_TILES // self._element_bytes, "available"),
            (self._max_buffer // self._element_bytes, "max_buffer"),
            (self._max_elements, "max_elements"),
        )

    def tile(self, least: int) -> int:
        """The elements of a tile, given the least that a step needs."""
        largest, limit = self._largest_tile()
        if least > largest:
            purpose = f"the smallest tile has {least} elements and {largest} fit"
            raise self._refusal(least * self._element_bytes, purpose, limit, None)
        return max(least, self.elements)

    def beside(self, size: int, purpose: str) -> "Budget":
        """What is left for the tiles of a call that also holds `size` bytes."""
        if size > self.memory:
            raise self._refusal(size, purpose, "memory", None)
        rest = copy.copy(self) if size else self
        rest.memory -= size
        return rest

    def result(self, shape: Sequence[int], dtype: torch.dtype, rows: int | None) -> Tensor:
        """An uninitialised result that has an equal share for each of `rows` rows, if given."""
        elements = math.prod(shape)
        size = elements * dtype.itemsize
        available = self._available
        if self._device.type == "cpu" and size > _CPU_TILE_BYTES:
            # The kernel grants more than it has, and kills the process when the pages are touched.
            available = min(available, _core.device_info(CPU).limits.fields()[1])
        room, limit = min(
            (self._max_elements, "max_elements"),
            (self._max_buffer // dtype.itemsize, "max_buffer"),
            (available // dtype.itemsize, "available"),
        )
        purpose = " x ".join(map(str, (*shape, f"{dtype.itemsize} bytes")))
        if elements > room:
            max_rows = room // (elements // rows) if rows else None
            raise self._refusal(size, f"{purpose}, and {room} elements fit", limit, max_rows)
        try:
            return torch.empty(shape, dtype=dtype, device=self._device)
        except RuntimeError as error:
            raise self._refusal(size, purpose, "available", None) from error

    def _refusal(self, size: int, purpose: str, limit: str, max_rows: int | None) -> OutOfMemory:
        size = min(size, _core.UNLIMITED)
        message = (
            f"{self.op}: {self._device} is out of memory. Invalid buffer size: "
            f"{_core.format_bytes(size)} ({purpose}), past the limit {limit}"
        )
        if max_rows is not None:
            message += f". At most {max_rows} rows fit"
        return OutOfMemory(message, size, limit, max_rows)


def settings_beside(
    op: str, like: Tensor, settings: LossSettings, size: int, purpose: str
) -> LossSettings:
    """The settings of a step whose caller holds `size` bytes of the budget."""
    if settings.limits[0] == _core.UNLIMITED:
        return settings
    memory = Budget(op, like, settings).beside(size, purpose).memory
    return LossSettings(*settings[:-2], (memory, *settings.limits[1:]), settings.native)
