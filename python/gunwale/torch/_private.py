"""Everything that `gunwale.torch` needs of PyTorch's private names."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, is_inference_mode_enabled
from torch._C import (
    _are_functorch_transforms_active,
    _autograd,
    _functorch,
    _is_fwd_grad_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._dynamo import utils as _dynamo_utils
from torch._higher_order_ops.wrap import tag_activation_checkpoint
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.nn import _reduction
from torch.utils import _contextlib

PLAIN_TYPES = (Tensor, torch.nn.Parameter)

any_requires_grad = torch._C._any_requires_grad
check = torch._check
compiled_checkpoint = tag_activation_checkpoint
decorated: Any = _contextlib.context_decorator
dispatch_modes = _len_torch_dispatch_stack
has_backward_threads = torch._C._is_multithreading_enabled
is_jit_tracing = _is_tracing
keeps_graph = _autograd._get_current_graph_task_keep_graph
legacy_reduction = _reduction.legacy_get_string
set_backward_threads = torch._C._set_multithreading_enabled
without_autocast = torch._C._DisableAutocast
without_function_modes = torch._C.DisableTorchFunction


# What is looking on.


def is_watched() -> bool:
    """Whether the compiler, a tracer, a dispatch mode or a transform is at work."""
    return bool(
        is_dynamo_compiling()
        or _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or forward_ad._current_level >= 0
        or _is_tracing()
    )


def is_transformed() -> bool:
    """Whether `torch.func` or forward mode is at work."""
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_followed(tensor: Tensor) -> bool:
    """Whether `torch.func` or forward mode carries something along with it."""
    if not is_transformed():
        return False
    if is_compiling() or _functorch.is_functorch_wrapped_tensor(tensor):
        return True
    return forward_ad.unpack_dual(tensor).tangent is not None  # type: ignore[no-untyped-call]


def _transforms() -> set[str]:
    return {level.key().name for level in _functorch.get_interpreter_stack() or ()}


def is_only_reverse_mode() -> bool:
    """Whether any transform at work is `grad` or `vjp`."""
    return forward_ad._current_level < 0 and _transforms() <= {"Grad"}


def is_functionalized() -> bool:
    return "Functionalize" in _transforms()


def makes_graph() -> bool:
    """Whether the compiler, TorchScript or `make_fx` is recording the ops."""
    if is_compiling() or _is_tracing():
        return True
    if not _len_torch_dispatch_stack():
        return False
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def is_in_compiler() -> bool:
    """Whether the compiler itself is running this code, on fake tensors."""
    return torch._guards.CompileContext.try_get() is not None


def example_shape(tensor: Tensor) -> list[int] | None:
    """A tracer's sizes as it found them, which does not fix them. None if they depend on values."""
    sizes = [size.node.hint if isinstance(size, torch.SymInt) else size for size in tensor.shape]
    return None if any(size is None for size in sizes) else list(map(int, sizes))


def has_plain_memory(tensor: Tensor) -> bool:
    if type(tensor) not in PLAIN_TYPES or tensor.is_meta:
        return False
    return torch._C._has_storage(tensor) and not torch._is_functional_tensor(tensor)


def dispatches_itself(tensor: Tensor) -> bool:
    """Whether its class implements each op, as DTensor does. The tracers' classes take any op."""
    own = type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__
    return own and not isinstance(tensor, FakeTensor | FunctionalTensor)


# The batches of `is_grads_batched` and `vectorize`, which are older than `torch.func`.

is_old_batch = _functorch.is_legacy_batchedtensor
_OLD_BATCH_LEVELS = 64


def old_batch_level(tensor: Tensor) -> int:
    """Its innermost level, or else 0. A level that a tensor lacks takes any size that is asked."""
    if is_old_batch(tensor):
        for level in range(_OLD_BATCH_LEVELS - 1, 0, -1):
            if len(out_of_old_batch(tensor, level, 0)) == len(out_of_old_batch(tensor, level, 1)):
                return level
    return 0


def out_of_old_batch(tensor: Tensor, level: int, size: int = 0) -> Tensor:
    return torch._remove_batch_dim(tensor, level, size, 0)


def into_old_batch(tensor: Tensor, level: int) -> Tensor:
    return torch._add_batch_dim(tensor, 0, level)


# Autograd functions, and the code that a backward pass runs again.

_OWN_MACHINERY = ("torch._", "torch.autograd", "gunwale")
_top_hooks: Any = _autograd._top_saved_tensors_default_hooks


def short_function(
    name: str, forward: Callable[..., Any], backward: Callable[..., Any]
) -> Callable[..., Any]:
    """The `apply` of a new autograd function, without the part that only torch.func needs."""
    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    title = f"Gunwale{name.title().replace('_', '')}"
    function: Any = type(title, (torch.autograd.Function,), members)
    # The node would look `backward` up through two more calls.
    function._backward_cls.apply = backward
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


@contextlib.contextmanager
def lifted_hooks() -> Iterator[list[Any]]:
    """Turns off the hooks for saved tensors, and gives their pack functions."""
    hooks = []
    while (top := _top_hooks(False)) is not None:
        hooks.append(top)
        _autograd._pop_saved_tensors_default_hooks()
    try:
        yield [pack for pack, _ in hooks]
    finally:
        for pair in reversed(hooks):
            _autograd._push_saved_tensors_default_hooks(*pair)


def hooks_saved_tensors() -> bool:
    return _top_hooks(False) is not None


def may_run_again() -> bool:
    """False where `checkpoints` and `running_functions` are sure to find nothing."""
    # An autograd function's `forward` runs with forward mode off.
    return not is_dynamo_compiling() and (
        _top_hooks(False) is not None or not (_is_fwd_grad_enabled() or is_inference_mode_enabled())
    )


def checkpoints() -> tuple[list[Any], list[Any]]:
    """The non-reentrant checkpoints around the caller: in their first run, and in a later one."""
    with lifted_hooks() as packs:
        functions = [inspect.unwrap(pack) for pack in packs]
    closures = [
        dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        for function in functions
        if getattr(function, "__module__", None) == "torch.utils.checkpoint"
        and getattr(function, "__closure__", None)
    ]
    return (
        [cells["frame"].cell_contents for cells in closures if "frame" in cells],
        [
            cells["target_frame_ref"].cell_contents()
            for cells in closures
            if "target_frame_ref" in cells
        ],
    )


def running_functions() -> Iterator[Any]:
    """The `ctx` of each autograd function whose `forward` led here, but for PyTorch's machinery."""
    frame = None if _is_fwd_grad_enabled() else inspect.currentframe()
    while frame is not None:
        name, (first, *_) = frame.f_code.co_name, frame.f_code.co_varnames or ("self",)
        # Reading a frame's variables keeps them alive until it returns, so modules' are not read.
        if (first != "self") if name == "forward" else (first == "ctx" and name != "backward"):
            ctx: Any = frame.f_locals.get(first)
            is_ctx = isinstance(ctx, torch.autograd.function.BackwardCFunction)
            if is_ctx and not ctx._forward_cls.__module__.startswith(_OWN_MACHINERY):
                yield ctx
        frame = frame.f_back


def inside_mode(mode: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """The body of a `compiled_checkpoint`, in which the compiler takes a mode for a side effect."""

    def body(*inputs: Any, **keywords: Any) -> Any:
        unchecked: Any = _dynamo_utils._disable_side_effect_safety_checks_for_current_subtracer
        unchecked(lambda: mode.__enter__())
        try:
            return function(*inputs, **keywords)
        finally:
            unchecked(lambda: mode.__exit__(None, None, None))

    return body


def run_again_through(region: Any, caller: Callable[..., Any]) -> None:
    """Has `caller(function, *arguments)` run a checkpoint again, or the `backward` of a `ctx`."""
    if hasattr(region, "recompute_fn"):
        region.recompute_fn = functools.partial(caller, region.recompute_fn)
        return
    # The engine looks these up on the instance, which must not keep itself alive.
    kind, ctx = type(region), weakref.ref(region)
    region.apply = lambda *upstream: caller(kind.apply, ctx(), *upstream)
    region.apply_boxed = lambda *upstream: caller(kind.apply_boxed, ctx(), *upstream)


# The hooks of modules.


def _is_of_fsdp(value: object) -> bool:
    return str(getattr(value, "__module__", "")).startswith("torch.distributed.fsdp")


def class_before_fsdp(module: torch.nn.Module) -> type:
    """`fully_shard` gives a module a class whose bases are FSDP's own and then the module's."""
    bases = type(module).__bases__
    return bases[1] if len(bases) == 2 and _is_of_fsdp(bases[0]) else type(module)


def reshards_after_forward(module: Any) -> bool:
    """Whether FSDP frees a sharded module's parameters as soon as it returns."""
    state = module._get_fsdp_state()
    groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]
    return any(group is not None and group._reshard_after_forward for group in groups)


def has_output_hooks(module: torch.nn.Module) -> bool:
    """Whether a hook is due this module's output, or the gradient by it. FSDP's do not read it."""
    everywhere = torch.nn.modules.module
    return bool(
        not all(map(_is_of_fsdp, module._forward_hooks.values()))
        or module._backward_hooks
        or module._backward_pre_hooks
        or everywhere._global_backward_hooks
        or everywhere._global_backward_pre_hooks
    )


def remove_forward_hooks(module: torch.nn.Module, kind: type) -> None:
    """By type, since a handle does not follow a module into its copies."""
    for key, hook in list(module._forward_hooks.items()):
        if isinstance(hook, kind):
            del module._forward_hooks[key]
