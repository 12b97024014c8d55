"""The results that have named fields, and the ops whose arguments the catalogue cannot describe."""

from typing import NamedTuple, Unpack

from gunwale._arrays import Array
from gunwale.ops._dispatch import Run, run


class TopK(NamedTuple):
    """The best values, and where they are along the axis."""

    values: Array
    indices: Array


class QR(NamedTuple):
    """The two factors."""

    Q: Array
    R: Array


def _each(op: str, arrays: tuple[Array, ...]) -> Array:
    if len(arrays) == 1 and isinstance(arrays[0], list | tuple):
        items = arrays[0]
        if items and all(hasattr(item, "__dlpack__") for item in items):
            return tuple(run(op, item) for item in items)
    results = tuple(run(op, array) for array in arrays)
    return results[0] if len(results) == 1 else results


def atleast_1d(*arrays: Array) -> Array:
    """A view with at least one axis; for several arrays, or a list of arrays, a tuple of them."""
    return _each("atleast_1d", arrays)


def atleast_2d(*arrays: Array) -> Array:
    """A view with at least two axes, in which a vector is a row."""
    return _each("atleast_2d", arrays)


def atleast_3d(*arrays: Array) -> Array:
    """A view with at least three axes: n becomes 1 x n x 1, and m x n becomes m x n x 1."""
    return _each("atleast_3d", arrays)


def to(
    input: Array,
    dtype: object = None,
    device: object = None,
    copy: bool = False,
    **options: Unpack[Run],
) -> Array:
    """The input with another dtype or on another device, copied only if it must be or `copy`.

    As in PyTorch, the device may come first. A NumPy array that is sent to a GPU becomes a
    `gunwale.Tensor`.

    >>> gunwale.ops.to(np.array([1.5, -2.5]), "int8")
    array([ 1, -2], dtype=int8)
    """
    if str(dtype).partition(":")[0] in ("auto", "cpu", "cuda", "vulkan"):
        dtype, device = device, dtype
    return run("to", input, dtype, device, copy, **options)
