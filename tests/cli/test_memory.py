"""The process's peak memory, as the kernel counts it, against --memory and `plan`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

MIB = 1 << 20

# A child's peak includes that of the process that started it, so a small one must start it.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB on Linux only")


def peak_bytes(gunwale, *arguments):
    command = [sys.executable, "-S", "-c", MEASURE, *gunwale.command(*arguments)]
    return int(subprocess.check_output(command, timeout=120)) * 1024


@pytest.mark.parametrize(
    "job",
    [
        ("knn", "few.npy", "many.npy", "-k", 10, "-o", "out.npz"),
        ("cdist", "few.npy", "many.npy", "-o", "out.npy"),
        ("cdist", "few.npy", "many.npy", "-o", "/dev/null"),
    ],
)
def test_a_run_keeps_to_its_plan(gunwale, save_random, job):
    save_random("few.npy", 4, 100)
    # 305 MiB of zeros, as a hole in the file: more than the budget and the 128 MiB beyond it.
    np.lib.format.open_memmap("many.npy", "w+", "f4", (800_000, 100))
    budget = ("--memory", "160MiB")
    planned = json.loads(gunwale("plan", *job, *budget, "--json").stdout)["peak_bytes"]
    idle = peak_bytes(gunwale, "pdist", "few.npy", "-o", "idle.npy")
    used = peak_bytes(gunwale, *job, *budget) - idle
    assert 0.9 * planned - 8 * MIB <= used <= planned <= 160 * MIB


def test_a_table_is_not_held_in_memory(gunwale):
    # 153 MiB as float64.
    Path("many.csv").write_text(("1," * 99 + "1\n") * 200_000)
    Path("one.csv").write_text("0," * 99 + "0\n")
    job = ("knn", "one.csv", "many.csv", "-k", 1, "-o", "out.csv", "--memory", "8MiB")
    assert peak_bytes(gunwale, *job) < 64 * MIB
    assert Path("out.csv").read_text().endswith("0,1,0,10\n")
