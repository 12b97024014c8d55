"""softmax and log_softmax in tiles of basic PyTorch ops."""

import functools

import torch
from torch import Tensor

from gunwale.torch._budget import Budget, working_dtype
from gunwale.torch._loss_formulas import Part, Summary, log_probabilities
from gunwale.torch._settings import SoftmaxSettings
from gunwale.torch._tiled_losses import cut


def _start(op: str, x: Tensor, settings: SoftmaxSettings) -> tuple[Tensor, list[list[Part]]]:
    """The result, and the tiles of each part of its lines, with the axis last."""
    budget = Budget(f"log_{op}" if settings.log else op, x, settings)
    result = budget.result(x.shape, x.dtype, None)
    parts, columns = cut(x.movedim(settings.axis, -1).shape, budget)
    return result, [[(*rows, span) for span in columns] for rows in parts if columns]


def _read(x: Tensor, tile: Part, settings: SoftmaxSettings) -> Tensor:
    return x.movedim(settings.axis, -1)[tile].to(working_dtype(x.dtype))


def softmax(x: Tensor, settings: SoftmaxSettings) -> Tensor:
    result, lines = _start("softmax", x, settings)
    for tiles in lines:
        summaries = (Summary.of(_read(x, tile, settings)) for tile in tiles)
        state = functools.reduce(Summary.merge, summaries).state()
        for tile in tiles:
            logp = log_probabilities(_read(x, tile, settings), state)
            result.movedim(settings.axis, -1)[tile] = logp if settings.log else logp.exp()
    return result


def softmax_backward(upstream: Tensor, output: Tensor, settings: SoftmaxSettings) -> Tensor:
    result, lines = _start("softmax_backward", output, settings)

    def read(tile: Part) -> tuple[Tensor, Tensor]:
        return _read(upstream, tile, settings), _read(output, tile, settings)

    for tiles in lines:
        total = functools.reduce(torch.add, (_total(*read(tile), settings) for tile in tiles))
        for tile in tiles:
            result.movedim(settings.axis, -1)[tile] = _slopes(*read(tile), total, settings)
    return result


def whole_backward(upstream: Tensor, output: Tensor, settings: SoftmaxSettings) -> Tensor:
    """The same in one piece, which autograd can differentiate again."""
    g, y = (values.to(working_dtype(output.dtype)) for values in (upstream, output))
    return _slopes(g, y, _total(g, y, settings, settings.axis), settings).to(output.dtype)


def _total(g: Tensor, y: Tensor, settings: SoftmaxSettings, axis: int = -1) -> Tensor:
    return (g if settings.log else g * y).sum(axis, keepdim=True)


def _slopes(g: Tensor, y: Tensor, total: Tensor, settings: SoftmaxSettings) -> Tensor:
    return g - y.exp() * total if settings.log else y * (g - total)
