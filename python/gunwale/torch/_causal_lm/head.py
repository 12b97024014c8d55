"""Makes a model's head lazy in a call with labels, and notices training that goes round it."""

import threading
from typing import Any, NoReturn

import torch
from torch import Tensor

from gunwale._errors import Unsupported
from gunwale.torch import _private
from gunwale.torch._causal_lm.lazy_logits import Layer, LazyLogits


class _Pass(threading.local):
    """What this thread is in the midst of.

    Attributes:
        has_labels: It is in a patched model's call with labels, and `fuses` says how that goes.
        is_sharded: FSDP hooks the head's output, and `is_freed` says if it then frees its weight.
        excusable: The backbone's last output, if a fused head that is not the model's may take it.
    """

    def __init__(self) -> None:
        self.has_labels = self.fuses = self.is_sharded = self.is_freed = False
        self.excusable: _Block | None = None


this_pass = _Pass()


def refuse(reason: str) -> NoReturn:
    raise Unsupported(f"patch_causal_lm: {reason}")


class _Head(torch.nn.Linear):
    def forward(self, input: Tensor) -> Any:
        if not this_pass.fuses:
            logits = super().forward(input)
            _Watch(self)(self, (), logits)
            return logits
        weight: Tensor = self.weight
        bias: Tensor | None = self.bias
        if this_pass.is_freed:
            weight, bias = weight.clone(), None if bias is None else bias.clone()
        # FSDP warns of an output that is a view.
        return LazyLogits(input.clone() if this_pass.is_sharded else input, Layer(weight, bias))


def _linears(head: Any) -> list[torch.nn.Module]:
    """The layers whose outputs, or the sum of them, a head returns."""
    kind = _private.class_before_fsdp(head)
    if kind in (torch.nn.Linear, _Head):
        parts = []
    elif kind.__module__.startswith("peft.") and kind.__name__ == "ModulesToSaveWrapper":
        parts = [head.original_module, *head.modules_to_save.values()]
    elif kind.__module__.startswith("peft.tuners.lora") and kind.__name__ == "Linear":
        parts = [head.base_layer, *head.lora_B.values()]
    else:
        refuse(f"the head must be a torch.nn.Linear, got {kind.__name__}")
    if _private.has_output_hooks(head) or "forward" in head.__dict__:
        refuse(
            "the head has a hook, which may need its logits or their gradient; remove the hook or "
            "call unpatch_causal_lm"
        )
    return [linear for part in parts for linear in _linears(part)] or [head]


def prepare_head(model: Any) -> torch.nn.Module:
    """Runs for each call, since resizing the vocabulary or adding an adapter changes the head."""
    head: torch.nn.Module = model.get_output_embeddings()
    for linear in _linears(head):
        if type(linear) is torch.nn.Linear:
            linear.__class__ = _Head
        elif not isinstance(linear, _Head):
            refuse("FSDP has already sharded the head; patch the model before that")
    this_pass.is_sharded = _private.class_before_fsdp(head) is not type(head)
    this_pass.is_freed = this_pass.is_sharded and _private.reshards_after_forward(head)
    return head


def restore_heads(model: torch.nn.Module) -> None:
    for module in model.modules():
        if type(module) is _Head:
            module.__class__ = torch.nn.Linear  # type: ignore[assignment]


class _Block:
    """A hook that lets no gradient through, unless it has been excused."""

    is_excused = False

    def __call__(self, gradient: Tensor) -> None:
        if not self.is_excused:
            refuse(
                "this loss was computed outside the model, so the patch has no effect on it. "
                "Trainer does that with compute_loss_func, and so do TRL's trainers, for which "
                "patch_trl is the way, with no z_loss or label_smoothing. Train on the loss of "
                "model(..., labels=...), or call unpatch_causal_lm"
            )


class _Watch:
    """A forward hook that blocks the gradient, if training has not come with labels.

    It waits for the backward pass, so that any call whose result is only read still works.

    Args:
        is_plain: Whether the patch leaves the loss as it is, so that any fused head will do.
    """

    _is_plain = False

    def __init__(self, head: torch.nn.Module, is_plain: bool = False) -> None:
        self._head, self._is_plain = head, is_plain

    def __call__(self, module: torch.nn.Module, inputs: object, output: Any) -> None:
        if module.training and torch.is_grad_enabled() and not this_pass.has_labels:
            self._block(output if isinstance(output, Tensor) else output[0])

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _block(self, values: Tensor) -> None:
        if not values.requires_grad and any(one.requires_grad for one in self._head.parameters()):
            values.requires_grad_()
        if values.requires_grad:
            block = _Block()
            values.register_hook(block)  # type: ignore[no-untyped-call]
            this_pass.excusable = block if self._is_plain else None


def excuse_last_output() -> None:
    """For a fused head that has taken the hidden states that a backbone has just given."""
    if this_pass.excusable is not None:
        this_pass.excusable.is_excused = True
