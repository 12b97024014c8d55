"""Differentiable distances and losses for PyTorch tensors on any device.

On the CPU and on CUDA they run Gunwale's kernels. Elsewhere, MPS included, they run in tiles made
of basic PyTorch ops. `guard` sends unchanged code's `cdist`, `pdist` and `cross_entropy` here.
"""

import sys

from gunwale.torch._causal_lm import patch_causal_lm, patch_trl, unpatch_causal_lm, unpatch_trl
from gunwale.torch._distances import (
    ball_query,
    cdist,
    chamfer_distance,
    farthest_points,
    knn,
    pdist,
)
from gunwale.torch._guard import guard
from gunwale.torch._heads import TokenScores, contrastive_loss, linear_kl_div, token_scores
from gunwale.torch._losses import (
    CrossEntropyLoss,
    cross_entropy,
    linear_cross_entropy,
    log_softmax,
    nll_loss,
    softmax,
    synchronize,
)

__all__ = [
    "CrossEntropyLoss",
    "TokenScores",
    "ball_query",
    "cdist",
    "chamfer_distance",
    "contrastive_loss",
    "cross_entropy",
    "farthest_points",
    "guard",
    "knn",
    "linear_cross_entropy",
    "linear_kl_div",
    "log_softmax",
    "nll_loss",
    "patch_causal_lm",
    "patch_trl",
    "pdist",
    "softmax",
    "synchronize",
    "token_scores",
    "unpatch_causal_lm",
    "unpatch_trl",
]

# Pickles of version 0.1.0 look for these functions in modules of these names.
for _module in ("_functional", "_linear_loss", "_targets"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
