"""`cdist` and `knn` over Dask arrays, on one machine or on a cluster.

Both return Dask arrays, so nothing runs until those are computed or stored. Each task runs
Gunwale's kernels on one pair of blocks.
"""

from gunwale.dask._cluster import local_cluster
from gunwale.dask._distance import cdist
from gunwale.dask._neighbors import knn

__all__ = ["cdist", "knn", "local_cluster"]
