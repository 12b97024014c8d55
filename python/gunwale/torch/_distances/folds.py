"""The gradients of cdist, pdist and knn, as folds from the op's inputs and results.

Each takes the op's tensors, the result that its backward pass keeps, and the upstream gradient. It
measures the distances again, since the kept ones may be rounded to a half type.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from gunwale.torch._distances import slopes
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.fold import Fold, Role, Slot, fold
from gunwale.torch._tiled.tasks import Flags, Inputs
from gunwale.torch._tiled.tiles import Cost, Tile, cdist_tiles, neighbor_tiles, pdist_tiles

_X, _Y, _PAIRS = Role("x", True), Role("y", True), Role("pairs", False, 0)


def of_cdist(needs: Flags, settings: Settings, x: Tensor, y: Tensor, distances: Tensor) -> Fold:
    def tiles(inputs: Inputs, cost: Cost, elements: int) -> Iterable[Tile]:
        return cdist_tiles(inputs[0], inputs[1], inputs[2].shape, cost, elements)

    return _fold("cdist", needs, settings, [Slot.of(x, _X), Slot.of(y, _Y)], x, distances, tiles)


def of_pdist(needs: Flags, settings: Settings, x: Tensor, distances: Tensor) -> Fold:
    def tiles(inputs: Inputs, cost: Cost, elements: int) -> Iterable[Tile]:
        return pdist_tiles(inputs[0], cost, elements)

    return _fold("pdist", needs, settings, [Slot.of(x, _X, _Y)], x, distances, tiles)


def of_knn(
    needs: Flags, settings: Settings, queries: Tensor, base: Tensor | None, indices: Tensor
) -> Fold:
    def tiles(inputs: Inputs, cost: Cost, elements: int) -> Iterable[Tile]:
        return neighbor_tiles(inputs[2], cost, elements)

    if base is None:
        rows = [Slot.of(queries, _X, _Y), Slot.of(None)]
    else:
        rows = [Slot.of(queries, _X), Slot.of(base, _Y)]
    return _fold("knn", needs, settings, rows, queries, indices, tiles)


def _fold(
    op: str,
    needs: Flags,
    settings: Settings,
    rows: Sequence[Slot],
    x: Tensor,
    kept: Tensor,
    tiles: Callable[[Inputs, Cost, int], Iterable[Tile]],
) -> Fold:
    features = x.shape[-1]
    outputs = list(itertools.compress(rows, needs))
    wanted = [any(role in slot.roles for slot in outputs) for role in (_X, _Y)]

    def tiles_of_features(inputs: Inputs, elements: int) -> Iterable[Tile]:
        return tiles(inputs, Cost(features, features), elements) if features else ()

    # A tile of pdist also spans the pairs below the diagonal.
    size = 2 * kept.numel() * features
    return fold(
        Budget(f"{op}_backward", x, settings),
        functools.partial(slopes.gradients, settings, wanted),
        tiles_of_features,
        [*rows, Slot.of(kept), Slot(tuple(kept.shape), x.dtype.to_real(), (_PAIRS,))],
        outputs,
        (features, size),
    )
