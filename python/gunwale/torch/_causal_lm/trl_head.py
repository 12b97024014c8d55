"""Gives TRL's trainers `token_scores` in place of the private function that they score with."""

import importlib
import inspect
from typing import Any, NoReturn

import torch
from torch import Tensor

from gunwale import _scalars
from gunwale._errors import Unsupported
from gunwale.torch._causal_lm.head import excuse_last_output
from gunwale.torch._heads import TokenScores, token_scores
from gunwale.torch._settings import memory_limit, under_autocast

_TESTED = "1.20 and 1.21"
_FUNCTION = "_ChunkedLogProbFunction"
# TRL 1.20 lacks the last.
_PARAMETERS = (
    "hidden weight bias targets temperature chunk_size final_logit_softcapping logit_scale outputs "
    "support_ids score_ids vocab_size"
)
_OUTPUTS = ("log_probs", "entropy", "log_sum_sq_probs", "mean_logits", "is_top1")


def patch_trl(*, memory: _scalars.Bytes | None = None) -> None:
    """Makes TRL's SFT, DPO and GRPO trainers score their tokens with `token_scores`.

    It holds for the whole process, whether the trainers are made before or after it. It has been
    tested with TRL 1.20 and 1.21.

    Args:
        memory: As for `token_scores`.

    Raises:
        Unsupported: This TRL does not score its tokens as those versions do.
    """
    budget = None if memory is None else memory_limit("patch_trl", memory)
    unpatch_trl()
    utilities = importlib.import_module("trl.trainer.utils")
    usual = getattr(utilities, _FUNCTION, None)
    names = list(inspect.signature(usual.forward).parameters)[1:] if usual else []
    if names not in (_PARAMETERS.split(), _PARAMETERS.split()[:-1]):
        _refuse("does not score its tokens with the function that the patch replaces")
    setattr(utilities, _FUNCTION, _Scorer(usual, budget))


def unpatch_trl() -> None:
    """Undoes `patch_trl`."""
    utilities = importlib.import_module("trl.trainer.utils")
    if isinstance(scorer := getattr(utilities, _FUNCTION, None), _Scorer):
        setattr(utilities, _FUNCTION, scorer.usual)


def _refuse(reason: str) -> NoReturn:
    version = importlib.import_module("trl").__version__
    raise Unsupported(f"patch_trl: TRL {version} {reason}; the patch is tested with {_TESTED}")


class _Scorer:
    def __init__(self, usual: Any, memory: int | None) -> None:
        self.usual, self._memory = usual, memory

    def apply(
        self,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        targets: Tensor,
        temperature: float,
        chunk_size: int,
        softcap: float | None,
        scale: float,
        outputs: tuple[str, ...],
        support_ids: Tensor | None = None,
        score_ids: Tensor | None = None,
        classes: int | None = None,
    ) -> tuple[Tensor | None, ...]:
        """Gives `_OUTPUTS` and the scores of `score_ids`, with None for those not in `outputs`."""
        if support_ids is not None or score_ids is not None:
            raise Unsupported(
                "patch_trl: this trainer scores tokens within a sampler's top k or top p, which "
                "token_scores cannot; turn that off, or call unpatch_trl"
            )
        if unknown := set(outputs) - set(_OUTPUTS):
            _refuse(f"asks for {', '.join(sorted(unknown))}")
        if classes is not None:
            weight, bias = weight[:classes], None if bias is None else bias[:classes]
        if not under_autocast(hidden):
            weight, bias = weight.to(hidden.dtype), None if bias is None else bias.to(hidden.dtype)
        excuse_last_output()

        def scored(temperature: float) -> TokenScores:
            options: Any = {"softcap": softcap, "logit_scale": scale, "memory": self._memory}
            return token_scores(hidden, weight, targets, bias, temperature=temperature, **options)

        scores = scored(temperature)
        found = scores._asdict()
        # TRL gives these two no gradient either.
        with torch.no_grad():
            if "log_sum_sq_probs" in outputs:
                found["log_sum_sq_probs"] = scored(temperature / 2).logsumexp - 2 * scores.logsumexp
            if "mean_logits" in outputs and softcap is None:
                found["mean_logits"] = _mean_logits(hidden, weight, bias) * (scale / temperature)
            elif "mean_logits" in outputs:
                given = (hidden, weight, bias, targets, temperature, chunk_size, softcap, scale)
                found["mean_logits"] = self.usual.apply(*given, ("mean_logits",))[3]
        return scores.log_probs, *(found[n] if n in outputs else None for n in _OUTPUTS[1:]), None


def _mean_logits(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """They are the logits of the mean class."""
    means = (hidden * weight.mean(0, dtype=torch.float32)).sum(-1)
    return means if bias is None else means + bias.mean(dtype=torch.float32)
