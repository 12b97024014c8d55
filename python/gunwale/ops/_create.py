"""New tensors. `dtype` is float32 and `device` is "cpu" unless they are given."""

from typing import Unpack

from gunwale._tensor import Tensor
from gunwale.ops._dispatch import Integers, Number, Run, make, sizes_of


def empty(
    *size: Integers, dtype: object = None, device: object = None, **options: Unpack[Run]
) -> Tensor:
    """Uninitialised values."""
    return make("empty", sizes_of(size), dtype, device, **options)


def empty_permuted(
    size: Integers,
    physical_layout: Integers,
    *,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """Uninitialised values, whose axes lie in memory in the given order, slowest first.

    >>> gunwale.ops.empty_permuted((2, 3), (1, 0)).strides
    (1, 2)
    """
    return make("empty_permuted", size, physical_layout, dtype, device, **options)


def empty_strided(
    size: Integers,
    stride: Integers,
    *,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """Uninitialised values with the given strides, in elements."""
    return make("empty_strided", size, stride, dtype, device, **options)


def zeros(
    *size: Integers, dtype: object = None, device: object = None, **options: Unpack[Run]
) -> Tensor:
    """Zeros.

    >>> gunwale.ops.zeros(2, 3, dtype="complex32")
    Tensor(shape=(2, 3), dtype=complex32, device=cpu)
    """
    return make("zeros", sizes_of(size), dtype, device, **options)


def ones(
    *size: Integers, dtype: object = None, device: object = None, **options: Unpack[Run]
) -> Tensor:
    """Ones."""
    return make("ones", sizes_of(size), dtype, device, **options)


def full(
    size: Integers,
    fill_value: Number,
    *,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """One value throughout; by default bool, int64, float32 or complex64, after its kind."""
    return make("full", size, fill_value, dtype, device, **options)


def scalar_tensor(
    s: Number, *, dtype: object = None, device: object = None, **options: Unpack[Run]
) -> Tensor:
    """A tensor with no axes that holds `s`."""
    return make("scalar_tensor", s, dtype, device, **options)


def eye(
    n: int,
    m: int | None = None,
    *,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """An n x m matrix, or a square one, with ones on its diagonal."""
    return make("eye", n, m, dtype, device, **options)


def linspace(
    start: Number,
    end: Number,
    steps: int,
    *,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """Evenly spaced values, both ends included; by default complex64 if an end is complex.

    >>> gunwale.ops.linspace(0, 1, 3).numpy()
    array([0. , 0.5, 1. ], dtype=float32)
    """
    return make("linspace", start, end, steps, dtype, device, **options)


def logspace(
    start: Number,
    end: Number,
    steps: int,
    base: float = 10.0,
    *,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """`base` to the powers of `linspace`."""
    return make("logspace", start, end, steps, base, dtype, device, **options)


def randn(
    *size: Integers,
    seed: int | None = None,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """Standard normal values. One seed gives the same values on every device.

    Each part of a complex value has variance 1/2. Without a seed, each call draws a fresh one.
    """
    return make("randn", sizes_of(size), seed, dtype, device, **options)


def rand(
    *size: Integers,
    seed: int | None = None,
    dtype: object = None,
    device: object = None,
    **options: Unpack[Run],
) -> Tensor:
    """Uniform values in [0, 1), in each part, seeded as in `randn`."""
    return make("rand", sizes_of(size), seed, dtype, device, **options)
