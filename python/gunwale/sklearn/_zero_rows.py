"""scikit-learn's cosine, in which a row of zeros is at distance 1 from all rows, and not NaN.

`is_blank` says that of each query, and `blank_rows` lists such rows of the base.
"""

import numpy as np

from gunwale._errors import InvalidArgument
from gunwale._neighbors import Neighbors, RadiusNeighbors
from gunwale._numpy_arrays import NDArray


def among_nearest(found: Neighbors, is_blank: NDArray, blank_rows: NDArray) -> Neighbors:
    k = found.indices.shape[1]
    # A blank query ties with every row, so it has already found the first k. To any other, the
    # blank rows are offered, and stand in for those that it found last.
    offered = np.tile(blank_rows[:k], (len(is_blank), 1))
    ours = np.where(np.isnan(found.distances), np.inf, found.distances)
    ours[is_blank] = 1
    theirs = np.ones(offered.shape, ours.dtype)
    theirs[is_blank] = np.inf
    distances, indices = np.hstack([ours, theirs]), np.hstack([found.indices, offered])
    order = np.lexsort((np.where(distances == 1, indices, 0), distances))[:, :k]
    return Neighbors(*(np.take_along_axis(values, order, 1) for values in (distances, indices)))


def among_pairs(
    found: RadiusNeighbors, is_blank: NDArray, blank_rows: NDArray, rows: int, skips_self: bool
) -> RadiusNeighbors:
    """For a radius of 1 or more, in a base of so many rows."""
    every_row = np.arange(rows)
    added = [
        (np.delete(every_row, query) if skips_self else every_row) if blank else blank_rows
        for query, blank in enumerate(is_blank)
    ]
    counts = np.diff(found.offsets), np.array([len(each) for each in added])
    owners = np.concatenate([np.repeat(np.arange(len(is_blank)), each) for each in counts])
    indices = np.concatenate([found.indices, *added])
    distances = np.pad(found.distances, (0, counts[1].sum()), constant_values=1)
    order = np.lexsort((indices, owners))
    return RadiusNeighbors(np.r_[0, np.cumsum(sum(counts))], indices[order], distances[order])


def refuse(op: str, metric: str, rows: NDArray) -> None:
    """For the ops whose results would differ from scikit-learn's."""
    for row in np.flatnonzero(~rows.any(axis=1) if metric == "cosine" else [])[:1]:
        raise InvalidArgument(
            f"{op}: row {row} is all zeros, so it has no cosine distance; drop it"
        )
