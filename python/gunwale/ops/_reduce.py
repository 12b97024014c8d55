"""Reductions, selection and products."""

from typing import NamedTuple, Unpack

from gunwale._arrays import Array
from gunwale.ops._dispatch import Integers, Run, run, several


class TopK(NamedTuple):
    """The best values, and where they are along the axis."""

    values: Array
    indices: Array


def sum(
    input: Array,
    dim: Integers | None = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
    **options: Unpack[Run],
) -> Array:
    """The sum over the axes of `dim`, or over all. Integers and bool give int64.

    >>> gunwale.ops.sum(np.ones((2, 3), np.int8), 1)
    array([3, 3])
    """
    return run("sum", input, dim, keepdim, dtype, **options)


def mean(
    input: Array,
    dim: Integers | None = None,
    keepdim: bool = False,
    *,
    dtype: object = None,
    **options: Unpack[Run],
) -> Array:
    """The mean over the axes of `dim`, or over all."""
    return run("mean", input, dim, keepdim, dtype, **options)


def amax(
    input: Array, dim: Integers | None = None, keepdim: bool = False, **options: Unpack[Run]
) -> Array:
    """The largest value over the axes of `dim`, or over all; NaN if any is."""
    return run("amax", input, dim, keepdim, **options)


def topk(
    input: Array,
    k: int,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    **options: Unpack[Run],
) -> TopK:
    """The k largest or smallest values along an axis.

    They are always sorted, with ties by lowest index. NaN is the largest value.

    >>> gunwale.ops.topk(np.array([1, 7, 3, 7]), 3)
    TopK(values=array([7, 7, 3]), indices=array([1, 3, 2]))
    """
    return TopK(*several("topk", input, k, dim, largest, sorted, **options))


def dot(input: Array, tensor: Array, **options: Unpack[Run]) -> Array:
    """The sum of the products of two vectors of one dtype. Neither is conjugated."""
    return run("dot", input, tensor, **options)


def matmul(input: Array, other: Array, **options: Unpack[Run]) -> Array:
    """The product of vectors, matrices or batches of matrices. Batch axes broadcast."""
    return run("matmul", input, other, **options)
