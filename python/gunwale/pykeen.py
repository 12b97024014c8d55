"""Scores PyKEEN's TransE and RotatE through `gunwale.torch.cdist`.

PyKEEN scores a batch against all entities by broadcasting, which holds queries x entities x
features numbers. A patched model holds only the queries x entities scores.
"""

import math
from typing import Any, TypeVar

import torch
from pykeen.nn.modules import RotatEInteraction, TransEInteraction
from torch import Tensor

from gunwale._errors import Unsupported
from gunwale.torch import cdist

__all__ = ["patch", "unpatch"]

Model = TypeVar("Model", bound=torch.nn.Module)


def patch(model: Model) -> Model:
    """Changes `model` in place and returns it. Its parameters and state dict stay as they are.

    Args:
        model: Any module with a TransE or RotatE interaction in it.

    Raises:
        Unsupported: The model has neither.

    >>> from pykeen.datasets import Nations
    >>> from pykeen.models import TransE
    >>> model = gunwale.pykeen.patch(TransE(triples_factory=Nations().training, random_seed=0))
    >>> model.score_t(torch.tensor([[0, 1]])).shape
    torch.Size([1, 14])
    """
    _replace_classes(model, _PATCHED)
    if not any(type(module) in _PATCHED.values() for module in model.modules()):
        got = type(getattr(model, "interaction", model)).__name__
        raise Unsupported(f"patch: needs a TransEInteraction or a RotatEInteraction, got {got}")
    return model


def unpatch(model: Model) -> Model:
    """Undoes `patch`, so that a pickle of the model loads where Gunwale is not installed."""
    _replace_classes(model, {patched: original for original, patched in _PATCHED.items()})
    return model


def _replace_classes(model: torch.nn.Module, replacements: dict[type, type]) -> None:
    # By exact type, since a subclass may score in another way.
    for module in model.modules():
        if type(module) in replacements:
            module.__class__ = replacements[type(module)]


class PatchedTransE(TransEInteraction):  # type: ignore[misc]
    """-|h + r - t|, with the two inputs that make the smallest tensor combined first."""

    def forward(self, h: Tensor, r: Tensor, t: Tensor) -> Any:
        smallest = min(_broadcast_size(h, r), _broadcast_size(r, t), _broadcast_size(h, t))
        scores = None
        if not isinstance(self.p, str) and smallest < _broadcast_size(h, r, t):
            if smallest == _broadcast_size(h, r):
                pair = h + r, t
            else:
                pair = (h, t - r) if smallest == _broadcast_size(r, t) else (r, t - h)
            scores = _negative_distances(*pair, self.p, self.power_norm)
        return super().forward(h, r, t) if scores is None else scores


class PatchedRotatE(RotatEInteraction):  # type: ignore[misc]
    """-|h r - t|, or -|h - t conj(r)| if that is smaller: the choice that PyKEEN makes."""

    def forward(self, h: Tensor, r: Tensor, t: Tensor) -> Any:
        by_head, by_tail = _broadcast_size(h, r), _broadcast_size(r, t)
        is_standard = self.p == 2 and not self.power_norm and h.is_complex()
        scores = None
        if is_standard and min(by_head, by_tail) < _broadcast_size(h, r, t):
            pair = (h * r, t) if by_head < by_tail else (h, t * r.conj())
            scores = _negative_distances(*pair, p=2, power_norm=False)
        return super().forward(h, r, t) if scores is None else scores


_PATCHED: dict[type, type] = {TransEInteraction: PatchedTransE, RotatEInteraction: PatchedRotatE}


def _broadcast_shape(*shapes: torch.Size) -> torch.Size:
    shape: torch.Size = torch.broadcast_shapes(*shapes)  # type: ignore[no-untyped-call]
    return shape


def _broadcast_size(*tensors: Tensor) -> int:
    return _broadcast_shape(*(tensor.shape for tensor in tensors)).numel()


def _negative_distances(a: Tensor, b: Tensor, p: float, power_norm: bool) -> Tensor | None:
    """The scores of broadcast rows, or None unless each row of one meets every row of the other.

    That holds when every axis along which one varies comes before all those of the other.
    """

    def varying_axes(rows: Tensor) -> list[int]:
        return [axis for axis in range(-rows.dim(), -1) if rows.shape[axis] != 1]

    def precedes(first: Tensor, second: Tensor) -> bool:
        return max(varying_axes(first), default=-math.inf) < min(varying_axes(second), default=0)

    if not precedes(a, b):
        a, b = b, a
    if not precedes(a, b) or a.shape[-1] != b.shape[-1]:
        return None
    x, y = a.reshape(-1, a.shape[-1]), b.reshape(-1, b.shape[-1])
    if power_norm and p == 2:
        distances = cdist(x, y, metric="sqeuclidean")
    else:
        distances = cdist(x, y, p).pow(p) if power_norm and p != 1 else cdist(x, y, p)
    scores = -distances if distances.requires_grad else distances.neg_()
    return scores.view(_broadcast_shape(a.shape[:-1], b.shape[:-1]))
