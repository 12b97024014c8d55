"""Reading numeric CSV, against pandas."""

import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from harness import Bench, Target

# An id, the number format, the separator and the decimal mark.
STYLES = [
    ("C-csv-short", "%.4f", ",", "."),
    ("C-csv-full", "%.17g", ",", "."),
    ("C-csv-numpy", "%.18e", ",", "."),
    ("C-csv-integers", "%d", ",", "."),
    ("C-csv-commas", "%.17g", ";", ","),
]
ROWS, FEATURES = 50_000, 100


def gunwale(*arguments: str | Path) -> None:
    command = shutil.which("gunwale")
    if command is None:
        raise FileNotFoundError("the gunwale command is not on PATH; use make bench")
    subprocess.run([command, *arguments, "--device", "cpu"], check=True, stdout=subprocess.DEVNULL)


def one_style(bench: Bench, folder: Path, name: str, form: str, separator: str, mark: str) -> None:
    table, unit, result = folder / "table.csv", folder / "unit.npy", folder / "read.npy"
    scale = 100 if form == "%d" else 1
    np.savetxt(
        table, scale * np.random.default_rng(0).normal(size=(ROWS, FEATURES)), form, separator
    )
    exact = np.loadtxt(table, delimiter=separator)
    table.write_bytes(table.read_bytes().replace(b".", mark.encode()))

    # The products with the unit vectors are the values that were read.
    np.save(unit, np.eye(FEATURES))
    gunwale("cdist", table, unit, "--metric", "inner_product", "-o", result)
    error = float(np.max(np.abs(np.load(result) - exact)))

    # `plan` parses the whole table and computes nothing. Our time includes starting the process.
    bench.compare(
        name,
        f"read {ROWS:,} x {FEATURES} as `{form}{separator}`, {table.stat().st_size / 1e6:.0f} MB",
        partial(gunwale, "plan", "pdist", table),
        {"pandas": partial(pd.read_csv, table, sep=separator, decimal=mark, header=None)},
        Target(1),
        error,
        0,
    )


def run(bench: Bench) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for style in STYLES:
            if bench.wants("C-csv") or bench.wants(style[0]):
                one_style(bench, Path(folder), *style)
