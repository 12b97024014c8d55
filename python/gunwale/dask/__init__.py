"""Distances, neighbours, duplicates and k-means over Dask arrays, on one machine or on a cluster.

All but `kmeans` return Dask arrays, so nothing runs until those are computed or stored. Each task
runs Gunwale's kernels on one block or one pair of blocks.
"""

from gunwale.dask._cluster import local_cluster
from gunwale.dask._distance import cdist
from gunwale.dask._duplicates import duplicates
from gunwale.dask._kmeans import kmeans
from gunwale.dask._neighbors import knn

__all__ = ["cdist", "duplicates", "kmeans", "knn", "local_cluster"]
