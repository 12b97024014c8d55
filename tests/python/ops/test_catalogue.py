"""The functions of gunwale.ops, and their stubs, come from the library's catalogue."""

import inspect
import pickle
import runpy
from pathlib import Path

import numpy as np
import pytest

from gunwale import _core, ops
from gunwale.ops import _catalogue
from gunwale.ops._descriptions import DESCRIPTIONS


def test_the_stubs_are_current():
    script = runpy.run_path(str(Path(__file__).parents[3] / "scripts/write_ops_stubs.py"))
    for module, file in script["FILES"].items():
        stored = (script["FOLDER"] / file).read_text()
        assert stored == script["stub"](module), "run scripts/write_ops_stubs.py"


def test_no_description_outlives_its_op():
    assert set(DESCRIPTIONS) <= set(_core.op_names())


@pytest.mark.parametrize(
    ("function", "parameters"),
    [
        (ops.add, "(input, other, *, alpha=1, **options)"),
        (ops.rand, "(*size, seed=None, dtype=None, device=None, **options)"),
        (ops.logspace, "(start, end, steps, base=10.0, *, dtype=None, device=None, **options)"),
        (ops.slice, "(input, dim=0, start=None, end=None, step=1)"),
        (ops.linalg.qr, "(A, mode='reduced', **options)"),
    ],
)
def test_a_function_has_pytorchs_parameters_and_pickles_by_name(function, parameters):
    found = inspect.signature(function).parameters.values()
    bare = inspect.Signature([one.replace(annotation=one.empty) for one in found])
    assert str(bare) == parameters
    assert pickle.loads(pickle.dumps(function)) is function


def test_an_op_needs_nothing_in_python(monkeypatch):
    monkeypatch.delitem(DESCRIPTIONS, "flatten")
    flatten = _catalogue.functions("gunwale.ops")["flatten"]
    assert flatten(np.ones((2, 3, 4)), end_dim=1, threads=1).shape == (6, 4)
