"""The docstring of each op in the catalogue."""

DESCRIPTIONS = {
    "empty": "Uninitialised values.",
    "empty_permuted": """
    Uninitialised values, whose axes lie in memory in the given order, slowest first.

    >>> gunwale.ops.empty_permuted((2, 3), (1, 0)).strides
    (1, 2)
    """,
    "empty_strided": "Uninitialised values with the given strides, in elements.",
    "zeros": """Zeros.

    >>> gunwale.ops.zeros(2, 3, dtype="complex32")
    Tensor(shape=(2, 3), dtype=complex32, device=cpu)
    """,
    "ones": "Ones.",
    "full": "One value throughout; by default bool, int64, float32 or complex64, after its kind.",
    "scalar_tensor": "A tensor with no axes that holds `s`.",
    "eye": "An n x m matrix, or a square one, with ones on its diagonal.",
    "linspace": """
    Evenly spaced values, both ends included; by default complex64 if an end is complex.

    >>> gunwale.ops.linspace(0, 1, 3).numpy()
    array([0. , 0.5, 1. ], dtype=float32)
    """,
    "logspace": "`base` to the powers of `linspace`.",
    "randn": """Standard normal values. One seed gives the same values on every device.

    Each part of a complex value has variance 1/2. Without a seed, each call draws a fresh one.
    """,
    "rand": "Uniform values in [0, 1), in each part, seeded as in `randn`.",
    "squeeze": "A view without the axes of size 1, or without those of `dim` that have it.",
    "unsqueeze": "A view with a new axis of size 1.",
    "t": "The transposed view of a matrix. A vector or a scalar is unchanged.",
    "permute": "A view whose axis i is axis `dims[i]` of the input.",
    "slice": """The view `start:end:step` along one axis.

    >>> gunwale.ops.slice(np.arange(5), 0, step=-2)
    array([4, 2, 0])
    """,
    "view": """
    A view with another shape, in which one size may be -1. It raises if that needs a copy.
    """,
    "view_as": "`view`, with the shape of `other`.",
    "unflatten": "A view with one axis divided into several.",
    "reshape": "`view` where the strides allow it, and otherwise a copy.",
    "reshape_as": "`reshape`, with the shape of `other`.",
    "flatten": "`reshape`, with the axes from `start_dim` to `end_dim` as one.",
    "ravel": "All elements as a contiguous vector, copied only if they must be.",
    "split": """Views of one size, of which the last may be shorter, or of the listed sizes.

    >>> gunwale.ops.split(np.arange(5), 3)
    (array([0, 1, 2]), array([3, 4]))
    """,
    "unsafe_split": "`split`, into views of one size.",
    "vsplit": "Views of equal numbers of rows, or of the rows between the listed indices.",
    "positive": "A view of the input as it is.",
    "conj": "The lazily conjugated view. NumPy has no such views, and gets a copy.",
    "real": "A view of the real parts.",
    "imag": "A view of the imaginary parts of a complex array.",
    "view_as_real": "A view of a complex array with its two parts in a new last axis.",
    "view_as_complex": "A complex view of a real array whose last axis holds the two parts.",
    "resolve_conj": "A copy if the input is lazily conjugated, and otherwise a view.",
    "resolve_neg": "A copy if the input is lazily negated, and otherwise a view.",
    "clone": "A copy, whose axes lie in memory in the same order as the input's.",
    "contiguous": "A view if the input is row-major with no gaps, and otherwise such a copy.",
    "cat": "The arrays joined along one axis, in the dtype that they promote to.",
    "item": "The value of an array of one element, as a Python number.",
    "unfold": """
    The patches of [batch x] channels x height x width images, as [batch x] values x patches.

    >>> gunwale.ops.unfold(np.arange(6).reshape(1, 2, 3), 2).T
    array([[0, 1, 3, 4],
           [1, 2, 4, 5]])
    """,
    "add": """input + alpha * other.

    >>> gunwale.ops.add(np.array([1 + 2j], np.complex64), 1)
    array([2.+2.j], dtype=complex64)
    """,
    "sub": "input - alpha * other.",
    "mul": "input * other.",
    "div": "input / other, in which integers become float32 unless the quotient is rounded.",
    "add_": "`add`, written into `input`, which is returned. `other` may overlap it.",
    "sub_": "`sub`, in place.",
    "mul_": "`mul`, in place.",
    "div_": "`div`, in place.",
    "zero_": "Sets every element of `input` to zero, and returns it.",
    "neg": "-input.",
    "abs": "The absolute value, which is real for complex input.",
    "sgn": "input / abs(input), and 0 at 0.",
    "exp": "e to the power of the input. Integers give float32.",
    "log": "The natural logarithm. Integers give float32.",
    "sqrt": "The principal square root. Integers give float32.",
    "isfinite": "Whether no part of an element is infinite or NaN.",
    "isinf": "Whether a part of an element is infinite.",
    "isreal": "Whether an element has no imaginary part, or one of zero.",
    "feature_alpha_dropout": """
    In training, drops whole channels to SELU's floor and keeps the mean and the variance.

    The input is batch x channels x ..., and `p` is the chance that a channel is dropped. One seed
    drops the same channels on every device. Outside training this is a view of the input.
    """,
    "sum": """The sum over the axes of `dim`, or over all. Integers and bool give int64.

    >>> gunwale.ops.sum(np.ones((2, 3), np.int8), 1)
    array([3, 3])
    """,
    "mean": "The mean over the axes of `dim`, or over all.",
    "amax": "The largest value over the axes of `dim`, or over all; NaN if any is.",
    "topk": """The k largest or smallest values along an axis.

    They are always sorted, with ties by lowest index. NaN is the largest value.

    >>> gunwale.ops.topk(np.array([1, 7, 3, 7]), 3)
    TopK(values=array([7, 7, 3]), indices=array([1, 3, 2]))
    """,
    "dot": "The sum of the products of two vectors of one dtype. Neither is conjugated.",
    "matmul": "The product of vectors, matrices or batches of matrices. Batch axes broadcast.",
    "linalg.solve": """
    X with A X = B, or with X A = B unless `left`. A singular A raises InvalidArgument.

    >>> gunwale.ops.linalg.solve(np.array([[2.0, 0.0], [1.0, 4.0]]), np.array([2.0, 9.0]))
    array([1., 2.])
    """,
    "linalg.inv": "The inverse. A singular matrix raises InvalidArgument.",
    "linalg.det": "The determinant.",
    "linalg.cholesky": """
    L with A = L L^H, or with `upper` its conjugate transpose. It reads only that triangle.

    A matrix that is not positive-definite raises InvalidArgument.
    """,
    "linalg.qr": """
    A = Q R, with orthonormal columns in Q and R upper triangular. In mode "r", Q is empty.
    """,
}
