"""The modules' constructors. `device` is "cpu" by default, and `dtype` float32."""

from collections.abc import Iterable
from typing import Any

from gunwale import _core, _scalars
from gunwale._arrays import Array
from gunwale._loss_call import LossCall
from gunwale.nn._module import Criterion, Layer


def _place(op: str, device: object, dtype: object) -> tuple[_core.Device, str]:
    return (
        _scalars.CPU if device is None else _scalars.device_of(device),
        "float32" if dtype is None else _scalars.dtype_name(op, dtype),
    )


def _seed(op: str, seed: int | None) -> int | None:
    return None if seed is None else _scalars.integer(op, "seed", seed, bits=65) % 2**64


class Linear(Layer):
    """`input @ weight.T + bias`, for floating and complex dtypes.

    The parameters start uniform within `1 / sqrt(in_features)`, and `seed` makes that repeat.
    """

    __slots__ = ()

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: object = None,
        dtype: object = None,
        *,
        seed: int | None = None,
    ) -> None:
        op = self._op
        native = _core.new_linear(
            _scalars.integer(op, "in_features", in_features),
            _scalars.integer(op, "out_features", out_features),
            bool(bias),
            *_place(op, device, dtype),
            _seed(op, seed),
        )
        super().__init__(native, in_features=in_features, out_features=out_features, bias=bias)


class BatchNorm1d(Layer):
    """Normalises each channel of (batch, channels) or (batch, channels, length).

    Train mode uses the batch's statistics, and moves the running ones by `momentum` towards them;
    None keeps their plain average. Eval mode uses the running ones, if they are tracked.
    """

    __slots__ = ()

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: object = None,
        dtype: object = None,
        *,
        bias: bool = True,
    ) -> None:
        op = self._op
        native = _core.new_batch_norm(
            _scalars.integer(op, "num_features", num_features),
            _scalars.real(op, "eps", eps),
            None if momentum is None else _scalars.real(op, "momentum", momentum),
            bool(affine),
            bool(track_running_stats),
            *_place(op, device, dtype),
            bool(bias),
        )
        super().__init__(
            native,
            num_features=num_features,
            eps=eps,
            momentum=momentum,
            affine=affine,
            bias=affine and bias,
            track_running_stats=track_running_stats,
        )


class LayerNorm(Layer):
    """Normalises over the last axes, which must have `normalized_shape`."""

    __slots__ = ()

    def __init__(
        self,
        normalized_shape: int | Iterable[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: object = None,
        dtype: object = None,
    ) -> None:
        op = self._op
        sizes = normalized_shape if isinstance(normalized_shape, Iterable) else [normalized_shape]
        shape = [_scalars.integer(op, "normalized_shape", size) for size in sizes]
        native = _core.new_layer_norm(
            shape,
            _scalars.real(op, "eps", eps),
            bool(elementwise_affine),
            bool(bias),
            *_place(op, device, dtype),
        )
        super().__init__(
            native,
            normalized_shape=tuple(shape),
            eps=eps,
            elementwise_affine=elementwise_affine,
            bias=elementwise_affine and bias,
        )


class _Dropout(Layer):
    __slots__ = ()

    def __init__(self, p: float = 0.5, inplace: bool = False, *, seed: int | None = None) -> None:
        by_feature = isinstance(self, FeatureAlphaDropout)
        chance = _scalars.real(self._op, "p", p)
        native = _core.new_dropout(by_feature, chance, bool(inplace), _seed(self._op, seed))
        super().__init__(native, p=chance, inplace=bool(inplace))


class Dropout(_Dropout):
    """In train mode, zeroes elements with probability `p` and divides the rest by `1 - p`.

    Each call draws a new mask. One `seed` gives the same masks on every device.
    """

    __slots__ = ()

    def _overwrites(self) -> bool:
        return bool(self._arguments["inplace"] and self._arguments["p"] and self.training)


class FeatureAlphaDropout(_Dropout):
    """`gunwale.ops.feature_alpha_dropout`, seeded as `Dropout` is.

    As in PyTorch, `inplace` has no effect.
    """

    __slots__ = ()


class LogSoftmax(Layer):
    """`gunwale.log_softmax` along `dim`: by default 0 for 0, 1 or 3 axes, and otherwise 1."""

    __slots__ = ()

    def __init__(self, dim: int | None = None) -> None:
        axis = None if dim is None else _scalars.integer(self._op, "dim", dim, bits=32)
        super().__init__(_core.new_log_softmax(axis), dim=dim)


class _Loss(Criterion):
    __slots__ = ()

    def __init__(
        self, weight: Array | None, size_average: bool | None, reduce: bool | None, **rule: Any
    ) -> None:
        # PyTorch's older spelling, in which None means True, outranks `reduction`.
        if size_average is not None or reduce is not None:
            reduced = "mean" if size_average is None or size_average else "sum"
            rule["reduction"] = reduced if reduce is None or reduce else "none"
        call = LossCall(self._op, weight, rule)
        call.choose_stream()
        native = call.step(_core.new_criterion, isinstance(self, CrossEntropyLoss), call.rule)
        super().__init__(native, **rule)


class NLLLoss(_Loss):
    """`gunwale.nll_loss`. A copy of `weight` becomes a buffer."""

    __slots__ = ()

    def __init__(
        self,
        weight: Array | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(
            weight, size_average, reduce, ignore_index=ignore_index, reduction=reduction
        )


class CrossEntropyLoss(_Loss):
    """`gunwale.cross_entropy`. A copy of `weight` becomes a buffer."""

    __slots__ = ()

    def __init__(
        self,
        weight: Array | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            weight,
            size_average,
            reduce,
            ignore_index=ignore_index,
            reduction=reduction,
            label_smoothing=label_smoothing,
        )
