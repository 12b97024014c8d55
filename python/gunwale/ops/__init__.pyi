# Written by scripts/write_ops_stubs.py.
# ruff: noqa
# fmt: off
from collections.abc import Sequence
from typing import Literal, Unpack

from gunwale._arrays import Array
from gunwale._tensor import Tensor
from gunwale.ops._dispatch import Integers, Number
from gunwale.ops._dispatch import Run as Run
from gunwale.ops._irregular import TopK as TopK
from gunwale.ops._irregular import atleast_1d as atleast_1d
from gunwale.ops._irregular import atleast_2d as atleast_2d
from gunwale.ops._irregular import atleast_3d as atleast_3d
from gunwale.ops import linalg as linalg
from gunwale.ops._irregular import to as to

def empty(*size: Integers, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Uninitialised values."""
def empty_permuted(size: Integers, physical_layout: Integers, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Uninitialised values, whose axes lie in memory in the given order, slowest first."""
def empty_strided(size: Integers, stride: Integers, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Uninitialised values with the given strides, in elements."""
def zeros(*size: Integers, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Zeros."""
def ones(*size: Integers, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Ones."""
def full(size: Integers, fill_value: Number, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """One value throughout; by default bool, int64, float32 or complex64, after its kind."""
def scalar_tensor(s: Number, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """A tensor with no axes that holds `s`."""
def eye(n: int, m: int | None = None, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """An n x m matrix, or a square one, with ones on its diagonal."""
def linspace(start: Number, end: Number, steps: int, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Evenly spaced values, both ends included; by default complex64 if an end is complex."""
def logspace(start: Number, end: Number, steps: int, base: float = 10.0, *, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """`base` to the powers of `linspace`."""
def randn(*size: Integers, seed: int | None = None, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Standard normal values. One seed gives the same values on every device."""
def rand(*size: Integers, seed: int | None = None, dtype: object = None, device: object = None, **options: Unpack[Run]) -> Tensor:
    """Uniform values in [0, 1), in each part, seeded as in `randn`."""
def squeeze(input: Array, dim: Integers | None = None) -> Array:
    """A view without the axes of size 1, or without those of `dim` that have it."""
def unsqueeze(input: Array, dim: int) -> Array:
    """A view with a new axis of size 1."""
def t(input: Array) -> Array:
    """The transposed view of a matrix. A vector or a scalar is unchanged."""
def permute(input: Array, dims: Integers) -> Array:
    """A view whose axis i is axis `dims[i]` of the input."""
def slice(input: Array, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Array:
    """The view `start:end:step` along one axis."""
def view(input: Array, *size: Integers) -> Array:
    """A view with another shape, in which one size may be -1. It raises if that needs a copy."""
def view_as(input: Array, other: Array) -> Array:
    """`view`, with the shape of `other`."""
def unflatten(input: Array, dim: int, sizes: Integers) -> Array:
    """A view with one axis divided into several."""
def reshape(input: Array, shape: Integers, **options: Unpack[Run]) -> Array:
    """`view` where the strides allow it, and otherwise a copy."""
def reshape_as(input: Array, other: Array, **options: Unpack[Run]) -> Array:
    """`reshape`, with the shape of `other`."""
def flatten(input: Array, start_dim: int = 0, end_dim: int = -1, **options: Unpack[Run]) -> Array:
    """`reshape`, with the axes from `start_dim` to `end_dim` as one."""
def ravel(input: Array, **options: Unpack[Run]) -> Array:
    """All elements as a contiguous vector, copied only if they must be."""
def split(tensor: Array, split_size_or_sections: Integers, dim: int = 0) -> tuple[Array, ...]:
    """Views of one size, of which the last may be shorter, or of the listed sizes."""
def unsafe_split(input: Array, split_size: int, dim: int = 0) -> tuple[Array, ...]:
    """`split`, into views of one size."""
def vsplit(input: Array, indices_or_sections: Integers) -> tuple[Array, ...]:
    """Views of equal numbers of rows, or of the rows between the listed indices."""
def positive(input: Array) -> Array:
    """A view of the input as it is."""
def conj(input: Array) -> Array:
    """The lazily conjugated view. NumPy has no such views, and gets a copy."""
def real(input: Array) -> Array:
    """A view of the real parts."""
def imag(input: Array) -> Array:
    """A view of the imaginary parts of a complex array."""
def view_as_real(input: Array) -> Array:
    """A view of a complex array with its two parts in a new last axis."""
def view_as_complex(input: Array) -> Array:
    """A complex view of a real array whose last axis holds the two parts."""
def resolve_conj(input: Array, **options: Unpack[Run]) -> Array:
    """A copy if the input is lazily conjugated, and otherwise a view."""
def resolve_neg(input: Array, **options: Unpack[Run]) -> Array:
    """A copy if the input is lazily negated, and otherwise a view."""
def clone(input: Array, **options: Unpack[Run]) -> Array:
    """A copy, whose axes lie in memory in the same order as the input's."""
def contiguous(input: Array, **options: Unpack[Run]) -> Array:
    """A view if the input is row-major with no gaps, and otherwise such a copy."""
def cat(tensors: Sequence[Array], dim: int = 0, **options: Unpack[Run]) -> Array:
    """The arrays joined along one axis, in the dtype that they promote to."""
def item(input: Array) -> Number:
    """The value of an array of one element, as a Python number."""
def unfold(input: Array, kernel_size: Integers, dilation: Integers = 1, padding: Integers = 0, stride: Integers = 1, **options: Unpack[Run]) -> Array:
    """The patches of [batch x] channels x height x width images, as [batch x] values x patches."""
def add(input: Array | Number, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]) -> Array:
    """input + alpha * other."""
def sub(input: Array | Number, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]) -> Array:
    """input - alpha * other."""
def mul(input: Array | Number, other: Array | Number, **options: Unpack[Run]) -> Array:
    """input * other."""
def div(input: Array | Number, other: Array | Number, *, rounding_mode: Literal["trunc", "floor"] | None = None, **options: Unpack[Run]) -> Array:
    """input / other, in which integers become float32 unless the quotient is rounded."""
def add_(input: Array, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]) -> Array:
    """`add`, written into `input`, which is returned. `other` may overlap it."""
def sub_(input: Array, other: Array | Number, *, alpha: Number = 1, **options: Unpack[Run]) -> Array:
    """`sub`, in place."""
def mul_(input: Array, other: Array | Number, **options: Unpack[Run]) -> Array:
    """`mul`, in place."""
def div_(input: Array, other: Array | Number, *, rounding_mode: Literal["trunc", "floor"] | None = None, **options: Unpack[Run]) -> Array:
    """`div`, in place."""
def zero_(input: Array, **options: Unpack[Run]) -> Array:
    """Sets every element of `input` to zero, and returns it."""
def neg(input: Array, **options: Unpack[Run]) -> Array:
    """-input."""
def abs(input: Array, **options: Unpack[Run]) -> Array:
    """The absolute value, which is real for complex input."""
def sgn(input: Array, **options: Unpack[Run]) -> Array:
    """input / abs(input), and 0 at 0."""
def exp(input: Array, **options: Unpack[Run]) -> Array:
    """e to the power of the input. Integers give float32."""
def log(input: Array, **options: Unpack[Run]) -> Array:
    """The natural logarithm. Integers give float32."""
def sqrt(input: Array, **options: Unpack[Run]) -> Array:
    """The principal square root. Integers give float32."""
def isfinite(input: Array, **options: Unpack[Run]) -> Array:
    """Whether no part of an element is infinite or NaN."""
def isinf(input: Array, **options: Unpack[Run]) -> Array:
    """Whether a part of an element is infinite."""
def isreal(input: Array, **options: Unpack[Run]) -> Array:
    """Whether an element has no imaginary part, or one of zero."""
def feature_alpha_dropout(input: Array, p: float = 0.5, training: bool = False, *, seed: int | None = None, **options: Unpack[Run]) -> Array:
    """In training, drops whole channels to SELU's floor and keeps the mean and the variance."""
def sum(input: Array, dim: Integers | None = None, keepdim: bool = False, *, dtype: object = None, **options: Unpack[Run]) -> Array:
    """The sum over the axes of `dim`, or over all. Integers and bool give int64."""
def mean(input: Array, dim: Integers | None = None, keepdim: bool = False, *, dtype: object = None, **options: Unpack[Run]) -> Array:
    """The mean over the axes of `dim`, or over all."""
def amax(input: Array, dim: Integers | None = None, keepdim: bool = False, **options: Unpack[Run]) -> Array:
    """The largest value over the axes of `dim`, or over all; NaN if any is."""
def topk(input: Array, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **options: Unpack[Run]) -> TopK:
    """The k largest or smallest values along an axis."""
def dot(input: Array, tensor: Array, **options: Unpack[Run]) -> Array:
    """The sum of the products of two vectors of one dtype. Neither is conjugated."""
def matmul(input: Array, other: Array, **options: Unpack[Run]) -> Array:
    """The product of vectors, matrices or batches of matrices. Batch axes broadcast."""
