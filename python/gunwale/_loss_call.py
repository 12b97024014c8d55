"""The keywords that the losses share, and their way into the library."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from gunwale import _arrays, _core, _numpy_arrays, _options, _scalars
from gunwale._arrays import Array, Library
from gunwale._call import Call
from gunwale._errors import OutOfRange


class NllOptions(_options.RunOptions, total=False):
    """How rows become a loss, besides `RunOptions`, whose `dtype` is that of the loss.

    Attributes:
        ignore_index: Rows with this target have loss 0 and gradient 0; -100 by default.
        reduction: "mean" (the default), "sum", or "none" for the loss of each row.
        check: When a target outside the classes raises `OutOfRange`: "now" (the default), or
            "deferred" to the next `gunwale.synchronize`, with NaN for that row in the meantime.
    """

    ignore_index: int | None
    reduction: Literal["none", "sum", "mean"] | str | None
    check: Literal["now", "deferred"] | str | None


class LossOptions(NllOptions, total=False):
    """The form of a cross-entropy, besides `NllOptions`.

    Attributes:
        label_smoothing: The share of each target that is spread over all classes, from 0 to 1.
        softcap: A logit x counts as `softcap * tanh(logit_scale * x / softcap)`.
        logit_scale: 1 by default.
        z_loss: Adds `z_loss * logsumexp(row) ** 2` to each row that is not ignored.
    """

    label_smoothing: float | None
    softcap: float | None
    logit_scale: float | None
    z_loss: float | None


_DEFAULTS: dict[str, Any] = {
    "ignore_index": -100,
    "reduction": "mean",
    "check": "now",
    "label_smoothing": 0.0,
    "softcap": None,
    "logit_scale": 1.0,
    "z_loss": 0.0,
}


class LossCall(Call):
    """A `Call` that also holds the loss's own options, as `rule`."""

    __slots__ = ("rule",)

    def __init__(self, op: str, class_weight: Array | None, keywords: Mapping[str, Any]) -> None:
        super().__init__(op, "euclidean", keywords, LossOptions.__optional_keys__)
        given = _DEFAULTS | {name: value for name, value in keywords.items() if value is not None}
        self.rule = _core.LossRule(
            op,
            _scalars.integer(op, "ignore_index", given["ignore_index"]),
            _scalars.word(op, "reduction", given["reduction"]),
            _scalars.real(op, "label_smoothing", given["label_smoothing"]),
            _scalars.real(op, "logit_scale", given["logit_scale"]),
            _scalars.real(op, "z_loss", given["z_loss"]),
            _scalars.word(op, "check", given["check"]),
        )
        if given["softcap"] is not None:
            self.rule.softcap = _scalars.real(op, "softcap", given["softcap"])
        if class_weight is not None:
            self.rule.weight = self.array("the class weights", class_weight)

    def target(self, value: Array) -> _core.Array:
        """Reads classes or probabilities. NumPy would take an empty list for floats."""
        if _arrays.library_of(value) is not Library.NUMPY:
            return self.array("target", value)
        array = _numpy_arrays.convert(self.op, "target", value)
        is_listed = not isinstance(value, np.ndarray)
        if array.dtype.kind == "u" or (is_listed and array.size == 0):
            # A cast would wrap a class past int64 onto another, or onto ignore_index.
            for row in np.flatnonzero(array >= np.uint64(2**63))[:1]:
                raise OutOfRange(f"{self.op}: target {array.flat[row]} in row {row} is too large")
            array = array.astype(np.int64)
        return self.array("target", array)
