"""Peak memory on the host, as Linux counts it for a fresh process."""

import multiprocessing
import re
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import MIB, Bench, Row, show
from numpy.typing import NDArray

import gunwale


def rows(count: int) -> NDArray[np.float32]:
    return np.random.default_rng(count).random((count, 100), np.float32)


def resident_bytes(key: str, process: int | str = "self") -> int:
    found = re.search(rf"{key}:\s+(\d+) kB", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def measure_call(op: str, queries: int, base: int, options: dict[str, Any]) -> tuple[int, int]:
    """The growth of the resident set during one call, and the plan's peak."""
    x, y = rows(queries), rows(base)
    call = getattr(gunwale, op)
    # A small call first starts the threads and brings the code in.
    call(x[:512], y[:2048], **options)
    planned = gunwale.plan(op, x, y, **options).peak_bytes
    before = resident_bytes("VmRSS")
    call(x, y, **options)
    return resident_bytes("VmHWM") - before, planned


def calls(bench: Bench) -> None:
    cases: dict[str, tuple[str, int, int, dict[str, Any]]] = {
        "cdist 8,192 x 20,000 x 100": ("cdist", 8192, 20_000, {}),
        "knn of C3": ("knn", 4096, 200_000, {"k": 10}),
        "knn 2,048 x 1,000,000 x 100 in 128 MiB": (
            "knn",
            2048,
            10**6,
            {"k": 10, "memory": 128 * MIB},
        ),
    }
    for work, case in cases.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            bench.add_peak("CM1", work, *fresh.submit(measure_call, *case).result())


def command(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", rows(100_000))
        np.save(f"{folder}/y.npy", rows(200_000))
        words = "gunwale knn x.npy y.npy -k 10 --device cpu --memory 512MiB -o out.npz"
        # The exit status's own peak would include this process's, from before the exec.
        peak = 0
        with subprocess.Popen(words.split(), cwd=folder) as process:
            while process.poll() is None:
                peak = max(peak, resident_bytes("VmHWM", process.pid))
                time.sleep(0.01)
        if process.returncode != 0:
            raise subprocess.CalledProcessError(process.returncode, words)
    work = "`gunwale knn` 100,000 x 200,000 x 100 `--memory 512MiB`, whole process"
    bench.add(Row("CM2", work, f"{peak / MIB:.0f} MiB", "512 MiB", 512 * MIB / peak, 1))


def scaling(bench: Bench) -> None:
    x, y = rows(1024), rows(1_000_000)
    small, large = (
        bench.milliseconds(partial(gunwale.knn, x, base, 10, memory=128 * MIB))
        for base in (y[:100_000], y)
    )
    work = "knn 1,024 x 1,000,000 x 100 in 128 MiB"
    bench.add(
        Row("CM3", work, show(large), f"a tenth of the base {show(small)}", 11 * small / large, 1)
    )


def run(bench: Bench) -> None:
    for name, case in (("CM1", calls), ("CM2", command), ("CM3", scaling)):
        if bench.wants(name):
            case(bench)
