"""Runs the real command, named by GUNWALE_CLI, and its twin with a faulty back end."""

import json
import os
import subprocess
from pathlib import Path

import pytest


class Parity:
    def __init__(self, binary, folder):
        self.binary, self.folder = binary, folder

    def __call__(self, *arguments, status=0, **options):
        command = [self.binary, "parity", *map(str, arguments)]
        done = subprocess.run(
            command, capture_output=True, encoding="utf-8", cwd=self.folder, timeout=900, **options
        )
        assert done.returncode == status, done.stderr + done.stdout[:6000]
        return done

    def report(self, *arguments, **options):
        """The JSON report, with its cases also under `named`."""
        report = json.loads(self(*arguments, "--json", **options).stdout)
        return {**report, "named": {case["name"]: case for case in report["cases"]}}


@pytest.fixture(scope="session")
def binary():
    name = os.environ.get("GUNWALE_CLI")
    if not name:
        pytest.fail("set GUNWALE_CLI to the gunwale binary, such as build/release/bin/gunwale")
    return Path(name).resolve()


@pytest.fixture
def parity(binary, tmp_path):
    return Parity(binary, tmp_path)


@pytest.fixture
def faulty(binary, tmp_path):
    return Parity(binary.with_name("gunwale_faulty"), tmp_path)


@pytest.fixture(scope="session")
def faulty_run(binary, tmp_path_factory):
    """One run that meets every fault, with its JUnit and HTML reports in `folder`."""
    folder = tmp_path_factory.mktemp("faulty")
    common = {"op": "squareform", "case": "to-matrix", "device": "cuda", "kind": "wrong_value"}
    entries = [
        {**common, "dtype": "uint8", "cause": "mended long ago"},
        {**common, "dtype": "float16", "cause": "</script><h1 id=intruder>a driver & its bug</h1>"},
    ]
    (folder / "known.json").write_text(json.dumps({"version": 1, "expectations": entries}))
    report = Parity(binary.with_name("gunwale_faulty"), folder).report(
        *("--case", "squareform/*/to-matrix", "--case", "squareform/*/to-vector"),
        *("--case", "squareform/*/unsupported", "--op", "squareform", "--jobs", 1, "--timeout", 3),
        *("--expectations", "known.json", "--junit", "report.xml", "--html", "report.html"),
        status=1,
    )
    on_device = {case["name"]: case for case in report["cases"] if case["device"] == "cuda:0"}
    return {**report, "named": on_device, "folder": folder}
