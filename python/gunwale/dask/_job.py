"""Checks a call before any task exists, and fixes what all of its blocks must agree on."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import delayed

from gunwale import _distance, _options, _scalars
from gunwale._arrays import Array
from gunwale._call import ALL_KEYWORDS
from gunwale._errors import InvalidArgument, Unsupported
from gunwale.dask import _statistics

# The machine that builds the graph may lack the workers' devices, and their limits are not its own.
WORKER_KEYWORDS = ("device", "memory", "limits", "threads")


@dataclasses.dataclass(frozen=True)
class Job:
    """What a block's call needs. It depends on no row outside its two blocks but through these.

    Attributes:
        x: Blocks of whole rows.
        y: The same. It is `x` itself in a search with no base.
        metric: The metric's name.
        dtype: That of the distances.
        statistics: What the metric has learned from all rows, for `_statistics.give`.
        options: The other keywords.
    """

    x: Array
    y: Array
    metric: str
    dtype: np.dtype[Any]
    statistics: Array
    options: dict[str, Any]


def describe(
    op: str, x: Array, y: Array | None, metric: str | None, given: Mapping[str, Any]
) -> Job:
    for name in given:
        if name not in ALL_KEYWORDS - {"progress"}:
            raise TypeError(f"{op}() got an unexpected keyword argument {name!r}")
    options = {name: value for name, value in given.items() if value is not None}
    for name in options.keys() & {"w", "V", "VI", "period"}:
        options[name] = np.asarray(options[name])
    metric = _options.metric_and_p(op, metric, options.get("p"))[0]
    names = ("queries", "base") if op == "knn" else ("x", "y")
    inputs = [_rows(op, names[0], x), *([] if y is None else [_rows(op, names[1], y)])]
    dtype = _result_dtype(inputs[0], inputs[-1], metric, options)

    options.setdefault("device", "auto")
    statistics = _statistics.of_inputs(op, inputs, metric, options)
    return Job(inputs[0], inputs[-1], metric, dtype, statistics, options)


def on_this_worker(options: Mapping[str, Any]) -> dict[str, Any]:
    """Settles "auto" as CUDA or the CPU: Vulkan lacks the float64 that blocks are merged by."""
    if options["device"] != "auto":
        return dict(options)
    best = _scalars.device_of("auto")
    return {**options, "device": str(best) if best.is_cuda else "cpu"}


def delayed_blocks(rows: Array) -> list[Any]:
    """The blocks of whole rows. Dask's planner of array expressions lacks `to_delayed`."""
    if hasattr(rows, "to_delayed"):
        return list(rows.to_delayed().ravel())
    ends = itertools.pairwise(itertools.accumulate(rows.chunks[0], initial=0))
    return [delayed(np.asarray)(rows[start:end]) for start, end in ends]


def _rows(op: str, name: str, value: Array) -> Array:
    if value is None:
        raise InvalidArgument(f"{op}: {name} must be an array, got None")
    rows = da.asanyarray(value)
    if type(rows._meta) not in (np.ndarray, np.memmap):
        raise Unsupported(
            f"{op}: the blocks of {name} must be NumPy arrays, got {type(rows._meta).__name__}"
        )
    if rows.ndim != 2:
        raise InvalidArgument(
            f"{op}: {name} must have 2 axes (rows x features), got shape {rows.shape}"
        )
    if np.isnan(rows.shape).any():
        raise InvalidArgument(
            f"{op}: the sizes of the blocks of {name} are unknown; call compute_chunk_sizes on it"
        )
    sizes = tuple(size for size in rows.chunks[0] if size) or (0,)
    return rows.rechunk((sizes, -1))


def _result_dtype(x: Array, y: Array, metric: str, options: Mapping[str, Any]) -> np.dtype[Any]:
    """Runs the call on a row at most, which also raises what one process would for its options."""
    count = 1 if "VI" in options else 0
    samples = [np.zeros((count, rows.shape[1]), rows.dtype) for rows in (x, y)]
    local = {name: value for name, value in options.items() if name not in WORKER_KEYWORDS}
    dtype: np.dtype[Any] = _distance.cdist(samples[0], samples[1], metric, **local).dtype
    return dtype
