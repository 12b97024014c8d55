"""Draws the time of one query against the number of rows, beside FAISS's flat and HNSW indexes."""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from peers import member
from report import DOCS
from search_service import Data, K

import gunwale

QUERIES = 100
BREADTHS = {16: "#edae49", 128: "#66a182"}
"""HNSW's efSearch, of which 16 is the default, and a colour for each."""


def measure(search: Callable[[Any], Any], queries: Any, nearest: Any) -> tuple[float, float]:
    """The median milliseconds, and the share of the true neighbours that were found."""
    time.sleep(0.3)  # The last library's threads spin for a while.
    times, hits = [], 0
    for query, wanted in zip(queries, nearest, strict=True):
        start = time.perf_counter()
        _, found = search(query[None])
        times.append(time.perf_counter() - start)
        hits += len(np.intersect1d(found, wanted))
    return 1000 * statistics.median(times), hits / nearest.size


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=DOCS / "images" / "latency.png")
    output = parser.parse_args().output
    data = Data("cpu", "token embeddings", 0, 0)
    base = np.random.default_rng(0).permutation(data.base.numpy())
    queries, features = data.queries[:QUERIES].numpy(), base.shape[1]
    ours, flat = gunwale.Index(base[:0]), member("faiss", "IndexFlatL2")(features)
    graph = member("faiss", "IndexHNSWFlat")(features, 32)

    sizes, building = [len(base) >> shift for shift in (6, 4, 2, 0)], {"Gunwale": 0.0, "HNSW": 0.0}
    lines: dict[tuple[str, str], list[tuple[float, float]]] = {}
    for size in sizes:
        rows = base[len(ours) : size]
        flat.add(rows)
        for name, index in (("Gunwale", ours), ("HNSW", graph)):
            start = time.perf_counter()
            index.add(rows)
            building[name] += time.perf_counter() - start
        wide = base[:size].astype(np.float64)
        nearest = np.argsort((wide**2).sum(1) - 2 * queries.astype(np.float64) @ wide.T)[:, :K]
        searches = {
            ("Gunwale", "#00577f"): partial(ours.knn, k=K),
            ("FAISS flat", "#d1495b"): partial(flat.search, k=K),
        }
        for breadth, colour in BREADTHS.items():
            parameters = member("faiss", "SearchParametersHNSW")(efSearch=breadth)
            searches[f"FAISS HNSW32, efSearch {breadth}", colour] = partial(
                graph.search, k=K, params=parameters
            )
        for line, search in searches.items():
            lines.setdefault(line, []).append(measure(search, queries, nearest))
            print(f"{size:>8,} rows, {line[0]}: {lines[line][-1]}", flush=True)

    chart = Figure(figsize=(8, 5), layout="constrained")
    axes = chart.subplots()
    for (name, colour), points in lines.items():
        axes.plot(sizes, [taken for taken, _ in points], "o-", color=colour, label=name)
        for size, (taken, recall) in zip(sizes, points, strict=True):
            axes.annotate(
                f"{recall:.1%}",
                (size, taken),
                (0, 7),
                color=colour,
                size=8,
                textcoords="offset points",
                ha="center",
            )
    axes.set(xscale="log", yscale="log", ylabel="milliseconds for one query")
    axes.set_xlabel(f"rows of {features} features; each point shows its recall of the {K} nearest")
    cpu = gunwale.devices()[0]
    built = " and ".join(f"{name} in {seconds:.2g} s" for name, seconds in building.items())
    axes.set_title(f"{cpu.name}, {cpu.processors} cores, {cpu.architecture}\nBuilt: {built}")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    chart.savefig(output, dpi=110)


if __name__ == "__main__":
    main()
