"""Writes the stubs of gunwale.ops from the catalogue. Run it after a change to either."""

import importlib
from pathlib import Path

from gunwale.ops import _catalogue

FOLDER = Path(__file__).parents[1] / "python/gunwale/ops"
FILES = {"gunwale.ops": "__init__.pyi", "gunwale.ops.linalg": "linalg.pyi"}
START = """\
# Written by scripts/write_ops_stubs.py.
# ruff: noqa
# fmt: off
from collections.abc import Sequence
from typing import Literal, Unpack

from gunwale._arrays import Array
from gunwale._tensor import Tensor
from gunwale.ops._dispatch import Integers, Number
"""


def stub(name: str) -> str:
    """Each op has the first line of its description, for editors to show."""
    module, ops = importlib.import_module(name), _catalogue.ops_of(name)
    lines = [] if "Run" in module.__all__ else ["from gunwale.ops._dispatch import Run"]
    for other in module.__all__:
        if other not in ops:
            home = getattr(getattr(module, other), "__module__", name)
            lines.append(f"from {home} import {other} as {other}")
    lines.append("")
    for own, op in ops.items():
        summary = getattr(module, own).__doc__.partition("\n")[0]
        lines += [_catalogue.header(op), f'    """{summary}"""']
    return START + "\n".join(lines) + "\n"


if __name__ == "__main__":
    for name, file in FILES.items():
        (FOLDER / file).write_text(stub(name))
