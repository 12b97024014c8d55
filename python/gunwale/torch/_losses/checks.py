"""Turns a loss's arguments into settings, and has the library check a call that it does not run.

The rules on shapes and values are the library's. Python checks only what the library is never told,
which is the arguments' Python types, and where PyTorch is stricter.
"""

import contextlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gunwale import _core, _scalars
from gunwale._errors import Error, InvalidArgument, OutOfMemory, Unsupported
from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _private
from gunwale.torch._registration import Function
from gunwale.torch._settings import (
    AnySettings,
    LossSettings,
    constant,
    lowered,
    require_tensor,
    route,
    under_autocast,
    varies,
)
from gunwale.torch._tiled.tasks import Inputs

_FLOATING = {torch.float32, torch.bfloat16, torch.float16, torch.float64}
_INDICES = {torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8}
_NO_ROOM = (0, 0, 0, 0, _core.UNLIMITED)


def settings(
    op: str,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    check: str,
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    logit_scale: float | Tensor = 1.0,
    z_loss: float = 0.0,
    dtype: torch.dtype | None = None,
) -> tuple[LossSettings, Tensor | None, bool]:
    """The settings, a tensor that stands in for their `logit_scale`, and if the call is plain."""
    limits, native, is_plain = route(op, input, target, "the target")
    if weight is not None:
        floating(op, "the class weights", weight, input)
    if type(ignore_index) is not int or not -(2**63) <= ignore_index < 2**63:
        ignore_index = _scalars.integer(op, "ignore_index", ignore_index)
    scale, formula = None, (label_smoothing, softcap, logit_scale, z_loss)
    if (
        softcap is not None
        or not type(label_smoothing) is type(logit_scale) is type(z_loss) is float
    ):
        scale, formula = _formula(op, *formula)
    reduction, check = _scalars.word(op, "reduction", reduction), _scalars.word(op, "check", check)
    dtype = _loss_dtype(op, input, target.dtype, dtype)
    fields: Any = (ignore_index, reduction, *formula, check, False, dtype, limits, native)
    return LossSettings(*fields), scale, is_plain and weight is None and scale is None


def _formula(op: str, label_smoothing: Any, softcap: Any, logit_scale: Any, z_loss: Any) -> Any:
    """A `logit_scale` that varies or else None, and the four as Python's floats."""
    scale = logit_scale if varies(logit_scale) else None
    if scale is not None:
        one_number(op, scale)
    return scale, (
        constant(op, "label_smoothing", label_smoothing),
        None if softcap is None else constant(op, "softcap", softcap),
        constant(op, "logit_scale", logit_scale) if scale is None else 1.0,
        constant(op, "z_loss", z_loss),
    )


def one_number(op: str, scale: Tensor) -> None:
    if scale.numel() != 1 or scale.is_complex():
        raise InvalidArgument(
            f"{op}: logit_scale must be one real number, got {tuple(scale.shape)} of {scale.dtype}"
        )


def _loss_dtype(
    op: str, input: Tensor, of_target: torch.dtype, asked: torch.dtype | None
) -> torch.dtype:
    if of_target not in _INDICES and of_target not in _FLOATING:
        raise InvalidArgument(f"{op}: the target cannot be {of_target}")
    if asked:
        if not isinstance(asked, torch.dtype) or asked not in _FLOATING:
            raise InvalidArgument(f"{op}: dtype must be a floating torch.dtype, got {asked!r}")
        return asked
    dtype = input.dtype
    if of_target in _FLOATING and dtype in _FLOATING:
        dtype = torch.promote_types(dtype, of_target)
    # Autocast runs PyTorch's own losses in float32 too.
    return torch.float32 if dtype.itemsize == 2 and under_autocast(input) else dtype


def floating(op: str, name: str, tensor: Tensor, beside: Tensor | None = None) -> None:
    """For a tensor that the library or autocast would convert."""
    require_tensor(op, name, tensor, beside)
    if tensor.dtype not in _FLOATING:
        raise Unsupported(
            f"{op}: unsupported dtype {tensor.dtype} of {name}; "
            "supported: float16, bfloat16, float32, float64"
        )


def layer(
    op: str, hidden: Tensor, weight: Tensor, bias: Tensor | None, names: Sequence[str]
) -> tuple[Tensor, Tensor, Tensor | None]:
    """Casts the three as autocast does for `torch.nn.functional.linear`."""
    floating(op, names[0], hidden)
    floating(op, names[1], weight, hidden)
    hidden, weight = lowered(hidden), lowered(weight)
    if bias is not None:
        floating(op, names[2], bias, hidden)
        bias = lowered(bias)
        if bias.dtype != hidden.dtype:
            raise InvalidArgument(
                f"{op}: {names[0]} is {hidden.dtype} but {names[2]} is {bias.dtype}"
            )
    return hidden, weight, bias


def class_indices(op: str, target: Tensor) -> None:
    if target.dtype not in _INDICES:
        raise InvalidArgument(f"{op}: the target must hold integer classes, got {target.dtype}")


def reduction_of(op: str, size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's two old flags stand for a reduction, and `reduction` must not name another."""
    implied: str = _private.legacy_reduction(size_average, reduce)
    if reduction not in ("mean", implied):
        raise InvalidArgument(
            f"{op}: size_average and reduce ask for the reduction {implied!r}, not {reduction!r}; "
            "give only reduction"
        )
    return implied


def before(op: str, count: int, kernel: Function) -> Function:
    """`kernel`, after the library has checked its first `count` arguments and its settings."""

    def checked(*arguments: Any) -> Any:
        by_library(op, arguments[:count], arguments[-1])
        return kernel(*arguments)

    return checked


def by_library(op: str, tensors: Inputs, settings: AnySettings) -> None:
    """Raises what the native kernel of `op` would for tensors of these shapes and dtypes."""
    _dry_run(op, list(tensors), *settings[:-2])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _dry_run(op: str, tensors: Inputs, *fields: Any) -> None:
    """The library checks a call's arguments before it finds that the result has no room."""
    if not all(one is None or _private.example_shape(one) is not None for one in tensors):
        return
    try:
        with contextlib.suppress(OutOfMemory):
            getattr(BRIDGE, op)(*(_stand_in(op, one) for one in tensors), (*fields, _NO_ROOM, True))
    except Error as error:
        if _private.is_in_compiler():
            # The compiler would wrap our error. For this one it runs the call, which then raises.
            raise NotImplementedError(str(error)) from error
        raise


def _stand_in(op: str, tensor: Tensor | None) -> Any:
    """An array like `tensor` on one element of memory, which nothing reads."""
    if tensor is None:
        return None
    layout = [_private.example_shape(tensor), [0] * tensor.dim()]
    dtype = str(tensor.dtype).removeprefix("torch.")
    try:
        return _core.call_op("empty_strided", [*layout, dtype, None], _core.Options("euclidean", 2))
    except InvalidArgument:
        raise Unsupported(f"{op}: unsupported dtype {tensor.dtype}") from None
