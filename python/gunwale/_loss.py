"""Cross-entropy and its relatives on any array. `gunwale.torch` has them with autograd."""

from typing import Unpack

from gunwale import _arrays, _core, _scalars
from gunwale._arrays import Array
from gunwale._call import RUN_KEYWORDS, Call
from gunwale._errors import InvalidArgument
from gunwale._loss_call import LossCall, LossOptions, NllOptions
from gunwale._options import RunOptions


def cross_entropy(
    logits: Array,
    target: Array,
    *,
    weight: Array | None = None,
    return_state: bool = False,
    **options: Unpack[LossOptions],
) -> Array:
    """The cross-entropy of `logits`, as PyTorch defines it, summed in float32 or better.

    Args:
        logits: Classes lie along axis 1, or axis 0 of a vector; every other axis counts rows.
        target: An integer class for each row, or probabilities in the shape of `logits`.
        weight: One for each class.
        return_state: Also return the two numbers a row that `cross_entropy_backward` needs.
        **options: See `LossOptions`.

    >>> gunwale.cross_entropy([[0.0, 5.0], [0.0, 5.0]], [1, 0], reduction="none").round(6)
    array([0.006715, 5.006715])
    """
    call = LossCall("cross_entropy", weight, options)
    inputs = call.rows("logits", logits), call.target(target)
    loss, state = call.run(_core.cross_entropy, *inputs, call.rule)
    return (call.export(loss), call.export(state)) if return_state else call.export(loss)


def cross_entropy_backward(
    upstream: Array,
    logits: Array,
    target: Array,
    state: Array,
    *,
    weight: Array | None = None,
    overwrite: bool = False,
    **options: Unpack[LossOptions],
) -> Array:
    """The gradient by `logits`, given the forward call's arguments and state.

    Args:
        upstream: The gradient by the loss, in its shape: a loss scale, or one value for each row.
        overwrite: Write the gradient over `logits`, and return them.

    >>> logits = np.zeros((1, 4))
    >>> loss, state = gunwale.cross_entropy(logits, [2], return_state=True)
    >>> gunwale.cross_entropy_backward(1.0, logits, [2], state)
    array([[ 0.25,  0.25, -0.75,  0.25]])
    """
    call = LossCall("cross_entropy_backward", weight, options)
    if overwrite:
        try:
            _arrays.prepare_out(call.op, logits, _arrays.library_of(logits))
        except InvalidArgument as error:
            raise InvalidArgument(f"{error} (with overwrite, the logits are out)") from None
        call.rule.overwrite = True
    gradient = call.run(
        _core.cross_entropy_backward,
        call.array("upstream", upstream),
        call.rows("logits", logits),
        call.target(target),
        call.array("state", state),
        call.rule,
    )
    return logits if overwrite else call.export(gradient)


def nll_loss(
    log_probabilities: Array,
    target: Array,
    *,
    weight: Array | None = None,
    **options: Unpack[NllOptions],
) -> Array:
    """Minus each row's value at its target class, weighted and reduced as in `cross_entropy`.

    >>> float(gunwale.nll_loss([[-1.0, -2.0], [-3.0, -4.0]], [1, 0]))
    2.5
    """
    call = LossCall("nll_loss", weight, options)
    values = call.rows("log_probabilities", log_probabilities)
    return call.export(call.run(_core.nll_loss, values, call.target(target), call.rule))


def nll_loss_backward(
    upstream: Array,
    log_probabilities: Array,
    target: Array,
    *,
    weight: Array | None = None,
    **options: Unpack[NllOptions],
) -> Array:
    """The gradient of `nll_loss` by `log_probabilities`, whose values are not read.

    >>> gunwale.nll_loss_backward(1.0, np.zeros((2, 2)), [1, 0])
    array([[ 0. , -0.5],
           [-0.5,  0. ]])
    """
    call = LossCall("nll_loss_backward", weight, options)
    inputs = call.array("upstream", upstream), call.rows("log_probabilities", log_probabilities)
    return call.export(call.run(_core.nll_loss_backward, *inputs, call.target(target), call.rule))


def softmax(x: Array, axis: int = -1, **options: Unpack[RunOptions]) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`.

    >>> gunwale.softmax([1000.0, 1000.0, -np.inf])
    array([0.5, 0.5, 0. ])
    """
    return _along_axis("softmax", None, x, axis, options)


def log_softmax(x: Array, axis: int = -1, **options: Unpack[RunOptions]) -> Array:
    """The logarithm of `softmax`, which keeps its digits near 0 and far below it.

    >>> gunwale.log_softmax([0.0, -50.0])
    array([-1.92874985e-22, -5.00000000e+01])
    """
    return _along_axis("log_softmax", None, x, axis, options)


def softmax_backward(
    upstream: Array, output: Array, axis: int = -1, **options: Unpack[RunOptions]
) -> Array:
    """The gradient by the input of the `softmax` that gave `output`.

    >>> gunwale.softmax_backward([1.0, 0.0], [0.5, 0.5])
    array([ 0.25, -0.25])
    """
    return _along_axis("softmax_backward", upstream, output, axis, options)


def log_softmax_backward(
    upstream: Array, output: Array, axis: int = -1, **options: Unpack[RunOptions]
) -> Array:
    """The gradient by the input of the `log_softmax` that gave `output`.

    >>> gunwale.log_softmax_backward([1.0, 0.0], np.log([0.5, 0.5]))
    array([ 0.5, -0.5])
    """
    return _along_axis("log_softmax_backward", upstream, output, axis, options)


def _along_axis(op: str, upstream: Array | None, x: Array, axis: int, options: RunOptions) -> Array:
    call = Call(op, "euclidean", options, RUN_KEYWORDS - {"dtype"})
    is_backward = op.endswith("_backward")
    values = call.rows("the input", x)
    how = _scalars.integer(op, "axis", axis, bits=32), op.startswith("log_")
    if not is_backward:
        return call.export(call.run(_core.softmax, values, *how))
    pull = call.array("upstream", upstream)
    return call.export(call.run(_core.softmax_backward, pull, values, *how))
