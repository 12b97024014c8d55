"""Reading numeric CSV, against pyarrow."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from harness import Bench, Cases, Peer
from peers import member
from results import Row

# An id, the number format, the separator and the decimal mark.
STYLES = [
    ("C-csv-short", "%.4f", ",", "."),
    ("C-csv-full", "%.17g", ",", "."),
    ("C-csv-numpy", "%.18e", ",", "."),
    ("C-csv-integers", "%d", ",", "."),
    ("C-csv-commas", "%.17g", ";", ","),
]
ROWS, FEATURES = 50_000, 100


def by_pyarrow(table: Path, separator: str, mark: str) -> Any:
    csv = partial(member, "pyarrow.csv")
    return csv("read_csv")(
        table,
        csv("ReadOptions")(autogenerate_column_names=True),
        csv("ParseOptions")(delimiter=separator),
        csv("ConvertOptions")(decimal_point=mark),
    )


def one_style(bench: Bench, form: str, separator: str, mark: str) -> Row:
    command = Path(bench.build, "bin", "gunwale") if bench.build else "gunwale"

    def gunwale(*words: str | Path) -> None:
        subprocess.run([command, *words, "--device", "cpu"], check=True, stdout=subprocess.DEVNULL)

    with tempfile.TemporaryDirectory() as folder:
        table, unit, result = (Path(folder, name) for name in ("table.csv", "unit.npy", "read.npy"))
        values = np.random.default_rng(0).normal(size=(ROWS, FEATURES))
        np.savetxt(table, values * (100 if form == "%d" else 1), form, separator)
        exact = np.loadtxt(table, delimiter=separator)
        table.write_bytes(table.read_bytes().replace(b".", mark.encode()))

        def check(read: Any) -> float:
            if read is None:
                # The products with the unit vectors are the values that the command read.
                np.save(unit, np.eye(FEATURES))
                gunwale("cdist", table, unit, "--metric", "inner_product", "-o", result)
                read = np.load(result)
            return float(np.max(np.abs(read - exact)))

        call = partial(by_pyarrow, table, separator, mark)
        peers = {"pyarrow": Peer(call, read=lambda found: np.column_stack(found.columns))}
        work = f"{ROWS:,} x {FEATURES} as `{form}{separator}`, {table.stat().st_size / 1e6:.0f} MB"
        # `plan` parses the whole table and computes nothing. The process's start is timed too.
        return bench.compare(work, partial(gunwale, "plan", "pdist", table), peers, check, 0)


def cases(bench: Bench) -> Cases:
    for name, *style in STYLES:
        yield name, partial(one_style, bench, *style)
