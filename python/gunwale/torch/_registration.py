"""Makes an op out of a native and a tiled kernel, with two ways into it.

The custom op `torch.ops.gunwale.<name>` serves what must see an op: the compiler, tracers, fake
tensors and dispatch modes. Dispatching it takes longer than a small call does, so every other call
goes straight to the kernel, inside an autograd function if it needs a gradient.
"""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor, is_grad_enabled, is_inference_mode_enabled

from gunwale._errors import Unsupported
from gunwale._torch_arrays import BRIDGE
from gunwale.torch import _guarding, _private, _vulkan
from gunwale.torch._settings import SCHEMAS, at_home

Function: TypeAlias = Callable[..., Any]
Gradients: TypeAlias = Sequence[Tensor | None]

_LIBRARY: Any = torch.library.Library("gunwale", "DEF")  # type: ignore[no-untyped-call]


class Op(NamedTuple):
    """Functions that take an op's other arguments, then its settings as one."""

    run: Function
    """Gives every result, and is for code that autograd does not record."""
    apply: Function
    """Gives the results that are not only for the backward pass, and records the call."""
    direct: Function
    """`apply` of a tuple of those, for a call that `_settings.route` has found to be plain."""


class _Kernels(dict[bool | str, Function]):
    """An op's kernel for each value of its settings' `native`."""

    def __missing__(self, device: bool | str) -> Function:
        def kernel(*arguments: Any) -> Any:
            *given, settings = arguments
            if self[True] is not self[False] and _vulkan.may_take(given):
                with contextlib.suppress(Unsupported):
                    return _vulkan.run(self[True], str(device), *arguments)
            native = at_home(device, given[0])
            return self[native](*given, settings._replace(native=native))

        return self.setdefault(device, kernel)


def _op_arguments(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """A graph stays on its tensors' device."""
    *fields, native = arguments[-1]
    return (*arguments[:-1], *fields, at_home(native, arguments[0]))


def _define(schema: str, kernel: Function, fake: Function) -> Any:
    name = schema.partition("(")[0]
    # A kernel may wait for the device, so the compiler must leave it out of its CUDA graphs.
    _LIBRARY.define(schema, tags=(torch.Tag.cudagraph_unsafe,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gunwale::{name}", fake, lib=_LIBRARY)
    return getattr(torch.ops.gunwale, name).default


def define_check(schema: str, kernel: Function, fake: Function) -> Function:
    """For a function that reads each value of one tensor, which vmap and tracers allow an op."""
    op: Any = _define(schema, kernel, fake)
    torch.library.register_vmap(op, lambda _, axes, *given: (op(*given), axes[0]), lib=_LIBRARY)
    return op  # type: ignore[no-any-return]


def register(
    schema: str,
    settings_type: Any,
    tiled: Function | None,
    fake: Function,
    backward: Function | None = None,
    keeps: tuple[int, int] = (0, 0),
    shows_all: bool = False,
) -> Op:
    """Defines an op whose kernels take its other arguments, then one `settings_type`.

    The native kernel is the bridge's method of the same name, or else `tiled`.

    Args:
        schema: PyTorch's, with `*` where the fields of the settings go.
        settings_type: A key of `SCHEMAS`.
        tiled: The kernel in basic PyTorch ops, or None for an op that only serves native calls. A
            kernel gives None for a result that is not needed.
        fake: Gives the results without values.
        backward: Takes `ctx`, which has the `settings`, and the gradient by the first result. It
            gives one gradient for each leading argument. Without it, only `run` works.
        keeps: How many leading arguments `ctx` saves, and the first of the results that follow.
        shows_all: Whether `apply` gives more than the first result.
    """
    name, count = schema.partition("(")[0], len(settings_type._fields)

    def tiled_kernel(*arguments: Any) -> Any:
        with _private.without_autocast():
            return (tiled or getattr(BRIDGE, name))(*arguments)

    kernels = _Kernels({True: getattr(BRIDGE, name, tiled_kernel), False: tiled_kernel})

    def gathered(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*arguments[:-count], settings_type(*arguments[-count:]))

    def op_kernel(*arguments: Any) -> Any:
        *others, settings = gathered(arguments)
        # Compiled code makes no other call that would tie a checkpoint around it to the guard.
        _guarding.current()
        # An op that the schema calls functional must leave its inputs alone.
        if getattr(settings, "overwrite", False):
            settings = settings._replace(overwrite=False)
        return _op_results(kernels[settings.native](*others, settings), others[0])

    def op_fake(*arguments: Any) -> Any:
        return _op_results(fake(*gathered(arguments)), arguments[0])

    op = _define(schema.replace("*", SCHEMAS[settings_type]), op_kernel, op_fake)

    def run(*arguments: Any) -> Any:
        if _needs_op(arguments):
            return op(*_op_arguments(arguments))
        return kernels[arguments[-1].native](*arguments)

    if backward is None:
        return Op(run, run, run)
    inputs_kept, first_kept = keeps

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.settings = gathered(inputs)[-1]
        results = (output,) if isinstance(output, Tensor) else output
        if len(results) > 1:
            ctx.mark_non_differentiable(*results[1:])
            ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs[:inputs_kept], *results[first_kept:])

    def forward(ctx: Any, *arguments: Any) -> Any:
        ctx.settings = settings = arguments[-1]
        found = kernels[settings.native](*arguments)
        results = found if type(found) is tuple else (found,)
        # This is all that `save_for_backward` does.
        ctx.to_save = arguments[:inputs_kept] + results[first_kept:]
        return found if shows_all else results[0]

    def padded_backward(ctx: Any, upstream: Tensor | None, *_: object) -> tuple[Any, ...]:
        gradients = () if upstream is None else backward(ctx, upstream)
        return (*gradients, *[None] * (len(ctx.needs_input_grad) - len(gradients)))

    torch.library.register_autograd(op, padded_backward, setup_context=setup_context, lib=_LIBRARY)
    recorded = _private.short_function(name, forward, padded_backward)

    def direct(arguments: tuple[Any, ...]) -> Any:
        records = is_grad_enabled() and not is_inference_mode_enabled()
        if records and _private.any_requires_grad(*arguments):
            return recorded(*arguments)
        results = kernels[arguments[-1].native](*arguments)
        return results[0] if type(results) is tuple and not shows_all else results

    def apply(*arguments: Any) -> Any:
        if not _needs_op(arguments):
            return direct(arguments)
        results = op(*_op_arguments(arguments))
        return results if shows_all or isinstance(results, Tensor) else results[0]

    return Op(run, apply, direct)


def plain_backward(kernel: Function, arguments: tuple[Any, ...]) -> Any:
    """What a native backward kernel gives, or None unless the pass is plain and not recorded.

    Autograd's thread has cold caches, so each layer that this skips costs it a microsecond.
    """
    if is_grad_enabled() or arguments[-1].native is not True or _private.is_watched():
        return None
    if BRIDGE.plain_device(*arguments) is None:
        return None
    # A guard would see each flag that the bridge reads.
    with _private.without_function_modes():
        return kernel(*arguments)


def _op_results(results: Any, like: Tensor) -> Any:
    """An op cannot give None, so it gives no elements."""
    if isinstance(results, Tensor):
        return results.contiguous()
    return tuple(
        like.new_empty(0, dtype=torch.uint8) if one is None else one.contiguous() for one in results
    )


def fake_gradients(
    inputs: Sequence[Any], needs: Sequence[bool], dtype: torch.dtype | None = None
) -> Gradients:
    pairs = zip(inputs, needs, strict=False)
    return [x.new_empty(x.shape, dtype=dtype) if needed else None for x, needed in pairs]


def is_traced(*tensors: Any) -> bool:
    """Whether a graph is being made, or some of the tensors have no plain memory."""
    return _private.makes_graph() or not all(
        _private.has_plain_memory(value) for value in tensors if isinstance(value, Tensor)
    )


def _needs_op(arguments: tuple[Any, ...]) -> bool:
    if not _private.is_watched() and BRIDGE.plain_device(*arguments) is not None:
        return False
    # The tiled path shows a dispatch mode its basic ops.
    return is_traced(*arguments) or bool(arguments[-1].native and _private.dispatch_modes())


def map_over_leading_axes(name: str, count: int) -> None:
    """The rule of vmap for an op whose first `count` arguments share any leading axes."""
    op = getattr(torch.ops.gunwale, name).default

    def rule(info: Any, axes: Sequence[int | None], *arguments: Any) -> Any:
        def in_front(value: Any, axis: int | None) -> Any:
            if not isinstance(value, Tensor):
                return value
            if axis is None:
                return value.expand(info.batch_size, *value.shape)
            return value.movedim(axis, 0)

        return op(*map(in_front, arguments[:count], axes), *arguments[count:]), 0

    torch.library.register_vmap(op, rule, lib=_LIBRARY)
