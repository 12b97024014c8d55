"""Times Gunwale beside its peers, checks the results against float64, and prints a table.

The exit status is 1 if a result is wrong or a target is missed. docs/benchmarks.md has the method.
"""

import argparse
import sys

from harness import HEADER, Bench


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help="ids or patterns: G8 'C*' C6-cosine")
    patterns = parser.parse_args().rows

    # Imported late, since the processes that measure memory import this file again.
    import array_ops
    import torch

    import gunwale

    torch.manual_seed(0)
    devices = gunwale.devices()
    print("; ".join(f"{d.name} ({d.architecture}, {d.processors} processors)" for d in devices))
    print(f"Gunwale {gunwale.__version__}, PyTorch {torch.__version__}")
    rows = []
    if any(pattern[0] in "C*" for pattern in patterns):
        import cluster
        import cpu
        import host_memory
        import losses
        import text_tables

        print(cpu.describe_peers(), HEADER, sep="\n\n")
        bench = Bench(patterns)
        cpu.run(bench)
        losses.run_on_cpu(bench)
        array_ops.run(bench, "cpu")
        host_memory.run(bench)
        text_tables.run(bench)
        cluster.run(bench)
        rows += bench.rows
    if "cuda:0" not in map(str, devices) or not torch.cuda.is_available():
        print("\nThe G rows are skipped: they need a GPU that both Gunwale and PyTorch can use.")
    elif any(pattern[0] in "G*" for pattern in patterns):
        import gpu
        import losses
        import vulkan

        print("", HEADER, sep="\n")
        bench = Bench(patterns, torch.cuda.synchronize)
        gpu.run(bench)
        vulkan.run(bench)
        losses.run_on_gpu(bench)
        array_ops.run(bench, "cuda")
        rows += bench.rows
    print(
        f"\n{sum(row.passes for row in rows)} of {len(rows)} rows are right and reach their target."
    )
    return 0 if rows and all(row.passes for row in rows) else 1


if __name__ == "__main__":
    sys.exit(main())
