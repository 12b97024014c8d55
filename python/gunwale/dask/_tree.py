"""A reduction across blocks, from the few operations that both of Dask's planners have."""

import functools
from collections.abc import Callable

import dask.array as da

from gunwale._arrays import Array
from gunwale._numpy_arrays import NDArray


def fold_blocks(blocks: Array, merge: Callable[[NDArray, int], NDArray], fan_in: int) -> Array:
    """Folds the equally wide blocks along axis 1 into one.

    `merge(joined, width)` makes one block of that width from up to `fan_in` side by side.
    """
    width = blocks.chunks[1][0]
    while len(blocks.chunks[1]) > 1:
        blocks = da.blockwise(
            *(functools.partial(merge, width=width), "ij"),  # type: ignore[call-arg]
            *(blocks.rechunk({1: fan_in * width}, method="tasks"), "ij"),
            adjust_chunks={"j": width},
            token="gunwale-merge",
            meta=blocks._meta,
        )
    return blocks
