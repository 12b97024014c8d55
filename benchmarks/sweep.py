"""Looks for cliffs: shapes, dtypes and data far from the headline rows, against PyTorch."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import distances
import numpy as np
import torch
from harness import Bench, Cases
from results import Row
from torch import Tensor

Draw = Callable[[], tuple[Tensor, Tensor]]
"""Makes the queries and the base."""


def shapes(device: str, embeddings: Iterator[Path]) -> Iterator[tuple[str, Draw, int | None]]:
    """A label, the rows, and k, which is None for cdist."""
    side, queries, base = (8192, 4096, 100_000) if device == "cuda" else (2048, 512, 20_000)

    def uniform(rows: int, others: int, features: int, dtype: torch.dtype = torch.float32) -> Draw:
        draw = partial(torch.rand, device=device, dtype=dtype)
        return lambda: (draw(rows, features), draw(others, features))

    def sorted_rows() -> tuple[Tensor, Tensor]:
        """Each row of the base is nearer to the queries than the last."""
        x, y = uniform(queries, base, 100)()
        return x, y + torch.linspace(10, 0, base, device=device)[:, None]

    def duplicates() -> tuple[Tensor, Tensor]:
        x, y = uniform(queries, 100, 100)()
        return x, y[torch.randint(100, (base,), device=device)]

    def loaded(path: Path, rows: int) -> tuple[Tensor, Tensor]:
        vectors = torch.from_numpy(np.load(path)).to(device, torch.float32)
        return vectors[:rows], vectors[rows:]

    for features in (2, 5, 8, 9, 16, 64, 128, 384, 1024, 4096):
        yield f"cdist-features-{features}", uniform(side, side, features), None
        yield f"knn-features-{features}", uniform(queries, base, features), 10
    for rows in (1, 16, 256):
        yield f"cdist-queries-{rows}", uniform(rows, 2 * base, 100), None
        yield f"knn-queries-{rows}", uniform(rows, 2 * base, 100), 10
    for rows, others, features in ((256, 256, 100), (256, 256, 4096), (100, base // 2, 768)):
        shape = f"{rows}x{others}x{features}"
        yield f"cdist-shape-{shape}", uniform(rows, others, features), None
        yield f"knn-shape-{shape}", uniform(rows, others, features), 10
    yield "knn-queries-16-k-2048", uniform(16, 2 * base, 100), 2048
    yield "knn-queries-100000", uniform(100_000, 1000, 100), 10
    for k in (1, 100, 512, 2048):
        yield f"knn-k-{k}", uniform(queries, base, 100), k
    yield "cdist-odd", uniform(side - 1, side + 1, 101), None
    yield "knn-odd", uniform(queries - 1, base + 1, 101), 7
    for dtype in (torch.float16, torch.bfloat16, torch.float64):
        name = str(dtype).removeprefix("torch.")
        for features in (100, 768):
            yield f"cdist-{name}-{features}", uniform(side, side, features, dtype), None
        yield f"knn-{name}", uniform(queries, base, 100, dtype), 10
    yield "knn-sorted", sorted_rows, 10
    yield "knn-duplicates", duplicates, 10
    for path in embeddings:
        yield f"cdist-{path.stem}", partial(loaded, path, queries), None
        yield f"knn-{path.stem}", partial(loaded, path, queries), 10


def cases(bench: Bench) -> Cases:
    def row(draw: Draw, k: int | None) -> Row:
        if k is None:
            return distances.cdist(bench, *draw(), full=False)
        return distances.knn(bench, *draw(), k, full=False)

    for label, draw, k in shapes(bench.device, map(Path, bench.embeddings)):
        yield f"{'GS' if bench.device == 'cuda' else 'CS'}-{label}", partial(row, draw, k)
