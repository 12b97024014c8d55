"""Makes a custom op out of a native and a tiled kernel, and a shorter way to them for eager mode.

Dispatching an op that is written in Python takes longer than a small call does. So the op serves
what must see one (the compiler, fake tensors, dispatch modes), and other calls go to the kernel.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from gunwale.torch import _guarding, _private
from gunwale.torch._settings import SCHEMAS

Function: TypeAlias = Callable[..., Any]

_LIBRARY: Any = torch.library.Library("gunwale", "DEF")  # type: ignore[no-untyped-call]
# What most arguments are. Asking whether anything else is a tensor is slow.
_PLAIN = frozenset((*_private.PLAIN_TYPES, type(None), bool, int, list, *SCHEMAS))


class Op(NamedTuple):
    """Two functions that take an op's other arguments, then its settings as one."""

    run: Function
    """Gives every result, and is for code that autograd does not record."""
    apply: Function
    """Gives the results that are not only for the backward pass, and records the call."""


def define(schema: str, kernel: Function, fake: Function) -> Function:
    """Defines `torch.ops.gunwale.<name>`, and returns it."""
    name = schema.partition("(")[0]
    # A kernel may wait for the device, so the compiler must leave it out of its CUDA graphs.
    _LIBRARY.define(schema, tags=(torch.Tag.cudagraph_unsafe,))
    _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
    op: Function = getattr(torch.ops.gunwale, name).default
    torch.library.register_fake(f"gunwale::{name}", fake, lib=_LIBRARY)
    return op


def define_check(schema: str, kernel: Function, fake: Function) -> Function:
    """For a function that reads each value of one tensor, which vmap and tracers allow an op."""
    op: Any = define(schema, kernel, fake)
    torch.library.register_vmap(op, lambda _, axes, *given: (op(*given), axes[0]), lib=_LIBRARY)
    return op  # type: ignore[no-any-return]


def register(
    schema: str,
    settings_type: Any,
    *,
    native: Function,
    tiled: Function,
    fake: Function,
    save: Function | None = None,
    backward: Function | None = None,
    shows_all: bool = False,
) -> Op:
    """Defines an op whose three kernels take its other arguments, then one `settings_type`.

    Args:
        schema: PyTorch's, with `*` where the fields of the settings go.
        settings_type: A key of `SCHEMAS`.
        native: May give None for a result that is not needed. The op gives no elements instead.
        tiled: The same, in basic PyTorch ops.
        fake: Gives the op's results without values.
        save: Takes `(ctx, arguments, results)`, and finds `ctx.settings` set.
        backward: Takes `ctx` and the gradient by the first result, and returns one gradient for
            each leading argument. Without it, only `run` works.
        shows_all: Whether `apply` gives more than the first result.
    """
    name, count = schema.partition("(")[0], len(settings_type._fields)

    def kernel(*arguments: Any) -> Any:
        return (native if arguments[-1].native else tiled)(*arguments)

    def gathered(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*arguments[:-count], settings_type(*arguments[-count:]))

    def functional_kernel(*arguments: Any) -> Any:
        *others, settings = gathered(arguments)
        # Compiled code makes no other call that would tie a checkpoint around it to the guard.
        _guarding.current()
        # An op that the schema calls functional must leave its inputs alone.
        if getattr(settings, "overwrite", False):
            settings = settings._replace(overwrite=False)
        results = kernel(*others, settings)
        if isinstance(results, Tensor):
            return results.contiguous()
        empty = partial(others[0].new_empty, 0, dtype=torch.uint8)
        return tuple(empty() if result is None else result.contiguous() for result in results)

    schema = schema.replace("*", SCHEMAS[settings_type])
    op: Any = define(schema, functional_kernel, lambda *given: fake(*gathered(given)))

    def run(*arguments: Any) -> Any:
        return op(*arguments[:-1], *arguments[-1]) if _needs_op(arguments) else kernel(*arguments)

    if save is None or backward is None:
        return Op(run, run)

    def shown(results: Any) -> Any:
        return results if shows_all or isinstance(results, Tensor) else results[0]

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.argument_count = len(inputs)
        *others, ctx.settings = gathered(inputs)
        if not isinstance(output, Tensor):
            ctx.mark_non_differentiable(*output[1:])
            ctx.set_materialize_grads(False)
        save(ctx, others, output)

    def forward(ctx: Any, *arguments: Any) -> Any:
        results = kernel(*arguments)
        ctx.argument_count, ctx.settings = len(arguments), arguments[-1]
        save(ctx, arguments[:-1], results)
        return shown(results)

    def padded_backward(ctx: Any, upstream: Tensor | None, *_: object) -> tuple[Any, ...]:
        gradients = () if upstream is None else backward(ctx, upstream)
        return (*gradients, *[None] * (ctx.argument_count - len(gradients)))

    torch.library.register_autograd(op, padded_backward, setup_context=setup_context, lib=_LIBRARY)
    recorded = _private.short_function(name, forward, padded_backward)

    def apply(*arguments: Any) -> Any:
        if _needs_op(arguments):
            return shown(op(*arguments[:-1], *arguments[-1]))
        if torch.is_grad_enabled() and not torch.is_inference_mode_enabled():
            return recorded(*arguments)
        return shown(kernel(*arguments))

    return Op(run, apply)


def is_traced(arguments: tuple[Any, ...]) -> bool:
    """Whether a graph is being made, or some of the tensors have no plain memory."""
    if _private.makes_graph():
        return True
    for value in arguments:
        if type(value) is Tensor:
            if not _private.has_plain_memory(value):
                return True
        elif type(value) not in _PLAIN and isinstance(value, Tensor):
            return True
    return bool(arguments[0].is_meta)


def _needs_op(arguments: tuple[Any, ...]) -> bool:
    """The tiled path shows a dispatch mode its basic ops."""
    return is_traced(arguments) or bool(arguments[-1].native and _private.dispatch_modes())
