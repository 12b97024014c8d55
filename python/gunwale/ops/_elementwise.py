"""Ops on each element. Operands broadcast, and their dtypes are promoted by PyTorch's rules."""

from typing import Literal, Unpack

from gunwale._arrays import Array
from gunwale.ops._dispatch import Number, Run, run


def add(input: Array, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]) -> Array:
    """input + alpha * other.

    >>> gunwale.ops.add(np.array([1 + 2j], np.complex64), 1)
    array([2.+2.j], dtype=complex64)
    """
    return run("add", input, other, alpha, **options)


def sub(input: Array, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]) -> Array:
    """input - alpha * other."""
    return run("sub", input, other, alpha, **options)


def mul(input: Array, other: Array | Number, **options: Unpack[Run]) -> Array:
    """input * other."""
    return run("mul", input, other, **options)


def div(
    input: Array,
    other: Array | Number,
    *,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    **options: Unpack[Run],
) -> Array:
    """input / other, in which integers become float32 unless the quotient is rounded."""
    return run("div", input, other, rounding_mode, **options)


def add_(
    input: Array, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]
) -> Array:
    """`add`, written into `input`, which is returned. `other` may overlap it."""
    return run("add_", input, other, alpha, **options)


def sub_(
    input: Array, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]
) -> Array:
    """`sub`, in place."""
    return run("sub_", input, other, alpha, **options)


def mul_(input: Array, other: Array | Number, **options: Unpack[Run]) -> Array:
    """`mul`, in place."""
    return run("mul_", input, other, **options)


def div_(
    input: Array,
    other: Array | Number,
    *,
    rounding_mode: Literal["trunc", "floor"] | None = None,
    **options: Unpack[Run],
) -> Array:
    """`div`, in place."""
    return run("div_", input, other, rounding_mode, **options)


def zero_(input: Array, **options: Unpack[Run]) -> Array:
    """Sets every element of `input` to zero, and returns it."""
    return run("zero_", input, **options)


def neg(input: Array, **options: Unpack[Run]) -> Array:
    """-input."""
    return run("neg", input, **options)


def abs(input: Array, **options: Unpack[Run]) -> Array:
    """The absolute value, which is real for complex input."""
    return run("abs", input, **options)


def sgn(input: Array, **options: Unpack[Run]) -> Array:
    """input / abs(input), and 0 at 0."""
    return run("sgn", input, **options)


def exp(input: Array, **options: Unpack[Run]) -> Array:
    """e to the power of the input. Integers give float32."""
    return run("exp", input, **options)


def log(input: Array, **options: Unpack[Run]) -> Array:
    """The natural logarithm. Integers give float32."""
    return run("log", input, **options)


def sqrt(input: Array, **options: Unpack[Run]) -> Array:
    """The principal square root. Integers give float32."""
    return run("sqrt", input, **options)


def isfinite(input: Array, **options: Unpack[Run]) -> Array:
    """Whether no part of an element is infinite or NaN."""
    return run("isfinite", input, **options)


def isinf(input: Array, **options: Unpack[Run]) -> Array:
    """Whether a part of an element is infinite."""
    return run("isinf", input, **options)


def isreal(input: Array, **options: Unpack[Run]) -> Array:
    """Whether an element has no imaginary part, or one of zero."""
    return run("isreal", input, **options)


def feature_alpha_dropout(
    input: Array,
    p: float = 0.5,
    training: bool = False,
    *,
    seed: int | None = None,
    **options: Unpack[Run],
) -> Array:
    """In training, drops whole channels to SELU's floor and keeps the mean and the variance.

    The input is batch x channels x ..., and `p` is the chance that a channel is dropped. One seed
    drops the same channels on every device. Outside training this is a view of the input.
    """
    return run("feature_alpha_dropout", input, p, training, seed, **options)
