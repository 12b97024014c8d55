"""Runs the examples in the docstrings."""

import doctest
import importlib
import pkgutil
import subprocess
import sys

import numpy as np
import pytest
import torch

import gunwale

MODULES = [module.name for module in pkgutil.walk_packages(gunwale.__path__, "gunwale.")]


def test_docstring_examples():
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    names = {"gunwale": gunwale, "np": np, "torch": torch}
    for name in ["gunwale", *MODULES]:
        if name == "gunwale.pykeen" and importlib.util.find_spec("pykeen") is None:
            continue
        for example in doctest.DocTestFinder().find(importlib.import_module(name), globs=names):
            runner.run(example)
    assert runner.failures == 0
    assert runner.tries > 40


@pytest.mark.parametrize("module", ["gunwale", "gunwale.torch", "gunwale.max_mem.api"])
def test_public_names_are_documented(module):
    module = importlib.import_module(module)
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []


def test_numpy_is_the_only_import():
    script = """
import sys
sys.modules["torch"] = sys.modules["scipy"] = sys.modules["sklearn"] = None
import gunwale, gunwale.max_mem
@gunwale.max_mem.maximize_memory_utilization()
def work(batch_size):
    rows = [[1.0]] * batch_size
    return len(gunwale.cdist(rows, [[0.0]] * 100_000, limits={"max_elements": 700_000}))
print(work(32))
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert run.stdout == "7\n", run.stderr
