"""Installs as a user does, into a new environment. Each builds from source and needs an index."""

import os
import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest

pytestmark = pytest.mark.large

ROOT = Path(__file__).parents[2]


def run(*command, cwd):
    """Without the variables through which Python could find the checkout's package."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def readme_example():
    return re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_runs_the_example_and_the_command(source, tmp_path):
    venv.create(tmp_path / "env", with_pip=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/gunwale"
    if source == "wheel":
        # With no flags, `build` makes the sdist and then the wheel from the sdist.
        run(sys.executable, "-m", "venv", "tools", cwd=tmp_path)
        run(tmp_path / "tools/bin/pip", "install", "build", cwd=tmp_path)
        run(tmp_path / "tools/bin/python", "-m", "build", "--outdir", "dist", ROOT, cwd=tmp_path)
        (requirement,) = (tmp_path / "dist").glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    run(python, "-m", "pip", "install", requirement, cwd=tmp_path)

    installed = run(python, "-m", "pip", "freeze", cwd=tmp_path)
    assert re.findall(r"^\w+", installed, re.MULTILINE) == ["gunwale", "numpy"]
    assert run(python, "-c", readme_example(), cwd=tmp_path)
    (tmp_path / "rows.csv").write_text("0,0\n3,4\n")
    assert float(run(command, "pdist", "rows.csv", cwd=tmp_path)) == 5


def test_the_check_times_each_device_and_runs_parity():
    words = [sys.executable, "-m", "gunwale.check", "--device", "cpu", "--op", "add"]
    lines = subprocess.check_output(words, text=True).splitlines()
    assert lines[1].startswith("cpu, ")
    assert all(float(line.split()[-2]) > 0 for line in lines[2:6])
    assert lines[-1].startswith("clean")
