"""Makes a custom op out of a native and a tiled kernel, and a shorter way to them for eager mode.

Dispatching an op that is written in Python takes longer than a small call does. So the op serves
what must see one (the compiler, fake tensors, dispatch modes), and other calls go to the kernel.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gunwale.torch._settings import SCHEMAS, SETTINGS_SCHEMA, Settings

Kernel: TypeAlias = Callable[..., Any]

LIBRARY = torch.library.Library("gunwale", "DEF")  # type: ignore[no-untyped-call]
SETTINGS_COUNT = len(Settings._fields)
# What most arguments are. Asking whether anything else is a tensor is slow.
_PLAIN = frozenset((Tensor, torch.nn.Parameter, type(None), bool, float, str, list, *SCHEMAS))


def register(
    schema: str,
    *,
    native: Kernel,
    tiled: Kernel,
    fake: Kernel,
    save: Kernel | None = None,
    backward: Kernel | None = None,
) -> Kernel:
    """Defines `torch.ops.gunwale.<name>`, and returns the function through which to call it.

    Args:
        schema: PyTorch's, with `*` where the fields of `Settings` go.
        native: Takes the op's other arguments, then one `Settings`.
        tiled: The same, in basic PyTorch ops.
        fake: Takes the op's other arguments, and returns results without values.
        save: Takes `(ctx, arguments, result)`, and finds `ctx.settings` set.
        backward: Takes `(ctx, *upstream)`, and returns one gradient for each leading argument.
    """
    name = schema.partition("(")[0]

    def kernel(*arguments: Any) -> Any:
        settings = Settings(*arguments[-SETTINGS_COUNT:])
        return (native if settings.native else tiled)(*arguments[:-SETTINGS_COUNT], settings)

    LIBRARY.define(schema.replace("*", SETTINGS_SCHEMA))  # type: ignore[no-untyped-call]
    LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    op: torch._ops.OpOverload = getattr(torch.ops.gunwale, name).default
    torch.library.register_fake(op, lambda *given: fake(*given[:-SETTINGS_COUNT]), lib=LIBRARY)
    if save is None or backward is None:
        return op

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.settings = Settings(*inputs[-SETTINGS_COUNT:])
        ctx.argument_count = len(inputs)
        save(ctx, inputs[:-SETTINGS_COUNT], output)

    def padded_backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = backward(ctx, *upstream)
        return (*gradients, *[None] * (ctx.argument_count - len(gradients)))

    torch.library.register_autograd(op, padded_backward, setup_context=setup_context, lib=LIBRARY)

    # An op is opaque to dispatch modes, torch.func refuses its autograd formula, and it drops
    # forward-mode tangents. Through this twin of it, the tiled path shows its basic ops, `grad` and
    # `vmap` work, and a tangent raises an error.
    def forward(*arguments: Any) -> Any:
        is_opaque = _under_torch_func() or arguments[0].is_meta
        return op(*arguments) if is_opaque else kernel(*arguments)

    twin = _function(
        name,
        forward=staticmethod(forward),
        setup_context=staticmethod(setup_context),
        backward=staticmethod(padded_backward),
        generate_vmap_rule=True,
    )

    # With a setup_context, each call would bind its arguments to a signature.
    def short_forward(ctx: Any, *arguments: Any) -> Any:
        results = kernel(*arguments)
        setup_context(ctx, arguments, results)
        return results

    short = short_function(name, short_forward, padded_backward)

    def call(*arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return op(*arguments)
        is_native = arguments[-1]
        if not is_native or _under_torch_func() or forward_ad._current_level >= 0:
            return twin.apply(*arguments)
        if is_traced(arguments) or torch._C._len_torch_dispatch_stack():
            return op(*arguments)
        return short(*arguments) if records_graph() else kernel(*arguments)

    return call


def _function(name: str, **members: object) -> Any:
    return type(f"Gunwale{name.title().replace('_', '')}", (torch.autograd.Function,), members)


def short_function(name: str, forward: Kernel, backward: Kernel) -> Kernel:
    """The `apply` of a new autograd function, without the part that only torch.func needs."""
    function = _function(name, forward=staticmethod(forward), backward=staticmethod(backward))
    # The node would look `backward` up through two more calls.
    function._backward_cls.apply = backward
    apply: Kernel = super(torch.autograd.Function, function).apply
    return apply


def is_traced(arguments: tuple[Any, ...]) -> bool:
    """Whether a graph is being made, or some of the tensors have no plain memory."""
    if torch.compiler.is_compiling():
        return True
    for value in arguments:
        if type(value) is Tensor:
            if not torch._C._has_storage(value) or torch._is_functional_tensor(value):
                return True
        elif type(value) not in _PLAIN and isinstance(value, Tensor):
            return True
    if arguments[0].is_meta or torch._C._is_tracing():
        return True
    if not torch._C._len_torch_dispatch_stack():
        return False
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def records_graph() -> bool:
    return torch.is_grad_enabled() and not torch.is_inference_mode_enabled()


def _under_torch_func() -> bool:
    return torch._C._are_functorch_transforms_active()
