"""The losses on whole arrays, which a tracer can follow through any derivative.

They take what those of `folds` do.
"""

import torch
from torch import Tensor

from gunwale.torch._losses import formulas
from gunwale.torch._losses.call import Loss, Tile, classes_last
from gunwale.torch._settings import LossSettings
from gunwale.torch._tiled.fold import read
from gunwale.torch._tiled.tasks import Inputs


def cross_entropy(op: str, tensors: Inputs, scale: Tensor | None, settings: LossSettings) -> Tensor:
    loss = Loss(tensors, settings)
    tile = Tile.at((...,), slice(0, loss.classes))
    with torch.autocast("cpu" if tensors[0].is_meta else tensors[0].device.type, enabled=False):
        logits = formulas.logits(*read(loss.of_logits, tile), absent=loss.is_ignored)
    z = formulas.scores(logits, settings, loss.scalar(scale))
    summary = formulas.Summary.of(z, loss.masses(tile))
    return loss.reduce(summary.losses(loss.shares, settings))


def nll_loss(op: str, tensors: Inputs, scale: None, settings: LossSettings) -> Tensor:
    loss = Loss(tensors, settings)
    chosen = classes_last(tensors[0]).gather(-1, loss.nearest_class).to(loss.dtype)
    return loss.reduce(formulas.times(loss.shares, -loss.without_ignored(chosen)))
