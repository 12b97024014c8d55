"""scikit-learn's cosine, in which a row of zeros is at distance 1 from all rows, and not NaN.

With no base, the queries are searched for each other's neighbours.
"""

import numpy as np

from gunwale._neighbors import Neighbors, RadiusNeighbors
from gunwale._numpy_arrays import NDArray


def among_nearest(found: Neighbors, queries: NDArray, base: NDArray | None) -> Neighbors:
    is_blank, blank_rows = _blanks(queries, base)
    if not is_blank.any() and len(blank_rows) == 0:
        return found
    k = found.indices.shape[1]
    # A blank query ties with every row, so it has already found the first k. To any other, the
    # blank rows are offered, and stand in for those that it found last.
    offered = np.tile(blank_rows[:k], (len(queries), 1))
    ours = np.where(np.isnan(found.distances), np.inf, found.distances)
    ours[is_blank] = 1
    theirs = np.ones(offered.shape, ours.dtype)
    theirs[is_blank] = np.inf
    distances, indices = np.hstack([ours, theirs]), np.hstack([found.indices, offered])
    order = np.lexsort((np.where(distances == 1, indices, 0), distances))[:, :k]
    return Neighbors(*(np.take_along_axis(values, order, 1) for values in (distances, indices)))


def among_pairs(found: RadiusNeighbors, queries: NDArray, base: NDArray | None) -> RadiusNeighbors:
    """For a radius of 1 or more."""
    is_blank, blank_rows = _blanks(queries, base)
    if not is_blank.any() and len(blank_rows) == 0:
        return found
    every_row = np.arange(len(queries if base is None else base))
    added = [
        (every_row if base is not None else np.delete(every_row, query)) if blank else blank_rows
        for query, blank in enumerate(is_blank)
    ]
    counts = np.diff(found.offsets), np.array([len(rows) for rows in added])
    owners = np.concatenate([np.repeat(np.arange(len(queries)), each) for each in counts])
    indices = np.concatenate([found.indices, *added])
    distances = np.pad(found.distances, (0, counts[1].sum()), constant_values=1)
    order = np.lexsort((indices, owners))
    return RadiusNeighbors(np.r_[0, np.cumsum(sum(counts))], indices[order], distances[order])


def _blanks(queries: NDArray, base: NDArray | None) -> tuple[NDArray, NDArray]:
    """Whether each query is all zeros, and the rows of the base that are."""
    is_blank = np.asarray(~queries.any(axis=1))
    return is_blank, np.flatnonzero(is_blank if base is None else ~base.any(axis=1))
