"""What `_registration` does for the distances, for ops whose settings are one of `SCHEMAS`."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gunwale.torch._registration import LIBRARY, Kernel, is_traced, records_graph, short_function
from gunwale.torch._settings import SCHEMAS


def register(
    schema: str,
    settings_type: Any,
    *,
    native: Kernel,
    tiled: Kernel,
    fake: Kernel,
    save: Kernel | None = None,
    backward: Kernel | None = None,
) -> Kernel:
    """Defines `torch.ops.gunwale.<name>`, and returns the function through which to call it.

    That function and the three kernels take the op's other arguments, then one `settings_type`.

    Args:
        schema: PyTorch's, with `*` where the fields of the settings go.
        settings_type: A key of `SCHEMAS`.
        native: Gives None for a result that is not needed. The op gives no elements instead.
        tiled: The same, in basic PyTorch ops.
        fake: Gives the op's results without values.
        save: Takes `(ctx, arguments, results)`, and finds `ctx.settings` set. With it, the function
            returns the first result alone, and the others are for `backward`.
        backward: Takes `(ctx, upstream)`, and returns one gradient for each leading argument.
    """
    name, count = schema.partition("(")[0], len(settings_type._fields)

    def kernel(*arguments: Any) -> Any:
        return (native if arguments[-1].native else tiled)(*arguments)

    def gathered(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return (*arguments[:-count], settings_type(*arguments[-count:]))

    def functional_kernel(*arguments: Any) -> Any:
        *others, settings = gathered(arguments)
        # An op that the schema calls functional must leave its inputs alone.
        if getattr(settings, "overwrite", False):
            settings = settings._replace(overwrite=False)
        results = kernel(*others, settings)
        if isinstance(results, Tensor):
            return results.contiguous()
        empty = partial(others[0].new_empty, 0, dtype=torch.uint8)
        return tuple(empty() if result is None else result.contiguous() for result in results)

    LIBRARY.define(schema.replace("*", SCHEMAS[settings_type]))  # type: ignore[no-untyped-call]
    LIBRARY.impl(name, functional_kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    op: torch._ops.OpOverload = getattr(torch.ops.gunwale, name).default
    torch.library.register_fake(op, lambda *given: fake(*gathered(given)), lib=LIBRARY)
    if save is None or backward is None:

        def call(*arguments: Any) -> Any:
            return (
                op(*arguments[:-1], *arguments[-1]) if _needs_op(arguments) else kernel(*arguments)
            )

        return call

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
        return _first(results)

    def padded_backward(ctx: Any, upstream: Tensor | None, *_: object) -> tuple[Any, ...]:
        gradients = () if upstream is None else backward(ctx, upstream)
        return (*gradients, *[None] * (ctx.argument_count - len(gradients)))

    torch.library.register_autograd(op, padded_backward, setup_context=setup_context, lib=LIBRARY)
    apply = short_function(name, forward, padded_backward)

    def differentiable_call(*arguments: Any) -> Any:
        if _needs_op(arguments):
            return _first(op(*arguments[:-1], *arguments[-1]))
        return apply(*arguments) if records_graph() else _first(kernel(*arguments))

    return differentiable_call


def _needs_op(arguments: tuple[Any, ...]) -> bool:
    """The tiled path shows a dispatch mode its basic ops."""
    if is_traced(arguments):
        return True
    return bool(arguments[-1].native and torch._C._len_torch_dispatch_stack())


def _first(results: Any) -> Any:
    return results if isinstance(results, Tensor) else results[0]
