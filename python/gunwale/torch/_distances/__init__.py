"""Distances and searches: the functions, their ops, and their formulas for the tiled path."""

from gunwale.torch._distances.clouds import ball_query, chamfer_distance, farthest_points
from gunwale.torch._distances.functional import cdist, knn, pdist

__all__ = ["ball_query", "cdist", "chamfer_distance", "farthest_points", "knn", "pdist"]
