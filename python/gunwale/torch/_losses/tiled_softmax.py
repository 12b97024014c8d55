"""softmax and log_softmax in tiles of basic PyTorch ops."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from gunwale.torch._losses.folds import by_rows
from gunwale.torch._losses.formulas import Summary, log_probabilities
from gunwale.torch._settings import SoftmaxSettings
from gunwale.torch._tiled.budget import Budget, working_dtype
from gunwale.torch._tiled.tiles import Part, cut


def _start(op: str, x: Tensor, settings: SoftmaxSettings) -> tuple[Tensor, list[list[Part]]]:
    """The result, and the tiles of each part of its lines, with the axis last."""
    budget = Budget(f"log_{op}" if settings.log else op, x, settings)
    result = budget.result(x.shape, x.dtype, None)
    parts, columns = cut(x.movedim(settings.axis, -1).shape, budget.tile(2))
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
        is_unused = functools.reduce(torch.logical_and, (_is_zero(read(tile)[0]) for tile in tiles))
        for tile in tiles:
            slopes = _slopes(*read(tile), total, settings)
            result.movedim(settings.axis, -1)[tile] = slopes.masked_fill_(is_unused, 0)
    return result


def folded(x: Tensor, settings: SoftmaxSettings) -> Tensor:
    """The same in tiles of whole lines, which have every derivative."""

    def of_lines(z: Tensor) -> Tensor:
        logp = log_probabilities(z, Summary.of(z).state())
        return logp if settings.log else logp.exp()

    return _by_lines(of_lines, [x], settings)


def folded_backward(upstream: Tensor, output: Tensor, settings: SoftmaxSettings) -> Tensor:
    def of_lines(g: Tensor, y: Tensor) -> Tensor:
        y = y.masked_fill(_is_zero(g) & y.isnan(), 0)
        return _slopes(g, y, _total(g, y, settings), settings)

    return _by_lines(of_lines, [upstream, output], settings)


def _by_lines(
    function: Callable[..., Tensor], tensors: list[Tensor], settings: SoftmaxSettings
) -> Tensor:
    last = tensors[-1]
    if last.numel() == 0:
        return tensors[0].clone()
    budget = Budget("log_softmax" if settings.log else "softmax", last, settings)
    lines = [tensor.movedim(settings.axis, -1) for tensor in tensors]
    found = by_rows(budget, function, lines, lines[0].shape[-1], last.dtype)
    return found.movedim(-1, settings.axis)


def _is_zero(g: Tensor) -> Tensor:
    return (g == 0).all(-1, keepdim=True)


def _total(g: Tensor, y: Tensor, settings: SoftmaxSettings) -> Tensor:
    return (g if settings.log else g * y).sum(-1, keepdim=True)


def _slopes(g: Tensor, y: Tensor, total: Tensor, settings: SoftmaxSettings) -> Tensor:
    return g - y.exp() * total if settings.log else y * (g - total)
