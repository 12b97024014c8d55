"""Output layers for preference training, distillation and contrastive learning."""

from gunwale.torch._heads.functional import (
    TokenScores,
    contrastive_loss,
    linear_kl_div,
    token_scores,
)

__all__ = ["TokenScores", "contrastive_loss", "linear_kl_div", "token_scores"]
