"""Measures one device's rows for run.py, and adds each to a JSON file as soon as it is known."""

import faulthandler
import fnmatch
import importlib
import importlib.metadata
import json
import os
import sys
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from harness import Bench, Cases
from report import figure, ratio
from results import Row, load, save

import gunwale

# Each has a `cases(bench)`. A machine with a GPU need not have the CPU's peers.
MODULES = {
    "cpu": (
        "cpu",
        "search_service",
        "whole_sets",
        "few_dimensions",
        "losses",
        "array_ops",
        "sweep",
        "host_memory",
        "text_tables",
        "cluster",
    ),
    "cuda": (
        "gpu",
        "search_service",
        "whole_sets",
        "few_dimensions",
        "losses",
        "heads",
        "sweep",
        "array_ops",
        "vulkan",
    ),
}
PACKAGES = {
    "cpu": ("faiss-cpu", "scikit-learn", "scipy", "pykdtree", "pyarrow"),
    "cuda": ("pykeops", "flashlib", "flash-kmeans", "jztree", "liger-kernel"),
}
BLAS_KERNELS = {"AVX2": "Haswell", "AVX3": "SkylakeX"}


def setup_of(info: gunwale.DeviceInfo, device: str) -> str:
    software = [f"Gunwale {gunwale.__version__}", f"PyTorch {torch.__version__}"]
    for package in PACKAGES[device]:
        with suppress(importlib.metadata.PackageNotFoundError):
            software.append(f"{package} {importlib.metadata.version(package)}")
    cores = f", {info.processors} cores, {info.architecture}" if device == "cpu" else ""
    return f"{info.name}{cores}; {', '.join(software)}"


def chosen(bench: Bench, patterns: list[str]) -> Cases:
    """An id also selects the ids that extend it: G4 selects G4-inf."""
    for module in MODULES[bench.device]:
        try:
            cases = importlib.import_module(module).cases(bench)
        except ModuleNotFoundError as error:
            if (error.name or "").startswith("gunwale"):
                raise
            print(f"The rows of {module}.py are skipped: {error}")
            continue
        for name, case in cases:
            if any(fnmatch.fnmatch(name, p + end) for p in patterns for end in ("", "-*")):
                yield name, case


def record(bench: Bench, cases: Cases, setup: str, path: Path, limit: float) -> None:
    """Runs the cases that `path` does not hold yet."""
    rows = load(path)
    for name, case in cases:
        if any(row.name == name for row in rows):
            continue
        save([*rows, Row(name, failure="it crashed or passed --limit", setup=setup)], path)
        faulthandler.dump_traceback_later(limit, exit=True, file=2)
        start = time.perf_counter()
        try:
            torch.manual_seed(0)
            row = case()
        except Exception as error:
            traceback.print_exc()
            row = Row(name, failure=f"{type(error).__name__}: {error}".splitlines()[0][:200])
        faulthandler.cancel_dump_traceback_later()
        rows.append(replace(row, name=name, setup=setup))
        save(rows, path)
        if not bench.alone:
            taken = time.perf_counter() - start
            print(f"[{taken:.1f} s] {name} {figure(row.ours)} {ratio(row)}", flush=True)
        # After a fault on the GPU this raises, and run.py goes on in a fresh process.
        bench.wait()
        if bench.device == "cuda" and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[0]:
            torch.cuda.empty_cache()


def main() -> None:
    settings, patterns, path, limit = json.loads(sys.argv[1])
    bench = Bench(**settings)
    print(f"{Path(path).stem}, {bench.device}: {Path(gunwale.__file__).parent}", flush=True)
    if bench.build and Path(gunwale.__file__).parents[1] != Path(bench.build):
        sys.exit(f"Python did not take gunwale from {bench.build}.")
    info = next((d for d in gunwale.devices() if d.device.startswith(bench.device)), None)
    if info is None or (bench.device == "cuda" and not torch.cuda.is_available()):
        print("The G rows are skipped: they need a GPU that both Gunwale and PyTorch can use.")
        return
    # FAISS's OpenBLAS takes its oldest kernel on a processor that it does not know by name.
    if info.architecture in BLAS_KERNELS:
        os.environ.setdefault("OPENBLAS_CORETYPE", BLAS_KERNELS[info.architecture])
    record(bench, chosen(bench, patterns), setup_of(info, bench.device), Path(path), limit)


if __name__ == "__main__":
    main()
