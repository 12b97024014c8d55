"""Linear algebra on matrices, or batches of them, in float32, float64, complex64 and complex128."""

from typing import Literal, NamedTuple, Unpack

from gunwale._arrays import Array
from gunwale.ops._dispatch import Run, run, several

__all__ = ["QR", "cholesky", "det", "inv", "qr", "solve"]


class QR(NamedTuple):
    """The two factors."""

    Q: Array
    R: Array


def solve(A: Array, B: Array, *, left: bool = True, **options: Unpack[Run]) -> Array:
    """X with A X = B, or with X A = B unless `left`. A singular A raises InvalidArgument.

    >>> gunwale.ops.linalg.solve(np.array([[2.0, 0.0], [1.0, 4.0]]), np.array([2.0, 9.0]))
    array([1., 2.])
    """
    return run("linalg.solve", A, B, left, **options)


def inv(A: Array, **options: Unpack[Run]) -> Array:
    """The inverse. A singular matrix raises InvalidArgument."""
    return run("linalg.inv", A, **options)


def det(A: Array, **options: Unpack[Run]) -> Array:
    """The determinant."""
    return run("linalg.det", A, **options)


def cholesky(A: Array, *, upper: bool = False, **options: Unpack[Run]) -> Array:
    """L with A = L L^H, or with `upper` its conjugate transpose. It reads only that triangle.

    A matrix that is not positive-definite raises InvalidArgument.
    """
    return run("linalg.cholesky", A, upper, **options)


def qr(
    A: Array, mode: Literal["reduced", "complete", "r"] = "reduced", **options: Unpack[Run]
) -> QR:
    """A = Q R, with orthonormal columns in Q and R upper triangular. In mode "r", Q is empty."""
    return QR(*several("linalg.qr", A, mode, **options))
