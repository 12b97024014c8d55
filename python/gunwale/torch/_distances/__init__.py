"""cdist, pdist and knn: the functions, their ops, and their formulas for the tiled path."""

from gunwale.torch._distances.functional import cdist, knn, pdist

__all__ = ["cdist", "knn", "pdist"]
