# Written by scripts/write_ops_stubs.py.
# ruff: noqa
# fmt: off
from collections.abc import Sequence
from typing import Literal, Unpack

from gunwale._arrays import Array
from gunwale._tensor import Tensor
from gunwale.ops._dispatch import Integers, Number
from gunwale.ops._dispatch import Run
from gunwale.ops._irregular import QR as QR

def solve(A: Array, B: Array, *, left: bool = True, **options: Unpack[Run]) -> Array:
    """X with A X = B, or with X A = B unless `left`. A singular A raises InvalidArgument."""
def inv(A: Array, **options: Unpack[Run]) -> Array:
    """The inverse. A singular matrix raises InvalidArgument."""
def det(A: Array, **options: Unpack[Run]) -> Array:
    """The determinant."""
def cholesky(A: Array, *, upper: bool = False, **options: Unpack[Run]) -> Array:
    """L with A = L L^H, or with `upper` its conjugate transpose. It reads only that triangle."""
def qr(A: Array, mode: Literal["reduced", "complete", "r"] = 'reduced', **options: Unpack[Run]) -> QR:
    """A = Q R, with orthonormal columns in Q and R upper triangular. In mode "r", Q is empty."""
