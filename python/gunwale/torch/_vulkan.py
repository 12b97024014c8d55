"""Runs a native kernel on Vulkan for tensors that PyTorch keeps on the CPU or on an Apple GPU."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale import _core, _scalars, _torch_arrays
from gunwale._errors import InvalidArgument
from gunwale.torch import _private


def name_of(device: object) -> str:
    """Raises DeviceError unless the machine has it."""
    if not str(device).startswith("vulkan"):
        raise InvalidArgument(
            f"guard: device must be vulkan or vulkan:N, got {device!r}; "
            "for any other device, move the tensors there"
        )
    _core.device_info(_scalars.device_of(device))
    return str(device)


def may_take(arguments: Sequence[Any]) -> bool:
    """False if all the floating tensors are float64, which need not travel to be refused."""
    tensors = [value for value in arguments if isinstance(value, Tensor)]
    return any(t.dtype.to_real() not in (torch.float64, torch.int64, torch.bool) for t in tensors)


def run(kernel: Callable[..., Any], device: str, *arguments: Any) -> Any:
    """The arguments are the kernel's, of which the first is a tensor and the last the settings."""
    *given, settings = arguments
    home, away = given[0].device, _scalars.device_of(device)
    settings = settings._replace(native=True)
    if hasattr(settings, "check"):
        # Nothing looks for a deferred error on this device, and a copy is not worth overwriting.
        settings = settings._replace(check="now")
    if hasattr(settings, "overwrite"):
        settings = settings._replace(overwrite=False)

    def sent(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        return _torch_arrays.read("guard", "a tensor", value.detach().cpu()).to_device(away)

    def returned(result: Tensor | None) -> Tensor | None:
        # MPS has no float64. Only the next kernel reads such a result.
        return result if result is None or result.dtype == torch.float64 else result.to(home)

    with _private.without_function_modes():
        found = kernel(*map(sent, given), settings)
        return tuple(map(returned, found)) if type(found) is tuple else returned(found)
