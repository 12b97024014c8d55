"""Lets a patched model do the label smoothing of `transformers.Trainer`.

Trainer would keep the labels from the model, and smooth a loss of its own from the whole logits.
"""

import dataclasses
import functools
import sys
from typing import Any


def take_over_smoothing() -> None:
    """It changes nothing for a model that is not patched. Importing Trainer would take seconds."""
    if kind := getattr(sys.modules.get("transformers.trainer"), "Trainer", None):
        _wrap_loss(kind)


@functools.cache
def _wrap_loss(kind: Any) -> None:
    usual = kind.compute_loss

    @functools.wraps(usual)
    def compute_loss(trainer: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        smoother = trainer.label_smoother
        smooths = smoother is not None and trainer.compute_loss_func is None
        modules: Any = map(vars, trainer.model.modules()) if smooths else ()
        patched = next((one for one in modules if "_gunwale_options" in one), None)
        if patched is None:
            return usual(trainer, model, *args, **kwargs)
        options = patched["_gunwale_options"]
        patched["_gunwale_options"] = dataclasses.replace(options, label_smoothing=smoother.epsilon)
        trainer.label_smoother = None
        try:
            return usual(trainer, model, *args, **kwargs)
        finally:
            patched["_gunwale_options"], trainer.label_smoother = options, smoother

    kind.compute_loss = compute_loss
