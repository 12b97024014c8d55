"""Writes a case as a script for a bug report, which needs nothing but PyTorch."""

import math
import textwrap
from collections.abc import Sequence

import torch

from gunwale._parity.calls import call_for, statements
from gunwale._parity.tensors import Message, from_bytes, plain_value, strides_of

_HEAD = """# OpInfo: {opinfo}. Seen with PyTorch {version}.
from math import inf, nan

import torch
import torch.nn.functional as F
{imports}

def run(device):
{body}
    return list(result) if isinstance(result, (tuple, list)) else [result]


"""

_COMPARE = """actual = [tensor.cpu() for tensor in run({device!r})]
expected = run("cpu")
print(actual, expected, sep="\\n")
torch.testing.assert_close(actual, expected, equal_nan=True)
"""

# The host may lack room for the whole result, and the inputs repeat, so the result should too.
_COMPARE_REPEATS = """flat = run({device!r})[0].reshape(-1)
period = {period}  # the inputs repeat, so the result must too
for start in reversed(range(0, len(flat), {step})):
    actual = flat[start : start + {step}].cpu()
    expected = flat[:period].cpu().repeat({step} // period)[: len(actual)]
    torch.testing.assert_close(actual, expected, msg=lambda text: f"from {{start}} on: {{text}}")
"""


def _number(value: complex, digits: int) -> str:
    if isinstance(value, complex):
        return f"complex({_number(value.real, digits)}, {_number(value.imag, digits)})"
    if not isinstance(value, float):
        return repr(value)
    return repr(float(f"{value:.{digits}g}"))


def _array(array: Message) -> str:
    dtype, shape = getattr(torch, array["dtype"]), array["shape"]
    data = bytes.fromhex(array["storage"])
    stored = from_bytes(data.replace(b"\xff", b"\x01") if dtype == torch.bool else data, dtype)
    digits = 17 if dtype in (torch.float64, torch.complex128) else 9
    values = "[" + ", ".join(_number(value, digits) for value in stored.tolist()) + "]"
    text = f"torch.tensor({values}, dtype={dtype}).to(device)"
    if rows := array.get("stretched_rows"):
        repeated = f"{text}.repeat({math.ceil(rows / shape[0])})"
        return f"{repeated}.view({[-1, *shape[1:]]})[:{rows}]"
    if "strides" in array:
        text += f".as_strided({shape}, {strides_of(array)}, {array.get('offset', 0)})"
    else:
        text += f".view({shape})"
    text += ".conj()" if array.get("conj") else ""
    return text + ("._neg_view()" if array.get("neg") else "")


def _assignment(argument: Message) -> str:
    if argument["kind"] not in ("array", "arrays"):
        value = plain_value(argument)
        return f"{argument['name']} = {_number(value, 17)}"
    arrays = ", ".join(map(_array, argument["value"]))
    line = f"{argument['name']} = " + (arrays if argument["kind"] == "array" else f"[{arrays}]")
    return textwrap.fill(line, 96, subsequent_indent="    ", break_on_hyphens=False)


def script_for(request: Message, device: str, modules: Sequence[str]) -> str:
    call = call_for(request["op"], request["variant"])
    lines = [_assignment(argument) for argument in request["arguments"]]
    lines.append(statements(call, [argument["name"] for argument in request["arguments"]]))
    head = _HEAD.format(
        opinfo=call.opinfo,
        version=torch.__version__,
        imports="".join(f"import {module}\n" for module in modules),
        body=textwrap.indent("\n".join(lines), "    "),
    )
    if period := max(request["periods"], default=0):
        step = period * max(2**24 // period, 1)
        return head + _COMPARE_REPEATS.format(device=device, period=period, step=step)
    return head + _COMPARE.format(device=device)
