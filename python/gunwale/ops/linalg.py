"""Linear algebra on matrices, or batches of them, in float32, float64, complex64 and complex128."""

from gunwale.ops import _catalogue
from gunwale.ops._irregular import QR

_FUNCTIONS = _catalogue.functions(__name__)
globals().update(_FUNCTIONS)

__all__ = ["QR"]
__all__ += sorted(_FUNCTIONS)
