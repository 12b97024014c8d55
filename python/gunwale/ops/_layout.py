"""Views, which share their input's memory, and copies into other layouts."""

from collections.abc import Sequence
from typing import Unpack

from gunwale._arrays import Array
from gunwale.ops._dispatch import Integers, Number, Run, run, several, sizes_of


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


def squeeze(input: Array, dim: Integers | None = None) -> Array:
    """A view without the axes of size 1, or without those of `dim` that have it."""
    return run("squeeze", input, dim)


def unsqueeze(input: Array, dim: int) -> Array:
    """A view with a new axis of size 1."""
    return run("unsqueeze", input, dim)


def t(input: Array) -> Array:
    """The transposed view of a matrix. A vector or a scalar is unchanged."""
    return run("t", input)


def permute(input: Array, dims: Integers) -> Array:
    """A view whose axis i is axis `dims[i]` of the input."""
    return run("permute", input, dims)


def slice(
    input: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Array:
    """The view `start:end:step` along one axis.

    >>> gunwale.ops.slice(np.arange(5), 0, step=-2)
    array([4, 2, 0])
    """
    return run("slice", input, dim, start, end, step)


def view(input: Array, *size: Integers) -> Array:
    """A view with another shape, in which one size may be -1. It raises if that needs a copy."""
    return run("view", input, sizes_of(size))


def view_as(input: Array, other: Array) -> Array:
    """`view`, with the shape of `other`."""
    return run("view_as", input, other)


def unflatten(input: Array, dim: int, sizes: Integers) -> Array:
    """A view with one axis divided into several."""
    return run("unflatten", input, dim, sizes)


def reshape(input: Array, shape: Integers, **options: Unpack[Run]) -> Array:
    """`view` where the strides allow it, and otherwise a copy."""
    return run("reshape", input, shape, **options)


def reshape_as(input: Array, other: Array, **options: Unpack[Run]) -> Array:
    """`reshape`, with the shape of `other`."""
    return run("reshape_as", input, other, **options)


def flatten(input: Array, start_dim: int = 0, end_dim: int = -1, **options: Unpack[Run]) -> Array:
    """`reshape`, with the axes from `start_dim` to `end_dim` as one."""
    return run("flatten", input, start_dim, end_dim, **options)


def ravel(input: Array, **options: Unpack[Run]) -> Array:
    """All elements as a contiguous vector, copied only if they must be."""
    return run("ravel", input, **options)


def split(tensor: Array, split_size_or_sections: Integers, dim: int = 0) -> tuple[Array, ...]:
    """Views of one size, of which the last may be shorter, or of the listed sizes.

    >>> gunwale.ops.split(np.arange(5), 3)
    (array([0, 1, 2]), array([3, 4]))
    """
    return several("split", tensor, split_size_or_sections, dim)


def unsafe_split(input: Array, split_size: int, dim: int = 0) -> tuple[Array, ...]:
    """`split`, into views of one size."""
    return several("unsafe_split", input, split_size, dim)


def vsplit(input: Array, indices_or_sections: Integers) -> tuple[Array, ...]:
    """Views of equal numbers of rows, or of the rows between the listed indices."""
    return several("vsplit", input, indices_or_sections)


def positive(input: Array) -> Array:
    """A view of the input as it is."""
    return run("positive", input)


def conj(input: Array) -> Array:
    """The lazily conjugated view. NumPy has no such views, and gets a copy."""
    return run("conj", input)


def real(input: Array) -> Array:
    """A view of the real parts."""
    return run("real", input)


def imag(input: Array) -> Array:
    """A view of the imaginary parts of a complex array."""
    return run("imag", input)


def view_as_real(input: Array) -> Array:
    """A view of a complex array with its two parts in a new last axis."""
    return run("view_as_real", input)


def view_as_complex(input: Array) -> Array:
    """A complex view of a real array whose last axis holds the two parts."""
    return run("view_as_complex", input)


def resolve_conj(input: Array, **options: Unpack[Run]) -> Array:
    """A copy if the input is lazily conjugated, and otherwise a view."""
    return run("resolve_conj", input, **options)


def resolve_neg(input: Array, **options: Unpack[Run]) -> Array:
    """A copy if the input is lazily negated, and otherwise a view."""
    return run("resolve_neg", input, **options)


def clone(input: Array, **options: Unpack[Run]) -> Array:
    """A copy, whose axes lie in memory in the same order as the input's."""
    return run("clone", input, **options)


def contiguous(input: Array, **options: Unpack[Run]) -> Array:
    """A view if the input is row-major with no gaps, and otherwise such a copy."""
    return run("contiguous", input, **options)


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


def cat(tensors: Sequence[Array], dim: int = 0, **options: Unpack[Run]) -> Array:
    """The arrays joined along one axis, in the dtype that they promote to."""
    return run("cat", tensors, dim, **options)


def item(input: Array) -> Number:
    """The value of an array of one element, as a Python number."""
    value: Number = run("item", input)
    return value


def unfold(
    input: Array,
    kernel_size: Integers,
    dilation: Integers = 1,
    padding: Integers = 0,
    stride: Integers = 1,
    **options: Unpack[Run],
) -> Array:
    """The patches of [batch x] channels x height x width images, as [batch x] values x patches.

    >>> gunwale.ops.unfold(np.arange(6).reshape(1, 2, 3), 2).T
    array([[0, 1, 3, 4],
           [1, 2, 4, 5]])
    """
    return run("unfold", input, kernel_size, dilation, padding, stride, **options)
