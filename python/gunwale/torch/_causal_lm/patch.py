"""Gives a causal language model of Hugging Face's `transformers` the fused loss.

The model's own `forward` still runs. Its head returns a `LazyLogits`, and its `loss_function`
computes the loss from that. So nothing is guessed from a config, and a model that does anything
else with its logits gets an error. So does training that reaches the model by any other route.
"""

import dataclasses
import functools
import inspect
import threading
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor

from gunwale import _scalars, _torch_arrays
from gunwale._errors import Unsupported
from gunwale.torch import _private
from gunwale.torch._causal_lm.lazy_logits import LazyLogits
from gunwale.torch._losses import checks, cross_entropy, linear_cross_entropy
from gunwale.torch._settings import memory_limit

Model = TypeVar("Model", bound=torch.nn.Module)


def patch_causal_lm(
    model: Model,
    *,
    z_loss: float = 0.0,
    memory: _scalars.Bytes | None = None,
    check: str = "now",
    eval_logits: bool = True,
) -> Model:
    """Makes `model` compute its loss with `linear_cross_entropy`, and returns it.

    In training mode, a call with `labels` then gives a float32 loss and None for the logits. A call
    without them gives what it gave before, and so do the state dict and `save_pretrained`.

    Args:
        model: A causal language model of `transformers`, whose head is a `torch.nn.Linear`.
        z_loss: As for `linear_cross_entropy`, like `memory` and `check`.
        eval_logits: Whether eval mode gives the logits beside the loss. False saves their memory.

    Raises:
        Unsupported: The head or the loss is not the usual one. If `forward` does more to its
            logits than to scale and cap them, the first call with labels raises. In training
            mode, `backward` raises for a loss that was computed outside the model.
    """
    _check_model(model)
    tensors = (torch.empty(1, 1, dtype=torch.float32), torch.empty(1, dtype=torch.int64), None)
    settings, *_ = checks.settings("patch_causal_lm", *tensors, -100, "mean", check, z_loss=z_loss)
    checks.by_library("cross_entropy", tensors, settings)
    budget = None if memory is None else memory_limit("patch_causal_lm", memory)
    head = _prepare_head(model)
    # The kernels would copy an unaligned weight in every call.
    for weight in head.parameters():
        if type(weight) is torch.nn.Parameter and not _torch_arrays.is_aligned(weight):
            weight.data = weight.data.clone()
    _stop_watching(model)
    model.__class__ = _patched_class(_original_class(model))
    vars(model)["_gunwale_options"] = _Options(settings.z_loss, budget, check, eval_logits)
    for module in _backbones(model):
        module.register_forward_hook(_Watch(head))
    return model


def unpatch_causal_lm(model: Model) -> Model:
    """Undoes `patch_causal_lm`, and returns the model."""
    if vars(model).pop("_gunwale_options", None) is not None:
        model.__class__ = _original_class(model)
        _stop_watching(model)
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
    """Whether this thread is in a patched model's call with labels, and whether that fuses."""

    def __init__(self) -> None:
        self.has_labels = self.fuses = False


_this_pass = _Pass()


def _refuse(reason: str) -> NoReturn:
    raise Unsupported(f"patch_causal_lm: {reason}")


def _original_class(model: Any) -> Any:
    return vars(type(model)).get("_gunwale_original", type(model))


def _has_usual_loss(model: Any) -> bool:
    loss = _original_class(model).loss_function.fget(model)
    return getattr(loss, "__name__", None) == "ForCausalLMLoss"


def _check_model(model: Any) -> None:
    name = type(model).__name__
    if not hasattr(type(model), "loss_function"):
        _refuse(f"{name} is no model of transformers; if it wraps one, patch that one")
    if "forward" in vars(model):
        _refuse(f"another library has replaced the forward of this {name}; patch it before that")
    original = _original_class(model)
    forward = inspect.unwrap(original.forward)
    if (
        not _has_usual_loss(model)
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
    if _private.has_output_hooks(head) or "forward" in head.__dict__:
        _refuse(
            "the head has a hook, which may need its logits or their gradient; remove the hook or "
            "call unpatch_causal_lm"
        )
    if type(head) is not _Head:
        head.__class__ = _Head
    return head


class _Head(torch.nn.Linear):
    def forward(self, input: Tensor) -> Any:
        if _this_pass.fuses:
            return LazyLogits(input, self.weight, self.bias, 1.0, None)
        logits = super().forward(input)
        _Watch(self)(self, (), logits)
        return logits


def _backbones(model: Any) -> set[torch.nn.Module]:
    """The modules from which a trainer may take hidden states, to apply the head by itself."""
    return {model.base_model, model.get_decoder()} - {model}


def _stop_watching(model: Any) -> None:
    for module in model.modules():
        _private.remove_forward_hooks(module, _Watch)


class _Watch:
    """A forward hook that lets no gradient through, if training has not come with labels.

    It waits for the backward pass, so that any call whose result is only read still works.
    """

    def __init__(self, head: torch.nn.Module) -> None:
        self._head = head

    def __call__(self, module: torch.nn.Module, inputs: object, output: Any) -> None:
        if module.training and torch.is_grad_enabled() and not _this_pass.has_labels:
            self._block(output if isinstance(output, Tensor) else output[0])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _block(self, values: Tensor) -> None:
        if not values.requires_grad and any(one.requires_grad for one in self._head.parameters()):
            values.requires_grad_()
        if values.requires_grad:
            values.register_hook(_refuse_other_loss)  # type: ignore[no-untyped-call]


def _refuse_other_loss(gradient: Tensor) -> NoReturn:
    _refuse(
        "this loss was computed outside the model, so the patch has no effect on it. TRL's "
        "trainers do that, and Trainer with label_smoothing_factor or compute_loss_func. Train on "
        "the loss of model(..., labels=...), or call unpatch_causal_lm"
    )


def _loss(
    options: _Options,
    logits: Tensor | LazyLogits,
    labels: Tensor,
    vocab_size: int | None = None,
    num_items_in_batch: Tensor | int | None = None,
    ignore_index: int = -100,
    shift_labels: Tensor | None = None,
    **_: object,
) -> Tensor:
    """What `ForCausalLMLoss` computes."""
    if _this_pass.fuses and not isinstance(logits, LazyLogits):
        _refuse("the model's logits do not come from calling its head; call unpatch_causal_lm")
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    target = shift_labels.flatten().to(logits.device)
    keywords: dict[str, Any] = {
        "reduction": "mean" if num_items_in_batch is None else "sum",
        "ignore_index": ignore_index,
        "z_loss": options.z_loss,
        "check": options.check,
        "dtype": torch.float32,
    }
    if isinstance(logits, LazyLogits):
        loss = linear_cross_entropy(
            *(logits.hidden.flatten(0, -2), logits.weight, target, logits.bias),
            softcap=logits.cap,
            logit_scale=logits.scale * (logits.cap or 1.0),
            memory=options.memory,
            **keywords,
        )
    else:
        loss = cross_entropy(logits.flatten(0, -2), target, **keywords)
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
        if labels is None or options is None:
            return original.forward(self, *args, **kwargs)
        fuses = self.training or not options.eval_logits
        if fuses:
            _prepare_head(self)
        outer = _this_pass.has_labels, _this_pass.fuses
        _this_pass.has_labels, _this_pass.fuses = True, fuses
        try:
            output = original.forward(self, *args, **kwargs)
        finally:
            _this_pass.has_labels, _this_pass.fuses = outer
        if not fuses:
            return output
        if isinstance(output, tuple):
            return tuple(None if isinstance(value, LazyLogits) else value for value in output)
        return type(output)(**{k: v for k, v in output.items() if not isinstance(v, LazyLogits)})

    def loss_function(self: Any) -> Any:
        if not _this_pass.has_labels:
            return original.loss_function.fget(self)
        if not _has_usual_loss(self):
            _refuse("the model has been given another loss_function; call unpatch_causal_lm")
        return functools.partial(_loss, self._gunwale_options)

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
