"""Times Gunwale beside its peers and the floor, checks the results, and writes a table and a chart.

The exit status is 1 if a result is wrong or a target is missed. docs/benchmarks.md has the method.
"""

import argparse
import importlib
import os
import sys
from pathlib import Path

# Each has a `run(bench)`. They are imported late: the processes that measure memory import this
# file again, and a machine with a GPU need not have the CPU's peers.
MODULES = {
    "cpu": ("cpu", "losses", "array_ops", "host_memory", "text_tables", "cluster"),
    "cuda": ("gpu", "losses", "vulkan", "array_ops"),
}
BLAS_KERNELS = {"AVX2": "Haswell", "AVX3": "SkylakeX"}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="ids or patterns: G8 'C*' C6-cosine")
    parser.add_argument("--output", type=Path, default=Path("build/bench"), metavar="FOLDER")
    parser.add_argument("--no-rivals", action="store_true", help="leave out the peers that compile")
    parser.add_argument(
        "--embeddings",
        type=Path,
        action="append",
        default=[],
        metavar="NPY",
        help="real vectors for the sweep",
    )
    return parser.parse_args()


def run_on(device: str, title: str, arguments: argparse.Namespace) -> list[bool]:
    """Whether each row passes."""
    import chart
    import sweep
    from harness import HEADER, Bench

    print(f"\n{title}\n\n{HEADER}")
    bench = Bench(arguments.rows, device, not arguments.no_rivals)
    for name in MODULES[device]:
        importlib.import_module(name).run(bench)
    sweep.run(bench, arguments.embeddings)
    arguments.output.mkdir(parents=True, exist_ok=True)
    lines = [title, "", HEADER, *(row.line() for row in bench.rows)]
    (arguments.output / f"{device}.md").write_text("\n".join(lines) + "\n")
    chart.draw(bench.rows, title.partition(";")[0], arguments.output / f"{device}.png")
    return [row.passes for row in bench.rows]


def main() -> int:
    arguments = parse_arguments()
    import torch

    import gunwale

    torch.manual_seed(0)
    devices = {info.device: info for info in gunwale.devices()}
    versions = f"Gunwale {gunwale.__version__}, PyTorch {torch.__version__}"
    passes = []
    if any(pattern[0] in "C*" for pattern in arguments.rows):
        host = devices["cpu"]
        # FAISS's OpenBLAS takes its oldest kernel on a processor that it does not know by name.
        if host.architecture in BLAS_KERNELS:
            os.environ.setdefault("OPENBLAS_CORETYPE", BLAS_KERNELS[host.architecture])
        import cpu

        title = f"{host.name}, {host.processors} cores, {host.architecture}; {versions}"
        passes += run_on("cpu", f"{title}, {cpu.describe_peers()}", arguments)
    if "cuda:0" not in devices or not torch.cuda.is_available():
        print("\nThe G rows are skipped: they need a GPU that both Gunwale and PyTorch can use.")
    elif any(pattern[0] in "G*" for pattern in arguments.rows):
        passes += run_on("cuda", f"{devices['cuda:0'].name}; {versions}", arguments)
    print(f"\n{sum(passes)} of {len(passes)} rows are right and reach their target.")
    return 0 if passes and all(passes) else 1


if __name__ == "__main__":
    sys.exit(main())
