"""Times each device of this machine, and then checks it.

Run it as `python -m gunwale.check`. Any arguments go to `gunwale parity`.
"""

import functools
import platform
import subprocess
import sys
import sysconfig
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np

import gunwale


def _milliseconds(work: Callable[[], object], device: str) -> float:
    """The best of three runs, of which the first may compile shaders."""

    def waited() -> None:
        work()
        gunwale.synchronize(device)

    return 1000 * min(timeit.repeat(waited, number=1, repeat=3))


def _time(device: str) -> None:
    values = np.random.default_rng(0).random((2048, 2048), dtype=np.float32)
    square = gunwale.Tensor(values).to(device)
    base = gunwale.Tensor(values.reshape(-1, 128)).to(device)
    queries = gunwale.Tensor(values[:128].reshape(-1, 128)).to(device)
    for name, work in {
        "knn 2,048 x 32,768 x 128": functools.partial(gunwale.knn, queries, base, 10),
        "cdist 2,048 x 2,048 x 2,048": functools.partial(gunwale.cdist, square, square),
        "matmul 2,048 x 2,048 x 2,048": functools.partial(gunwale.ops.matmul, square, square),
        "softmax 2,048 x 2,048": functools.partial(gunwale.softmax, square, 1),
    }.items():
        print(f"  {name:<30}{_milliseconds(work, device):10.2f} ms", flush=True)


def _main() -> int:
    print(f"Gunwale {gunwale.__version__} on {platform.platform()}")
    status = 0
    for found in gunwale.devices():
        print(f"{found.device}, {found.name} ({found.architecture})", flush=True)
        if found.architecture.startswith("software"):
            continue
        try:
            _time(found.device)
        except gunwale.Error as error:
            print(f"  failed: {error}", flush=True)
            status = 1
    command = Path(sysconfig.get_path("scripts"), "gunwale")
    return subprocess.call([command, "parity", *sys.argv[1:]]) or status


if __name__ == "__main__":
    sys.exit(_main())
