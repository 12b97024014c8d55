"""Gives a causal language model of Hugging Face's `transformers` the fused loss.

The model's own `forward` still runs. Its head returns a `_Logits`, which holds no values and notes
how the model scales and caps it, and its `loss_function` computes the loss from that. So nothing
is guessed from a config, and a model that does anything else with its logits gets an error.
"""

import dataclasses
import functools
import inspect
import math
import threading
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from gunwale import _scalars, _torch_arrays
from gunwale._errors import Unsupported
from gunwale.torch import _linear_loss, _loss_checks

Model = TypeVar("Model", bound=torch.nn.Module)


def patch_causal_lm(
    model: Model,
    *,
    z_loss: float = 0.0,
    memory: _scalars.Bytes | None = None,
    check: str = "now",
    eval_logits: bool = False,
) -> Model:
    """Makes `model` compute its loss with `linear_cross_entropy`, and returns it.

    A call with `labels` then gives a float32 loss, and None for the logits. A call without them is
    unchanged, and so are the state dict and `save_pretrained`.

    Args:
        model: A causal language model of `transformers`, whose head is a `torch.nn.Linear`.
        z_loss: As for `linear_cross_entropy`, like `memory` and `check`.
        eval_logits: Leave the model as it was in eval mode, for metrics that read the logits.

    Raises:
        Unsupported: The head or the loss is not the usual one. If `forward` does more to its
            logits than to scale and cap them, the first call with labels raises.
    """
    _check_model(model)
    _loss_checks.settings(
        "patch_causal_lm", torch.empty(0), torch.float32, -100, "mean", check, z_loss=z_loss
    )
    budget = None if memory is None else _linear_loss.byte_count(memory)
    head = _prepare_head(model)
    # The kernels would copy an unaligned weight in every call.
    for weight in head.parameters():
        if type(weight) is torch.nn.Parameter and not _torch_arrays.is_aligned(weight):
            weight.data = weight.data.clone()
    model.__class__ = _patched_class(_original_class(model))
    vars(model)["_gunwale_options"] = _Options(z_loss, budget, check, eval_logits)
    return model


def unpatch_causal_lm(model: Model) -> Model:
    """Undoes `patch_causal_lm`, and returns the model."""
    if vars(model).pop("_gunwale_options", None) is not None:
        model.__class__ = _original_class(model)
        for module in model.modules():
            if type(module) is _Head:
                module.__class__ = torch.nn.Linear  # type: ignore[assignment]
    return model


@dataclasses.dataclass(frozen=True)
class _Options:
    z_loss: float
    memory: int | None
    check: str
    eval_logits: bool


class _Pass(threading.local):
    """Whether this thread is in a patched model's call with labels."""

    def __init__(self) -> None:
        self.fuses = False


_this_pass = _Pass()


def _refuse(reason: str) -> NoReturn:
    raise Unsupported(f"patch_causal_lm: {reason}")


def _original_class(model: Any) -> Any:
    return vars(type(model)).get("_gunwale_original", type(model))


def _check_model(model: Any) -> None:
    name = type(model).__name__
    if not hasattr(type(model), "loss_function"):
        _refuse(f"{name} is no model of transformers; if it wraps one, patch that one")
    if "forward" in vars(model):
        _refuse(f"another library has replaced the forward of this {name}; patch it before that")
    original = _original_class(model)
    forward = inspect.unwrap(original.forward)
    loss = getattr(original.loss_function.fget(model), "__name__", None)
    if (
        loss != "ForCausalLMLoss"
        or getattr(model.config, "is_encoder_decoder", False)
        or "loss_function" not in forward.__code__.co_names
        or "labels" not in inspect.signature(forward).parameters
    ):
        _refuse(f"{name} does not compute the usual loss of a causal language model")


def _prepare_head(model: Any) -> torch.nn.Module:
    """Runs for each call, since resizing the vocabulary makes a new head."""
    head: torch.nn.Module = model.get_output_embeddings()
    if type(head) not in (torch.nn.Linear, _Head):
        _refuse(f"the head must be a torch.nn.Linear, got {type(head).__name__}")
    if head._forward_hooks or "forward" in head.__dict__:
        _refuse("the head has a hook, which may read or change its logits")
    if type(head) is not _Head:
        head.__class__ = _Head
    return head


class _Head(torch.nn.Linear):
    def forward(self, input: Tensor) -> Any:
        if _this_pass.fuses:
            return _Logits(input, self.weight, self.bias, 1.0, None)
        return super().forward(input)


class _Logits:
    """A head's output x, times `scale`. With a `cap`, it stands for `cap` tanh(`scale` x)."""

    def __init__(
        self, hidden: Tensor, weight: Tensor, bias: Tensor | None, scale: float, cap: float | None
    ) -> None:
        self.hidden, self.weight, self.bias, self.scale, self.cap = hidden, weight, bias, scale, cap
        self.device, self.dtype = hidden.device, hidden.dtype

    def __mul__(self, factor: object) -> "_Logits":
        if not isinstance(factor, int | float) or not 0 < factor < math.inf:
            self._cannot("a factor that is not a positive number")
        if self.cap is None:
            return _Logits(self.hidden, self.weight, self.bias, self.scale * factor, None)
        return _Logits(self.hidden, self.weight, self.bias, self.scale, self.cap * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: object) -> "_Logits":
        return self * (1 / divisor if isinstance(divisor, int | float) and divisor else None)

    def tanh(self) -> "_Logits":
        if self.cap is not None:
            self._cannot("a second tanh")
        return _Logits(self.hidden, self.weight, self.bias, self.scale, 1.0)

    def to(self, *places: object, **named: object) -> "_Logits":
        """The loss is float32 anyway, and is computed where the head is."""
        return self

    float = contiguous = to

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> "_Logits":
        if function is not torch.tanh or kwargs:
            cls._cannot(getattr(function, "__name__", str(function)))
        logits: _Logits = args[0]
        return logits.tanh()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        self._cannot(name)

    def _other_operator(self, *operands: object) -> NoReturn:
        self._cannot("an index or an operator other than * and /")

    __getitem__ = __setitem__ = __neg__ = __pow__ = __matmul__ = __rtruediv__ = _other_operator
    __add__ = __radd__ = __sub__ = __rsub__ = __lt__ = __le__ = __gt__ = __ge__ = _other_operator

    @staticmethod
    def _cannot(what: str) -> NoReturn:
        _refuse(
            f"the model applies {what} to its logits, and only scaling and capping can be fused; "
            "call unpatch_causal_lm"
        )


def _fused_loss(
    options: _Options,
    logits: object,
    labels: Tensor,
    vocab_size: int | None = None,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    """What `ForCausalLMLoss` computes."""
    if not isinstance(logits, _Logits):
        _refuse("the model's logits do not come from calling its head; call unpatch_causal_lm")
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    loss = _linear_loss.linear_cross_entropy(
        logits.hidden.flatten(0, -2),
        logits.weight,
        shift_labels.flatten().to(logits.device),
        logits.bias,
        reduction="mean" if num_items_in_batch is None else "sum",
        ignore_index=ignore_index,
        softcap=logits.cap,
        logit_scale=logits.scale * (logits.cap or 1.0),
        z_loss=options.z_loss,
        check=options.check,
        dtype=torch.float32,
        memory=options.memory,
    )
    if isinstance(num_items_in_batch, Tensor):
        num_items_in_batch = num_items_in_batch.to(loss.device)
    return loss if num_items_in_batch is None else loss / num_items_in_batch


@functools.cache
def _patched_class(original: Any) -> Any:
    """A subclass of the same name, since `transformers` saves that name and looks things up by it.

    A `forward` on the instance would still point at the first model in DataParallel's replicas.
    """
    labels_place = list(inspect.signature(original.forward).parameters).index("labels") - 1

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        labels = args[labels_place] if len(args) > labels_place else kwargs.get("labels")
        # A library that has wrapped this function still calls it after the patch is undone.
        options = getattr(self, "_gunwale_options", None)
        if labels is None or options is None or (options.eval_logits and not self.training):
            return original.forward(self, *args, **kwargs)
        _prepare_head(self)
        outer, _this_pass.fuses = _this_pass.fuses, True
        try:
            output = original.forward(self, *args, **kwargs)
        finally:
            _this_pass.fuses = outer
        if isinstance(output, tuple):
            return tuple(None if isinstance(value, _Logits) else value for value in output)
        return type(output)(**{k: v for k, v in output.items() if not isinstance(v, _Logits)})

    def loss_function(self: Any) -> Any:
        if not _this_pass.fuses:
            return original.loss_function.fget(self)
        if "_loss_function" in self.__dict__:
            _refuse("the model has been given another loss_function; call unpatch_causal_lm")
        return functools.partial(_fused_loss, self._gunwale_options)

    def reduce_for_pickle(self: Any, protocol: int) -> Any:
        return _new_patched, (original,), self.__getstate__()

    members = {
        "__module__": original.__module__,
        "__qualname__": original.__qualname__,
        "__reduce_ex__": reduce_for_pickle,
        "_gunwale_original": original,
        "forward": functools.wraps(original.forward)(forward),
        "loss_function": property(loss_function, original.loss_function.fset),
    }
    return type(original.__name__, (original,), members)


def _new_patched(original: Any) -> Any:
    return object.__new__(_patched_class(original))
