"""A stand-in for a head's output, which holds no values and notes how it is scaled and capped."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from gunwale._errors import Unsupported


class Layer:
    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        self.weight, self.bias = weight, bias


@dataclasses.dataclass(eq=False)
class LazyLogits:
    """A head's output x, times `scale`. With a `cap`, it stands for `cap` tanh(`scale` x).

    FSDP hooks the tensors among a dataclass's fields, to learn when a module's backward pass
    begins. It does not see into `layer`, whose parameters would gather one more hook at every step.
    """

    hidden: Tensor
    layer: Layer
    scale: float = 1.0
    cap: float | None = None

    @property
    def device(self) -> torch.device:
        return self.hidden.device

    @property
    def dtype(self) -> torch.dtype:
        return self.hidden.dtype

    def __add__(self, other: object) -> "LazyLogits":
        """The sum of two layers, as LoRA makes it, is one layer with the features of both."""
        if not isinstance(other, LazyLogits) or self.cap is not None or other.cap is not None:
            self._cannot("a sum with anything but a low-rank adapter")
        ratio, own, added = other.scale / self.scale, self.layer, other.layer
        # Tensor cores need rows of whole multiples of 16 bytes.
        padding = (0, -(own.weight.shape[1] + added.weight.shape[1]) % 8)

        def joined(first: Tensor, second: Tensor) -> Tensor:
            return torch.cat([first, torch.nn.functional.pad(second.to(first.dtype), padding)], -1)

        bias = own.bias
        if added.bias is not None:
            more = (added.bias * ratio).to(own.weight.dtype)
            bias = more if bias is None else bias + more
        layer = Layer(joined(own.weight, added.weight), bias)
        return LazyLogits(joined(self.hidden, other.hidden * ratio), layer, self.scale)

    def __mul__(self, factor: object) -> "LazyLogits":
        if not isinstance(factor, int | float) or not 0 < factor < math.inf:
            self._cannot("a factor that is not a positive number")
        if self.cap is None:
            return LazyLogits(self.hidden, self.layer, self.scale * factor, None)
        return LazyLogits(self.hidden, self.layer, self.scale, self.cap * factor)

    __rmul__ = __mul__

    def __truediv__(self, divisor: object) -> "LazyLogits":
        return self * (1 / divisor if isinstance(divisor, int | float) and divisor else None)

    def tanh(self) -> "LazyLogits":
        if self.cap is not None:
            self._cannot("a second tanh")
        return LazyLogits(self.hidden, self.layer, self.scale, 1.0)

    def to(self, *places: object, **named: object) -> "LazyLogits":
        """The loss is float32 anyway, and is computed where the head is."""
        return self

    float = contiguous = to

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> "LazyLogits":
        if function is not torch.tanh or kwargs:
            cls._cannot(getattr(function, "__name__", str(function)))
        logits: LazyLogits = args[0]
        return logits.tanh()

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(name)
        self._cannot(name)

    def _other_operator(self, *operands: object) -> NoReturn:
        self._cannot("an index or an operator other than * and /")

    __getitem__ = __setitem__ = __neg__ = __pow__ = __matmul__ = __rtruediv__ = _other_operator
    __radd__ = __sub__ = __rsub__ = __lt__ = __le__ = __gt__ = __ge__ = _other_operator

    @staticmethod
    def _cannot(what: str) -> NoReturn:
        raise Unsupported(
            f"patch_causal_lm: the model applies {what} to its logits, and only scaling and "
            "capping can be fused; call unpatch_causal_lm"
        )
