"""The losses and softmaxes: the functions, their ops, and their formulas for the tiled path."""

from gunwale.torch._losses.bad_targets import synchronize
from gunwale.torch._losses.functional import (
    CrossEntropyLoss,
    cross_entropy,
    log_softmax,
    nll_loss,
    softmax,
)
from gunwale.torch._losses.linear import linear_cross_entropy

__all__ = [
    "CrossEntropyLoss",
    "cross_entropy",
    "linear_cross_entropy",
    "log_softmax",
    "nll_loss",
    "softmax",
    "synchronize",
]
