"""The protocol's arrays as PyTorch tensors, and back."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

Message = dict[str, Any]

#: Elements before and after each input; even, so that pairs stay aligned.
GUARD = 64
#: Elements of a huge output that are on the host at once.
CHUNK = 1 << 24


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def from_bytes(data: bytes, dtype: torch.dtype) -> torch.Tensor:
    if not data:
        return torch.empty(0, dtype=dtype)
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).view(dtype)


def to_bytes(flat: torch.Tensor) -> np.ndarray:
    """A host tensor's elements, as one row of bytes each."""
    if flat.numel() == 0:
        return np.empty((0, flat.element_size()), np.uint8)
    # A lone element counts as contiguous whatever its stride, which `view` does not accept.
    dense = flat.contiguous().as_strided([flat.numel()], [1])
    return dense.view(torch.uint8).numpy().reshape(-1, flat.element_size())


def on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().cpu().resolve_conj().resolve_neg().reshape(-1)


def strides_of(array: Message) -> list[int]:
    shape = array["shape"]
    row_major = [math.prod(max(size, 1) for size in shape[i + 1 :]) for i in range(len(shape))]
    return list(array.get("strides", row_major))


@dataclass
class Input:
    """An array on the device, inside storage that is watched for stray writes."""

    name: str
    array: Message
    storage: torch.Tensor
    tensor: torch.Tensor
    original: np.ndarray | None

    @classmethod
    def place(cls, name: str, array: Message, device: torch.device) -> "Input":
        dtype, shape = getattr(torch, array["dtype"]), array["shape"]
        data = bytes.fromhex(array["storage"])
        if rows := array.get("stretched_rows"):
            period = from_bytes(data, dtype).to(device)
            count = rows * math.prod(shape[1:])
            storage = period.expand(-(-count // len(period)), -1).reshape(-1)[:count]
            return cls(name, array, storage, storage.view(rows, *shape[1:]), None)
        guard = b"\xff" * GUARD * dtype.itemsize
        if dtype == torch.bool:  # any other byte is undefined behaviour, even in a copy
            guard, data = b"\x01" * GUARD, data.replace(b"\xff", b"\x01")
        host = from_bytes(guard + data + guard, dtype)
        storage = host.to(device, copy=True)
        tensor = storage.as_strided(shape, strides_of(array), GUARD + array.get("offset", 0))
        tensor = tensor.conj() if array.get("conj") else tensor
        tensor = torch._neg_view(tensor) if array.get("neg") else tensor
        return cls(name, array, storage, tensor, to_bytes(host))

    def overrun(self) -> str:
        if self.original is None:
            return ""
        changed = (to_bytes(on_host(self.storage)) != self.original).any(axis=1)
        if self.array.get("writable"):
            start = GUARD + self.array.get("offset", 0)
            own = torch.arange(len(changed)).as_strided(
                self.array["shape"], strides_of(self.array), start
            )
            changed[own.reshape(-1).numpy()] = False
        if not changed.any():
            return ""
        position = int(changed.argmax()) - GUARD
        stored = len(changed) - 2 * GUARD
        return f"it changed element {position} of the {stored} that store the input {self.name}"


def encode(flat: torch.Tensor) -> Message:
    storage = to_bytes(flat).tobytes().hex()
    return {"dtype": dtype_name(flat.dtype), "shape": [flat.numel()], "storage": storage}


def _is_alias(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    """Unlike comparing addresses, this works on a device whose tensors have none."""
    return bool(torch._C._is_alias_of(tensor, other))  # type: ignore[attr-defined, unused-ignore]


def read_output(tensor: torch.Tensor, period: int, first: Input | None) -> Message:
    shares = first is not None and _is_alias(tensor, first.storage)
    output = {"shape": tensor.shape, "strides": tensor.stride(), "shares_storage": shares}
    if period == 0 or tensor.numel() <= period:
        return {**output, "differing": [0, 0], "readings": [encode(on_host(tensor))]}
    return {**output, **_read_periods(tensor.reshape(-1), period)}


def _read_periods(flat: torch.Tensor, period: int) -> Message:
    """Looks at every element of a real output that is too large to send."""
    first = on_host(flat[:period])
    usual = to_bytes(first).reshape(-1)
    least = greatest = first
    differing: list[int] = []
    step = period * max(CHUNK // period, 1)
    for start in range(0, flat.numel(), step):
        chunk = on_host(flat[start : start + step])
        if short := -len(chunk) % period:
            chunk = torch.cat([chunk, first[-short:]])
        rows = np.flatnonzero((to_bytes(chunk).reshape(-1, len(usual)) != usual).any(axis=1))
        if len(rows) == 0:
            continue
        earliest = differing[0] if differing else start + int(rows[0]) * period
        differing = [earliest, start + int(rows[-1]) * period]
        least = torch.minimum(least, chunk.view(-1, period).amin(0))
        greatest = torch.maximum(greatest, chunk.view(-1, period).amax(0))
    readings = [first, least, greatest] if differing else [first]
    return {"differing": differing or [0, 0], "readings": [encode(each) for each in readings]}


def plain_value(argument: Message) -> Any:
    """An argument that is not an array."""
    kind, value = argument["kind"], argument["value"]
    if kind == "real":
        return float(value[0])
    if kind == "complex":
        return complex(float(value[0]), float(value[1]))
    if kind == "dtype":
        return getattr(torch, value)
    return bool(value) if kind == "flag" else value
