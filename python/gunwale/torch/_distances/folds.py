"""cdist and pdist in tiles, and the gradients of those and of knn as folds over the same tiles."""

import functools
import itertools
from collections.abc import Iterable

from torch import Tensor

from gunwale.torch._distances import matrix_form, pairs, slopes
from gunwale.torch._settings import Settings
from gunwale.torch._tiled.budget import Budget
from gunwale.torch._tiled.fold import Fold, Grid, Role, Slot
from gunwale.torch._tiled.tasks import Flags, Inputs
from gunwale.torch._tiled.tiles import Cost

_X, _Y, _PAIRS = Role("x", True), Role("y", True), Role("pairs", False, 0)


def distances(op: str, rows: Inputs, settings: Settings) -> Tensor:
    x, y, budget = rows[0], rows[-1], Budget(op, rows[0], settings)
    shape, cost = pairs.checked_shape(op, rows, settings), matrix_form.cost(x, settings)
    result = budget.result(shape, x.dtype.to_real(), shape[-2] if op == "cdist" else None)
    elements = budget.tile(cost.row)
    for tile in pairs.TILES[op](cost, elements, *rows, result):
        # Every row of the tile's own batch elements.
        all_of_y = y[tile.y.part[:-2]]  # type: ignore[attr-defined]
        values = matrix_form.distances(
            tile.x.read(x), tile.y.read(y), all_of_y, settings, elements, matrix_form.exact_product
        )
        tile.pairs.write(result, values)  # type: ignore[union-attr]
    return result


def gradients(op: str, needs: Flags, settings: Settings, *saved: Tensor) -> Fold:
    """Takes `saved`, which is the op's rows and its last result, and then the upstream gradient.

    It measures the distances again, since the saved ones may be rounded to a half type.
    """
    x, *others, kept = saved
    if others and others[0] is not None:
        rows = [Slot.of(x, _X), Slot.of(others[0], _Y)]
    else:
        rows = [Slot.of(x, _X, _Y), *map(Slot.of, others)]
    outputs, features = list(itertools.compress(rows, needs)), x.shape[-1]
    wanted = [any(role in slot.roles for slot in outputs) for role in (_X, _Y)]

    def tiles(inputs: Inputs, elements: int) -> Iterable[pairs.Tile]:
        return pairs.TILES[op](Cost(features, features), elements, *inputs) if features else ()

    return Fold(
        Budget(f"{op}_backward", x, settings),
        # A tile of pdist also spans the pairs below the diagonal.
        Grid(tiles, features, 2 * kept.numel() * features),
        functools.partial(slopes.gradients, settings, wanted),
        [*rows, Slot.of(kept), Slot(tuple(kept.shape), x.dtype.to_real(), (_PAIRS,))],
        outputs,
    )
