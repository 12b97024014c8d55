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
from harness import Bench, Cases, peak_row
from numpy.typing import NDArray
from results import Row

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


def call(op: str, queries: int, base: int, **options: Any) -> Row:
    work = f"{op} {queries:,} x {base:,} x 100" + "".join(
        f", {k} = {v}" for k, v in options.items()
    )
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return peak_row(work, *fresh.submit(measure_call, op, queries, base, options).result())


def command() -> Row:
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
    return peak_row(work, peak, 512 * 2**20)


def cases(bench: Bench) -> Cases:
    if not bench.alone:
        yield "CM1-cdist", partial(call, "cdist", 8192, 20_000)
        yield "CM1-knn", partial(call, "knn", 4096, 200_000, k=10)
        yield "CM1-tight", partial(call, "knn", 2048, 10**6, k=10, memory="128MiB")
        yield "CM2", command
