"""Makes a function for each op of the library's catalogue.

The catalogue has the parameters' names, kinds and defaults. The tables here add how PyTorch spells
the same call, and a new op needs no entry in them. scripts/write_ops_stubs.py gives type checkers
the same headers.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, Literal, Unpack

from gunwale import _core
from gunwale._arrays import Array
from gunwale._tensor import Tensor
from gunwale.ops import _irregular
from gunwale.ops._descriptions import DESCRIPTIONS
from gunwale.ops._dispatch import KINDS, Integers, Number, Run, run

_KEYWORD_ONLY = {"alpha", "dtype", "left", "rounding_mode", "seed", "upper"}
"""The parameters that must be named, as must any that follow them."""
_CHOICES = {
    "mode": 'Literal["reduced", "complete", "r"]',
    "rounding_mode": 'Literal["trunc", "floor"]',
}
_SPREAD_SIZES = {"empty", "ones", "rand", "randn", "view", "zeros"}
"""The ops that take f(2, 3) for f((2, 3))."""
_WITHOUT_OPTIONS = {
    *("conj", "imag", "item", "permute", "positive", "real", "slice", "split", "squeeze", "t"),
    *("unflatten", "unsafe_split", "unsqueeze", "view", "view_as", "view_as_complex"),
    *("view_as_real", "vsplit"),
}
"""The ops that compute nothing, and so take no keywords of `Run`."""
_NAMED_RESULTS = {"topk": "TopK", "linalg.qr": "QR"}
_RESULTS = {
    **_NAMED_RESULTS,
    **dict.fromkeys(("split", "unsafe_split", "vsplit"), "tuple[Array, ...]"),
    "item": "Number",
}
_NAMES = {
    **{"Array": Array, "Integers": Integers, "Number": Number, "Tensor": Tensor, "Run": Run},
    **{"Literal": Literal, "Sequence": Sequence, "Unpack": Unpack},
    **{"QR": _irregular.QR, "TopK": _irregular.TopK, "run": run},
}
"""What the functions' source refers to."""


def ops_of(module: str) -> dict[str, str]:
    """The ops that `module` gets from the catalogue, by their names in it."""
    paths = {op: f"gunwale.ops.{op}".rpartition(".") for op in _core.op_names()}
    own = {name: op for op, (parent, _, name) in paths.items() if parent == module}
    return {name: op for name, op in own.items() if not hasattr(_irregular, op)}


def header(op: str) -> str:
    """The line that starts with `def`."""
    declared: list[str] = []
    result, defaults = "Tensor", _core.op_defaults(op)
    for name, kind in _core.op_parameters(op):
        annotation = _CHOICES.get(name, KINDS[kind].annotation)
        if "Array" in annotation:
            result = "Array"
        if name in defaults and defaults[name] is None and annotation != "object":
            annotation += " | None"
        if name in _KEYWORD_ONLY and not any(one.startswith("*") for one in declared):
            declared.append("*")
        star = "*" if name == "size" and op in _SPREAD_SIZES else ""
        default = f" = {defaults[name]!r}" if name in defaults else ""
        declared.append(f"{star}{name}: {annotation}{default}")
    if op not in _WITHOUT_OPTIONS:
        declared.append("**options: Unpack[Run]")
    return f"def {op.rpartition('.')[2]}({', '.join(declared)}) -> {_RESULTS.get(op, result)}:"


def _body(op: str) -> str:
    values = [name for name, _ in _core.op_parameters(op)]
    if op in _SPREAD_SIZES:
        values[values.index("size")] = "size[0] if len(size) == 1 else size"
    if op not in _WITHOUT_OPTIONS:
        values.append("**options")
    call = f"run({op!r}, {', '.join(values)})"
    return f"return {_NAMED_RESULTS[op]}(*{call})" if op in _NAMED_RESULTS else f"return {call}"


def functions(module: str) -> dict[str, Callable[..., Any]]:
    """They are compiled, since binding arguments to a `Signature` takes as long as a small op."""
    ops, made = ops_of(module), dict[str, Any]()
    source = "\n".join(f"{header(op)} {_body(op)}" for op in ops.values())
    exec(compile(source, f"<{module}>", "exec"), {"__name__": module, **_NAMES}, made)
    for name, op in ops.items():
        made[name].__doc__ = inspect.cleandoc(DESCRIPTIONS.get(op, ""))
    return made
