"""Runs the real binary, named by GUNWALE_CLI, in a fresh folder."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

COMPUTING = ("cdist", "pdist", "knn", "radius", "duplicates", "cluster", "plan")


class Gunwale:
    """The command on the CPU. Calling it checks the exit status."""

    def __init__(self, binary):
        self.binary = binary

    def command(self, *arguments):
        computes = arguments and arguments[0] in COMPUTING
        device = ["--device", "cpu"] if computes and "--device" not in arguments else []
        return [self.binary, *map(str, arguments), *device]

    def __call__(self, *arguments, status=0, **options):
        options = {"stdout": subprocess.PIPE, "encoding": "utf-8", **options}
        done = subprocess.run(
            self.command(*arguments), stderr=subprocess.PIPE, timeout=600, **options
        )
        assert done.returncode == status, done.stderr
        return done

    def start(self, *arguments, **options):
        options = {"stderr": subprocess.PIPE, "encoding": "utf-8", **options}
        return subprocess.Popen(self.command(*arguments), **options)


@pytest.fixture(scope="session")
def binary():
    name = os.environ.get("GUNWALE_CLI")
    if not name:
        pytest.fail("set GUNWALE_CLI to the gunwale binary, such as build/release/bin/gunwale")
    return str(Path(name).resolve())


@pytest.fixture
def gunwale(binary, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Gunwale(binary)


@pytest.fixture
def save_random(gunwale):
    """Saves seeded float32 rows as .npy, and returns them."""
    random = np.random.default_rng(0)

    def save(name, rows, features):
        values = random.random((rows, features), dtype=np.float32)
        np.save(name, values)
        return values

    return save
