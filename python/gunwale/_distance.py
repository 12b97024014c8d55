"""All distances between sets of rows. `Options` describes the keywords that they share."""

from collections.abc import Iterator
from typing import Unpack

from gunwale import _core
from gunwale._arrays import BRIDGES, Array
from gunwale._call import Call
from gunwale._errors import InvalidArgument
from gunwale._options import Options


def cdist(
    x: Array, y: Array, metric: str | None = None, *, out: Array = None, **options: Unpack[Options]
) -> Array:
    """The distance from each row of `x` to each row of `y`.

    Args:
        x: [..., m, d] rows, with any strides.
        y: [..., n, d] rows. The leading axes of `x` and `y` broadcast.
        metric: One of `gunwale.METRICS`; by default "euclidean", or "minkowski" if `p` is given.
        out: An array or memory map to write the result into.
        **options: `p`, `w`, `V`, `VI`, `dtype`, `device`, `memory`, `limits`, `threads` and
            `progress`.

    Returns:
        [..., m, n] distances, as the kind of array that came in and on its device; or `out`.

    Raises:
        OutOfMemory: The result does not fit in one array. Nothing was allocated.

    >>> gunwale.cdist([[0.0, 0.0], [1.0, 1.0]], [[3.0, 4.0]], "cityblock")
    array([[7.],
           [5.]])
    """
    bridge = BRIDGES.get(type(x)) if out is None else None
    if bridge is not None and (usual := bridge.usual_cdist(x, y, metric, options)) is not None:
        return usual
    call = Call("cdist", metric, options)
    x_rows = call.rows("x", x)
    y_rows = call.rows("y", y)
    if out is not None:
        call.write_to(out)
    result = call.run(_core.cdist, x_rows, y_rows)
    return call.export(result) if out is None else out


def pdist(
    x: Array, metric: str | None = None, *, out: Array = None, **options: Unpack[Options]
) -> Array:
    """The n (n - 1) / 2 distances of the pairs i < j of the rows of `x`, by i and then j.

    The other arguments are those of `cdist`.

    >>> gunwale.pdist([[0.0], [1.0], [3.0]])
    array([1., 3., 2.])
    """
    call = Call("pdist", metric, options)
    rows = call.rows("x", x)
    if out is not None:
        call.write_to(out)
    result = call.run(_core.pdist, rows)
    return call.export(result) if out is None else out


def squareform(distances: Array, force: str = "no", checks: bool = True) -> Array:
    """Turns the vector of `pdist` into the symmetric matrix, or such a matrix into the vector.

    Args:
        distances: The vector or the matrix.
        force: "tomatrix" or "tovector" refuses an input that would go the other way.
        checks: Refuse a matrix that is not symmetric with a zero diagonal.

    >>> gunwale.squareform([1.0, 3.0, 2.0])
    array([[0., 1., 3.],
           [1., 0., 2.],
           [3., 2., 0.]])
    """
    call = Call("squareform", "euclidean", {})
    array = call.rows("distances", distances)
    axes = len(array.shape)
    needed = {"no": axes, "tomatrix": 1, "tovector": 2}.get(str(force).lower())
    if needed is None:
        raise InvalidArgument(f"squareform: force must be no, tomatrix or tovector, got {force!r}")
    if needed != axes:
        raise InvalidArgument(f"squareform: force={force!r} needs {needed} axes, got {axes}")
    return call.export(call.run(_core.squareform, array, bool(checks)))


def cdist_tiles(
    x: Array, y: Array, metric: str | None = None, **options: Unpack[Options]
) -> Iterator[tuple[slice, slice, Array]]:
    """Yields `(rows, columns, block)`, where `block` is `cdist(x, y)[rows, columns]`.

    Tiles come in row-major order, sized by `memory` and `limits`. Each block has memory of its own,
    so it stays valid for as long as it is kept. `x` and `y` must not change meanwhile.

    >>> x = np.arange(3000.0).reshape(-1, 1)
    >>> float(max(block.max() for _, _, block in gunwale.cdist_tiles(x, x, memory="8MiB")))
    2999.0
    """
    call = Call("cdist_tiles", metric, options)
    x_rows, y_rows = call.rows("x", x), call.rows("y", y)
    # Made here, not in the generator, so that bad arguments raise at the call.
    return _blocks(call, call.run(_core.Tiles, x_rows, y_rows))


def _blocks(call: Call, tiles: _core.Tiles) -> Iterator[tuple[slice, slice, Array]]:
    try:
        while (tile := call.step(tiles.next)) is not None:
            row, column, values = tile
            rows, columns = values.shape
            yield slice(row, row + rows), slice(column, column + columns), call.export(values)
            del tile, values
    finally:
        call.close()
