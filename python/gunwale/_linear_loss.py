"""The cross-entropy of `hidden @ weight.T + bias`, whose logits only ever exist in tiles."""

from collections.abc import Sequence
from typing import NamedTuple, Unpack

from gunwale import _core
from gunwale._arrays import Array
from gunwale._errors import InvalidArgument
from gunwale._loss_call import LossCall, LossOptions


class LinearGradients(NamedTuple):
    """Each has its input's shape, and is None if it was not needed."""

    hidden: Array | None
    weight: Array | None
    bias: Array | None


def linear_cross_entropy(
    hidden: Array,
    weight: Array,
    target: Array,
    bias: Array | None = None,
    *,
    class_weight: Array | None = None,
    return_state: bool = False,
    **options: Unpack[LossOptions],
) -> Array:
    """`cross_entropy` of a linear layer's logits, within `memory`.

    Args:
        hidden: (..., features); the leading axes count rows.
        weight: (classes, features), in the dtype of `hidden`.
        target: A class for each row, or probabilities of shape (..., classes).
        bias: One for each class.
        class_weight: What `cross_entropy` calls `weight`.
        return_state: Also return what `linear_cross_entropy_backward` needs.
        **options: See `LossOptions`.

    >>> loss = gunwale.linear_cross_entropy([[1.0]], [[0.0], [5.0]], [1], memory="1MiB")
    >>> round(float(loss), 6)
    0.006715
    """
    call = LossCall("linear_cross_entropy", class_weight, options)
    logits = _logits(call, hidden, weight, bias)
    loss, state = call.run(_core.linear_cross_entropy, logits, call.target(target), call.rule)
    return (call.export(loss), call.export(state)) if return_state else call.export(loss)


def linear_cross_entropy_backward(
    upstream: Array,
    hidden: Array,
    weight: Array,
    target: Array,
    bias: Array | None,
    state: Array,
    *,
    class_weight: Array | None = None,
    needs: Sequence[bool] = (True, True, True),
    **options: Unpack[LossOptions],
) -> LinearGradients:
    """The gradients by `hidden`, `weight` and `bias` that `needs` asks for, in their dtypes.

    >>> inputs = [[1.0]], [[0.0], [0.0]], [1], None
    >>> loss, state = gunwale.linear_cross_entropy(*inputs, return_state=True)
    >>> gunwale.linear_cross_entropy_backward(1.0, *inputs, state).weight
    array([[ 0.5],
           [-0.5]])
    """
    call = LossCall("linear_cross_entropy_backward", class_weight, options)
    gradients = call.run(
        _core.linear_cross_entropy_backward,
        call.array("upstream", upstream),
        _logits(call, hidden, weight, bias),
        call.target(target),
        call.array("state", state),
        _needs(call.op, needs),
        call.rule,
    )
    return _exported(call, gradients)


def linear_cross_entropy_with_gradients(
    hidden: Array,
    weight: Array,
    target: Array,
    bias: Array | None = None,
    *,
    class_weight: Array | None = None,
    needs: Sequence[bool] = (True, True, True),
    **options: Unpack[LossOptions],
) -> tuple[Array, LinearGradients]:
    """A summed or mean loss and its gradients, in three matrix products in place of four.

    The gradients are float32, or float64 for float64 inputs, so that they can be scaled before they
    are rounded.

    >>> loss, gradients = gunwale.linear_cross_entropy_with_gradients([[1.0]], [[0.0], [0.0]], [1])
    >>> gradients.weight
    array([[ 0.5],
           [-0.5]])
    """
    call = LossCall("linear_cross_entropy_with_gradients", class_weight, options)
    loss, gradients = call.run(
        _core.linear_cross_entropy_with_gradients,
        _logits(call, hidden, weight, bias),
        call.target(target),
        _needs(call.op, needs),
        call.rule,
    )
    return call.export(loss), _exported(call, gradients)


def _logits(call: LossCall, hidden: Array, weight: Array, bias: Array | None) -> _core.LinearLogits:
    logits = _core.LinearLogits(
        call.rows("hidden", hidden),
        call.rows("weight", weight),
    )
    if bias is not None:
        logits.bias = call.array("bias", bias)
    return logits


def _needs(op: str, needs: Sequence[bool]) -> tuple[bool, ...]:
    if not isinstance(needs, Sequence) or len(needs) != 3:
        raise InvalidArgument(f"{op}: needs must be three flags, for hidden, weight and bias")
    return tuple(bool(need) for need in needs)


def _exported(call: LossCall, gradients: list[_core.Array | None]) -> LinearGradients:
    return LinearGradients(*(None if each is None else call.export(each) for each in gradients))
