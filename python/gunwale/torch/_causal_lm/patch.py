"""Gives a causal language model of Hugging Face's `transformers` the fused loss.

The model's own `forward` still runs. Its head returns a `LazyLogits`, and its `loss_function`
computes the loss from that. So nothing is guessed from a config, and a model that does anything
else with its logits gets an error. So does training that reaches the model by any other route.
"""

import dataclasses
import functools
import inspect
from typing import Any, TypeVar

import torch
from torch import Tensor

from gunwale import _scalars, _torch_arrays
from gunwale.torch import _private
from gunwale.torch._causal_lm import trainer
from gunwale.torch._causal_lm.head import (
    _Head,
    _Watch,
    prepare_head,
    refuse,
    restore_heads,
    this_pass,
)
from gunwale.torch._causal_lm.lazy_logits import LazyLogits
from gunwale.torch._losses import checks, cross_entropy, linear_cross_entropy
from gunwale.torch._settings import memory_limit

# Saved models look for the private names here.
__all__ = ["_Head", "_Options", "_Watch", "_new_patched", "patch_causal_lm", "unpatch_causal_lm"]

Model = TypeVar("Model", bound=torch.nn.Module)


def patch_causal_lm(
    model: Model,
    *,
    z_loss: float = 0.0,
    memory: _scalars.Bytes | None = None,
    check: str = "now",
    eval_logits: bool = True,
    label_smoothing: float = 0.0,
) -> Model:
    """Makes `model` compute its loss with `linear_cross_entropy`, and returns it.

    In training mode, a call with `labels` then gives a float32 loss and None for the logits. A call
    without them gives what it gave before, and so do the state dict and `save_pretrained`.

    Args:
        model: A causal language model of `transformers`, whose head is a `torch.nn.Linear`, or a
            PEFT model around one. The head may have LoRA, or be among `modules_to_save`.
        z_loss: As for `linear_cross_entropy`, like `memory`, `check` and `label_smoothing`.
            `Trainer`'s `label_smoothing_factor` takes the place of the last.
        eval_logits: Whether eval mode gives the logits beside the loss. False saves their memory.

    Raises:
        Unsupported: The head or the loss is not the usual one. If `forward` does more to its
            logits than to scale and cap them, the first call with labels raises. In training
            mode, `backward` raises for a loss that was computed outside the model.
    """
    inner = _inside_peft(model)
    _check_model(inner)
    tensors = (torch.empty(1, 1, dtype=torch.float32), torch.empty(1, dtype=torch.int64), None)
    settings, *_ = checks.settings(
        "patch_causal_lm", *tensors, -100, "mean", check, label_smoothing, z_loss=z_loss
    )
    checks.by_library("cross_entropy", tensors, settings)
    budget = None if memory is None else memory_limit("patch_causal_lm", memory)
    options = _Options(settings.z_loss, budget, check, eval_logits, settings.label_smoothing)
    head = prepare_head(inner)
    # The kernels would copy an unaligned weight in every call.
    for weight in head.parameters():
        if type(weight) is torch.nn.Parameter and not _torch_arrays.is_aligned(weight):
            weight.data = weight.data.clone()
    _stop_watching(inner)
    inner.__class__ = _patched_class(_original_class(inner))
    vars(inner)["_gunwale_options"] = options
    for module in _backbones(inner):
        module.register_forward_hook(
            _Watch(head, not options.z_loss and not options.label_smoothing)
        )
    return model


def unpatch_causal_lm(model: Model) -> Model:
    """Undoes `patch_causal_lm`, and returns the model."""
    inner = _inside_peft(model)
    if "_gunwale_options" in vars(inner):
        _require_unsharded(inner)
        del vars(inner)["_gunwale_options"]
        inner.__class__ = _original_class(inner)
        _stop_watching(inner)
        restore_heads(inner)
    return model


@dataclasses.dataclass(frozen=True)
class _Options:
    z_loss: float
    memory: int | None
    check: str
    eval_logits: bool
    label_smoothing: float = 0.0


def _original_class(model: Any) -> Any:
    return getattr(type(model), "_gunwale_original", type(model))


def _inside_peft(model: Any) -> Any:
    return model.get_base_model() if hasattr(type(model), "get_base_model") else model


def _require_unsharded(model: Any) -> None:
    if _private.class_before_fsdp(model) is not type(model):
        refuse("FSDP has already sharded the model; patch or unpatch it before that")


def _has_usual_loss(model: Any) -> bool:
    loss = _original_class(model).loss_function.fget(model)
    return getattr(loss, "__name__", None) == "ForCausalLMLoss"


def _check_model(model: Any) -> None:
    name = type(model).__name__
    if not hasattr(type(model), "loss_function"):
        refuse(f"{name} is no model of transformers; if it wraps one, patch that one")
    _require_unsharded(model)
    if "forward" in vars(model):
        refuse(f"another library has replaced the forward of this {name}; patch it before that")
    original = _original_class(model)
    forward = inspect.unwrap(original.forward)
    if (
        not _has_usual_loss(model)
        or getattr(model.config, "is_encoder_decoder", False)
        or "loss_function" not in forward.__code__.co_names
        or "labels" not in inspect.signature(forward).parameters
    ):
        refuse(f"{name} does not compute the usual loss of a causal language model")


def _backbones(model: Any) -> set[torch.nn.Module]:
    """The modules from which a trainer may take hidden states, to apply the head by itself."""
    return {model.base_model, model.get_decoder()} - {model}


def _stop_watching(model: Any) -> None:
    for module in model.modules():
        _private.remove_forward_hooks(module, _Watch)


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
    if this_pass.fuses and not isinstance(logits, LazyLogits):
        refuse("the model's logits do not come from calling its head; call unpatch_causal_lm")
    if shift_labels is None:
        shift_labels = torch.nn.functional.pad(labels[..., 1:], (0, 1), value=ignore_index)
    target = shift_labels.flatten().to(logits.device)
    keywords: dict[str, Any] = {
        "reduction": "mean" if num_items_in_batch is None else "sum",
        "ignore_index": ignore_index,
        "label_smoothing": options.label_smoothing,
        "z_loss": options.z_loss,
        "check": options.check,
        "dtype": torch.float32,
    }
    if isinstance(logits, LazyLogits):
        loss = linear_cross_entropy(
            *(logits.hidden.flatten(0, -2), logits.layer.weight, target, logits.layer.bias),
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
            prepare_head(self)
        outer = this_pass.has_labels, this_pass.fuses
        this_pass.has_labels, this_pass.fuses = True, fuses
        try:
            output = original.forward(self, *args, **kwargs)
        finally:
            this_pass.has_labels, this_pass.fuses = outer
        if not fuses:
            return output
        if isinstance(output, tuple):
            return tuple(None if isinstance(value, LazyLogits) else value for value in output)
        return type(output)(**{k: v for k, v in output.items() if not isinstance(v, LazyLogits)})

    def train(self: Any, mode: bool = True) -> Any:
        # Trainer sets the mode before it computes any loss.
        trainer.take_over_smoothing()
        return original.train(self, mode)

    def loss_function(self: Any) -> Any:
        if not this_pass.has_labels:
            return original.loss_function.fget(self)
        if not _has_usual_loss(self):
            refuse("the model has been given another loss_function; call unpatch_causal_lm")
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
        "train": train,
    }
    return type(original.__name__, (original,), members)


def _new_patched(original: Any) -> Any:
    return object.__new__(_patched_class(original))
