"""Cross-entropy of one tile of logits, with the classes on its last axis, in basic PyTorch ops.

A row's loss is the sum of c (top - z + log1p(rest)) over its scores z. `top` is the largest, `rest`
is the sum of exp(z - top) over the others, and the targets and class weights give each c. Nothing
is subtracted from a sum, so a confident row and a large offset lose no digits.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gunwale.torch._settings import HeadSettings, LossSettings


def logits(
    rows: Tensor,
    linear_weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    absent: Tensor | None = None,
) -> Tensor:
    """`rows` are the logits, or the input of their layer. Those that are `absent` count as 0."""
    rows = rows if absent is None else rows.masked_fill(absent, 0)
    rows = rows if linear_weight is None else rows @ linear_weight.T
    return rows if bias is None else rows + bias


def scores(
    logits: Tensor, settings: LossSettings | HeadSettings, scale: Tensor | None = None
) -> Tensor:
    """Each logit's z. `scale` is a tensor that takes the place of the settings' `logit_scale`."""
    factor = settings.logit_scale
    if scale is not None:
        # An infinite logit adds nothing to the scale's gradient, where 0 times it would be NaN.
        is_infinite, factor = logits.isinf(), 1.0
        finite = logits.masked_fill(is_infinite, 0)
        logits = torch.where(is_infinite, logits.detach() * scale.detach(), finite * scale)
    if settings.softcap is not None:
        return torch.tanh(logits * (factor / settings.softcap)) * settings.softcap
    return logits if factor == 1 else logits * factor


def masses(
    classes: int, settings: LossSettings, given: Tensor, shares: Tensor, weight: Tensor | None
) -> Tensor:
    """Each class's c. `given` has probabilities, or a mask of each row's target."""
    smoothing = settings.label_smoothing
    if given.is_floating_point():
        given = given.to(shares.dtype)
        given = given * (1 - smoothing) + smoothing / classes if smoothing else given
        return given if weight is None else given * weight
    own = given * (shares * (1 - smoothing))
    if not smoothing:
        return own
    return own + (smoothing / classes if weight is None else weight * (smoothing / classes))


def times(masses: Tensor, values: Tensor) -> Tensor:
    """A masked class costs nothing if the target gives it nothing."""
    return masses * values.masked_fill((masses == 0) & values.isinf(), 0)


def _finite(top: Tensor) -> Tensor:
    """A tile may hold only masked logits."""
    return top.clamp(min=torch.finfo(top.dtype).min)


class Summary(NamedTuple):
    """Some classes of each row: `top`, `rest`, the sum of c and that of c (top - z)."""

    top: Tensor
    rest: Tensor
    mass: Tensor | None
    gaps: Tensor | None

    @staticmethod
    def of(z: Tensor, masses: Tensor | None = None) -> "Summary":
        top, place = z.max(-1, keepdim=True)
        below = z - _finite(top)
        rest = below.exp().scatter(-1, place, 0.0).sum(-1, keepdim=True)
        if masses is None:
            return Summary(top, rest, None, None)
        gaps = times(masses, -below).sum(-1, keepdim=True)
        return Summary(top, rest, masses.sum(-1, keepdim=True), gaps)

    def merge(self, other: "Summary") -> "Summary":
        top = torch.maximum(self.top, other.top)
        leads = self.top >= other.top
        behind = (1 + torch.where(leads, other.rest, self.rest)) * torch.exp(
            torch.minimum(self.top, other.top) - _finite(top)
        )
        rest = torch.where(leads, self.rest, other.rest) + behind
        if self.mass is None or self.gaps is None or other.mass is None or other.gaps is None:
            return Summary(top, rest, None, None)
        rise = times(self.mass, _finite(top) - self.top) + times(
            other.mass, _finite(top) - other.top
        )
        return Summary(top, rest, self.mass + other.mass, self.gaps + other.gaps + rise)

    def state(self) -> Tensor:
        """[..., 2]: `top` and log1p(rest), which is NaN for a row with no finite largest logit."""
        return torch.cat([self.top, self.rest.log1p() + self.top * 0], -1)

    def losses(self, shares: Tensor, settings: LossSettings) -> Tensor:
        assert self.mass is not None and self.gaps is not None
        state = self.state()
        losses = self.gaps + self.mass * state[..., 1:]
        if settings.z_loss:
            return losses + settings.z_loss * shares * state.sum(-1, keepdim=True).square()
        return losses


def log_probabilities(z: Tensor, state: Tensor) -> Tensor:
    return z - state[..., :1] - state[..., 1:]


def slopes(settings: LossSettings, logits: Tensor, masses: Tensor, *of_rows: Tensor) -> Tensor:
    """The gradient by `logits`. Each row has its state, sum of c, share and upstream gradient."""
    state, mass, shares, upstream = of_rows
    logp = log_probabilities(scores(logits, settings), state)
    p = logp.exp()
    # Near 1, p has lost the digits of p - 1.
    found = torch.where(p > 0.5, mass * logp.expm1() + (mass - masses), mass * p - masses)
    if settings.z_loss:
        found += 2 * settings.z_loss * shares * state.sum(-1, keepdim=True) * p
    found *= upstream
    if settings.softcap is not None:
        # 1 - tanh^2 would cancel.
        found /= torch.cosh(logits * (settings.logit_scale / settings.softcap)).square()
    return found if settings.logit_scale == 1 else found * settings.logit_scale
