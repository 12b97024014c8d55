"""Makes each call on one of PyTorch's devices, and reports what it saw."""

import functools
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from gunwale._parity.calls import CALLS, call_for, statements
from gunwale._parity.script import script_for
from gunwale._parity.tensors import Input, Message, plain_value, read_output

#: PyTorch has no one exception for a dtype that a device lacks.
_UNSUPPORTED = re.compile(
    r"not implemented for|not (currently |yet )?supported|n[o']t support|unsupported(?! operation)"
    r"|only support(s|ed).*(float|type)",
    re.IGNORECASE,
)


@functools.cache
def _code(op: str, variant: str, names: tuple[str, ...]) -> CodeType:
    return compile(statements(call_for(op, variant), names), f"<{op}>", "exec")


def _error_type(error: Exception) -> str:
    if isinstance(error, torch.OutOfMemoryError | MemoryError) or "out of memory" in str(error):
        return "OutOfMemory"
    if isinstance(error, NotImplementedError):
        return "Unsupported"
    # A driver's "operation not supported" is a fault, and not a gap that PyTorch knows of.
    if _UNSUPPORTED.search(str(error)) and not isinstance(error, torch.AcceleratorError):
        return "Unsupported"
    return type(error).__name__


def _text_of(path: str) -> str:
    return Path(path).read_text() if os.path.exists(path) else ""


def _free_host_memory() -> int:
    if found := re.search(r"MemAvailable: *(\d+)", _text_of("/proc/meminfo")):
        return int(found[1]) * 1024
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Worker:
    def __init__(self, device: str, modules: Sequence[str]) -> None:
        self._name = device
        self._modules = modules
        self._threads = torch.get_num_threads()
        self._device = torch.device(device)
        self._library: Any = getattr(torch, self._device.type, None)
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
        torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
        self._probe()

    def greeting(self) -> Message:
        is_cuda = self._device.type == "cuda"
        named = hasattr(self._library, "get_device_name")
        return {
            "device": f"torch:{self._name}",
            "name": self._library.get_device_name(self._device) if named else platform.machine(),
            "driver": _text_of("/sys/module/nvidia/version").strip() if is_cuda else "",
            "os": platform.mac_ver()[0] or platform.release(),
            "torch": torch.__version__,
            "available_bytes": self._free_memory(),
            "ops": list(CALLS),
        }

    def answer(self, request: Message) -> Message:
        reply: Message = {"outputs": []}
        if request["describe"]:
            opinfo = call_for(request["op"], request["variant"]).opinfo
            script = script_for(request, self._name, self._modules)
            return {**reply, "opinfo": opinfo, "script": script}
        inputs: list[Input] = []
        try:
            reply["outputs"] = self._call(request, inputs, reply)
        except Exception as error:
            reply["error_type"] = _error_type(error)
            reply["error_message"] = str(error).strip().split("\n")[0][:400]
        # After a device-side assert every later call fails, so this worker must be replaced.
        try:
            if self._device.type != "cpu":
                self._probe()
            reply["overrun"] = next(filter(None, map(Input.overrun, inputs)), "")
        except Exception as error:
            reply["broken"] = str(error).strip().split("\n")[0] or type(error).__name__
        return reply

    def _call(self, request: Message, inputs: list[Input], reply: Message) -> list[Message]:
        # The host grants any allocation, and kills the process when it is used.
        if self._device.type == "cpu" and 0 < request["bytes"] > _free_host_memory() * 0.9:
            raise MemoryError(f"the case needs {request['bytes']} bytes")
        # Workers run side by side, except for a huge case.
        torch.set_num_threads(self._threads if request["bytes"] else 1)
        names: dict[str, Any] = {}
        for argument in request["arguments"]:
            name = argument["name"]
            if argument["kind"] in ("array", "arrays"):
                placed = [Input.place(name, array, self._device) for array in argument["value"]]
                inputs += placed
                tensors = [each.tensor for each in placed]
                names[name] = tensors[0] if argument["kind"] == "array" else tensors
            else:
                names[name] = plain_value(argument)
        scope = {"torch": torch, "F": torch.nn.functional, "device": self._device, **names}
        exec(_code(request["op"], request["variant"], tuple(names)), scope)
        reply["error_from_queue"] = True
        self._synchronize()
        reply["error_from_queue"] = False
        result = scope["result"]
        results = list(result) if isinstance(result, tuple | list) else [result]
        periods = request["periods"] + [0] * len(results)
        first = inputs[0] if inputs else None
        return [read_output(tensor, periods[i], first) for i, tensor in enumerate(results)]

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)
        elif hasattr(self._library, "synchronize"):
            self._library.synchronize()

    def _probe(self) -> None:
        self._synchronize()
        if torch.ones(1).to(self._device).cpu().item() != 1:
            raise RuntimeError("a value changed on its way to the device and back")

    def _free_memory(self) -> int:
        if hasattr(self._library, "mem_get_info"):
            return int(self._library.mem_get_info(self._device)[0])
        if self._device.type == "mps":
            return int(torch.mps.recommended_max_memory())
        return _free_host_memory()
