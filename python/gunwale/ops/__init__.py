"""Array ops with PyTorch's names and meanings, on `gunwale.Tensor` or any array.

A result is an array of the library that went in, and a view shares its input's memory. Ops that
take no array give a `gunwale.Tensor`. Ops that compute also take the keywords of `Run`.

>>> x = np.array([[1, 2, 3], [4, 5, 6]])
>>> gunwale.ops.add_(gunwale.ops.t(x), 1).tolist()
[[2, 5], [3, 6], [4, 7]]
>>> x.tolist()
[[2, 3, 4], [5, 6, 7]]
"""

import sys

from gunwale.ops import _catalogue, linalg
from gunwale.ops._dispatch import Run
from gunwale.ops._irregular import TopK, atleast_1d, atleast_2d, atleast_3d, to

_FUNCTIONS = _catalogue.functions(__name__)
globals().update(_FUNCTIONS)

__all__ = ["Run", "TopK", "atleast_1d", "atleast_2d", "atleast_3d", "linalg", "to"]
__all__ += sorted(_FUNCTIONS)

# Pickles of version 0.1.0 look for `TopK` and the functions in modules of these names.
for _module in ("_create", "_elementwise", "_layout", "_reduce"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
